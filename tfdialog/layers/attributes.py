"""Layers over a turn's K attributes. A value is its position among its kind; -1 is unlabelled."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfdialog.layers.dialog_encoder import encode_windows
from tfdialog.layers.recurrence import Recurrence


class AttributeEmbedding(keras.layers.Layer):
    """One vector for each attribute's value, side by side: [N, K] to [N, K * dim]."""

    def __init__(self, counts: Sequence[int], dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        *starts, rows = itertools.accumulate((count + 1 for count in counts), initial=0)
        self.starts, self.width = tuple(starts), len(counts) * dim
        normal = keras.initializers.RandomNormal(stddev=0.5)
        self.vectors = self.add_weight(shape=(rows, dim), initializer=normal, name="vectors")
        self.built = True

    def call(self, values: tf.Tensor) -> tf.Tensor:
        # A one-hot product has a dense gradient, which for so small a table is cheaper than a gather's.
        chosen = tf.one_hot(tf.reshape(values + 1 + tf.constant(self.starts), [-1]), self.vectors.shape[0])
        return tf.reshape(tf.matmul(chosen, self.vectors), [tf.shape(values)[0], self.width])


class AttributeHeads(keras.layers.Layer):
    """An MLP that gives each attribute its logits: [N, D] to K tensors [N, values]."""

    def __init__(self, input_dim: int, units: int, counts: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.counts = tuple(counts)
        self.hidden = keras.layers.Dense(units, activation="relu")
        self.logits = keras.layers.Dense(sum(counts))
        self.hidden.build((None, input_dim))
        self.logits.build((None, units))
        self.built = True

    def call(self, features: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(self.logits(self.hidden(features)), list(self.counts), axis=1)


class AttributePolicy(keras.layers.Layer):
    """Predicts the next turn's attributes from the context vector and a GRU over the earlier turns' ones."""

    def __init__(self, context_dim: int, units: int, counts: Sequence[int], dim: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.embedding = AttributeEmbedding(counts, dim)
        self.history = Recurrence(self.embedding.width, 2 * dim)
        self.heads = AttributeHeads(context_dim + 2 * dim, units, counts)
        self.built = True

    def run(
        self, context: tf.Tensor, values: tf.Tensor, windows: tf.RaggedTensor, training: bool = False
    ) -> list[tf.Tensor]:
        """Logits for M contexts [M, H], given all N turns' values [N, K]."""
        history = encode_windows(self.history, self.embedding(values), windows, training=training)
        return self.heads(tf.concat([context, history], axis=1))


def likeliest(logits: Sequence[tf.Tensor]) -> tf.Tensor:
    """Each attribute's best value, [N, K]."""
    return tf.stack([tf.argmax(part, axis=1, output_type=tf.int32) for part in logits], axis=1)


def values_log_prob(logits: Sequence[tf.Tensor], values: tf.Tensor) -> tf.Tensor:
    """`sum_k log p(value_k)` [N], over the labelled ones."""
    return tf.add_n(
        [
            tf.reduce_sum(tf.nn.log_softmax(part) * tf.one_hot(values[:, k], part.shape[1]), axis=1)
            for k, part in enumerate(logits)
        ]
    )
