import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfdialog.chat.attributes import AttributeSpace
from tfdialog.chat.decoding.requests import uniforms
from tfdialog.chat.decoding.search import Searches, search
from tfdialog.chat.word_table import NEVER, WordTable
from tfdialog.data.details import is_private

END, A, B, C = 2, 3, 4, 5
# The next word's chances after each word. Greedy search takes A, though B and then the end is likelier.
CHANCES = np.full((6, 6), 1e-9, "float32")
CHANCES[END, [A, B, C]] = 0.5, 0.4, 0.1
CHANCES[A, [END, A, B, C]] = 0.2, 0.35, 0.15, 0.3
CHANCES[B, [END, A]] = 0.9, 0.1
CHANCES[C, [END, C]] = 0.6, 0.4


def found(rows=1, **changes):
    """A setting is one value for all rows, or a list of one for each."""
    usual = {"width": 1, "temperature": 0.0, "top_k": 6, "top_p": 1.0, "min_length": 1, "max_length": 6}
    settings = {
        name: tf.broadcast_to(value, [rows]) for name, value in {**usual, "no_repeat": 0, **changes}.items()
    }

    searches = Searches(uniforms=uniforms(tf.strings.as_string(tf.range(rows)), 6), **settings)

    def step(owner, last, states, banned, threshold):
        log_prob = tf.gather(np.log(CHANCES), last) + NEVER * tf.reduce_max(tf.one_hot(banned, 6), 1)
        log_prob, ids = tf.math.top_k(log_prob, searches.choices)
        return log_prob, tf.cast(ids, tf.int64), states

    done = search(step, [tf.zeros([rows, 1])], searches)
    return [tuple(filter(None, ids)) for ids in done.ids.numpy().tolist()], done.log_prob.numpy()


def test_beam_search_finds_what_greedy_search_misses():
    assert found()[0] == [(A,) * 6]
    replies, log_prob = found(width=3)
    assert replies[log_prob.argmax()] == (B, END)
    for reply, total in zip(replies, log_prob, strict=True):
        assert total == pytest.approx(
            sum(np.log(CHANCES[p]) for p in itertools.pairwise((END, *reply))), 1e-5
        )


def test_repeats_are_blocked_and_short_replies_wait():
    assert found(no_repeat=1)[0] == [(A, C, END)]
    assert found(no_repeat=2)[0] == [(A, A, C, END)]
    assert found(no_repeat=3)[0] == [(A, A, A, C, END)]
    assert min(map(len, found(width=4, min_length=3)[0])) == 4


def test_a_greedy_search_finds_the_same_beside_a_beam():
    limits = {
        "no_repeat": [0, 1, 2, 1, 3, 0],
        "min_length": [1, 1, 4, 5, 1, 1],
        "max_length": [2, 6, 6, 6, 4, 6],
    }
    (alone, log_prob), (beside, other_log_prob) = (found(6, width=[1] * 5 + [w], **limits) for w in (1, 2))
    assert (
        alone[:4] == beside[:4] == [(A, A), (A, C, END), (A, A, C, C, END), (A, A, A, C)]
    )  # one is impossible
    np.testing.assert_allclose(log_prob[:4], other_log_prob[:4], 1e-6)


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"temperature": 1.0}, [0.5, 0.4, 0.1]),
        ({"temperature": 0.5}, [25 / 42, 16 / 42, 1 / 42]),
        ({"temperature": 1.0, "top_k": 2}, [5 / 9, 4 / 9, 0]),
        ({"temperature": 1.0, "top_p": 0.45}, [1, 0, 0]),
    ],
)
def test_samples_follow_the_distribution(options, shares):
    first = [reply[0] for reply in found(4000, max_length=1, **options)[0]]
    np.testing.assert_allclose([first.count(word) / 4000 for word in (A, B, C)], shares, atol=0.025)


def test_only_seen_combinations_are_picked_unless_one_is_forced():
    logits = [tf.constant([[2.0, 1.0, 0.0]] * 3), tf.constant([[0.0, 3.0]] * 3)]
    forced, values = tf.constant([[-1, -1], [0, -1], [2, -1]]), {"act": ["a", "b", "c"], "mood": ["x", "y"]}
    assert AttributeSpace(values, values).pick(logits, forced).numpy().tolist() == [[0, 1], [0, 1], [2, 1]]
    seen = AttributeSpace(values, values, [("a", "x"), ("b", "y")])
    assert seen.pick(logits, forced).numpy().tolist() == [[1, 1], [0, 0], [2, 1]]


def test_private_words():
    assert all(map(is_private, ["me@a.example", "https://a.example", "@ana", "5550123", "555", "4.111.111"]))
    assert not any(map(is_private, ["tea", "12", "100", "1,000", "1999", "10:30", "#tag"]))


def test_skipping_clusters_below_the_beam_changes_no_result():
    keras.utils.set_random_seed(0)
    table, rows = WordTable(40, 8, (10, 20)), 60
    table.clusters.bias.assign([-1, -1])
    first = 2 * tf.random.normal([rows, 8])
    turn = np.arange(rows, dtype=np.int32)
    settings = Searches(
        *map(tf.constant, (np.where(turn % 6, turn % 6, 1), np.float32(turn % 6 == 0))),
        *(tf.fill([rows], value) for value in (20, 1.0, 2, 5, 1)),
        uniforms(tf.strings.as_string(turn), 5),
    )

    top_words = table.top_words(tf.one_hot(0, 40, NEVER, 0.0), settings.choices)

    def run(prune):
        offered = []

        def step(owner, last, states, banned, threshold):
            features = tf.gather(first, owner) + table.embed(last)
            log_prob, ids = top_words(
                features, banned, threshold if prune else lambda found: found[:, :1] + NEVER
            )
            offered.append(np.count_nonzero(ids >= 10))
            return log_prob, ids, states

        return search(step, [tf.zeros([rows, 1])], settings), sum(offered)

    (pruned, fewer), (whole, more) = run(True), run(False)
    assert fewer < more and np.any(whole.ids >= 20)
    np.testing.assert_array_equal(pruned.ids, whole.ids)
    np.testing.assert_allclose(pruned.log_prob, whole.log_prob, atol=1e-5)
