import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfdialog.layers.packing import pack
from tfdialog.layers.pair_votes import PairVotes


def filled(rows):
    layer = PairVotes(rows, 2)
    layer.table.assign(np.random.default_rng(0).normal(size=layer.table.shape))
    return layer


def votes(layer, *texts):
    """Each word's votes, in the texts' order. A word in brackets is masked."""
    words = tf.strings.split(texts)
    packing = pack(words.row_lengths())
    packed = packing.take(words)
    found = layer.look_up(packed, ~tf.strings.regex_full_match(packed, r"\[.*"), packing)
    return found.numpy()[np.argsort(packing.places)]


def test_a_word_pairs_with_the_last_kept_word_of_its_own_text():
    layer = filled(4096)
    first, second = votes(layer, "how many")
    found = votes(layer, "so [far]", "", "[and] how [very] many", "many how")
    assert_allclose(found[[3, 5]], [first, second])
    assert not np.isclose(found[6:, None], [first, second]).any()


def test_an_unknown_word_and_the_next_get_no_votes():
    found = filled(64).look_up(tf.constant(["how", "", "many", "more"]), [True] * 4, pack([4]))
    assert found.numpy().any(1).tolist() == [True, False, False, True]


def test_many_classes_get_fewer_rows():
    assert PairVotes(100_000, 6).table.shape == (65_536, 6)
    assert PairVotes(100_000, 1000).table.shape == (8192, 1000)


@pytest.mark.parametrize("rows", [1024, 4096, 16_384])
def test_a_table_of_another_size_inherits_the_votes(rows):
    earlier, later = PairVotes(4096, 2), PairVotes(rows, 3)
    with tf.GradientTape() as tape:
        words = tf.constant(["how", "many"])
        total = tf.reduce_sum(earlier.look_up(words, [True, True], pack([2])) * [[1, 2], [3, 4]])
    earlier.table.assign(tf.convert_to_tensor(tape.gradient(total, earlier.table.value)))
    later.inherit(earlier, [2, 0])
    assert_allclose(votes(later, "how many"), [[2, 0, 1], [4, 0, 3]])
