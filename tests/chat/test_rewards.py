import math

import pytest

from tfdialog import InputError, rewards


def test_ease_of_answering_is_low_where_the_dull_reply_is_likely(chat_model):
    reward = rewards.ease_of_answering(chat_model, ["I see."])
    invites_it, does_not = reward(["Tell me about tea.", ""], ["That is tea.", "Tell me about tea."])
    assert 0 <= invites_it < 0.1 and does_not > 1


def test_coherence_prefers_the_reply_that_belongs_to_the_context(chat_model):
    fitting, other = rewards.coherence(chat_model)(
        ["Tell me about tea."] * 2, ["That is tea.", "That is rain."]
    )
    assert fitting > 0 > other


def test_specificity_is_mean_idf():
    reward = rewards.specificity(["a b", "a", "A c"])
    half = 1 - math.log(2) / math.log(4)
    assert reward([""] * 4, ["a", "b", "a new", ""]).tolist() == pytest.approx([0, half, 0.5, 0])


def test_non_repetition_counts_pairs_from_the_context_and_the_reply():
    replies = ["one two three", "x y x y x", "four five", "one", "six"]
    assert rewards.non_repetition(["One two"] * 5, replies).tolist() == [0.5, 0.5, 1, 0, 1]


def test_rating_learns_which_words_were_liked():
    reward = rewards.rating(["lovely day", "lovely idea", "awful day", "awful idea"], [9, 8, 2, 1])
    good, bad = reward(["", ""], ["how lovely", "how awful"])
    assert good > 0 > bad
    with pytest.raises(InputError, match="not all the same"):
        rewards.rating(["a", "b"], [3, 3])


def test_variety_counts_the_contexts_that_share_a_word_or_pair():
    contexts, replies = ["a", "a", "b", "c", "d"], ["hot tea", "hot tea", "hot milk", "yes", ""]
    assert rewards.variety(contexts, replies).tolist() == pytest.approx([2.5 / 3, 2.5 / 3, 2.5 / 3, 1, 0])
    assert rewards.variety(["a", "b"], ["Rare words", "rare words"]).tolist() == [0.5, 0.5]
