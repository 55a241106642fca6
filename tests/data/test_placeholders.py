import pytest

from tfdialog.data.mining import mine_replies
from tfdialog.data.placeholders import Placeholders
from tfdialog.data.records import Dialog, Turn


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Your balance is $1,045.20.", "Your balance is {amount}."),
        ("It costs forty five dollars, or 40 €.", "It costs {amount}, or {amount}."),
        ("Call 415-200-2000 or +44 20 7946 0000.", "Call {phone} or {phone}."),
        ("Write to help@a.example or see www.a.example/x.", "Write to {email} or see {url}."),
        ("Come at 6:30 pm on March 9th, or at half past six.", "Come at {time} on {date}, or at {time}."),
        ("It is at 12 Old Mill Road, Leeds.", "It is at {address}."),
        ("I'm sending two tickets to Ana Maria Silva.", "I'm sending {number} tickets to {name}."),
        ("Order AB12-9 leaves today.", "Order {number} leaves {date}."),
        ("رقم ٤٥", "رقم {number}"),
        ("OK, how may I help you today? Which one?", None),
        ("PLEASE HOLD THE LINE", None),
        ("Your balance is {amount}.", None),
    ],
)
def test_facts_become_placeholders(text, expected):
    assert Placeholders().apply(text) == (expected or text)


def test_a_known_name_is_found_without_its_capital_and_at_the_start():
    placeholders = Placeholders.from_texts(["We fly to Oslo.", "Is it in Oslo?", "The Hotel or a hotel"])
    assert placeholders.apply("Oslo has a hotel. Fly to oslo.") == "{name} has a hotel. Fly to {name}."


def mined(*dialogs):
    found = mine_replies([Dialog(tuple(Turn(text) for text in turns)) for turns in dialogs], "", [])
    return {reply.text: reply.count for reply in found}


def test_a_reply_must_stand_in_five_dialogs_once_merged():
    balances = [[f"Your balance is ${n}."] for n in range(3)] + [["your balance is 9 dollars"]] * 2
    assert mined(*balances, *[["One moment."] * 3] * 4) == {"Your balance is {amount}.": 5}


def test_near_duplicates_merge_but_a_denial_does_not():
    done, also, denied = (f"Your order has {word}been sent to the store." for word in ("", "now ", "not "))
    assert mined(*[[done]] * 6, *[[also]] * 5, *[[denied]] * 5) == {done: 11, denied: 5}


def test_german_nouns_are_no_names():
    reply = "Hallo Frau Weber, wir haben Ihre Bestellung 4711 an die Filiale geschickt."
    placeholders = Placeholders.from_texts([reply, "Wo ist die Bestellung?"])
    assert placeholders.apply(reply) == reply.replace("Weber", "{name}").replace("4711", "{number}")


def test_a_figure_takes_no_words_with_it_in_a_script_without_spaces():
    assert Placeholders().apply("您的余额是45元。") == "您的余额是{number}元。"
