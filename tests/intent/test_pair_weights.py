import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy import sparse

from tfdialog.intent.critic import PairWeights
from tfdialog.intent.linear import log_count_ratios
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


def test_a_feature_of_one_class_has_a_high_log_count_ratio_and_a_common_one_none():
    features = sparse.csr_array(np.array([[5, 1, 0], [1, 1, 0], [1, 1, 1], [0, 1, 0], [0, 9, 1], [0, 1, 1]]))
    ratios = log_count_ratios(features, np.array([0, 0, 0, 2, 2, 2]))
    assert ratios == pytest.approx(np.log([(3 + 3) / 3, 1, (2 + 3) / (1 + 3)]))
