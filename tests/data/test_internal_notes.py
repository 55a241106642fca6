"""Notes that staff write for each other are no turns, however a help desk marks them."""

import pyarrow
import pyarrow.parquet
import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.rows import read_rows
from tfdialog.data.sheets import write_sheet
from tfdialog.errors import InputError

ASKED, NOTE, REPLY = "My lamp flickers.", "Third claim this year.", "We will send another."
PLAIN = [[(ASKED, {}), (REPLY, {})]] * 2


def log(column, public, private):
    """Two dialogs, of which the first has a note."""
    turns = [
        (1, "customer", ASKED),
        (1, "agent", NOTE),
        (1, "agent", REPLY),
        (2, "customer", ASKED),
        (2, "agent", REPLY),
    ]
    return [
        {"dialog_id": number, "speaker": speaker, "text": text, column: private if text == NOTE else public}
        for number, speaker, text in turns
    ]


def nested(rows):
    return [
        {
            "turns": [
                {key: row[key] for key in row if key != "dialog_id"}
                for row in rows
                if row["dialog_id"] == number
            ]
        }
        for number in (1, 2)
    ]


def read(source, *column, shape="dialogs", where=()):
    corpus = open_corpus(source, ReadOptions(column, where), shape)
    dialogs = [[(turn.text, turn.labels) for turn in dialog.turns] for dialog in corpus.splits["train"]]
    return dialogs, " ".join(corpus.notes)


def texts(source, *column, **options):
    return [text for dialog in read(source, *column, **options)[0] for text, _ in dialog]


@pytest.mark.parametrize("arrange", [list, nested])
@pytest.mark.parametrize(
    "mark",
    [
        ("public", True, False),
        ("Comment is public", "Yes", "No"),
        ("public", "WAHR", "FALSCH"),
        ("private", 0, 1),
        ("is_private", None, "x"),
        ("internal", "0.0", "1.0"),
        ("confidential", "f", "t"),
        ("jsdPublic", "true", "false"),
        ("IsPublished", "TRUE", "FALSE"),
        ("is_visible_for_customer", 1, 0),
        ("type", "message", "note"),
        ("part_type", "comment", "note_and_reopen"),
        ("Message Type", "Reply", "Private Note"),
        ("element", "comments", "work_notes"),
        ("channel", "email", "internal-note"),
        ("visibility", "public", "internal"),
        ("visibility", None, {"type": "role", "value": "Staff"}),
        ("properties", [], [{"key": "sd.public.comment", "value": {"internal": True}}]),
    ],
)
def test_a_note_is_left_out_and_counted(mark, arrange):
    dialogs, notes = read(arrange(log(*mark)))
    assert dialogs == PLAIN
    assert f"Internal notes, marked as private by {mark[0]!r}" in notes and "): 1 (" in notes


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_every_format_spells_the_flag_in_its_own_way(tmp_path, suffix):
    rows, path = log("public", True, False), tmp_path / f"log.{suffix}"
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    else:
        write_sheet(path, list(rows[0]), rows)
    assert read(path)[0] == PLAIN


def test_the_flag_is_never_an_attribute():
    rows = [row for row in log("private", "no", "") if row["text"] != NOTE]
    rows[0]["private"] = "false"
    assert read(rows) == (PLAIN, "")
    with pytest.raises(InputError, match="cannot be an attribute"):
        read(rows, "attribute=private")


def test_a_type_that_marks_notes_is_no_attribute_but_can_be_the_speaker():
    rows = [row | {"type": row["type"] or row["speaker"]} for row in log("type", "", "note")]
    assert read(rows)[0] == read(rows, "speaker=type", "attribute=")[0] == PLAIN


def test_a_pair_whose_reply_is_a_note_is_left_out():
    for key, asked in (("text", ASKED), ("context", [ASKED])):
        pairs = [{key: asked, "reply": reply, "private": reply == NOTE} for reply in (NOTE, REPLY)]
        assert read(pairs)[0] == PLAIN[:1]


def test_an_answer_to_a_note_follows_the_notes_parent():
    rows = [
        {"id": number, "parent_id": number - 1, "text": text, "public": text != NOTE}
        for number, text in enumerate((ASKED, NOTE, REPLY))
    ]
    assert read(rows)[0] == PLAIN[:1]


def test_zammads_note_is_public_unless_it_is_internal():
    assert texts([row | {"type": "note"} for row in log("internal", False, True)]) == [ASKED, REPLY] * 2


@pytest.mark.parametrize("arrange", [list, nested])
def test_a_mark_on_whole_conversations_needs_a_decision(arrange):
    rows = arrange([row | {"private": row["dialog_id"] == 1} for row in log("type", "message", "note")])
    with pytest.raises(InputError, match=r"'private' marks whole conversations.*--column private="):
        read(rows)
    assert texts(rows, "private=type") == [ASKED, REPLY] * 2
    assert texts(rows, "private=private") == [ASKED, REPLY]
    assert texts(rows, "private=") == [ASKED, NOTE, REPLY, ASKED, REPLY]


def test_a_private_ticket_is_kept():
    assert texts([{"private": True, "turns": [ASKED, REPLY]}]) == [ASKED, REPLY]
    tickets = [
        {"text": ASKED, "label": "note", "private": True},
        {"text": REPLY, "label": "a", "private": False},
    ]
    dialogs, notes = read(tickets, shape="texts")
    assert len(dialogs) == 2 and "kept (--column private=private leaves them out): 1" in notes
    assert texts(tickets, "private=private", shape="texts") == [REPLY]


@pytest.mark.parametrize("arrange", [list, nested])
def test_the_notes_of_a_log_are_no_labelled_texts(arrange):
    rows = arrange([row | {"label": "a"} for row in log("public", True, False)])
    assert texts(rows, shape="texts") == [ASKED, REPLY] * 2


def test_a_label_called_note_is_kept():
    assert NOTE in texts(log("act", "inform", "note"))
    dialogs, notes = read(log("type", "inform", "note"), "label=type")
    assert dialogs[0][1] == (NOTE, {"type": "note"}) and "kept since it is their label" in notes


def test_an_unclear_flag_is_refused_and_where_is_a_way_out():
    rows = log("public", "kyllä", "ei")
    with pytest.raises(InputError, match="line 1: public is 'kyllä'"):
        read(rows)
    assert read(rows, where=("public=kyllä",))[0] == PLAIN


def test_every_row_is_answered_but_no_note_is_another_rows_context():
    def contexts(rows):
        return [row.context for row in read_rows(rows, shape="dialogs")]

    rows = log("public", True, False)
    assert contexts(rows) == [(ASKED,), (NOTE,), (ASKED, REPLY), (ASKED,), (ASKED, REPLY)]
    assert contexts(nested(rows)) == [(ASKED, REPLY)] * 2
    assert contexts(log("private", True, True))[2] == (ASKED, NOTE, REPLY)
