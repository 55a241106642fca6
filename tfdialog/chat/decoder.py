"""The decoder of an HRED, and the probabilities that it gives to replies.

Shapes: M replies, P words in all, and L rows of a decoding step.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfdialog.chat.attributes import AttributeEmbedding
from tfdialog.chat.settings import HREDSettings
from tfdialog.chat.word_table import WordTable
from tfdialog.nn.model import built_dense
from tfdialog.nn.recurrence import Packing, Recurrence, bundled, concatenated, pack, scan
from tfdialog.text.tokenizer import END

DecoderStep = Callable[[tf.Tensor, tf.Tensor, list[tf.Tensor]], tuple[tf.Tensor, list[tf.Tensor]]]
"""`(each row's condition by number [L], word vectors [L, E], states) -> (features [L, E], states)`"""

_HASHES = 2**52  # small enough that the sum over a reply fits in an int64


class ReplyDecoder(keras.layers.Layer):
    """A GRU that sees a condition, `[context; attribute embeddings]`, in its first state and at every step.

        h_n = GRU(h_n-1, [word_n-1; condition]);  features_n = W h_n + U condition

    Its output is a feature vector for each step, from which the word table scores the next word.
    """

    def __init__(self, sizes: HREDSettings, condition_dim: int) -> None:
        super().__init__()
        width, units = sizes.embedding_dim, sizes.units
        self.recurrence = Recurrence(width, units, condition_dim=condition_dim, **sizes.recurrence)
        self.first_state = built_dense(condition_dim, units * sizes.layers, activation="tanh")
        self.from_state = built_dense(units, width, use_bias=False)
        self.from_condition = built_dense(condition_dim, width, kernel_initializer="zeros")
        self.no_condition = self.add_weight(shape=(condition_dim,), initializer="zeros", name="no_condition")
        self.built = True

    def run(self, words: tf.Tensor, packing: Packing, condition: tf.Tensor, **mode: bool) -> tf.Tensor:
        """Features [P, E] after each of the packed word vectors [P, E]."""
        states = self.recurrence.run(words, packing, condition, self.first_state(condition), **mode)
        return self.from_state(states) + tf.gather(self.from_condition(condition), packing.row)

    def start(self, condition: tf.Tensor) -> tuple[DecoderStep, list[tf.Tensor]]:
        """The function that decodes one word under these conditions [N, C], and each layer's first state."""
        recur = self.recurrence.stepper()
        fixed = bundled(
            (self.recurrence.project(condition), self.from_state.kernel, self.from_condition(condition))
        )

        def step(owner: tf.Tensor, words: tf.Tensor, states: list[tf.Tensor]) -> Any:
            projected, kernel, shift = fixed()
            states = recur(words, tf.gather(projected, owner), states)
            return tf.matmul(states[-1], kernel) + tf.gather(shift, owner), states

        return step, tf.split(self.first_state(condition), len(self.recurrence.grus), axis=1)


@dataclasses.dataclass
class LanguageModel:
    """`p(reply | context, attributes)`. It is no layer: the model saves its parts.

    Attributes:
        has_prior: Whether it has also learned to do without a condition, through `condition_dropout`.
    """

    words: WordTable
    decoder: ReplyDecoder
    attribute_vectors: AttributeEmbedding | None
    dropout: Callable[[tf.Tensor, bool], tf.Tensor]
    has_prior: bool

    def condition(self, context: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        """`[context; v(value 1); ...; v(value K)]` [M, C], for contexts [M, units] and values [M, K]."""
        return tf.concat([context, self.attribute_vectors(values)], 1) if self.attribute_vectors else context

    def decode(
        self, condition: tf.Tensor, replies: tf.RaggedTensor, training: bool = False, padded: bool = False
    ) -> tuple[Packing, tf.Tensor]:
        """The decoder's features [P, E] before each word of the replies, by teacher forcing."""
        packing = pack(replies.row_lengths())
        # Shifting all ids by one gives each word its predecessor. A reply's first word gets `END` instead.
        previous = packing.take(replies.with_values(tf.concat([[END], replies.values], 0)[:-1]))
        words = self.words.embed(tf.where(packing.step == 0, END, previous), training)
        words = self.dropout(words, training)
        features = self.decoder.run(words, packing, condition, training=training, padded=padded)
        return packing, self.dropout(features, training)

    def log_prob(
        self, condition: tf.Tensor, replies: tf.RaggedTensor, training: bool = False, padded: bool = False
    ) -> tf.Tensor:
        """`log p(reply | condition)` [M], summed over each reply's ids."""
        packing, features = self.decode(condition, replies, training, padded)
        return packing.sum(self.words.log_prob(features, packing.take(replies), training))

    def prior_log_prob(self, replies: tf.RaggedTensor) -> tf.Tensor:
        """`log p(reply)` [M], with no context and no attributes.

        Replies that begin alike then pass through the same states. So they are laid out as a prefix tree,
        and each distinct prefix is computed once. For the beams of a batch that saves most of the work.
        """
        packing = pack(replies.row_lengths())
        words = packing.take(replies)
        tree = _prefix_tree(words, packing)
        decoder_step, first_states = self.decoder.start(self.decoder.no_condition[None])
        inputs = self.words.embed(tree.last_word)
        size, width = self.words.vectors.shape

        def step(time: tf.Tensor, rows: slice, states: list[tf.Tensor]) -> Any:
            features, states = decoder_step(tf.constant([0]), inputs[rows], states)
            return states, [features]

        _, (features,) = scan(step, tree.sizes, first_states, [width], parents=tree.parent)

        # A word after a prefix is also scored once, however many replies have it there.
        pairs, pair = tf.unique(tf.cast(tree.prefix, tf.int64) * size + tf.cast(words, tf.int64))
        features = tf.gather(concatenated(features, width), pairs // size)
        return packing.sum(tf.gather(self.words.log_prob(features, tf.cast(pairs % size, tf.int32)), pair))


class _PrefixTree(NamedTuple):
    """The D distinct prefixes that stand before the P words of packed replies, shortest first."""

    prefix: tf.Tensor
    """[P]: the one before each word."""
    last_word: tf.Tensor
    """[D]. `END` stands for the empty prefix."""
    parent: tf.Tensor
    """[D]: the prefix without its last word, as a position among the prefixes of that length."""
    sizes: tf.Tensor
    """[steps]: how many there are of each length."""


def _prefix_tree(words: tf.Tensor, packing: Packing) -> _PrefixTree:
    """The tree of packed replies. A prefix's key is the sum of the hashes of its words and positions."""
    cells = tf.stack([packing.row, packing.step], 1)
    shape = [tf.size(packing.lengths), tf.size(packing.sizes)]
    names = tf.strings.as_string(words) + "@" + tf.strings.as_string(packing.step)
    hashes = tf.scatter_nd(cells, tf.strings.to_hash_bucket_fast(names, _HASHES), shape)
    distinct, prefix = tf.unique(tf.gather_nd(tf.cumsum(hashes, 1, exclusive=True), cells))

    # Each prefix is described by the first word that it stands before, and by that word's predecessor.
    first = tf.math.unsorted_segment_min(tf.range(tf.size(words)), prefix, tf.size(distinct))
    length = tf.gather(packing.step, first)
    shorter = tf.maximum(length - 1, 0)
    previous = tf.maximum(first - tf.gather(packing.sizes, shorter), 0)
    sizes = tf.math.unsorted_segment_sum(tf.ones_like(length), length, tf.size(packing.sizes))
    parent = tf.gather(prefix, previous) - tf.gather(tf.cumsum(sizes, exclusive=True), shorter)
    return _PrefixTree(prefix, tf.where(length > 0, tf.gather(words, previous), END), parent, sizes)
