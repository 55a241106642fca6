"""Layers over a turn's K attributes. A value is its position among its kind; -1 is unlabelled."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfdialog.nn.packing import Packing, pack
from tfdialog.nn.recurrence import Recurrence
from tfdialog.nn.turn_vectors import VectorProjection

DecoderStep = Callable[[tf.Tensor, tf.Tensor, list[tf.Tensor]], tuple[tf.Tensor, list[tf.Tensor]]]
"""`(each row's condition by number [L], word vectors [L, E], states) -> (features [L, E], states)`"""


class DialogEncoder(keras.layers.Layer):
    """A GRU over each turn's words, and another over the turns of each context.

    Args:
        embedding_dim: The width of a word vector.
        units: The width of a turn vector and of a context vector.
        recurrence: `layers`, `dropout` and `precision`, as for `Recurrence`.
        pretrained_dim: The width of a pretrained encoder's turn vectors, or 0.
    """

    def __init__(
        self, embedding_dim: int, units: int, recurrence: dict[str, Any], pretrained_dim: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.over_words = Recurrence(embedding_dim, units, **recurrence)
        self.over_turns = Recurrence(units, units, **recurrence)
        self.from_pretrained = VectorProjection(pretrained_dim, units) if pretrained_dim else None
        self.built = True

    def run(
        self,
        words: tf.Tensor,
        packing: Packing,
        pretrained: tf.Tensor,
        windows: tf.RaggedTensor,
        **mode: bool,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Turn vectors [N, H] and context vectors [M, H], from packed word vectors [P, E].

        Only the contexts read `pretrained` [N, D], so tagging a candidate reply needs no pretrained encoder.
        """
        turns = self.encode_turns(words, packing, **mode)
        both = turns + self.from_pretrained(pretrained) if self.from_pretrained else turns
        return turns, encode_windows(self.over_turns, both, windows, **mode)

    def encode_turns(self, words: tf.Tensor, packing: Packing, **mode: bool) -> tf.Tensor:
        """A turn's vector is its last state plus its mean state, which gives early words a gradient too."""
        return packing.pool(self.over_words.run(words, packing, **mode), with_mean=True)


def encode_windows(
    recurrence: Recurrence, turns: tf.Tensor, windows: tf.RaggedTensor, **mode: bool
) -> tf.Tensor:
    """The last state [M, H] after each window of `turns` [N, D]; zero for an empty window."""
    packing = pack(windows.row_lengths())
    return packing.pool(recurrence.run(tf.gather(turns, packing.take(windows)), packing, **mode))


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
