"""How near a text lies to the training texts."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from tfdialog.intent.word_features import Keys

WIDTH = 4096


class ClassMeans(keras.layers.Layer):
    """The direction of each class's mean text vector. It holds no single training text's vector."""

    def __init__(self, classes: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.means = self.add_weight((classes, width), "zeros", trainable=False, name="means")
        self.built = True

    def adapt(self, vectors: Any, truth: np.ndarray) -> None:
        """Takes the means of vectors [N, D] by their class numbers [N]. A class with none keeps its own."""
        means = class_means(vectors, truth, self.means.shape[0])
        self.means.assign(np.where(means.any(1, keepdims=True), means, self.means.numpy()))

    def similarities(self, vectors: tf.Tensor) -> tf.Tensor:
        """The cosine [N, K] of each vector [N, D] to each mean."""
        return tf.matmul(vectors, self.means, transpose_b=True)


def class_means(vectors: Any, truth: np.ndarray, classes: int) -> np.ndarray:
    """Unit vectors [K, D] from dense or sparse vectors [N, D]. A class with no vectors gets zeros."""
    rows = np.arange(len(truth))
    sums = sparse.csr_array((np.ones(len(truth), np.float32), (truth, rows)), (classes, len(rows))) @ vectors
    sums = sums.toarray() if sparse.issparse(sums) else sums
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)


class Sketch(keras.layers.Layer):
    """Holds how rare each key of a `WordFeatures` was in training, and sums weighted keys into vectors.

    A key's rarity is its inverse document frequency, scaled so that a key that training never saw has 1.

    Args:
        keys: The hashes of the table's keys. Its first row, for unknown keys, has none.
    """

    def __init__(self, keys: np.ndarray, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rarities = self.add_weight((1 + len(keys),), "ones", trainable=False, name="rarities")
        with tf.init_scope():
            hashes = np.pad(keys, (1, 0)) % (2 * WIDTH)
            self._columns = tf.constant(hashes // 2, tf.int32)
            self._signs = tf.constant(hashes % 2 * 2 - 1, tf.float32)
        self.built = True

    def adapt(self, frequencies: np.ndarray, texts: int) -> None:
        """Takes the number of the `texts` that hold each key. A key that has a rarity already keeps it."""
        known = self.rarities.numpy()
        self.rarities.assign(np.where(known < 1, known, rarity(frequencies, texts)))

    def word_rarity(self, keys: Keys, words: tf.Tensor) -> tf.Tensor:
        """The rarity [U] of each of the U `words`."""
        rarities = tf.where(keys.whole, tf.gather(self.rarities.value, keys.row), 1.0)
        return tf.math.unsorted_segment_min(rarities, keys.word, tf.size(words))

    def vectors(
        self, keys: Keys, words: tf.Tensor, which: tf.Tensor, group: tf.Tensor, count: tf.Tensor
    ) -> tf.Tensor:
        """Vectors [count, WIDTH] of groups of words, without their punctuation.

        `which` [W] names each word among the distinct `words` [U], and `group` [W] its group, or -1 for none.
        Unseen keys count towards a vector's length but point nowhere, so they shorten the result below 1.
        """
        rarities = tf.gather(self.rarities.value, keys.row)
        worded = ~tf.strings.regex_full_match(words, r"\pP+")
        values = rarities * keys.weight * tf.gather(tf.cast(worded, tf.float32), keys.word)
        unseen = tf.cast(rarities >= 1, tf.float32)
        unseen_mass = tf.math.unsorted_segment_sum(tf.square(values) * unseen, keys.word, tf.size(words))
        values *= (1 - unseen) * tf.gather(self._signs, keys.row)

        counts = tf.math.unsorted_segment_sum(tf.ones_like(keys.word), keys.word, tf.size(words))
        first = tf.gather(tf.cumsum(counts, exclusive=True), which)
        spans = tf.ragged.range(first, first + tf.where(group >= 0, tf.gather(counts, which), 0))
        cells = tf.gather(group, spans.value_rowids()) * WIDTH
        cells += tf.gather(tf.gather(self._columns, keys.row), spans.values)
        sums = tf.math.unsorted_segment_sum(tf.gather(values, spans.values), cells, count * WIDTH)
        sums = tf.reshape(sums, [count, WIDTH])
        mass = tf.reduce_sum(tf.square(sums), 1)
        mass += tf.math.unsorted_segment_sum(tf.gather(unseen_mass, which), group, count)
        return sums * tf.math.rsqrt(tf.maximum(mass, 1e-12))[:, None]


def rarity(frequencies: np.ndarray, texts: int) -> np.ndarray:
    """`(1 + log((1 + texts) / (1 + frequency))) / (1 + log(1 + texts))`"""
    return (1 - np.log1p(frequencies) / (1 + np.log1p(texts))).astype(np.float32)
