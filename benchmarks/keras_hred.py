"""A peer: an HRED from stock Keras layers, on (context, reply) pairs that are bucketed by length."""

import math
import random
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

START = 2


class PaddedHRED(keras.Model):
    def __init__(self, size: int, units: int, layers: int, embedding_dim: int, dropout: float) -> None:
        super().__init__()
        self.words = keras.layers.Embedding(size, embedding_dim)
        self.drop = keras.layers.Dropout(dropout)
        self.over_words, self.over_turns, self.decoder = (
            [keras.layers.GRU(units, return_sequences=True) for _ in range(layers)] for _ in range(3)
        )
        self.features = keras.layers.Dense(embedding_dim)

    def call(self, context: tf.Tensor, reply: tf.Tensor) -> tf.Tensor:
        """The mean loss of replies [B, words] after contexts [B, 2, words]."""
        turns = tf.reshape(context, [-1, tf.shape(context)[2]])
        states = _stack(self.over_words, self.drop(self.words(turns), training=True))
        last = tf.gather(states, tf.maximum(tf.math.count_nonzero(turns, 1) - 1, 0), batch_dims=1)
        vector = _stack(self.over_turns, tf.reshape(last, [-1, 2, last.shape[1]]))[:, -1]
        before = self.drop(
            self.words(tf.pad(reply, [[0, 0], [1, 0]], constant_values=START)[:, :-1]), training=True
        )
        inputs = tf.concat([before, tf.repeat(vector[:, None], tf.shape(reply)[1], axis=1)], 2)
        # The softmax runs on real words only.
        features = self.features(tf.boolean_mask(_stack(self.decoder, inputs), reply > 0))
        logits = tf.matmul(self.drop(features, training=True), self.words.embeddings, transpose_b=True)
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(reply[reply > 0], logits))


def _stack(grus: list[keras.layers.GRU], sequences: tf.Tensor) -> tf.Tensor:
    for gru in grus:
        sequences = gru(sequences)
    return sequences


def bucketed(pairs: list[Any], count: int) -> list[list[Any]]:
    """`count` batches in random order, each with replies of like length and contexts of like length."""
    pairs = sorted(pairs, key=lambda pair: len(pair[1]))
    size, batches = len(pairs) // count, []
    bucket_size = size * math.isqrt(count)
    for start in range(0, len(pairs), bucket_size):
        bucket = sorted(pairs[start : start + bucket_size], key=lambda pair: max(map(len, [[], *pair[0]])))
        batches += [bucket[first : first + size] for first in range(0, len(bucket), size)]
    return random.Random(0).sample(batches, count)


def trainer(data: dict[str, Any], **sizes: Any) -> Callable[[int], int]:
    """A function that trains on the batch of that number, and says how many reply tokens it held."""

    def padded(rows: list[list[int]]) -> np.ndarray:
        return keras.utils.pad_sequences(rows, padding="post")

    batches = []
    for pairs in bucketed([pair for step in data["steps"] for pair in step["pairs"]], len(data["steps"])):
        turns = padded([turn for context, _ in pairs for turn in [[0], [0], *context][-2:]])
        batches.append((turns.reshape(-1, 2, turns.shape[1]), padded([reply for _, reply in pairs])))
    model, optimizer = PaddedHRED(**sizes), keras.optimizers.Adam(global_clipnorm=5.0)
    model(*(tf.constant(part[:1]) for part in batches[0]))
    optimizer.build(model.trainable_weights)

    @tf.function(
        input_signature=[tf.TensorSpec([None, 2, None], tf.int32), tf.TensorSpec([None, None], tf.int32)]
    )
    def train(context: tf.Tensor, reply: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = model(context, reply)
        gradients = tape.gradient(loss, model.trainable_weights)
        optimizer.apply([tf.convert_to_tensor(gradient) for gradient in gradients], model.trainable_weights)
        return loss

    def step(number: int) -> int:
        train(*batches[number]).numpy()
        return np.count_nonzero(batches[number][1])

    return step
