"""Replies scored along their shared beginnings get the scores that they get one by one."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfdialog import HRED, Tokenizer
from tfdialog.decoding.prefixes import generic_log_prob
from tfdialog.text.tokenizer import END, PAD, RESERVED

A, B, C, D = RESERVED + np.array([0, 1, 4, 7])
REPLIES = [[A, B, END], [A, B, C, END], [A, B, END], [D, B, END], [END], [A, C, D, D], [D, B, C, A]]


@pytest.mark.parametrize("layers", [1, 2])
def test_scores_equal_those_of_training(layers):
    keras.utils.set_random_seed(0)
    model = HRED(Tokenizer(list("abcdefgh")), units=8, embedding_dim=6, layers=layers, cutoffs=(6, 9))
    for weight in model.trainable_weights:
        weight.assign(tf.random.normal(weight.shape))
    replies = tf.ragged.constant(REPLIES, tf.int32)
    expected = model._log_prob(tf.zeros([len(REPLIES), 1]) + model.decoder.no_condition, replies)
    score = tf.function(
        lambda ids: generic_log_prob(model, ids), input_signature=[tf.TensorSpec([None, None], tf.int32)]
    )
    np.testing.assert_allclose(score(replies.to_tensor(PAD)), expected, rtol=1e-5)
