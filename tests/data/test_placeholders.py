import pytest

from tfdialog.data.placeholders import Placeholders
from tfdialog.data.records import Dialog, Turn


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Your balance is $1,045.20.", "Your balance is {amount}."),
        ("It costs forty five dollars, or 40 €.", "It costs {amount}, or {amount}."),
        ("It is 905.4USD, 12 GBP, EUR 30 or $365.36USD.", "It is {amount}, {amount}, {amount} or {amount}."),
        ("Stay Sept 8 to 20, or May 3-9th.", "Stay {date} to {date}, or {date}-{date}."),
        ("Come May 3 until 6 pm, or May 3 to 9 June.", "Come {date} until {time}, or {date} to {date}."),
        ("Call 415-200-2000 or +44 20 7946 0000.", "Call {phone} or {phone}."),
        ("Write to help@a.example or see www.a.example/x.", "Write to {email} or see {link}."),
        ("Come at 6:30 pm on March 9th, or at half past six.", "Come at {time} on {date}, or at {time}."),
        ("It is at 12 Old Mill Road, Leeds.", "It is at {address}."),
        ("I'm sending two tickets to Ana Maria Silva.", "I'm sending {number} tickets to {name}."),
        ("Order AB12-9 leaves today.", "Order {number} leaves {date}."),
        ("رقم ٤٥", "رقم {number}"),
        ("OK, how may I help you today? Which one?", None),
        ("@1157 @acme We are on it. ^AB", "We are on it."),
        ("@1157 Ask @acme, please. -Jo https://t.example/a", "Ask {name}, please. {link}"),
        ("Ask Ana. We are sorry about today.", "Ask {name}. We are sorry about today."),
        ("Ask Mr. Silva, please.", "Ask Mr. {name}, please."),
        ("PLEASE HOLD THE LINE", None),
        ("Your balance is {amount}.", None),
    ],
)
def test_facts_become_placeholders(text, expected):
    assert Placeholders().apply(text) == (expected or text)


def learned(*texts):
    return Placeholders.from_dialogs([Dialog((Turn(text),)) for text in texts], "")


def test_a_product_is_no_name_but_a_city_or_a_person_is_however_common():
    texts = [f"Please restart your Xbox and send a Direct Message {n} times." for n in range(6)]
    texts += [f"We fly to {city}." for city in ("Oslo", "Lima", "Riga") for _ in range(6)]
    placeholders = learned(*texts, *["Thanks for waiting, Becky."] * 9, *["My name is Tom."] * 9)
    assert placeholders.apply("Is the Xbox in Oslo, Becky? Send Tom a Direct Message.") == (
        "Is the Xbox in {name}, {name}? Send {name} a Direct Message."
    )
    flavours = "We have Vanilla, Caramel, Honey, and Mint."
    assert learned(*[flavours] * 6).apply(flavours) == flavours
    assert placeholders.apply("Try the Golden Xbox Diner.") == "Try the {name}."


def test_a_known_name_is_found_without_its_capital_and_at_the_start():
    placeholders = learned("We fly to Oslo.", "Is it in Oslo?", "The Hotel or a hotel")
    assert placeholders.apply("Oslo has a hotel. Fly to oslo.") == "{name} has a hotel. Fly to {name}."


def test_german_nouns_are_no_names():
    reply = "Hallo Frau Weber, wir haben Ihre Bestellung 4711 an die Filiale geschickt."
    placeholders = learned(reply, "Wo ist die Bestellung?")
    assert placeholders.apply(reply) == reply.replace("Weber", "{name}").replace("4711", "{number}")


def test_a_figure_takes_no_words_with_it_in_a_script_without_spaces():
    assert Placeholders().apply("您的余额是45元。") == "您的余额是{number}元。"
