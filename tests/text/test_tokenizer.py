import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tfdialog import Tokenizer
from tfdialog.text.words import as_tensor, split_words, word_lists


@pytest.mark.parametrize(
    "spellings",
    [
        ["I'm here", "I’m here", "I ’ m here", "i 'm here", "I&#39;m  HERE"],
        ["don't", "don’t", "do n't", "don ’ t", "DON'T"],
        ["fish & chips", "fish &amp; chips"],
        ["café", "cafe\u0301", "ｃａｆé"],
        ["a b", "a\u00a0b", "a\0b", "a\u3000b", "\ufeffa\tb"],
    ],
)
def test_spellings_give_the_same_words(spellings):
    first, *others = word_lists(spellings)
    assert all(words == first for words in others)


def test_what_is_one_word():
    text = "@ana_b #NoWay 👩‍👩‍👧 👍🏽 🇫🇷 https://a.example/x?y=1, me@a.example 3.50 你好"
    written = [word.decode() for word in split_words(tf.constant([text]), 99).written.values.numpy()]
    assert written == [*text.replace("=1,", "=1 ,").split()[:-1], "你", "好"]


def test_replies_come_back_as_people_write():
    pairs = {
        "well , I ’ m in Paris . do n't you know ?": "Well, I'm in Paris. Don't you know?",
        "ça va ?": "Ça va?",
        "it costs $ 3.50 ( or less ) !": "It costs $3.50 (or less)!",
        "привет , мир !": "Привет, мир!",
        "你好，世界。": "你好，世界。",
        "see 👩‍👩‍👧 &amp; #NoWay": "See 👩‍👩‍👧 & #NoWay",
    }
    for spaced, written in pairs.items():
        tokenizer = Tokenizer.from_texts([spaced])
        assert tokenizer.detokenize(tokenizer([spaced])).numpy()[0].decode() == written


def test_broken_bytes_and_long_texts_are_read_and_flagged():
    words = split_words(tf.constant([b"a \xff\xfe b", b"x " * 9, b"y" * 999, b""]), 4)
    assert words.tokens.row_lengths().numpy().tolist() == [4, 4, 1, 0]
    assert words.truncated.numpy().tolist() == [False, True, True, False]
    assert word_lists(["a \ud800 b"]) == [["a", "?", "b"]]


split = tf.function(lambda text: split_words(text, 64), input_signature=[tf.TensorSpec([None], tf.string)])
"""Traced once, since an eager call compiles each pattern anew."""


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text(max_size=40), min_size=1, max_size=8))
def test_offsets_point_at_each_word_in_the_original_text(texts):
    words = split(as_tensor(texts))
    for text, written, begins, ends in zip(texts, *(part.to_list() for part in words[1:4]), strict=True):
        spans = zip(begins, ends, strict=True)
        assert [text[begin:end].replace("\0", " ") for begin, end in spans] == [w.decode() for w in written]
        assert all(end <= begin for end, begin in zip(ends, begins[1:], strict=False))
