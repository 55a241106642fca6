"""Texts that have several labels, or none."""

import json

import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.profiling import profile
from tfdialog.data.records import LABEL, NO_LABEL, Dialog, Turn, join_labels
from tfdialog.data.rows import read_rows
from tfdialog.data.sheets import write_sheet
from tfdialog.data.splits import split
from tfdialog.errors import InputError

BOTH = join_labels(["x", "y"])
WANTED = [("a", BOTH), ("b", "y"), ("c", NO_LABEL), ("d", None)]


def lines(key, values, **others):
    return "".join(
        json.dumps({"text": t, key: v, **others}) + "\n" for t, v in zip("abcd", values, strict=True)
    )


def task(text, *votes):
    results = ([{"from_name": "topic", "value": {"choices": vote}}] * bool(vote) for vote in votes)
    return {"data": {"text": text}, "annotations": [{"result": result} for result in results]}


FILES = {
    "lists.jsonl": lines("labels", [["y", "x", "y"], ["y"], [], None]),
    "objects.jsonl": lines("labels", [[{"name": "x"}, {"name": "y"}], [{"name": "y"}], [], ""]),
    "spacy.jsonl": lines("cats", [{"x": 1, "y": 1}, {"x": 0, "y": 1.0}, {"x": 0, "y": False}, {}]),
    "prodigy.jsonl": lines("accept", [["x", "y"], ["y"], [], None], answer="accept"),
    "studio.json": json.dumps(
        [task("a", ["x", "y"], ["y", "x"]), task("b", ["y"]), task("c", []), task("d")]
    ),
    "studio-min.jsonl": lines("label", [{"choices": ["x", "y"]}, "y", {"choices": []}, None]),
    "pandas.csv": "text,labels\na,\"['x', 'y']\"\nb,['y']\nc,[]\nd,\n",
    "columns.csv": "id,text,x,y\n1,a,1,1\n2,b,0,1\n3,c,0,0\n4,d,,\n",
    "prefixed.csv": "text,by,via,open,label_x,label_y\na,A,w,1,1,1\nb,B,w,0,0,1\nc,A,m,1,0,0\nd,A,m,1,,\n",
}


@pytest.mark.parametrize("name", FILES)
def test_each_form_tells_several_labels_from_none_and_from_unlabelled(name, save, texts_of):
    path = save(name, FILES[name])
    assert texts_of(path) == WANTED
    assert [row.label for row in read_rows(path)] == [label or "" for _, label in WANTED]


def test_fasttext_lines_may_have_several_labels(save, texts_of):
    assert texts_of(save("a.txt", "__label__x __label__y a\n__label__y b\n")) == WANTED[:2]


def test_a_label_that_the_first_rows_never_mark_is_still_read(save, texts_of):
    path = save("a.csv", "text,x,y,z\n" + "a,1,1,\nb,,1,\n" * 60 + "c,,,1\n")
    assert texts_of(path)[-1] == ("c", "z")


def test_a_stray_cell_costs_no_label_its_column(save, texts_of):
    path = save("a.csv", "text,x,y,z\na,1,1,0\nb,n/a,1,0\nc,0,1,1\nd,1,0,0\n")
    assert texts_of(path)[0] == ("a", BOTH) and "neither 0 nor 1" in open_corpus(path).notes[0]
    assert texts_of(save("a.csv", "text,x,y,replies\na,1,0,1\nb,0,1,0\nc,0,1,2\n"))[0] == ("a", "x")


def test_a_cell_is_split_only_by_the_flag_which_a_run_recalls(save, texts_of):
    path = save("a.csv", "text,tags\na,y | x\nb,y|\nc,[]\nd,\n")
    assert texts_of(path, label_separator="|") == WANTED
    later = open_corpus(path, ReadOptions().recalling(ReadOptions(label_separator="|")), "texts")
    assert later.splits["train"][0].turns[0].labels[LABEL] == BOTH
    assert "write [] where no label applies" in later.notes[0]
    whole = open_corpus(save("b.csv", "text,label\na,x|y\nb,y\n"), shape="texts")
    assert whole.splits["train"][0].turns[0].labels[LABEL] == "x|y" and "--label-separator" in whole.notes[0]


def test_a_separator_that_cannot_apply_is_not_ignored(save):
    options = ReadOptions(label_separator=";")
    assert "stands in no label" in open_corpus(save("a.csv", "text,label\na,x\n"), options).notes[0]
    with pytest.raises(InputError, match="is for labelled texts"):
        _ = open_corpus([["Tea?", "Yes."]], options).splits
    with pytest.raises(InputError, match="one character"):
        ReadOptions(label_separator="and")
    with pytest.raises(InputError, match="A turn of a dialog has one label"):
        _ = open_corpus([{"turns": [{"text": "Tea?", "label": ["x", "y"]}]}], shape="dialogs").splits


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
def test_a_sheet_of_answers_reads_back_by_the_column_that_comes_first(suffix, tmp_path, texts_of):
    rows = [
        {"text": text, "labels": labels, "label": "".join(labels[:1]), "abstain_reason": text}
        for text, labels in zip("abc", (["y", "x"], ["y"], []), strict=True)
    ]
    write_sheet(path := tmp_path / f"a.{suffix}", ["text", "labels", "label", "abstain_reason"], rows)
    assert texts_of(path) == WANTED[:3]
    write_sheet(path, ["text", "label", "labels", "abstain_reason"], rows)
    assert texts_of(path) == [("a", "y"), ("b", "y"), ("c", None)]


def test_labels_are_counted_one_by_one_and_rare_combinations_are_held_out_too(save):
    part = profile(open_corpus(save("a.jsonl", FILES["lists.jsonl"])).splits).splits["train"]
    assert (part.labels[LABEL], part.unlabelled[LABEL]) == ({"y": 2, "x": 1}, 1)
    assert (part.several_labels, part.no_label) == (1, 1)
    rows = [Dialog((Turn(f"text {n}", {LABEL: join_labels(["a", f"b{n}"])}),)) for n in range(20)]
    assert len(split(rows, {"test": 0.25})["test"]) == 5
