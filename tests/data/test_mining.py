import numpy as np
import pytest

from tfdialog.data.mining import mine_replies
from tfdialog.data.placeholders import Placeholders
from tfdialog.data.records import Dialog, Turn
from tfdialog.data.sentences import sentences
from tfdialog.data.similarity import Similarity

NAMES = ["Ana", "Bo", "Carl", "Dora", "Emil", "Fay"]


def dialogs(*turns):
    """Each after a question of its own, since copies of a dialog count once."""
    return [
        Dialog((Turn(f"question {n}", {}, "customer"), *(Turn(text, {}, "agent") for text in own)))
        for n, own in enumerate(turns)
    ]


def mined(*turns, encode=None):
    return {reply.text: reply.count for reply, _ in mine_replies(dialogs(*turns), "agent", [], encode)}


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        ("@1157 Hi Ana, we can help. Write to us!\n^JAY", ["We can help.", "Write to us!"]),
        ("Hello there! It is on its way, Ana. *TBT", ["It is on its way."]),
        ("Hey Ana :) Try again. Thanks - Kirsty 2/2", ["Try again."]),
        ("1/2 Terms &amp; rules apply /FR https://t.example/x", ["Terms & rules apply {link}"]),
        ("It has left. KB", ["It has left."]),
        ("Dear Mr. Silva,\nIt has left.\n\nBest regards,\nJo Smith\nAcme Support", ["It has left."]),
        ("See https://a.example/x Then write.", ["See {link}", "Then write."]),
        ("Please send a note. https://a.example/x", ["Please send a note. {link}"]),
        ("Yes - it is free, e.g. on weekdays.", ["Yes - it is free, e.g. on weekdays."]),
        ("Is it working? OK", ["Is it working?", "OK"]),
        ("Hello!", ["Hello!"]),
        ("已经发货了。请稍等。", ["已经发货了。", "请稍等。"]),
    ],
)
def test_a_turn_is_split_without_its_handles_greeting_and_sign_off(turn, expected):
    assert sentences(Placeholders().apply(turn)) == expected


def test_a_reply_must_stand_in_five_dialogs_once_merged():
    balances = [[f"Your balance is ${n}."] for n in range(3)] + [["your balance is 9 dollars"]] * 2
    assert mined(*balances, *[["One moment, please."] * 3] * 4) == {"Your balance is {amount}.": 5}


def test_near_duplicates_merge_but_a_denial_does_not():
    done, also, denied = (f"Your order has {word}been sent to the store." for word in ("", "now ", "not "))
    assert mined(*[[done]] * 6, *[[also]] * 5, *[[denied]] * 5) == {done: 11, denied: 5}


def test_a_sentence_is_mined_from_turns_that_never_recur_and_a_turn_that_recurs_stays_whole():
    asked, whole = "Please send us your order number.", "That is done. Have a nice day."
    turns = [[f"@11{n} Hi {name}, word{'x' * n} is odd. {asked} ^{name[0]}K"] for n, name in enumerate(NAMES)]
    assert mined(*turns, *[[whole]] * 5) == {asked: 6, whole: 5}


def test_an_encoder_groups_other_words_under_a_wording_that_holds_nobodys_details():
    def encode(texts):
        return np.array([[1.0, 0] if "parcel" in text or "box" in text else [0, 1.0] for text in texts])

    turns = [[f"The box for {name.lower()} is on its way."] for name in NAMES]
    turns += [["The box is on its way."], ["Your parcel left."], ["We sent the box on its way."]]
    assert mined(*turns, encode=encode) == {"The box is on its way.": 8}


def test_a_sentence_that_is_full_of_facts_is_mined_only_if_it_recurs():
    def encode(texts):
        return np.ones((len(texts), 1))

    words, offer = ["first", "then", "now", "soon", "later"], "We have 2 rooms for 3 days at $4, $5 or $6 {}."
    common = [[f"We have rooms for days at or {' '.join(words)}..."]] * 5
    found = mined(*([offer.format(word)] for word in words), *common, encode=encode)
    assert not any("{amount}" in text for text in found)
    assert len(mined(*[[offer.format("now")]] * 5)) == 1


def test_a_log_without_capitals_is_mined_and_a_common_name_stays_out():
    turns = [[f"thank you {name}, how can i help"] for name in ("ana", "bo") for _ in range(6)]
    words = ["now", "soon", "then", "first", "later"]
    turns += [
        [f"ana will check the order for you {word}", f"we can {word} check the order for you"]
        for word in words
    ]
    turns += [[" ".join(words)]] * 5
    found = mined(*turns)
    assert found["thank you {name}, how can i help"] == 12 and not any("ana" in text for text in found)
    assert any("check the order for you" in text for text in found)


def test_a_link_that_many_turns_share_is_kept_apart_and_a_customers_own_is_not():
    turns = [["Read the guide at https://a.example/help."]] * 5
    turns += [[f"Track your parcel on https://a.example/{name}."] for name in NAMES]
    found = mine_replies(dialogs(*turns), "agent", [])
    assert [(reply.text, link) for reply, link in found] == [
        ("Track your parcel on {link}.", ""),
        ("Read the guide at {link}.", "https://a.example/help"),
    ]


def test_saying_that_something_was_done_does_not_match_asking_for_it():
    similarity = Similarity(lambda texts: np.ones((len(texts), 1)), [])
    nearest = similarity.nearest(
        [["Hi.", "Send us a DM."], ["We have sent a DM."]], ["We just sent you a DM."]
    )
    np.testing.assert_allclose(nearest, [[0.8], [1.0]])
