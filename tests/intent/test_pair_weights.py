import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose

from tfdialog.intent.critic import PairWeights
from tfdialog.nn.recurrence import pack


def filled():
    layer = PairWeights(2)
    layer.table.assign(np.random.default_rng(0).normal(size=layer.table.shape))
    return layer


def weights(layer, *texts):
    """Each word's weights, in the texts' order. A word in brackets is masked."""
    words = tf.strings.split(texts)
    packing = pack(words.row_lengths())
    packed = packing.take(words)
    found = layer.look_up(packed, ~tf.strings.regex_full_match(packed, r"\[.*"), packing)
    return found.numpy()[np.argsort(packing.places)]


def test_a_word_pairs_with_the_last_kept_word_of_its_own_text():
    layer = filled()
    first, second = weights(layer, "how many")
    found = weights(layer, "so [far]", "", "[and] how [very] many", "many how")
    assert_allclose(found[[3, 5]], [first, second])
    assert not np.isclose(found[6:, None], [first, second]).any()


def test_an_unknown_word_and_the_next_get_no_weights():
    found = filled().look_up(tf.constant(["how", "", "many", "more"]), [True] * 4, pack([4]))
    assert found.numpy().any(1).tolist() == [True, False, False, True]
