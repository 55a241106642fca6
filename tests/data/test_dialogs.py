"""Conversations in tables and in JSON."""

import json

import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.dialog_files import DialogFile, write_dialogs
from tfdialog.data.records import Dialog, Turn, dialog_json
from tfdialog.data.sheets import write_sheet
from tfdialog.errors import InputError

TURNS = [{"text": "Hi?", "act": "question"}, {"text": "Hello"}]


def test_rows_are_gathered_by_dialog_and_put_in_order(save, turns_of):
    path = save("d.csv", "Conversation ID,Turn,Sender,Message\n7,10,a,last\n007,1,b,alone\n7,2,b,first\n")
    assert turns_of(path) == [["first", "last"], ["alone"]]
    assert turns_of(path, "speaker") == [["b", "a"], ["b"]]
    assert turns_of(path, column=("order=",)) == [["last", "first"], ["alone"]]


def test_times_can_give_the_order(save, turns_of):
    path = save("d.csv", "dialog_id,sent,text\n1,2024-05-02 09:00,b\n1,2024-05-01 10:00,a\n")
    assert turns_of(path, column=("order=sent",)) == [["a", "b"]]


@pytest.mark.parametrize("name", ["Timestamp", "created", "createdAt", "Sent At", "date", "ts"])
@pytest.mark.parametrize(
    "times",
    [
        ("2024-05-02T09:00:00Z", "2024-05-02T10:00:00+02:00", "2024-05-02T10:00:00+02:00"),
        ("13/05/2024 09:00", "01/05/2024 10:00", "01/05/2024 10:00"),
        ("1700000900", "1700000060", "1700000000"),
        ("1:05 PM", "12:59 PM", "11:59 AM"),
    ],
)
def test_turns_that_come_newest_first_are_turned_round(save, turns_of, name, times):
    turns = [{name: time, "text": text} for time, text in zip(times, "cba", strict=True)]
    for source in ([{"turns": turns}], [{"dialog_id": 1, **turn} for turn in turns]):
        assert turns_of(source) == [["a", "b", "c"]]
        assert turns_of(source, column=("order=",)) == [["c", "b", "a"]]


@pytest.mark.parametrize(
    ("header", "first", "second", "order"),
    [
        ("date,time", "2024-05-02,09:00", "2024-05-01,10:00", "ba"),
        ("date,time", "2024-05-02,10:00", "2024-05-02,09:00", "ba"),
        ("turn,created", "1,2024-05-02", "2,2024-05-01", "ab"),
        ("time", "23:59", "00:01", "ab"),
        ("sent", "1", "0", "ab"),
        ("created", "2024-05-02", "", "ab"),
        ("date", "01/02/2024", "02/01/2024", "ab"),
    ],
)
def test_which_cells_give_the_order(save, turns_of, header, first, second, order):
    assert turns_of(save("d.csv", f"dialog_id,text,{header}\n1,a,{first}\n1,b,{second}\n")) == [list(order)]


def test_system_notices_are_no_turns_but_an_agent_called_system_is():
    turns = [
        {"body": "changed the title", "system": True},
        {"body": "joined", "type": "system_join_channel"},
        {"body": "Hi", "system": False},
        {"body": "Hello", "speaker": "SYSTEM", "type": "system"},
    ]
    corpus = open_corpus([{"turns": turns}])
    assert [turn.text for turn in corpus.splits["train"][0].turns] == ["Hi", "Hello"]
    assert corpus.notes[0].startswith("System notices, skipped: 2")


def test_one_long_conversation_is_cut_into_dialogs(save, turns_of):
    path = save("d.csv", "speaker,text\n" + "a,hello\n" * 25)
    assert list(map(len, turns_of(path, column=("dialog_id=",)))) == [20, 5]


def test_an_id_is_scoped_to_its_file(save, tmp_path, turns_of):
    for name in "ab":
        save(f"{name}.csv", f"dialog_id,text\n1,{name}\n1,{name}!\n")
    assert turns_of(tmp_path) == [["a", "a!"], ["b", "b!"]]


def test_categories_become_attributes_and_bookkeeping_does_not(save, turns_of):
    rows = "".join(
        f"1,t{n},{'rude' if n % 2 else 'kind'},joy,{n % 2},remark {n},me,u{n % 2}\n" for n in range(8)
    )
    path = save("d.csv", "dialog_id,text,Agent Tone,Emotion,season,remarks,checker,user_id\n" + rows)
    assert turns_of(path, "labels")[0][0] == {"agent_tone": "kind", "emotion": "joy"}
    assert "'season', 'remarks', 'checker'" in open_corpus(path).notes[0]
    assert turns_of(path, "labels", column=("attribute=Season",))[0][1] == {"season": "1"}


def test_a_row_can_be_a_message_and_its_answer(save, turns_of):
    path = save("d.csv", "prompt,response,emotion\nHi,Hello,joy\n")
    assert turns_of(path) == [["Hi", "Hello"]]
    assert turns_of(path, "labels") == [[{}, {"emotion": "joy"}]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.jsonl", f"{json.dumps({'turns': TURNS})}\n\n" * 2),
        ("lines.json", f"{json.dumps({'turns': TURNS})}\r\n" * 2),
        ("list.json", json.dumps([{"turns": TURNS}] * 2, indent=2)),
        ("bare.json", json.dumps([TURNS] * 2)),
        ("keyed.json", json.dumps({"a": {"turns": TURNS}, "b": TURNS})),
        ("wrapped.json", json.dumps({"version": 1, "conversations": [{"turns": TURNS}] * 2})),
    ],
)
def test_the_forms_of_dialog_json_agree(save, name, content):
    expected = (Turn("Hi?", {"act": "question"}), Turn("Hello"))
    assert [dialog.turns for dialog in open_corpus(save(name, content)).splits["train"]] == [expected] * 2


def test_openai_messages(save):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Two\nlines"}, {"type": "image_url"}]},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
        {"role": "assistant", "content": "Cut \ud83d"},
    ]
    corpus = open_corpus(save("m.jsonl", json.dumps({"messages": messages})))
    assert corpus.splits["train"][0].turns == (Turn("Two lines", {}, "user"), Turn("Cut ?", {}, "assistant"))
    assert [note.split(":")[0] for note in corpus.notes] == [
        "System and tool messages, skipped",
        "Turns without text, skipped",
    ]


def test_json_numbers_keep_their_spelling(save, texts_of):
    path = save(
        "t.json", '[{"text": 1e3, "label": 1.0}, {"text": "b", "label": 1}, {"text": "c", "label": null}]'
    )
    assert texts_of(path) == [("1e3", "1.0"), ("b", "1"), ("c", None)]


def test_flags_reach_into_turns(save, turns_of, texts_of):
    dialogs = [{"lang": lang, "topic": "t", "log": [{"said": lang, "act": "x"}]} for lang in ("en", "de")]
    path, column = save("d.json", json.dumps(dialogs)), ("turns=log", "text=said")
    assert turns_of(path, column=column, where=("lang=de",)) == [["de"]]
    assert turns_of(path, "labels", column=(*column, "attribute=topic")) == [[{"topic": "t"}]] * 2
    assert texts_of(path, column=(*column, "label=act")) == [("en", "x"), ("de", "x")]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_annotated_dialogs_keep_their_split_and_labels_and_marks(tmp_path, turns_of, suffix):
    turn = {"text": "Hi", "swda": "opening", "model_labelled": {"swda": 0.9}}
    rows = [{"split": split, "dialog_id": split} for split in ("train", "test")]
    rows = [row | ({"turns": [turn]} if suffix == "jsonl" else turn) for row in rows]
    write_sheet(path := tmp_path / f"a.{suffix}", list(rows[0]), rows)
    assert turns_of(path, "labels") == turns_of(path, "labels", "test") == [[{"swda": "opening"}]]
    assert dialog_json(open_corpus(path).splits["test"][0])["turns"] == [turn]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.csv", "text,label\na,b\n", "no dialog_id column.*--column reply=NAME"),
        ("d.csv", "dialog_id,text\n1,a\n,b\n", "row 3: dialog_id is blank"),
        ("d.csv", "dialog_id,order,text\n1,first,a\n", "row 2: the order 'first'"),
        ("d.csv", "dialog_id,split,text\n1,train,a\n1,test,b\n", "row 3: dialog '1' is in test"),
        ("d.jsonl", '{"turns": ["a"]}\n{"turns": ["b"\n', "d.jsonl, line 2: not valid JSON"),
        ("d.jsonl", '{"turns": ["a"]}\n{"turns": "b"}\n', "line 2: the turns must be a list"),
        ("d.jsonl", '{"turns": [{"said": "a"}]}', "no text column among 'said'"),
        ("d.json", '{"a": ["x"], "a": ["y"]}', "'a' stands twice"),
        ("d.json", "[]", "no rows with text"),
        ("d.json", "3", "single value"),
    ],
)
def test_faults_are_named(save, turns_of, name, content, message):
    with pytest.raises(InputError, match=message):
        turns_of(save(name, content))


def test_a_dialog_file_is_a_sequence_and_a_corpus(tmp_path):
    dialogs = [Dialog((Turn(f"é {n}", {"act": "x"}, "A"), Turn("b")), str(n)) for n in range(5)]
    path = tmp_path / "d.jsonl"
    assert write_dialogs(path, iter(dialogs)) == 5
    stored = DialogFile(path)
    assert (list(stored), stored[-1], list(stored[1::2])) == (dialogs, dialogs[-1], dialogs[1::2])
    with pytest.raises(IndexError):
        stored[5]
    assert list(open_corpus(path).splits["train"]) == dialogs
    write_sheet(path, ["id", "turns"], map(dialog_json, dialogs))
    assert list(open_corpus(path).splits["train"]) == dialogs
