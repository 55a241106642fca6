"""Word vectors that serve as both the embedding and the output layer."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfdialog.layers.gru import product

NEVER = -1e9
"""The log-probability of what may not be chosen. Unlike minus infinity, it survives arithmetic."""

Floor = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""From some words' log-probabilities and ids [L, k] to the one [L] below which no word matters."""


class WordTable(keras.layers.Layer):
    """Tied embeddings with an adaptive softmax (Grave et al. 2017).

    The head holds the frequent words and one entry for each cluster of rarer ones:
    `p(rare word) = p(cluster) * p(word | cluster)`. That is a proper distribution, and training computes
    a cluster only for the targets in it.

    Args:
        size: The number of ids, the most frequent first.
        dim: The width of a vector.
        cutoffs: The ids at which clusters begin. With none, this is the plain softmax.
        precision: Of the matrix products while training.
    """

    def __init__(
        self, size: int, dim: int, cutoffs: Sequence[int] = (), precision: str = "float32", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.bounds = (0, *sorted({cutoff for cutoff in cutoffs if cutoff < size}), size)
        self.precision = precision
        normal = keras.initializers.RandomNormal
        self.vectors = self.add_weight(
            shape=(size, dim), initializer=normal(stddev=dim**-0.5), name="vectors"
        )
        self.bias = self.add_weight(shape=(size,), initializer="zeros", name="bias")
        self.clusters = keras.layers.Dense(len(self.bounds) - 2) if len(self.bounds) > 2 else None
        if self.clusters:
            self.clusters.build((None, dim))
        self.built = True

    def embed(self, ids: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Vectors [..., dim], scaled to start with unit variance."""
        table = tf.convert_to_tensor(self.vectors)
        return (
            tf.gather(_with_dense_gradient(table) if training else table, ids) * self.vectors.shape[1] ** 0.5
        )

    def log_prob(self, features: tf.Tensor, ids: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The log-probability [P] of each id, given its features [P, dim]."""
        precision = self.precision if training else "float32"
        cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits
        head, *tails = self._parts()
        cluster = tf.reduce_sum(tf.cast(ids[:, None] >= tf.constant(self.bounds[1:]), tf.int32), axis=1)
        in_head = tf.where(cluster > 0, self.bounds[1] + cluster - 1, ids)
        loss = cross_entropy(in_head, _logits(features, *head, precision))
        for number, tail in enumerate(tails, 1):
            rows = tf.where(cluster == number)
            logits = _logits(tf.gather_nd(features, rows), *tail, precision)
            within = cross_entropy(tf.gather_nd(ids, rows) - self.bounds[number], logits)
            loss = tf.tensor_scatter_nd_add(loss, rows, within)
        return -loss

    def probabilities(self, features: tf.Tensor) -> tf.Tensor:
        """Every word's probability [P, size], given features [P, dim]."""
        head, *tails = (tf.nn.softmax(_logits(features, *part)) for part in self._parts())
        frequent, *clusters = tf.split(head, [self.bounds[1]] + [1] * len(tails), axis=1)
        return tf.concat([frequent, *(mass * tail for mass, tail in zip(clusters, tails, strict=True))], 1)

    def searcher(self, penalty: tf.Tensor) -> Any:
        """A function from features [L, dim], k and a `Floor` to the k best words' log-probabilities and ids.

        `penalty` [size] is 0 or `NEVER`. The search is exact above the floor, yet skips a cluster for each
        row where the whole of it is less likely than that, or than the k-th word found so far.
        """
        head, *tails = self._parts()
        penalties = [penalty[start:end] for start, end in itertools.pairwise(self.bounds)]
        frequent = self.bounds[1]

        def with_cluster(number: int, features: tf.Tensor, mass: tf.Tensor, found: Any, lowest: Any) -> Any:
            """`found`, joined by this cluster's words. Only those above `bar` within it can matter."""
            bar = tf.maximum(found[0][:, -1], lowest) - mass
            possible = tf.where(bar < 0)

            def search() -> tuple[tf.Tensor, tf.Tensor]:
                within = tf.nn.log_softmax(_logits(tf.gather_nd(features, possible), *tails[number - 1]))
                hopeful = tf.where(tf.reduce_max(within, 1) > tf.gather_nd(bar, possible))
                rows, k = tf.gather_nd(possible, hopeful), tf.shape(found[0])[1]
                values, ids = _top(tf.gather_nd(within, hopeful) + penalties[number], k)
                values = tf.concat(
                    [tf.gather_nd(found[0], rows), values + tf.gather_nd(mass, rows)[:, None]], 1
                )
                ids = tf.concat([tf.gather_nd(found[1], rows), ids + self.bounds[number]], 1)
                values, kept = tf.math.top_k(values, k)
                return (
                    tf.tensor_scatter_nd_update(found[0], rows, values),
                    tf.tensor_scatter_nd_update(found[1], rows, tf.gather(ids, kept, batch_dims=1)),
                )

            return tf.cond(tf.size(possible) > 0, search, lambda: found)

        def best(features: tf.Tensor, k: tf.Tensor, floor: Floor) -> tuple[tf.Tensor, tf.Tensor]:
            first = tf.nn.log_softmax(_logits(features, *head))
            found = _top(first[:, :frequent] + penalties[0], k)
            lowest = floor(*found) if tails else NEVER
            for number in range(1, len(tails) + 1):
                found = with_cluster(number, features, first[:, frequent + number - 1], found, lowest)
            return found

        return best

    def _parts(self) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """The vectors and biases of the head, then of each cluster."""
        sizes = [end - start for start, end in itertools.pairwise(self.bounds)]
        vectors, biases = tf.split(self.vectors, sizes), tf.split(self.bias, sizes)
        if self.clusters:
            vectors[0] = tf.concat([vectors[0], tf.transpose(self.clusters.kernel)], 0)
            biases[0] = tf.concat([biases[0], self.clusters.bias], 0)
        return list(zip(vectors, biases, strict=True))


def _logits(
    features: tf.Tensor, vectors: tf.Tensor, bias: tf.Tensor, precision: str = "float32"
) -> tf.Tensor:
    return tf.nn.bias_add(product(features, vectors, precision, transpose_b=True), bias)


def _top(values: tf.Tensor, k: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`top_k`, padded if there are fewer than k."""
    values, ids = tf.math.top_k(values, tf.minimum(k, values.shape[1]))
    padding = [[0, 0], [0, k - tf.shape(ids)[1]]]
    return tf.pad(values, padding, constant_values=NEVER), tf.pad(ids, padding)


@tf.custom_gradient
def _with_dense_gradient(table: tf.Tensor) -> Any:
    """The softmax's gradient is dense, and adding a sparse one to it would copy it row by row."""
    return tf.identity(table), lambda gradient: tf.convert_to_tensor(gradient)
