"""Giving an end to a reply that `max_length` cut off."""

from collections.abc import Sequence

import tensorflow as tf

from tfdialog.text.tokenizer import END, PAD, RESERVED

_FULL_STOPS = set(".!?…。！？؟।")


def is_cut(ids: tf.Tensor) -> tf.Tensor:
    """Whether each hypothesis [H, steps] lacks its `END`."""
    return ~tf.reduce_any(ids == END, 1)


def whole_sentences(ids: tf.Tensor, min_length: tf.Tensor, vocabulary: Sequence[str]) -> tf.Tensor:
    """Ends each cut hypothesis [H, steps] after its last whole sentence, which gives [H, steps + 1].

    One that has no whole sentence, or would fall below its `min_length` [H], stays as it is.
    """
    ids = tf.pad(ids, [[0, 0], [0, 1]], constant_values=PAD)
    position = tf.range(tf.shape(ids)[1])
    ends_sentence = tf.gather([False] * RESERVED + [set(word) <= _FULL_STOPS for word in vocabulary], ids)
    length = tf.reduce_max(tf.where(ends_sentence, position + 1, 0), 1, keepdims=True)
    shortened = tf.where(position < length, ids, tf.where(position == length, END, PAD))
    return tf.where(is_cut(ids)[:, None] & (length >= min_length[:, None]), shortened, ids)
