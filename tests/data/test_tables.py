"""Tables as people save them give the same result as a clean one, or a message with the cause."""

import gzip
import re
import unicodedata
import zipfile

import openpyxl
import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.errors import InputError

CLEAN = 'text,label\n"Café, s’il vous plaît",order\n"He said ""no""",NA\nnull,007\nx,1.0\n'
ROWS = [("Café, s’il vous plaît", "order"), ('He said "no"', "NA"), ("null", "007"), ("x", "1.0")]


def separated(mark):
    return CLEAN.replace(",", mark).replace(f"é{mark}", "é,")


SAVED = {
    "clean.csv": CLEAN,
    "semicolons.csv": separated(";"),
    "hinted.csv": "sep=;\n" + separated(";"),
    "tabs.tsv": separated("\t"),
    "bars.csv": separated("|"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "unicode text.txt": ("Survey\t\n" + separated("\t")).replace("\n", "\r\n").encode("utf-16"),
    "big-endian.csv": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "no mark.csv": CLEAN.encode("utf-16-le"),
    "windows.CSV": CLEAN.encode("cp1252"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "header.csv": CLEAN.replace("text,label", " Message , INTENT "),
    "titles.csv": "Messages\nExported,2024-01-01\n\n" + CLEAN,
    "gaps.csv": CLEAN.replace("\n", "\n,\n\n"),
    "extra.csv": CLEAN.replace("\n", ",seen,\n"),
    "decomposed.csv": unicodedata.normalize("NFD", CLEAN),
    "padded.csv": CLEAN.replace(",order", ", order\xa0"),
    "spaced.csv": CLEAN.replace('",order', '" , "order" ').replace('",NA', '"  ,NA'),
    "joined.csv": CLEAN.replace("null", "\ufefftext,label\nnull"),
    "packed.csv.gz": gzip.compress(CLEAN.encode(), mtime=0),
    "no suffix": CLEAN,
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_reads_alike(save, texts_of, name):
    assert texts_of(save(name, SAVED[name])) == ROWS


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_labelled_text_keeps_its_lines_and_a_turn_does_not(save, texts_of, turns_of, end):
    path = save("a.csv", 'text,label,reply\n"\nNew  card \n\n\n > old\n",x,y\n'.replace("\n", end))
    assert texts_of(path) == [("New card\n\n> old", "x")]
    assert turns_of(path) == [["New card > old", "y"]]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("padding", [2**20 - 15, 2**20 + 99])
def test_a_first_accent_far_into_the_file_or_across_a_block(save, texts_of, encoding, padding):
    content = f"text,label\n{'a' * padding},x\né,y\n".encode(encoding)
    assert texts_of(save("late.csv", content))[1] == ("é", "y")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "t.csv is empty"),
        ("text,label\n", {}, "no rows with text"),
        ("Frage,Thema\nwo,a\n", {}, "no text column among 'Frage', 'Thema'.*--column text=NAME.*--no-header"),
        ("text,kind\nhi,a\n", {}, "no label column among 'text', 'kind'.*--column label=NAME"),
        ("tweet,message,label\na,b,c\n", {}, "'tweet', 'message' could each be the text column"),
        ("text,label,label\na,b,c\n", {}, "could each be the label column"),
        ("text,label\nhi,a\nwell, no,b\n", {}, "t.csv, row 3: 3 cells under 2 columns"),
        ('text,label\nhi,a\n"oh,b\nno,c\n', {}, "t.csv, row 3: .*quote.*--no-quoting"),
        ("text,label,split\nhi,a,fold1\n", {}, "row 2: the split 'fold1'.*--column split="),
        ("text,label\nhi,a\n", {"column": ("text=body",)}, "no column 'body' among 'text', 'label'"),
        ("text,label\nhi,a\n", {"column": ("label=kind",)}, "no column 'kind'"),
        ("text,label\nhi,a\n", {"where": ("lang=en",)}, "--where finds no column 'lang'"),
        ("text,label\nhi,a\n", {"where": ("label=b",)}, "no rows with text.*left out by --where: 1"),
        ("text,label\nhi,a\n", {"column": ("txt=a",)}, "the roles are text, label"),
        ("text,label\nhi,a\n", {"column": ("text",)}, "ROLE=NAME"),
        (bytes(range(3)) * 9, {}, "is not text in"),
        ("text,label\né,a\nü,b\nà,c\n".encode() + b"\x92,d", {}, "line 5: this is not valid utf-8"),
        ("text,label\né,a\n".encode("cp1252"), {"encoding": "utf-8"}, "line 2: this is not valid utf-8"),
        ("text,label\nhi,a\n", {"encoding": "base64"}, "there is no such encoding"),
        ("text,label\nhi,a\n", {"separator": ";;"}, "give one character"),
        (gzip.compress(b"text,label\nhi,a\n", mtime=0)[:-6], {}, "cannot be read"),
        # Labels that are also names of columns must not make a row of data the header.
        ("how,question\nwhy,question\nso,other\n", {}, "row 1: this looks like data.*--no-header"),
        ("Satz,Art,Wer,Ort\nhi,question,user,x\nho,b,c,y\n", {}, "no text column among 'Satz'"),
    ],
)
def test_what_is_unclear_gets_a_message(save, texts_of, content, options, message):
    with pytest.raises(InputError, match=message):
        texts_of(save("t.csv", content), **options)


def test_every_row_left_out_is_counted(save):
    path = save("t.csv", "Title\ntext,label,lang\na,x,en\n,,\n,x,en\nb,X,en\nc,y,de\nd,,en\n ,y,en\n")
    corpus = open_corpus(path, ReadOptions(where=("Lang=en",)))
    assert [dialog.turns[0].labels for dialog in corpus.splits["train"]] == [
        {"label": "x"},
        {"label": "X"},
        {},
    ]
    assert corpus.notes == [
        f"Rows above the header, skipped: 1 ({path}, row 1).",
        f"Empty rows, skipped: 1 ({path}, row 4).",
        f"Rows without text, skipped: 2 (first: {path}, row 5).",
        f"Rows left out by --where: 1 ({path}, row 7).",
        f"Rows with a blank label, read as unlabelled: 1 ({path}, row 8).",
        "Values of label that differ only in case, width or a final dot are kept apart: 'X', 'x'.",
    ]


def test_stray_quotes_that_swallow_rows_are_reported(save, texts_of):
    path = save("t.tsv", 'label\ttext\na\t"one\nb\ttwo\nc\tthree"\n')
    assert "seem to hold other rows" in open_corpus(path).notes[0]
    assert texts_of(path, no_quoting=True) == [('"one', "a"), ("two", "b"), ('three"', "c")]


def test_columns_by_number(save, texts_of):
    path = save("t.tsv", "1\tyes\thello, you\n2\tno\tbye\n")
    assert texts_of(path, no_header=True, column=("text=3", "label=2")) == [
        ("hello, you", "yes"),
        ("bye", "no"),
    ]


def test_workbook_cells_read_as_they_are_shown(tmp_path, texts_of):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    train, test = book.create_sheet("Train"), book.create_sheet("Test")
    for row in (["Survey"], [], ["Text", "Label"], ["a", 7], ["b", 1], ["c", 2.0, "a remark"], [42, "NA"]):
        train.append(row)
    train["B4"].number_format, train["B5"].number_format = "000", "0.0"
    test.append(["text", "label"])
    test.append(["d", True])
    book.save(path := tmp_path / "b.xlsx")
    assert texts_of(path) == [("a", "007"), ("b", "1.0"), ("c", "2"), ("42", "NA")]
    assert texts_of(path, "test") == [("d", "TRUE")]
    assert "sheet Sheet" in open_corpus(path).notes[0]


def test_formulas_give_their_result_or_else_their_text(tmp_path, texts_of):
    book = openpyxl.Workbook()
    for row in (["text", "label"], ["a", "b"], ["=) thanks", "=3+4"], ["c", "d"]):
        book.active.append(row)
    book.save(tmp_path / "unsaved.xlsx")
    with zipfile.ZipFile(tmp_path / "unsaved.xlsx") as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"(3\+4</f>)<v ?(/>|></v>)", rb"\1<v>7</v>", old.read(name)))
    assert texts_of(tmp_path / "b.xlsx") == [("a", "b"), ("=) thanks", "7"), ("c", "d")]
    assert "Formulas without a saved result, read as text: 1" in open_corpus(tmp_path / "b.xlsx").notes[0]


@pytest.mark.parametrize(
    "content",
    [
        '{"text": ["a", "b"], "label": ["question", "other"]}',
        '{"text": {"0": "a", "1": "b"}, "label": {"0": "question", "1": "other"}}',
        '{"question": ["a"], "other": ["b"]}',
        '[{"": 0, "text": "a", "label": "question"}, {"": 1, "text": "b", "label": "other"}]',
    ],
)
def test_json_as_other_tools_write_it(save, texts_of, content):
    assert texts_of(save("t.json", content)) == [("a", "question"), ("b", "other")]


@pytest.mark.parametrize(
    ("name", "message"), [("a.xlsx", "as an xlsx"), ("a.xls", "Save it as"), ("a.zip", "as a zip")]
)
def test_files_that_are_not_what_they_seem(save, texts_of, name, message):
    with pytest.raises(InputError, match=message):
        texts_of(save(name, "text,label\n"))


def test_names_in_a_folder_or_zip_choose_splits(save, tmp_path):
    names = ["a.csv", "latest.csv", "my_dev.csv", "test/b.csv", "README.txt", ".hidden.csv", "photo.png"]
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in names:
            archive.write(save(f"all/{name}", f"text,label\n{name},x\n"), name)
    save("all/run/run.json", "{}")
    for source in ("all", "all.zip"):
        corpus = open_corpus(tmp_path / source)
        found = {name: [dialog.turns[0].text for dialog in part] for name, part in corpus.splits.items()}
        assert found == {"train": names[:2], "validation": ["my_dev.csv"], "test": ["test/b.csv"]}
        assert "photo.png" in corpus.notes[0]
        assert corpus.evaluation_split() is corpus.splits["test"]
    assert list(open_corpus(tmp_path / "all/my_dev.csv").splits) == ["train"]


def test_the_fingerprint_follows_content_and_options_but_not_place(save):
    first = open_corpus(save("a.csv", CLEAN)).fingerprint()
    assert first == open_corpus(save("moved/b.v2.csv", CLEAN)).fingerprint()
    assert first != open_corpus(save("a.csv", CLEAN), ReadOptions(no_quoting=True)).fingerprint()
    assert first != open_corpus(save("a.csv", CLEAN + "y,z\n")).fingerprint()


def test_a_description_is_the_text_only_if_no_other_column_is(save, texts_of):
    assert texts_of(save("a.csv", "Ticket,Description,Label\n1,late,x\n")) == [("late", "x")]
    assert texts_of(save("b.csv", "Comment,Description,Label\nhi,late,x\n")) == [("hi", "x")]


@pytest.mark.parametrize("header", ["", "label;text\n"])
def test_a_last_column_of_text_keeps_its_punctuation(save, texts_of, header):
    path = save("t.csv", f"{header}a;So, it is, late\nb;Yes; no, well, so\na;'1:0;2:0'\n")
    options = {} if header else {"no_header": True, "column": ("text=2", "label=1")}
    assert texts_of(path, **options) == [
        ("So, it is, late", "a"),
        ("Yes; no, well, so", "b"),
        ("1:0;2:0", "a"),
    ]


@pytest.mark.parametrize(("name", "given", "mark"), [("t.csv", "~", "~"), ("t.txt", "tab", "\t")])
def test_a_given_separator_wins(save, texts_of, name, given, mark):
    path = save(name, f"a,b{mark}x\nc,d{mark}y\n")
    assert texts_of(path, separator=given, no_header=True, column=("text=1", "label=2")) == [
        ("a,b", "x"),
        ("c,d", "y"),
    ]


def test_merged_cells_label_every_row_and_failed_formulas_none(tmp_path, save, texts_of):
    book = openpyxl.Workbook()
    for row in (["text", "label"], ["a", "x"], ["b"], [], ["c"], ["d", "#N/A"], ["e"]):
        book.active.append(row)
    book.active.merge_cells("B2:B5")
    book.save(path := tmp_path / "b.xlsx")
    assert texts_of(path) == [("a", "x"), ("b", "x"), ("c", "x"), ("d", None), ("e", None)]
    assert any("a formula's error" in note for note in open_corpus(path).notes)
    assert texts_of(save("t.csv", "text,label\na,#NV\n#NAME?,x\nb,#tea\n")) == [("a", None), ("b", "#tea")]


def test_cells_that_look_like_several_labels_get_a_warning(save):
    path = save("t.csv", 'text,label\na,tea\nb,tea#milk\nc,"[x, y]"\nd,"salt, pepper"\ne,faq/tea\n')
    (note,) = open_corpus(path).notes
    assert """several labels, each read as a class of its own: 'tea#milk', '[x, y]'. To read""" in note


@pytest.mark.parametrize("item", ["[]", "{}", '""', "0", "null", '","'])
def test_json_of_nothing_but_punctuation_is_refused_by_its_start(save, texts_of, item):
    with pytest.raises(InputError, match="no texts in its first"):  # the broken end is never reached
        texts_of(save("t.json", "[" + f"{item}," * 200_000))


def test_a_gzipped_file_gives_its_whole_name_as_the_label(save, tmp_path, texts_of):
    save("hours.txt.gz", gzip.compress(b"when do you open"))
    save("refund.TXT.GZ", gzip.compress(b"my money back"))
    assert texts_of(tmp_path) == [("when do you open", "hours"), ("my money back", "refund")]
