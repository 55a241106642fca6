"""Reading every row for prediction, and writing sheets."""

import io
import json
import sys
import types

import openpyxl
import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.rows import read_rows, read_table
from tfdialog.data.sheets import fresh_names, write_sheet
from tfdialog.errors import InputError


def pipe(monkeypatch, content):
    stream = io.BytesIO(content)
    monkeypatch.setattr(sys, "stdin", types.SimpleNamespace(buffer=stream))
    return stream


def test_every_row_is_given_with_all_its_cells(save):
    rows = read_rows(save("t.csv", 'ID,Message,Intent\n007,"two\nlines ", a \n008,,\n'))
    assert (rows.columns, rows.text_column, rows.label_column) == (
        ["ID", "Message", "Intent"],
        "Message",
        "Intent",
    )
    for _ in range(2):
        assert [(row.cells["ID"], row.text, row.label) for row in rows] == [
            ("007", "two\nlines ", "a"),
            ("008", "", ""),
        ]


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        (
            "t.txt",
            'Question, is it "ok"?\n\nmessage, label\n',
            ['Question, is it "ok"?', "", "message, label"],
        ),
        ("t.csv", 'text\nwell, yes\n""\n"a ""b"""\n', ["well, yes", "", 'a "b"']),
        ("t.jsonl", '{"text": "a"}\n{"id": 2}\n{"text": 3}\n', ["a", "", "3"]),
        ("t.json", '["a", "b"]', ["a", "b"]),
    ],
)
def test_blank_and_odd_texts_are_rows(save, name, content, texts):
    assert [row.text for row in read_rows(save(name, content))] == texts


def test_a_column_that_first_comes_late_is_listed(save):
    assert read_rows(save("t.jsonl", '{"text": "a"}\n' * 500 + '{"text": "b", "x": 1}')).columns == [
        "text",
        "x",
    ]


@pytest.mark.parametrize(
    ("name", "content", "contexts"),
    [
        ("a.csv", "dialog_id,order,text\n1,2,b\n2,1,x\n1,1,a\n1,3,\n", [("a", "b"), ("x",), ("a",), ()]),
        ("b.csv", 'id,context\n1,"a\r\nb"\n', [("a", "b")]),
        ("c.jsonl", '{"turns": ["a\\nb", {"text": "c"}]}\n{"turns": []}', [("a b", "c"), ()]),
    ],
)
def test_contexts(save, name, content, contexts):
    assert [row.context for row in read_rows(save(name, content), shape="dialogs")] == contexts


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    "content",
    [
        "é\nb".encode(),
        "é\r\nb\r\n".encode("cp1252"),
        "é\nb\n".encode("utf-16"),
        "id,text\n1,é\n2,b\n".encode(),
        '{"text": "é"}\n\n{"text": "b"}\n'.encode(),
        json.dumps([{"text": "é"}, {"text": "b"}], indent=1).encode(),
    ],
)
def test_standard_input(monkeypatch, content, live):
    pipe(monkeypatch, content)
    assert [row.text for row in read_rows("-", live=live)] == ["é", "b"]


@pytest.mark.parametrize("line", [b"hello\n", b'{"text": "hello"}\n', b'{"turns": ["hello"]}\n'])
def test_a_live_row_is_given_before_the_next_is_read(monkeypatch, line):
    stream = pipe(monkeypatch, line * 3)
    seen = [(row.text, stream.tell()) for row in read_rows("-", shape="dialogs", live=True)]
    assert seen == [("hello", len(line) * count) for count in (1, 2, 3)]


def test_where_is_counted(save):
    rows = read_rows(
        save("t.csv", "text,lang\na,en\nb,de\nc,fr\n"), ReadOptions(where=("lang=en", "lang=fr"))
    )
    assert [row.text for row in rows] == ["a", "c"]
    assert rows.notes[0].startswith("Rows left out by --where: 1")


def test_no_text_becomes_a_formula(tmp_path):
    texts = ["=1+1", "+cmd", "-x", "@a", "\t=1", "'=1", "#N/A", "007", "-5"]
    rows = [{"text": text, "=score": -0.5} for text in texts]
    for name in ("a.csv", "a.xlsx"):
        assert write_sheet(tmp_path / name, ["text", "=score"], rows) == len(texts)
        assert [row.cells for row in read_table(tmp_path / name)] == [
            row | {"=score": "-0.5"} for row in rows
        ]
    lines = (tmp_path / "a.csv").read_text("utf-8-sig").splitlines()
    assert lines[:5] == ['text,"\'=score"', *(f'"\'{text}",-0.5' for text in texts[:4])]
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert {(first.data_type, second.data_type) for first, second in sheet.iter_rows(min_row=2)} == {
        ("s", "n")
    }


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.jsonl"])
def test_a_failed_write_leaves_the_old_file(save, tmp_path, name):
    def rows():
        yield {"text": "a"}
        raise InputError("row 2")

    path = save(name, "old")
    with pytest.raises(InputError, match="row 2"):
        write_sheet(path, ["text"], rows())
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_name_that_is_no_sheets_is_refused(tmp_path):
    with pytest.raises(InputError, match="must end in"):
        write_sheet(tmp_path / "a.pdf", [], [])


def test_half_an_emoji_is_written_as_an_escape(tmp_path):
    write_sheet(tmp_path / "a.jsonl", ["text"], [{"text": "cut \ud83d"}])
    assert json.loads((tmp_path / "a.jsonl").read_bytes()) == {"text": "cut \ud83d"}


def test_fresh_names_overwrite_nothing():
    names = fresh_names(["label", "confidence"], ["Label ", "predicted label"])
    assert names == {"label": "predicted_label_2", "confidence": "confidence"}


TRAINED = ReadOptions(("text=Summary", "label=Queue", "split="))


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("Export of May\n\nid;summary;Description;Queue\n1;late;long story;post\n", (), ("late", "post")),
        ("Summary\nlate\n", (), ("late", "")),
        ("message,intent\nlate,post\n", (), ("late", "post")),
        ("Summary,Description,Queue\nlate,long story,post\n", ("text=Description",), ("long story", "post")),
        ("Summary,Queue\nlate,post\n", ("text=Queue",), ("post", "")),
    ],
)
def test_trainings_columns_count_where_they_are_there_and_no_flag_says_otherwise(
    save, content, flags, expected
):
    (row,) = read_rows(save("t.csv", content), ReadOptions(flags).recalling(TRAINED))
    assert (row.text, row.label) == expected


def test_trainings_attribute_is_read_though_it_looks_like_none(save):
    path = save("t.csv", "Case,Said,Stars\n1,Hello,4\n1,Bye,5\n")
    trained = ReadOptions(("dialog_id=Case", "text=Said", "attribute=Stars"))
    (dialog,) = open_corpus(path, ReadOptions().recalling(trained), "dialogs").splits["train"]
    assert [(turn.text, turn.labels) for turn in dialog.turns] == [
        ("Hello", {"stars": "4"}),
        ("Bye", {"stars": "5"}),
    ]
