import keras
import numpy as np
import pytest
import tensorflow as tf

from tfdialog.chat.word_table import NEVER, WordTable


@pytest.mark.parametrize("cutoffs", [(), (5, 12)])
def test_it_is_a_distribution_whose_best_words_the_search_finds(cutoffs):
    keras.utils.set_random_seed(0)
    table, features = WordTable(30, 8, cutoffs), 3 * tf.random.normal([20, 8])
    every = table.log_prob(tf.repeat(features, 30, 0), tf.tile(tf.range(30), [20])).numpy().reshape(20, 30)
    np.testing.assert_allclose(np.exp(every).sum(1), 1, 1e-5)

    penalty = np.where(np.arange(30) % 7 == 0, NEVER, 0).astype("float32")
    banned = np.argsort(-every)[:, 1:3]
    top_words = table.top_words(tf.constant(penalty), tf.constant(6))
    values, ids = top_words(features, tf.constant(banned), lambda _: tf.fill([20, 1], NEVER))
    allowed = every + penalty
    np.put_along_axis(allowed, banned, NEVER, 1)
    np.testing.assert_array_equal(ids, np.argsort(-allowed)[:, :6])
    np.testing.assert_allclose(table.probabilities(features), np.exp(every), atol=1e-6)
    np.testing.assert_allclose(values, np.take_along_axis(every, ids.numpy(), 1), atol=1e-5)
