"""The decoder of an HRED."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfdialog.layers.packing import Packing
from tfdialog.layers.recurrence import Recurrence

DecoderStep = Callable[[tf.Tensor, tf.Tensor, list[tf.Tensor]], tuple[tf.Tensor, list[tf.Tensor]]]
"""`(each row's condition by number [L], word vectors [L, E], states) -> (features [L, E], states)`"""


class ReplyDecoder(keras.layers.Layer):
    """A GRU that sees a condition, `[context; attribute embeddings]`, in its first state and at every step.

        h_n = GRU(h_n-1, [word_n-1; condition]);  features_n = W h_n + U condition

    Its output is a feature vector for each step, from which the word table scores the next word.

    Args:
        embedding_dim: The width of a word vector, and of the features.
        units: The width of the state.
        condition_dim: The width of a condition.
        recurrence: `layers`, `dropout` and `precision`, as for `Recurrence`.
    """

    def __init__(
        self, embedding_dim: int, units: int, condition_dim: int, recurrence: dict[str, Any], **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.recurrence = Recurrence(embedding_dim, units, condition_dim=condition_dim, **recurrence)
        self.first_state = keras.layers.Dense(units * recurrence["layers"], activation="tanh")
        self.from_state = keras.layers.Dense(embedding_dim, use_bias=False)
        self.from_condition = keras.layers.Dense(embedding_dim, kernel_initializer="zeros")
        self.first_state.build((None, condition_dim))
        self.from_state.build((None, units))
        self.from_condition.build((None, condition_dim))
        self.no_condition = self.add_weight(shape=(condition_dim,), initializer="zeros", name="no_condition")
        self.built = True

    def run(self, words: tf.Tensor, packing: Packing, condition: tf.Tensor, **mode: bool) -> tf.Tensor:
        """Features [P, E] after each of the packed word vectors [P, E]."""
        states = self.recurrence.run(words, packing, condition, self.first_state(condition), **mode)
        return self.from_state(states) + tf.gather(self.from_condition(condition), packing.row)

    def start(self, condition: tf.Tensor) -> tuple[DecoderStep, list[tf.Tensor]]:
        """The function that decodes one word under these conditions [N, C], and each layer's first state."""
        recur, projected = self.recurrence.stepper(), self.recurrence.project(condition)
        kernel, shift = tf.convert_to_tensor(self.from_state.kernel), self.from_condition(condition)

        def step(owner: tf.Tensor, words: tf.Tensor, states: list[tf.Tensor]) -> Any:
            states = recur(words, tf.gather(projected, owner), states)
            return tf.matmul(states[-1], kernel) + tf.gather(shift, owner), states

        return step, tf.split(self.first_state(condition), len(self.recurrence.grus), axis=1)
