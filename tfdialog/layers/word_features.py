"""A word's vector, from its spelling and from pretrained vectors."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfdialog.text.spelling import NUMBER, number_shape, plain_spelling
from tfdialog.text.words import as_tensor, fold

SPARSE_ROWS = "sparse_rows"
"""The name by which the optimizer knows the table."""

_NGRAM_SIZES = (3, 4, 5)
_SPELLED = 20  # a longer word's later characters make no n-grams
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
    """[U]: the word if the vocabulary has it, and else blank."""
    keys: Keys


class WordFeatures(keras.layers.Layer):
    """Sums learned rows for a word and its character n-grams, and appends its frozen, pretrained vector.

    N-grams are looked up and not hashed, so those that training never saw add nothing.

    Args:
        vocabulary: The words that get rows, most frequent first.
        subwords: How many n-grams get rows: those found in the most words.
        dim: The width of the learned vector.
        classes: The width of the votes, which stand in the same rows.
        vector_words: The words that have pretrained vectors, which `set_pretrained` fills in.
        vector_dim: The width of those.
        learned_scale: Of the learned vector beside those. With much of it, the LSTM learns texts by heart.
        plain: Whether to ignore accents and the like, and to know a number by its shape, not its n-grams.
    """

    def __init__(
        self,
        vocabulary: Sequence[str],
        subwords: int,
        dim: int,
        classes: int,
        vector_words: Sequence[str] = (),
        vector_dim: int = 0,
        learned_scale: float = 1.0,
        plain: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dim, self.classes, self.vector_dim, self.spells = dim, classes, vector_dim, subwords > 0
        self.width, self.learned_scale, self.plain = dim + vector_dim, learned_scale, plain
        self.seeds = keras.random.SeedGenerator()
        with tf.init_scope():
            keys, whole, _ = self._keys(self._respelled(fold(as_tensor(vocabulary))))
            keys, whole = keys.numpy(), whole.numpy()
            ngrams = [key for key, _ in Counter(keys[~whole]).most_common(subwords)]
            self.keys = np.array(list(dict.fromkeys([b"", *keys[whole], *ngrams])), object)
            self._rows = _lookup(self.keys)
            if vector_dim:
                self._pretrained_rows = _lookup([b" ", *fold(as_tensor(vector_words)).numpy()])

        def start(shape: tuple[int, int], dtype: Any = None) -> tf.Tensor:
            return tf.pad(keras.random.normal((shape[0], dim), stddev=0.02), [[0, 0], [0, classes]])

        self.table = self.add_weight((len(self.keys), dim + classes), start, name=SPARSE_ROWS)
        if vector_dim:
            shape = (1 + len(vector_words), vector_dim)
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
        respelled = self._respelled(words)
        keys, whole, owner = self._keys(respelled)
        rows = self._rows.lookup(keys)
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
            rows = self._pretrained_rows.lookup(words)
            rows = tf.where(rows > 0, rows, self._pretrained_rows.lookup(bare))
            pretrained = tf.cast(tf.gather(tf.convert_to_tensor(self.pretrained), rows), tf.float32)
            vectors = tf.concat([self.learned_scale * vectors, pretrained], 1)
            familiarity = tf.maximum(familiarity, tf.cast(rows > 0, tf.float32))
        return Features(vectors, votes, familiarity, tf.where(listed > 0, respelled, ""), found_keys)

    def _respelled(self, words: tf.Tensor) -> tf.Tensor:
        return plain_spelling(words) if self.plain else words

    def _keys(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each word between spaces, then its n-grams: [F] keys, which are whole, and their words' places."""
        spaced = tf.strings.join([" ", words, " "])
        sizes = _NGRAM_SIZES if self.spells else ()
        spans = [(start, size) for size in sizes for start in range(_SPELLED + 3 - size)]
        start, size = tf.unstack(tf.constant([(0, 0), *spans]), axis=1)
        length = tf.strings.length(spaced, unit="UTF8_CHAR")
        fits = (start + size <= length[:, None]) & (size < length[:, None])
        if self.plain:  # a number has two keys, and its shape takes the place of the first n-gram
            number = tf.strings.regex_full_match(words, NUMBER)
            fits = tf.where(number[:, None], tf.range(1 + len(spans)) < 2, fits)
        owner, span = tf.unstack(tf.cast(tf.where(fits), tf.int32), 2, axis=1)
        size = tf.where(span == 0, tf.gather(length, owner), tf.gather(size, span))
        keys = tf.strings.substr(tf.gather(spaced, owner), tf.gather(start, span), size, unit="UTF8_CHAR")
        if not self.plain:
            return keys, span == 0, owner
        shapes = tf.strings.join(["# ", number_shape(words)])
        shaped = tf.gather(number, owner) & (span == 1)
        return tf.where(shaped, tf.gather(shapes, owner), keys), (span == 0) | shaped, owner


def _lookup(keys: Any) -> tf.lookup.StaticHashTable:
    """Maps each key to its first place, and all else to 0."""
    places: dict[bytes, int] = {}
    for place, key in enumerate(keys):
        places.setdefault(key, place)
    entries = tf.lookup.KeyValueTensorInitializer(list(places), list(places.values()), tf.string, tf.int32)
    return tf.lookup.StaticHashTable(entries, default_value=0)
