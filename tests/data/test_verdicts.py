"""A label that a person rejected is no label."""

import json

import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.records import NO_LABEL
from tfdialog.data.rows import read_rows
from tfdialog.data.sheets import write_sheet

BINARY = [
    {"text": text, "label": "LATE", "_task_hash": number, "_session_id": "first", "answer": answer}
    for number, (text, answer) in enumerate(
        {"Still no lamp": "accept", "Thanks": "reject", "qwe": "ignore"}.items()
    )
]
CHOICES = [
    {"text": text, "options": [{"id": "LATE"}, {"id": "PRAISE"}], "accept": [chosen], "answer": answer}
    for text, chosen, answer in [
        ("Still no lamp", "LATE", "accept"),
        ("Thanks", "LATE", "reject"),
        ("qwe", "PRAISE", "ignore"),
    ]
]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx"])
@pytest.mark.parametrize("rows", [BINARY, CHOICES], ids=["binary", "choices"])
def test_only_accepted_rows_have_a_label(tmp_path, texts_of, rows, suffix):
    write_sheet(path := tmp_path / f"export.{suffix}", list(rows[0]), rows)
    corpus = open_corpus(path)
    assert (corpus.shape, texts_of(path)) == ("texts", [("Still no lamp", "LATE")])
    assert "rejected or ignored (their answer is not accept), left out: 2" in corpus.notes[0]
    answered = list(read_rows(path))
    assert [row.label for row in answered] == ["LATE", "", ""]
    assert [list(row.cells) for row in answered] == [list(row) for row in rows]


def test_choices_as_pandas_writes_them_outrank_a_heading(save, texts_of):
    path = save(
        "a.csv", "text,label,accept,answer\na,Topic?,['LATE'],accept\nb,Topic?,[],accept\nc,LATE,,accept\n"
    )
    assert texts_of(path) == [("a", "LATE"), ("b", NO_LABEL), ("c", "LATE")]
    assert texts_of(path, column=("label=accept",)) == [("a", "LATE"), ("b", NO_LABEL), ("c", None)]


def test_the_verdict_can_be_filtered_by_or_be_the_label(texts_of):
    assert texts_of(BINARY, where=("answer=accept",)) == [("Still no lamp", "LATE")]
    assert [label for _, label in texts_of(BINARY, column=("label=answer",))] == [
        "accept",
        "reject",
        "ignore",
    ]
    later = open_corpus(BINARY, ReadOptions().recalling(ReadOptions(("label=answer",))), "texts")
    assert len(later.splits["train"]) == 3


def test_a_verdict_is_no_reply_and_a_reply_is_no_verdict(turns_of):
    judged = [
        {"text": "Tea?", "reply": row["text"], "_task_hash": 1, "answer": row["answer"]} for row in BINARY
    ]
    assert turns_of(judged) == [["Tea?", "Still no lamp"]]
    pairs = [
        {"question": "And spam?", "answer": answer, "topic": "mail"} for answer in ("Ignore", "Delete it.")
    ]
    assert turns_of(pairs) == [["And spam?", "Ignore"], ["And spam?", "Delete it."]]


@pytest.mark.parametrize("state", [{"was_cancelled": True}, {"skipped": True}, {"last_action": "rejected"}])
def test_label_studios_withdrawn_annotations_give_no_label(save, texts_of, state):
    made = {"result": [{"from_name": name, "value": {"choices": ["LATE"]}} for name in ("topic", "urgency")]}
    tasks = [
        {"data": {"text": text, "topic": "guessed"}, "annotations": [made | extra]}
        for text, extra in (("a", {}), ("b", state))
    ]
    path = save("tasks.json", json.dumps(tasks))
    assert texts_of(path) == [("a", "LATE"), ("b", None)]
    assert "cancelled or rejected, left out: 1" in open_corpus(path).notes[0]
