"""The features of words: vectors from their spelling and from a pretrained file, and hashed TF-IDF."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfdialog.idf import idf
from tfdialog.intent.settings import ClassifierSettings
from tfdialog.nn.optimizer import SPARSE_ROWS
from tfdialog.text.word_keys import hashed, keys_of, plain_spelling
from tfdialog.text.words import Words

TF_IDF_WIDTH = 4096

_PRETRAINED_RMS = 0.4
_WEIGHED_BYTES = 8  # a longer word, such as a URL, counts no more towards familiarity
_GIBBERISH = 0.4  # this share of n-grams is known even in random letters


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
    linear: tf.Tensor
    """[U, K]: the word's weights in the linear classifier."""
    familiarity: tf.Tensor
    """[U]: 1 for a known word, and else the share of its n-grams that are known."""
    listed: tf.Tensor
    """[U]: the word if it has a row, and else blank."""
    keys: Keys


class TextBatch(NamedTuple):
    """N texts with W words in all, of which U are distinct."""

    words: Words
    distinct: tf.Tensor
    """[U]: the distinct words, case-folded."""
    features: Features
    which: tf.RaggedTensor
    """[N, words]: each word's place among the distinct ones."""

    def familiarity(self) -> tf.Tensor:
        """From 1 for a text [N] whose n-grams are all known, down to 0 for gibberish.

        Masked words count too, since the policy tends to mask just those that it has never seen.
        """
        row, texts = self.which.value_rowids(), self.which.nrows()
        weight = tf.cast(tf.minimum(tf.strings.length(self.words.tokens.values), _WEIGHED_BYTES), tf.float32)
        known = tf.math.unsorted_segment_sum(
            weight * tf.gather(self.features.familiarity, self.which.values), row, texts
        )
        share = tf.math.divide_no_nan(known, tf.math.unsorted_segment_sum(weight, row, texts))
        return tf.square(tf.nn.relu(share - _GIBBERISH) / (1 - _GIBBERISH))


class WordFeatures(keras.layers.Layer):
    """Sums learned rows for a word and its character n-grams, and appends its frozen, pretrained vector.

    A key is looked up by its hash and has a row of its own, so one that training never saw adds nothing.

    Args:
        keys: The hashes of the words and n-grams that get rows, from `choose_keys`.
        vector_keys: The hashes of the words that have pretrained vectors, which `set_pretrained` fills in.
        vector_dim: The width of those.
        classes: The number of a key's linear weights, which stand in its row after its learned vector.
        settings: They give the learned vector's width and scale, and how a word is spelled into keys.
    """

    def __init__(
        self,
        keys: np.ndarray,
        vector_keys: np.ndarray,
        vector_dim: int,
        classes: int,
        settings: ClassifierSettings,
    ) -> None:
        super().__init__()
        self.dim, self.classes, self.vector_dim = settings.embedding_dim, classes, vector_dim
        self.width, self.learned_scale = self.dim + vector_dim, settings.learned_scale
        self.has_ngrams, self.plain = settings.subwords > 0, settings.plain_spelling
        self.seeds = keras.random.SeedGenerator()
        self.keys, self.vector_keys = keys, vector_keys
        with tf.init_scope():
            self._rows = _lookup(keys)
            if vector_dim:
                self._pretrained_rows = _lookup(vector_keys)

        def start(shape: tuple[int, int], dtype: Any = None) -> tf.Tensor:
            return tf.pad(keras.random.normal((shape[0], self.dim), stddev=0.02), [[0, 0], [0, classes]])

        self.table = self.add_weight((1 + len(keys), self.dim + classes), start, name=SPARSE_ROWS)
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
        keys, whole, owner = keys_of(respelled, self.has_ngrams, self.plain)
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
        vectors, linear = tf.split(summed, [self.dim, self.classes], axis=1)
        if self.vector_dim:
            # Most sets of vectors hold no #tags, and split `don't` into `do` and `n't`.
            bare = tf.strings.regex_replace(words, r"^#|^.+(n't)$", r"\1")
            rows = self._pretrained_rows.lookup(hashed(words))
            rows = tf.where(rows > 0, rows, self._pretrained_rows.lookup(hashed(bare)))
            pretrained = tf.cast(tf.gather(tf.convert_to_tensor(self.pretrained), rows), tf.float32)
            vectors = tf.concat([self.learned_scale * vectors, pretrained], 1)
            familiarity = tf.maximum(familiarity, tf.cast(rows > 0, tf.float32))
        return Features(vectors, linear, familiarity, tf.where(listed > 0, respelled, ""), found_keys)


class HashedTfIdf(keras.layers.Layer):
    """TF-IDF vectors over the keys of a `WordFeatures`, each key hashed to a column and a sign.

    The IDF is scaled so that a key that training never saw has 1.

    Args:
        keys: The hashes of the table's keys. Its first row, for unknown keys, has none.
    """

    def __init__(self, keys: np.ndarray) -> None:
        super().__init__()
        self.idf = self.add_weight((1 + len(keys),), "ones", trainable=False, name="idf")
        with tf.init_scope():
            hashes = np.pad(keys, (1, 0)) % (2 * TF_IDF_WIDTH)
            self._columns = tf.constant(hashes // 2, tf.int32)
            self._signs = tf.constant(hashes % 2 * 2 - 1, tf.float32)
        self.built = True

    def adapt(self, frequencies: np.ndarray, texts: int) -> None:
        """Takes the number of the `texts` that hold each key. A key that has an IDF already keeps it."""
        known = self.idf.numpy()
        self.idf.assign(np.where(known < 1, known, scaled_idf(frequencies, texts)))

    def word_idf(self, batch: TextBatch) -> tf.Tensor:
        """The IDF [W] of each word."""
        keys = batch.features.keys
        by_key = tf.where(keys.whole, tf.gather(self.idf.value, keys.row), 1.0)
        return tf.gather(
            tf.math.unsorted_segment_min(by_key, keys.word, tf.size(batch.distinct)), batch.which.values
        )

    def squared_lengths(self, batch: TextBatch) -> tf.Tensor:
        """The squared length [U] of each distinct word's own vector, over the keys that training saw."""
        keys = batch.features.keys
        key_idf = tf.gather(self.idf.value, keys.row)
        squares = tf.square(tf.where(key_idf < 1, key_idf, 0.0) * keys.weight)
        return tf.math.unsorted_segment_sum(squares, keys.word, tf.size(batch.distinct))

    def vectors(self, batch: TextBatch, group: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """The `count` vectors of the words in each `group` [W], where -1 is none, without punctuation.

        Unseen keys count towards a vector's length but point nowhere, so they shorten the result below 1.
        """
        keys, words, which = batch.features.keys, batch.distinct, batch.which.values
        key_idf = tf.gather(self.idf.value, keys.row)
        worded = ~tf.strings.regex_full_match(words, r"\pP+")
        values = key_idf * keys.weight * tf.gather(tf.cast(worded, tf.float32), keys.word)
        unseen = tf.cast(key_idf >= 1, tf.float32)
        unseen_mass = tf.math.unsorted_segment_sum(tf.square(values) * unseen, keys.word, tf.size(words))
        values *= (1 - unseen) * tf.gather(self._signs, keys.row)

        counts = tf.math.unsorted_segment_sum(tf.ones_like(keys.word), keys.word, tf.size(words))
        first = tf.gather(tf.cumsum(counts, exclusive=True), which)
        spans = tf.ragged.range(first, first + tf.where(group >= 0, tf.gather(counts, which), 0))
        cells = tf.gather(group, spans.value_rowids()) * TF_IDF_WIDTH
        cells += tf.gather(tf.gather(self._columns, keys.row), spans.values)
        sums = tf.math.unsorted_segment_sum(tf.gather(values, spans.values), cells, count * TF_IDF_WIDTH)
        sums = tf.reshape(sums, [count, TF_IDF_WIDTH])
        mass = tf.reduce_sum(tf.square(sums), 1)
        mass += tf.math.unsorted_segment_sum(tf.gather(unseen_mass, which), group, count)
        return sums * tf.math.rsqrt(tf.maximum(mass, 1e-12))[:, None]


HashedTfIdf.__name__ = "Sketch"  # Keras stores this layer's weights under the name of its class


def scaled_idf(frequencies: np.ndarray, texts: int) -> np.ndarray:
    """`1 + IDF`, divided by its value for a frequency of 0."""
    return ((1 + idf(frequencies, texts)) / (1 + idf(0, texts))).astype(np.float32)


def _lookup(keys: np.ndarray) -> tf.lookup.StaticHashTable:
    """Maps each hash to its first place, counted from 1, and all else to 0."""
    distinct, places = np.unique(keys, return_index=True)
    entries = tf.lookup.KeyValueTensorInitializer(distinct, (places + 1).astype(np.int32), tf.int64, tf.int32)
    return tf.lookup.StaticHashTable(entries, default_value=0)
