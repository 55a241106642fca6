"""Replies scored along their shared beginnings get the scores that they get one by one."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfdialog import HRED, Tokenizer
from tfdialog.text.tokenizer import END, RESERVED

A, B, C, D = RESERVED + np.array([0, 1, 4, 7])
REPLIES = [
    [A, B, END],
    [A, B, C, END],
    [A, B, END],
    [D, B, END],
    [END],
    [A, C, D, D],
    [D, B, C, A],
    [B, A, END],
]


@pytest.mark.parametrize("layers", [1, 2])
def test_scores_equal_those_of_training(layers):
    keras.utils.set_random_seed(0)
    model = HRED(Tokenizer(list("abcdefgh")), units=8, embedding_dim=6, layers=layers, cutoffs=(6, 9))
    for weight in model.trainable_weights:
        weight.assign(tf.random.normal(weight.shape))
    replies = tf.ragged.constant(REPLIES, tf.int32)
    expected = model.language.log_prob(tf.zeros([len(REPLIES), 1]) + model.decoder.no_condition, replies)
    np.testing.assert_allclose(model.language.prior_log_prob(replies), expected, rtol=1e-5)
