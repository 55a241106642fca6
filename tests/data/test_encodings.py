"""Text in the encodings that people's programs save it in, from files and from standard input."""

import io
import sys
import types

import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.rows import read_rows
from tfdialog.errors import InputError

TEXTS = {
    "cp1251": "Когда вы открываетесь утром",
    "cp1250": "Czy sklep jest dziś otwarty do późna",
    "cp1253": "Πότε ανοίγει το κατάστημα",
    "cp1254": "Mağaza bugün açık mı yoksa yarın mı açılıyor",
    "cp874": "วันนี้ร้านเปิดกี่โมง",
    "gbk": "请问你们今天几点开门",
    "big5": "請問你們今天幾點開門",
    "cp932": "今日は何時に開きますか",
    "cp949": "오늘 몇 시에 문을 여나요",
}


@pytest.mark.parametrize("encoding", TEXTS)
def test_a_code_page_is_told_even_among_english_rows(save, texts_of, encoding):
    content = "text,label\n" + "when do you open,hours\n" * 30 + f"{TEXTS[encoding]},hours\n"
    path = save("t.csv", content.encode(encoding))
    assert texts_of(path)[-1] == (TEXTS[encoding], "hours")
    assert open_corpus(path).notes[0].startswith("Text that is not UTF-8, read as ")


@pytest.mark.parametrize(
    "text", ["è tardi", "à bientôt", "costs £5", "it’s late", "½ price ©", "Größe", "naïve"]
)
def test_a_few_western_accents_are_windows_1252(save, texts_of, text):
    assert texts_of(save("t.csv", f"text,label\n{text},a\n".encode("cp1252"))) == [(text, "a")]


def test_one_bad_byte_in_a_long_line_of_utf_8_is_reported(save, texts_of):
    content = f'["{TEXTS["cp1251"]}", "it?s late"]'.encode().replace(b"?", b"\x92")
    with pytest.raises(InputError, match="line 1: this is not valid utf-8"):
        texts_of(save("t.json", content))


def test_a_given_encoding_wins_and_needs_no_note(save, texts_of):
    path = save("t.csv", "text,label\nCafé,a\n".encode("mac-roman"))
    assert texts_of(path, encoding="mac-roman") == [("Café", "a")]
    assert open_corpus(path, ReadOptions(encoding="mac-roman")).notes == []


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(("encoding", "given"), [("cp1251", ""), ("cp866", "cp866")])
def test_standard_input_is_decoded_as_a_file_is(monkeypatch, live, encoding, given):
    texts = [TEXTS["cp1251"], "ok", "да"]
    stream = io.BytesIO("\n".join(texts).encode(encoding))
    monkeypatch.setattr(sys, "stdin", types.SimpleNamespace(buffer=stream))
    rows = read_rows("-", ReadOptions(encoding=given), live=live)
    assert [row.text for row in rows] == texts
    assert ["windows-1251" in note for note in rows.notes] == ([] if given else [True])


def test_options_that_are_not_given_leave_the_fingerprints_of_release_0_2_0(save):
    corpus = open_corpus(save("a.csv", "text,label\nhi,a\n"), ReadOptions(("text=text",)), "texts")
    assert corpus.fingerprint().startswith("bb4c08287b7dd031")
