"""Tickets and mail: a subject with its body, nested JSON, and mail files."""

import gzip
import json
import tarfile
from email.message import EmailMessage
from pathlib import Path

import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import NO_OPTIONS, ReadOptions
from tfdialog.data.rows import read_rows
from tfdialog.errors import InputError
from tfdialog.runs.folder import RunFolder, reading_for
from tfdialog.runs.storage import write_checksums

RELEASES = Path(__file__).parents[1] / "compatibility/releases"
TICKETS = [("Late\nWhere is it?", "x"), ("Broken lamp", "y"), ("Open today?", "z")]


def asked(source, options=NO_OPTIONS):
    return [row.text for row in read_rows(source, options)]


@pytest.mark.parametrize(
    "header", ["subject,body", "Summary,Description", "title,content", "Ticket Subject,Ticket Description"]
)
def test_a_text_is_its_subject_and_its_body(save, texts_of, header):
    path = save("a.csv", f"{header},label\nLate,Where is it?,x\nBroken lamp,,y\n,Open today?,z\n")
    assert texts_of(path) == TICKETS
    assert asked(path) == [text for text, _ in TICKETS]


def test_beside_a_subject_the_description_is_the_body_and_other_prose_is_named(save, texts_of):
    path = save("a.csv", "Summary,Comment,Comment,Description,label\nLate,We will look,,Where is it?,x\n")
    assert texts_of(path) == TICKETS[:1]
    assert open_corpus(path).notes[0].startswith("Columns of prose that are left out: 'Comment'.")


def test_a_subject_stands_alone_only_if_no_other_column_may_be_the_body(save, texts_of):
    assert texts_of(save("a.csv", "title,label\nBroken lamp,y\n")) == TICKETS[1:2]
    with pytest.raises(InputError, match="first give --column text=title"):
        texts_of(save("a.csv", "title,story,label\nLate,It has not come to me yet,x\n"))


def test_named_columns_are_joined_in_order_and_recalled(save, texts_of):
    path, column = save("a.csv", "subject,b,a,label\nS,Where is it?,Late,x\n"), ("text=a", "text=b")
    assert texts_of(path, column=column) == TICKETS[:1]
    assert texts_of(path, column=column[:1]) == [("Late", "x")]
    assert asked(path, NO_OPTIONS.recalling(ReadOptions(column))) == ["Late\nWhere is it?"]
    with pytest.raises(InputError, match="finds no column 'c'"):
        asked(path, ReadOptions(("text=a", "text=c")))


def test_a_subject_that_is_the_label_stays_out_of_the_text(save, texts_of):
    path, options = save("a.csv", "text,subject\nWhy?,physics\n"), ReadOptions(("label=subject",))
    assert texts_of(path, column=options.column) == [("Why?", "physics")]
    assert asked(path, NO_OPTIONS.recalling(options)) == ["Why?"]


def test_a_ticket_is_one_turn_and_a_conversation_does_not_repeat_its_subject(save, turns_of):
    path = save("a.csv", "subject,body,answer\nLate,Where is it?,Here\n")
    assert turns_of(path) == [["Late Where is it?", "Here"]]
    assert [row.context for row in read_rows(path, shape="dialogs")] == [("Late Where is it?",)]
    assert turns_of(save("b.csv", "thread_id,subject,body\n1,Late,a\n1,Late,b\n")) == [["a", "b"]]


@pytest.mark.parametrize("archive", ["0.1.0/intent", "0.3.0/intent", "0.3.2/intent-encoder"])
def test_a_stored_run_goes_on_being_asked_with_bodies(tmp_path, archive):
    with tarfile.open(RELEASES / f"{archive}.tar.xz") as files:
        files.extractall(tmp_path, filter="data")
    rows = [{"subject": "Late", "body": "Where is it?", "label": "x"}]
    version = RunFolder.open(tmp_path).published()
    assert asked(rows, reading_for(tmp_path, NO_OPTIONS)) == ["Where is it?"]
    assert open_corpus(rows, version.reading(NO_OPTIONS)).splits["train"][0].turns[0].text == "Where is it?"
    both = ReadOptions(("text=subject", "text=body"))
    assert asked(rows, reading_for(tmp_path, both)) == ["Late\nWhere is it?"]

    report = version.report
    report["artifacts"]["examples"]["release"] = "0.3.3"
    (version.path / "report.json").write_text(json.dumps(report))
    write_checksums(version.path)
    assert asked(rows, reading_for(tmp_path, NO_OPTIONS)) == ["Late\nWhere is it?"]


ROW = {"subject": "Late", "description": "Where is it?", "category": {"id": 1, "name": "x"}}
PARAGRAPH = {"type": "paragraph", "content": [{"type": "text", "text": "Where is it?"}]}


@pytest.mark.parametrize(
    "document",
    [
        {"tickets": [ROW]},
        {"tickets": [ROW], "groups": [{"name": "Sales", "description": "They sell"}], "links": {}},
        {"title": "Export", "count": 1, "results": [ROW]},
        {"messages": [ROW]},
        {"ticket": ROW},
        {"order": ["p1"], "posts": {"p1": ROW}},
        {"total": 1, "issues": [{"key": "S-1", "fields": ROW}]},
        [{"fields": ROW | {"description": {"type": "doc", "content": [PARAGRAPH]}}}],
        [ROW | {"description": "<div>Where is it?</div>", "description_text": "Where is it?"}],
        [ROW | {"description_html": "<div>Where is it now then?</div>", "raw_subject": "Late"}],
        [ROW | {"conversations": [{"body": "It left"}]}],
        [ROW | {"category": [{"name": "x", "color": "red"}]}],
        [ROW | {"category": "{'id': 1, 'name': 'x'}"}],
    ],
)
def test_the_forms_of_a_ticket_in_json_agree(save, texts_of, document):
    path = save("a.json", json.dumps(document))
    assert texts_of(path) == TICKETS[:1]
    assert [(row.text, row.label) for row in read_rows(path)] == TICKETS[:1]
    assert not any("prose" in note for note in open_corpus(path, shape="texts").notes)


def test_a_dotted_path_reaches_a_field(texts_of, turns_of):
    rows = [
        {"f": {"words": "a", "kinds": [{"code": "x"}], "lang": "en"}},
        {"f": {"words": "b", "kinds": None, "lang": "en"}},
        {"f": {"words": "c", "kinds": [], "lang": "de"}},
    ]
    column = ("text=f.words", "label=f.kinds.0.code")
    assert texts_of(rows, column=column, where=("f.lang=en",)) == [("a", "x"), ("b", None)]
    with pytest.raises(InputError, match=r"finds no column 'f\.sort'"):
        texts_of(rows, column=("text=f.words", "label=f.sort"))
    ticket = {"f": {"log": [{"text": "a", "user": {"login": "ann", "team": "sales"}}]}}
    assert turns_of([ticket], "speaker", column=("turns=f.log",)) == [["ann"]]
    assert turns_of([ticket], "speaker", column=("turns=f.log", "speaker=user.team")) == [["sales"]]


def test_a_list_of_comments_is_a_dialog_unless_they_name_several(save, turns_of):
    comments = [{"body": "a", "conversation_id": 1}, {"body": "b", "conversation_id": 1}]
    assert turns_of(save("a.json", json.dumps({"comments": comments, "count": 2}))) == [["a", "b"]]
    comments.append({"body": "c", "conversation_id": 2})
    assert turns_of(save("a.json", json.dumps({"messages": comments}))) == [["a", "b"], ["c"]]


def mail(subject, body, **options):
    message = EmailMessage()
    message["From"], message["Subject"], message["X-Queue"] = "ann@example.org", subject, "sales"
    message.set_content(body, **options)
    return message


def mbox(*messages):
    return b"".join(b"From ann@example.org Sat Feb  3 09:00:00 2024\n" + bytes(m) + b"\n" for m in messages)


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("name", ["a.eml", "a.txt", "1707.host"])
def test_a_mail_is_one_text(save, texts_of, name, end):
    message = mail("Café closed?", "Is the café open?\n\nTo: you", charset="latin-1", cte="quoted-printable")
    message.add_alternative("<p>HTML</p>", subtype="html")
    message.add_attachment("A log", filename="a.txt")
    path = save(name, bytes(message).replace(b"\n", end))
    assert texts_of(path, column=("label=x-queue",)) == [
        ("Café closed?\nIs the café open?\n\nTo: you", "sales")
    ]


def test_html_alone_an_attached_mail_and_a_wrong_charset(save):
    assert asked(save("a.eml", bytes(mail("A", "<p>b</p>", subtype="html")))) == ["A\n<p>b</p>"]
    note = mail("Fwd", "See this")
    note.add_attachment(mail("Late", "Where is it?"))
    note.add_attachment("Thanks", disposition="inline")
    assert asked(save("b.eml", bytes(note))) == ["Fwd\nSee this\nWhere is it?\nThanks"]
    assert asked(save("c.eml", "Subject: Grüße\nContent-Type: text/plain; charset=x\n\nDanke schön")) == [
        "Grüße\nDanke schön"
    ]


def test_a_boundary_needs_no_quotes(save):
    content = "Subject: A\nContent-Type: multipart/alternative; boundary=--=_1\n\n----=_1\n\nb\n----=_1--\n"
    assert asked(save("a.eml", content)) == ["A\nb"]


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_an_mbox_is_cut_only_between_mails(save, end):
    content = mbox(mail("A", "a\n\nFrom 9:00 on\n>From me"), mail("B", "b")).replace(b"\n", end)
    expected = ["A\na\n\nFrom 9:00 on\nFrom me", "B\nb"]
    assert asked(save("a.mbox", content)) == asked(save("a.mbox.gz", gzip.compress(content))) == expected


@pytest.mark.parametrize("form", ["{}/Test drive.eml", "inbox/{}/cur/17", "{}.mbox", "{}.mbox/mbox"])
def test_a_folder_or_an_mbox_for_each_label(save, tmp_path, texts_of, form):
    for split, label in (("train", "hours"), ("train", "refund"), ("test", "refund")):
        save(f"{split}/{form.format(label)}", (mbox if "mbox" in form else bytes)(mail("S", label)))
    assert texts_of(tmp_path) == [("S\nhours", "hours"), ("S\nrefund", "refund")]
    assert texts_of(tmp_path, "test") == [("S\nrefund", "refund")]


def test_mail_that_cannot_serve_is_refused(save, texts_of, turns_of):
    path = save("a.eml", bytes(mail("A", "b")))
    with pytest.raises(InputError, match="each label in a folder of its own"):
        texts_of(path)
    with pytest.raises(InputError, match="is mail"):
        turns_of(path)
    with pytest.raises(InputError, match="without headers"):
        asked(save("b.eml", "Just some words"))
