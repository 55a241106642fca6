"""Random numbers that belong to a row, whatever batch it is in."""

import tensorflow as tf

from tfdialog.chat.decoding.requests import NO_SEED

_LEVELS = 2**22


def row_keys(context: tf.Tensor, seed: tf.Tensor, sampled: tf.Tensor) -> tf.Tensor:
    """A string [B] that fixes all of a row's draws. A `sampled` row without a seed takes one from the clock.

    A random op will not do. With a seed, every server that loads the export would draw the same numbers.
    Without one, the whole graph fails wherever op determinism is on, as it is during training.
    """
    unseeded = sampled & (seed == NO_SEED)
    now = tf.cond(tf.reduce_any(unseeded), tf.timestamp, lambda: tf.constant(0, tf.float64))
    fresh = tf.strings.as_string(now, precision=6) + "#" + tf.strings.as_string(tf.range(tf.size(seed)))
    salt = tf.strings.to_hash_bucket_fast(context, 2**62)
    return tf.where(unseeded, fresh, tf.strings.as_string(seed)) + "/" + tf.strings.as_string(salt)


def uniforms(keys: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """[B, count] numbers strictly between 0 and 1. Each is a hash of its row's key and its column."""
    names = keys[:, None] + ("/" + tf.strings.as_string(tf.range(count)))
    return (tf.cast(tf.strings.to_hash_bucket_fast(names, _LEVELS), tf.float32) + 0.5) / _LEVELS
