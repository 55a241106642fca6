"""The exports of messaging apps, and transcripts, on small samples written here."""

import json

import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.rows import read_rows
from tfdialog.errors import InputError

CHAT = [[("Zoë", "Is it open? Say: yes"), ("Shop", "Until six: come by")], [("Zoë", "Thanks")]]


def spoken(path, **options):
    corpus = open_corpus(path, ReadOptions(**options))
    assert list(corpus.splits) == ["train"]
    assert not any(turn.labels for dialog in corpus.splits["train"] for turn in dialog.turns)
    return [[(turn.speaker, turn.text) for turn in dialog.turns] for dialog in corpus.splits["train"]]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "stamps",
    [
        ("03/02/24, 11:59 - ", "03/02/24, 12:01 - ", "04/02/24, 09:00 - "),
        ("2/3/24, 11:59\u202fAM - ", "2/3/24, 12:01\u202fPM - ", "2/3/24, 9:00\u202fPM - "),
        ("3/2/2024 11:59 p.\xa0m. - ", "4/2/2024 12:01 a.\xa0m. - ", "4/2/2024 9:00 a.\xa0m. - "),
        ("[03.02.24, 11:59:10] ", "\u200e[03.02.24, 12:01:00] ", "[04.02.24, 09:00:00] "),
        ("3.2.2024 klo 11.59 - ", "3.2.2024 klo 12.01 - ", "4.2.2024 klo 9.00 - "),
        ("2024/2/3 上午11:59 - ", "2024/2/3 下午12:01 - ", "2024/2/3 晚上9:00 - "),
        ("2024. 2. 3. 오전 11:59 - ", "2024. 2. 3. 오후 12:01 - ", "2024. 2. 3. 오후 9:00 - "),
        (
            "٣\u200f/٢\u200f/٢٠٢٤، ١١:٥٩ ص - ",
            "٣\u200f/٢\u200f/٢٠٢٤، ١٢:٠١ م - ",
            "٣\u200f/٢\u200f/٢٠٢٤، ٩:٠٠ م - ",
        ),
        ("3 Feb 2024, 11:59 - ", "3 Feb 2024, 12:01 - ", "4 Feb 2024, 09:00 - "),
        ("[11:59, 3/2/2024] ", "[12:01, 3/2/2024] ", "[09:00, 4/2/2024] "),
    ],
    ids=lambda stamps: ascii(stamps[0]),
)
def test_whatsapp_in_each_locale(save, stamps, end):
    first, soon, later = stamps
    lines = [
        f'{first}Zoë named the group "a: b"',
        f"{first}Group: \u200eMessages are encrypted.",
        f"{first}Zoë: Is it open?",
        "",
        "Say: yes",
        f"{soon}Shop: <Medien ausgeschlossen>",
        f"{soon}Shop: This message was deleted",
        f"{soon}Shop: IMG-20240203-WA0001.jpg (Datei angehängt)",
        "Until six: come by",
        f"{later}Zoë: Thanks <This message was edited>",
    ]
    assert spoken(save("chats/Chat with Val.txt", end.join(lines)).parent) == CHAT


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("<attached: 00000012-PHOTO-2024-02-03.jpg>", None),
        ("\u200e<Anhang: 00000012-AUDIO.opus>", None),
        ("Bill.pdf • \u200e2 pages \u200e<attached: 00000013-Bill.pdf>", None),
        ("The lamp \u200e<attached: 00000012-PHOTO.jpg>", "The lamp"),
        ("The lamp\n<attached: 00000012-PHOTO.jpg>", "The lamp"),
        ("POLL:\nWhen?\nOPTION: Monday (1 vote)\nOPTION: Friday (0 votes)", None),
        ("\u200eUMFRAGE:\nWann?\n\u200eOPTION: Montag (2 Stimmen)", None),
        ("Order:\nLamps: red (2 pieces)", "Order: Lamps: red (2 pieces)"),
        ("write to <my new address>", "write to <my new address>"),
        ("Danke \u200e<Diese Nachricht wurde bearbeitet.>", "Danke"),
    ],
)
def test_whatsapp_tells_its_own_words_from_peoples(save, turns_of, written, said):
    path = save("a.txt", f"[03.02.24, 11:59:10] A: Hi\n[03.02.24, 11:59:20] B: {written}\n")
    assert turns_of(path) == [["Hi", said] if said else ["Hi"]]


@pytest.mark.parametrize(
    ("dates", "sizes"),
    [
        (("03/02/24", "04/06/24"), [1, 1]),
        (("31/01/24", "01/02/24"), [2]),
        (("12/31/23", "1/1/24"), [2]),
        (("1/13/24", "3/2/24", "4/2/24"), [1, 1, 1]),
        (("3 Feb 2024", "4 Jun 2024"), [1, 1]),
    ],
)
def test_whatsapp_joins_messages_across_one_midnight_only(save, turns_of, dates, sizes):
    lines = [f"{date}, 23:59 - A: hi" for date in dates[:-1]] + [f"{dates[-1]}, 00:01 - B: yo"]
    assert list(map(len, turns_of(save("a.txt", "\n".join(lines))))) == sizes


def test_whatsapp_is_sorted_by_time_where_its_clock_is_understood(save, turns_of):
    assert turns_of(save("a.txt", "3/2/24, 12:05 - A: b\n3/2/24, 12:04 - B: a\n")) == [["a", "b"]]
    assert turns_of(save("a.txt", "3/2/24 ÖS 12:59 - A: a\n3/2/24 ÖS 1:01 - B: b\n")) == [["a", "b"]]


def test_messenger_tells_its_notices_from_peoples_words(save, turns_of):
    notices = ["You are now connected on Messenger.", "Ann liked a message", "Ann Lee named the group Tea."]
    said = ["I never liked a message", "I sent an attachment.", "I reacted badly to your message"]
    messages = [{"sender_name": "Ann Lee", "timestamp_ms": 1, "content": text} for text in notices + said]
    assert turns_of(save("message_1.json", json.dumps({"messages": messages}))) == [said]


@pytest.mark.parametrize(("kinds", "wrapped"), [(("Default", "Call", "Reply"), True), ((0, 6, 19), False)])
def test_discord_from_the_exporter_or_the_api(save, kinds, wrapped):
    turns = [CHAT[0][0], ("Shop", "Started a call."), CHAT[0][1], *CHAT[1]]
    messages = [
        {
            "type": kind,
            "channel_id": "2",
            "timestamp": f"2024-02-0{day}T09:00:00.5+00:00",
            "content": text,
            "author": {"id": "1", "name" if wrapped else "username": name},
        }
        for (name, text), kind, day in zip(turns, (*kinds, kinds[0]), "3339", strict=True)
    ]
    export = {"guild": {}, "channel": {}, "messages": messages} if wrapped else messages[::-1]
    assert spoken(save("a.json", json.dumps(export))) == CHAT


def test_telegram_of_one_chat_or_a_whole_account(save):
    def message(name, text, hour, kind="message"):
        return {"id": hour, "type": kind, "date_unixtime": str(hour * 3600), "from": name, "text": text}

    link = ["Until six: ", {"type": "link", "text": "come"}, " by"]
    chat = {
        "name": "Shop",
        "messages": [
            message(None, "pinned", 1, "service"),
            message("Zoë", "Is it open? Say: yes", 1),
            message("Shop", "", 2),
            message("Shop", link, 2),
            message("Zoë", "Thanks", 9),
        ],
    }
    assert spoken(save("result.json", json.dumps(chat))) == CHAT
    assert spoken(save("result.json", json.dumps({"about": "", "chats": {"list": [chat] * 2}}))) == CHAT * 2


def test_messenger_is_turned_round_and_its_accents_repaired(save, tmp_path):
    turns = [*CHAT[0], ("Shop", "Reacted x to your message"), *CHAT[1]]
    messages = [
        {"sender_name": name.encode().decode("latin-1"), "timestamp_ms": hour * 3_600_000, "content": text}
        for (name, text), hour in zip(turns, (1, 1, 2, 9), strict=True)
    ]
    path = save(
        "messages/inbox/dev_17/message_1.json", json.dumps({"messages": messages[::-1], "title": "a"})
    )
    save("messages/autofill.json", '{"name": ["Zoë"]}')
    assert spoken(tmp_path) == spoken(path, column=("speaker=sender_name", "text=content")) == CHAT


def test_slack_names_its_users_and_keeps_threads_apart(save, tmp_path):
    def message(user, text, second, **fields):
        return {
            "type": "message",
            "user": user,
            "text": text,
            "ts": f"{1_700_000_000 + second}.0001",
            **fields,
        }

    save("users.json", json.dumps([{"id": "U1", "real_name": "Zoë"}, {"id": "U2", "name": "shop"}]))
    first_day = [
        message("U1", "<@U1> has joined", 0, subtype="channel_join"),
        message("U1", "<@U2> open?", 1, thread_ts="1"),
        message("U2", "See <#C1|news> &amp; <https://a.example|our site>", 2),
    ]
    save("test/2023-11-14.json", json.dumps(first_day))
    save("test/2023-11-15.json", json.dumps([message("U2", "Yes", 90_000, thread_ts="1")]))
    assert spoken(tmp_path) == [[("shop", "See #news & our site")], [("Zoë", "@shop open?"), ("shop", "Yes")]]


def test_a_long_chat_is_cut_into_dialogs(save):
    assert list(map(len, spoken(save("a.txt", "03/02/24, 09:00 - A: hi\n" * 45)))) == [20, 20, 5]


TALK = [[("Guest 1", "Open at 9:30?"), ("Agent", "Yes, see https://a.example")]] * 2


@pytest.mark.parametrize(
    "form",
    [
        "Guest 1: {0}\nAgent: {1}\n\n",
        "Call of 3 May\nGuest 1:{0}\r\nAgent :\t{1}\r\n\r\n\r\n",
        "Guest 1: {0}\n\nAgent: {1}\n\n-----\n",
        "Conversation 7\nGuest 1: {0}\nAgent: {1}\n",
        "[09:00:01] Guest 1: {0}\n[09:00:20] Agent: {1}\n\n",
        "Guest 1 (09:00): {0}\nAgent (09:01): {1}\n\n",
        "**Guest 1:** {0}\n**Agent:** {1}\n\n",
        "Guest 1：{0}\nAgent：{1}\n\n",
        "Guest 1:\n{0}\nAgent:\n{1}\n\n",
    ],
)
def test_transcripts_as_people_type_them(save, form):
    assert spoken(save("a.txt", form.format(*(text for _, text in TALK[0])) * 2)) == TALK


def test_a_colon_within_a_turn_or_in_plain_text_makes_no_speaker(save, turns_of):
    path = save("a.txt", "A: hi\nB: yo\n" * 3 + "A: send\nit here\nStreet: Elm\n")
    assert turns_of(path)[0][-1] == "send it here Street: Elm"
    assert turns_of(save("b.txt", "One thing: tea\nFine\nLook: rain\nSo it is\n"))[0][0] == "One thing: tea"


def test_lines_to_answer_stay_as_they_are(save):
    assert [row.text for row in read_rows(save("a.txt", "A: hi\nB: yo\n"))] == ["A: hi", "B: yo"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Some tea?\tYes, please.\n\nAny milk?\tNo.\n"),
        (
            "a.txt",
            "text:Some tea?\tlabels:Yes, please.|Sure\tepisode_done:True\ntext:Any milk?\tlabels:No.\n",
        ),
        ("a.txt", "Some tea?:Yes, please.\nAny milk?: No.\n"),
        ("a.txt", "Some tea? | Yes, please.\nAny milk? | No.\n"),
        ("a.yml", "categories: [tea]\nconversations:\n- - Some tea?\n  - Yes, please.\n- [Any milk?, No.]\n"),
    ],
)
def test_pairs(save, turns_of, name, content):
    assert turns_of(save(name, content)) == [["Some tea?", "Yes, please."], ["Any milk?", "No."]]


def test_a_pair_is_not_cut_within_a_time_and_an_unclear_one_is_refused(save, turns_of):
    path = save("a.txt", "open at 9:30?:yes: come by\nand on sunday?:no\n")
    assert turns_of(path) == [["open at 9:30?", "yes: come by"], ["and on sunday?", "no"]]
    path = save("b.txt", "hello: hi\nthanks: welcome\nbye: see you\n")
    with pytest.raises(InputError, match="--separator ':' --no-header --column text=1 --column reply=2"):
        turns_of(path)
    assert turns_of(path, separator=":", no_header=True, column=("text=1", "reply=2"))[2] == [
        "bye",
        "see you",
    ]


@pytest.mark.parametrize("content", ["hi you\tgreet\nyo you\tgreet\n", "1\thi\tyo\n2\ttea\tno\n"])
def test_other_columns_without_a_header_are_not_taken_for_pairs(save, turns_of, content):
    with pytest.raises(InputError, match="Add --no-header"):
        turns_of(save("a.txt", content))
