"""A word's vector, from its spelling and from pretrained vectors."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfdialog.nn.optimizer import SPARSE_ROWS
from tfdialog.text.word_keys import hashed, keys_of, plain_spelling

"""The name by which the optimizer knows the table."""

_PRETRAINED_RMS = 0.4


class Keys(NamedTuple):
    """The F keys of U distinct words: each word itself, and then its character n-grams."""

    word: tf.Tensor
    """[F]: whose key it is. This does not decrease."""
    row: tf.Tensor
    """[F]: its row in the table, or 0 if it has none."""
    whole: tf.Tensor
    """[F]: whether it stands for the whole word."""
    weight: tf.Tensor
    """[F]: one over the root of the number of its word's keys."""


class Features(NamedTuple):
    """What is known of U distinct words."""

    vectors: tf.Tensor
    """[U, D]: the learned part, then the pretrained."""
    votes: tf.Tensor
    """[U, K]"""
    familiarity: tf.Tensor
    """[U]: 1 for a known word, and else the share of its n-grams that are known."""
    listed: tf.Tensor
    """[U]: the word if it has a row, and else blank."""
    keys: Keys


class WordFeatures(keras.layers.Layer):
    """Sums learned rows for a word and its character n-grams, and appends its frozen, pretrained vector.

    A key is looked up by its hash and has a row of its own, so one that training never saw adds nothing.

    Args:
        keys: The hashes of the words and n-grams that get rows, from `choose_keys`.
        spells: Whether a word has n-grams.
        dim: The width of the learned vector.
        classes: The width of the votes, which stand in the same rows.
        vector_keys: The hashes of the words that have pretrained vectors, which `set_pretrained` fills in.
        vector_dim: The width of those.
        learned_scale: Of the learned vector beside those. With much of it, the LSTM learns texts by heart.
        plain: Whether to ignore accents and the like, and to know a number by its shape, not its n-grams.
    """

    def __init__(
        self,
        keys: np.ndarray,
        spells: bool,
        dim: int,
        classes: int,
        vector_keys: np.ndarray,
        vector_dim: int,
        learned_scale: float,
        plain: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dim, self.classes, self.vector_dim, self.spells = dim, classes, vector_dim, spells
        self.width, self.learned_scale, self.plain = dim + vector_dim, learned_scale, plain
        self.seeds = keras.random.SeedGenerator()
        self.keys, self.vector_keys = keys, vector_keys
        with tf.init_scope():
            self._rows = _lookup(keys)
            if vector_dim:
                self._pretrained_rows = _lookup(vector_keys)

        def start(shape: tuple[int, int], dtype: Any = None) -> tf.Tensor:
            return tf.pad(keras.random.normal((shape[0], dim), stddev=0.02), [[0, 0], [0, classes]])

        self.table = self.add_weight((1 + len(keys), dim + classes), start, name=SPARSE_ROWS)
        if vector_dim:
            shape = (1 + len(vector_keys), vector_dim)
            self.pretrained = self.add_weight(
                shape, "zeros", "float16", trainable=False, autocast=False, name="pretrained"
            )
        self.built = True

    def set_pretrained(self, vectors: np.ndarray) -> None:
        """Takes vectors [words, width], centred and made equally long, so that any source's scale will do."""
        vectors = vectors - vectors.mean(0)
        vectors *= _PRETRAINED_RMS / np.maximum(np.sqrt(np.square(vectors).mean(1, keepdims=True)), 1e-12)
        self.pretrained.assign(np.pad(vectors, [[1, 0], [0, 0]]).astype(np.float16))

    def look_up(self, words: tf.Tensor, dropout: float = 0.0) -> Features:
        """The features of folded words [U]. `dropout` is the share of a word's rows that are left out."""
        count = tf.size(words)
        respelled = plain_spelling(words) if self.plain else words
        keys, whole, owner = keys_of(respelled, self.spells, self.plain)
        rows = self._rows.lookup(hashed(keys))
        found = rows > 0
        total, known, listed = (
            tf.math.unsorted_segment_sum(tf.cast(flags, tf.float32), owner, count)
            for flags in (tf.ones_like(found), found, found & whole)
        )
        familiarity = tf.maximum(listed, known / total)
        if dropout:
            found &= keras.random.uniform((tf.size(rows),), seed=self.seeds) >= dropout
        used = tf.where(found)[:, 0]
        distinct, places = tf.unique(tf.gather(rows, used))
        learned = tf.gather(self.table.value, distinct)
        summed = tf.sparse.segment_sum(learned, places, tf.gather(owner, used), num_segments=count)
        summed *= (tf.math.rsqrt(total) / (1 - dropout))[:, None]
        found_keys = Keys(owner, rows, whole, tf.gather(tf.math.rsqrt(total), owner))
        vectors, votes = tf.split(summed, [self.dim, self.classes], axis=1)
        if self.vector_dim:
            # Most sets of vectors hold no #tags, and split `don't` into `do` and `n't`.
            bare = tf.strings.regex_replace(words, r"^#|^.+(n't)$", r"\1")
            rows = self._pretrained_rows.lookup(hashed(words))
            rows = tf.where(rows > 0, rows, self._pretrained_rows.lookup(hashed(bare)))
            pretrained = tf.cast(tf.gather(tf.convert_to_tensor(self.pretrained), rows), tf.float32)
            vectors = tf.concat([self.learned_scale * vectors, pretrained], 1)
            familiarity = tf.maximum(familiarity, tf.cast(rows > 0, tf.float32))
        return Features(vectors, votes, familiarity, tf.where(listed > 0, respelled, ""), found_keys)


def _lookup(keys: np.ndarray) -> tf.lookup.StaticHashTable:
    """Maps each hash to its first place, counted from 1, and all else to 0."""
    distinct, places = np.unique(keys, return_index=True)
    entries = tf.lookup.KeyValueTensorInitializer(distinct, (places + 1).astype(np.int32), tf.int64, tf.int32)
    return tf.lookup.StaticHashTable(entries, default_value=0)
