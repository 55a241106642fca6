"""Random numbers that belong to a row, whatever batch it is in."""

import tensorflow as tf

from tfdialog.decoding.requests import NO_SEED

_LEVELS = 2**22


def row_keys(context: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """A string [B] that fixes all of a row's draws. A row without a seed gets a new one."""
    fresh = tf.random.uniform(tf.shape(seed), maxval=2**53, dtype=tf.int64)
    salt = tf.strings.to_hash_bucket_fast(context, 2**62)
    return tf.strings.as_string(tf.where(seed == NO_SEED, fresh, seed)) + "/" + tf.strings.as_string(salt)


def uniforms(keys: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """[B, count] numbers strictly between 0 and 1. A stateless draw would depend on the row's position."""
    names = keys[:, None] + ("/" + tf.strings.as_string(tf.range(count)))
    return (tf.cast(tf.strings.to_hash_bucket_fast(names, _LEVELS), tf.float32) + 0.5) / _LEVELS
