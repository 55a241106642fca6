"""Each role means the same in a table and in JSON, and a flag that cannot be obeyed says so."""

import csv
import io
import json

import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.rows import read_rows
from tfdialog.errors import InputError


@pytest.fixture(params=["csv", "jsonl", "nested"])
def saved(request, save):
    """Writes one dialog's records as a table, as JSON rows, or as a list of turns."""

    def write(records):
        if request.param == "nested":
            return save("d.json", json.dumps([{"turns": records}]))
        rows = [{"dialog_id": 1, **record} for record in records]
        if request.param == "jsonl":
            return save("d.jsonl", "\n".join(map(json.dumps, rows)))
        writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
        return save("d.csv", text.getvalue())

    return write


def test_a_record_with_a_reply_is_two_turns(saved, turns_of):
    path = saved([{"question": "a", "answer": "b", "turn": 2}, {"question": "c", "answer": "", "turn": 1}])
    assert turns_of(path) == [["c", "a", "b"]]
    assert turns_of(path, "speaker") == [["question", "question", "answer"]]
    assert turns_of(path, column=("reply=", "order=")) == [["a", "c"]]


def test_roles_under_other_names(saved, turns_of):
    path = saved(
        [
            {"n": 10, "who": "B", "said": "y", "part": "test"},
            {"n": 9, "who": "A", "said": "x", "part": "test"},
        ]
    )
    column = ("order=n", "speaker=who", "text=said", "split=part")
    assert turns_of(path, column=column) == [["x", "y"]]
    assert turns_of(path, "speaker", column=column) == [["A", "B"]]
    assert turns_of(path, "labels", column=column) == [[{}, {}]]


def test_parents_form_threads_that_pass_through_deleted_turns(saved, turns_of):
    links = [
        ("c", "t1_b", "C"),
        ("a", "", "A"),
        ("b", "t3_a", "[deleted]"),
        ("d", "a", "D"),
        ("e", "d", "[removed]"),
    ]
    path = saved([{"id": name, "parent_id": parent, "text": text} for name, parent, text in links])
    assert turns_of(path) == [["A", "C"], ["A", "D"]]


def test_a_few_quotes_do_not_make_a_chat_a_thread(saved, turns_of):
    path = saved([{"id": n, "reply_to": 1 if n == 4 else "", "text": str(n)} for n in range(1, 5)])
    assert turns_of(path) == [["1", "2", "3", "4"]]


@pytest.mark.parametrize(
    "times",
    [
        ("13/02/2024 09:00", "01/03/2024 08:00"),
        ("2/13/24 9:00 PM", "3/1/24 8:00 AM"),
        ("02.03.2024 09:00", "01.04.2024 08:00"),
        ("02/03/2024 9:00", "02/03/2024 10:00"),
        ("Fri Feb 09 09:00:30 +0000 2024", "Sat Feb 10 08:00:00 +0000 2024"),
        ("1700000000000", "1700000060000"),
    ],
)
def test_times_give_the_order_and_are_never_attributes(saved, turns_of, times):
    path = saved([{"text": text, "whenSent": time} for text, time in zip("ba", times[::-1], strict=True)])
    assert turns_of(path, column=("order=whenSent",)) == [["a", "b"]]
    assert turns_of(path, "labels") == [[{}, {}]]


def test_dates_that_sort_two_ways_are_refused(saved, turns_of):
    path = saved([{"text": "a", "order": "01/02/2024"}, {"text": "b", "order": "02/01/2024"}])
    with pytest.raises(InputError, match="the day or the month first"):
        turns_of(path)


@pytest.mark.parametrize(
    "role", ["reply", "order", "speaker", "split", "dialog_id", "turns", "parent_id", "id"]
)
@pytest.mark.parametrize("shape", ["texts", "dialogs"])
def test_a_column_that_is_not_there_is_an_error(saved, role, shape):
    path = saved([{"text": "a", "label": "x"}])
    with pytest.raises(InputError, match=r"'nowhere'|no text column"):
        _ = open_corpus(path, ReadOptions((f"{role}=nowhere",)), shape).splits


def test_speakers_that_differ_in_case_are_one(saved, turns_of):
    path = saved([{"speaker": name, "text": "a"} for name in ("Agent", "Agent", "agent", "BO", "Bo", "Bo")])
    assert turns_of(path, "speaker") == [["agent"] * 3 + ["Bo"] * 3]


def test_threads_need_no_dialog_id(save, turns_of):
    path = save(
        "t.csv",
        "tweet_id,author_id,text,in_response_to_tweet_id\n2,shop,b,1.0\n1,7,a,\n3,8,c,\n4,shop,d,3.0\n",
    )
    assert turns_of(path) == [["a", "b"], ["c", "d"]]
    assert [row.context for row in read_rows(path, shape="dialogs")][:2] == [("a", "b"), ("a",)]


def test_convokit_without_links_is_joined_by_conversation(save, turns_of):
    rows = [("1", "x", "a"), ("2", "y", "c"), ("3", "x", "[deleted]"), ("4", "x", "b")]
    lines = [
        json.dumps({"id": n, "conversation_id": talk, "reply-to": None, "text": text})
        for n, talk, text in rows
    ]
    assert turns_of(save("utterances.jsonl", "\n".join(lines))) == [["a", "b"], ["c"]]


def test_earlier_answers_are_part_of_a_rows_context(save):
    rows = read_rows(save("t.csv", "chat_id,question,answer\n1,a,b\n1,c,\n"), shape="dialogs")
    assert [row.context for row in rows] == [("a",), ("a", "b", "c")]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "instruction,context,response\na,,b\nc,leaflet,d\n", [["a", "b"], ["c", "d"]]),
        ("a.csv", "instruction,input,output\nBe kind,a,b\nBe kind,c,d\n", [["a", "b"], ["c", "d"]]),
        ("a.csv", "chat_id,user,message,response\n1,Al,a,b\n1,Al,c,d\n", [["a", "b", "c", "d"]]),
        ("a.csv", "chat_id,user,message,response\n1,Al,a,late\n1,Bo,c,soon\n", [["a", "c"]]),
        ("a.jsonl", '{"context": ["a", "b"], "response": "c"}', [["a", "b", "c"]]),
        ("a.jsonl", '{"turns": [{"text": "a", "output": {"code": 1}}]}', [["a"]]),
        ("a.jsonl", '{"dialog": ["a", "b"], "answer": "B"}', [["a", "b"]]),
        (
            "a.jsonl",
            '{"turns": [{"text": "a", "turn_id": "u9"}, {"text": "b", "turn_id": "u1"}]}',
            [["a", "b"]],
        ),
    ],
)
def test_the_cells_decide_where_names_do_not(save, turns_of, name, content, expected):
    assert turns_of(save(name, content)) == expected


def test_a_sheet_can_hold_turns_as_json(save, turns_of):
    assert turns_of(save("a.csv", 'id,log\n1,"[""a"", ""b""]"\n'), column=("turns=log",)) == [["a", "b"]]


@pytest.mark.parametrize(
    ("values", "splits"), [(("train", "dev"), ["train", "validation"]), ("01", ["train"])]
)
def test_a_partition_is_the_split_if_it_holds_splits(values, splits):
    assert (
        list(open_corpus([{"utt": "a", "intent": "x", "partition": value} for value in values]).splits)
        == splits
    )


@pytest.mark.parametrize(
    ("name", "content", "flag", "message"),
    [
        ("a.csv", "prompt,response,n\na,b,1\n", "order=n", "add --column dialog_id=NAME"),
        ("a.csv", "chat_id,prompt,response,n\n1,a,b,1\n", "id=n", "add --column parent_id=NAME"),
        ("a.csv", "prompt,response,who\na,b,1\n", "speaker=who", "each row holds two turns"),
        ("a.jsonl", '{"who": "A", "turns": ["a"]}', "speaker=who", "belongs to a whole dialog"),
        ("a.csv", "chat_id,text,log\n1,a,b\n", "turns=log", "holds no lists"),
    ],
)
def test_a_column_that_cannot_have_its_role_is_an_error(save, turns_of, name, content, flag, message):
    with pytest.raises(InputError, match=f"--column {flag} cannot be honoured.*{message}"):
        turns_of(save(name, content), column=(flag,))


def test_flags_that_change_nothing_are_noted(save):
    path = save("a.json", '[{"text": "a", "label": "x", "who": "A"}]')
    options = ReadOptions(("speaker=who",), separator=";")
    assert [note.split(" has no effect")[0] for note in open_corpus(path, options, "texts").notes] == [
        "--separator",
        "--column speaker=who",
    ]
