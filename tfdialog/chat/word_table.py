"""Word vectors that serve as both the embedding and the output layer."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfdialog.nn.model import built_dense
from tfdialog.nn.recurrence import bundled, mixed_matmul

NEVER = -1e9
"""The log-probability of what may not be chosen. Unlike minus infinity, it survives arithmetic."""

Threshold = Callable[[tf.Tensor], tf.Tensor]
"""Given the best log-probabilities found so far [L, k], the one [L, 1] below which no other word matters."""

TopWords = Callable[[tf.Tensor, tf.Tensor, Threshold], tuple[tf.Tensor, tf.Tensor]]
"""`(features [L, dim], banned ids [L, B], threshold) -> (log_prob [L, k], ids [L, k])`, best first."""


class WordTable(keras.layers.Layer):
    """Tied embeddings with an adaptive softmax (Grave et al. 2017).

    The head holds the frequent words and one entry for each cluster of rarer ones:
    `p(rare word) = p(cluster) * p(word | cluster)`. That is a proper distribution, and training computes
    a cluster only for the targets in it. Ids stand in order of frequency, and clusters begin at `cutoffs`.
    With none, this is the plain softmax.
    """

    def __init__(self, size: int, dim: int, cutoffs: Sequence[int] = (), precision: str = "float32") -> None:
        super().__init__()
        self.bounds = (0, *sorted({cutoff for cutoff in cutoffs if cutoff < size}), size)
        self.precision = precision
        normal = keras.initializers.RandomNormal(stddev=dim**-0.5)
        self.vectors = self.add_weight(shape=(size, dim), initializer=normal, name="vectors")
        self.bias = self.add_weight(shape=(size,), initializer="zeros", name="bias")
        self.clusters = built_dense(dim, len(self.bounds) - 2) if len(self.bounds) > 2 else None
        self.built = True

    def embed(self, ids: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Vectors [..., dim], scaled to start with unit variance."""
        table = tf.convert_to_tensor(self.vectors)
        return tf.gather(_with_dense_gradient(table) if training else table, ids) * table.shape[1] ** 0.5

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
        frequent, *clusters = self._split_head(head)
        return tf.concat([frequent, *(mass * tail for mass, tail in zip(clusters, tails, strict=True))], 1)

    def top_words(self, penalty: tf.Tensor, k: tf.Tensor) -> TopWords:
        """The function by which a decode loop finds the k likeliest words. `penalty` [size] is 0 or `NEVER`.

        It is exact above the threshold. It computes a cluster only for the rows in which the cluster as a
        whole is likelier than that.
        """
        spans = list(itertools.pairwise(self.bounds))
        parts = [(*part, penalty[slice(*span)]) for part, span in zip(self._parts(), spans, strict=True)]
        padding = tf.stack([[0, 0], [0, tf.maximum(k - self.bounds[1], 0)]])  # for a head of under k words
        fixed = bundled((parts, padding, k))

        def with_cluster(part: int, found: Any, least: tf.Tensor, inputs: tuple[tf.Tensor, ...]) -> Any:
            """`least` [L, 1] is what a word must beat within the cluster."""
            (features, mass, banned), (start, end), needed = inputs, spans[part], least < 0

            def merge(rows: tf.Tensor, within: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                parts, _, k = fixed()
                own_mass, own_banned, log_prob, ids = (tf.gather_nd(v, rows) for v in (mass, banned, *found))
                allowed = _without(within + parts[part][2], own_banned, start, end)
                within, columns = tf.math.top_k(allowed, tf.minimum(k, end - start))
                log_prob, kept = tf.math.top_k(tf.concat([log_prob, within + own_mass], 1), k)
                ids = tf.gather(tf.concat([ids, tf.cast(columns, tf.int64) + start], 1), kept, batch_dims=1)
                return (
                    tf.tensor_scatter_nd_update(found[0], rows, log_prob),
                    tf.tensor_scatter_nd_update(found[1], rows, ids),
                )

            def compute() -> tuple[tf.Tensor, tf.Tensor]:
                rows, (vectors, bias, _) = tf.where(tf.squeeze(needed, 1)), fixed()[0][part]
                within = tf.nn.log_softmax(_logits(tf.gather_nd(features, rows), vectors, bias))
                any_wins = tf.reduce_any(tf.reduce_max(within, 1, keepdims=True) > tf.gather_nd(least, rows))
                return tf.cond(any_wins, lambda: merge(rows, within), lambda: found)

            return tf.cond(tf.reduce_any(needed), compute, lambda: found)

        def top(features: tf.Tensor, banned: tf.Tensor, threshold: Threshold) -> tuple[tf.Tensor, tf.Tensor]:
            ((vectors, bias, penalty), *_), padding, k = fixed()
            frequent, *masses = self._split_head(tf.nn.log_softmax(_logits(features, vectors, bias)))
            allowed = tf.pad(_without(frequent + penalty, banned, *spans[0]), padding, constant_values=NEVER)
            log_prob, columns = tf.math.top_k(allowed, k)
            found, lowest = (log_prob, tf.cast(columns, tf.int64)), threshold(log_prob) if masses else None
            for part, mass in enumerate(masses, 1):
                found = with_cluster(part, found, lowest - mass, (features, mass, banned))
            return found

        return top

    def _split_head(self, head: tf.Tensor) -> list[tf.Tensor]:
        """The columns of the frequent words, and then the one column of each cluster."""
        return tf.split(head, [self.bounds[1]] + [1] * (len(self.bounds) - 2), axis=1)

    def _parts(self) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """The vectors and biases of the head, then of each cluster."""
        sizes = [end - start for start, end in itertools.pairwise(self.bounds)]
        vectors, biases = tf.split(self.vectors, sizes), tf.split(self.bias, sizes)
        if self.clusters:  # `tf.transpose` is slow to set up for so small a matrix
            vectors[0] = tf.concat([vectors[0], tf.stack(tf.unstack(self.clusters.kernel, axis=1))], 0)
            biases[0] = tf.concat([biases[0], self.clusters.bias], 0)
        return list(zip(vectors, biases, strict=True))


def _logits(
    features: tf.Tensor, vectors: tf.Tensor, bias: tf.Tensor, precision: str = "float32"
) -> tf.Tensor:
    return tf.nn.bias_add(mixed_matmul(features, vectors, precision, transpose_b=True), bias)


def _without(log_prob: tf.Tensor, banned: tf.Tensor, start: int, end: int) -> tf.Tensor:
    """Adds `NEVER` to the columns [L, end - start] of those banned ids [L, B] that lie in that range."""
    nearest = tf.minimum(tf.maximum(banned, start), end - 1)
    rows = tf.cumsum(tf.ones_like(banned), exclusive=True)
    cells = tf.stack([rows, nearest - start], 2)
    return tf.tensor_scatter_nd_add(log_prob, cells, tf.where(nearest == banned, NEVER, 0.0))


@tf.custom_gradient
def _with_dense_gradient(table: tf.Tensor) -> Any:
    """`table`, whose sparse gradient is made dense. Else adding it to the softmax's dense one is slow."""
    return tf.identity(table), lambda gradient: tf.convert_to_tensor(gradient)
