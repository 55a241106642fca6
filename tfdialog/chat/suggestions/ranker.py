"""Two towers that give contexts and replies vectors, whose product says how well a reply fits."""

from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from tfdialog.nn.turn_vectors import TurnVectors, VectorsOf
from tfdialog.text.words import split_words

RANKER_TURNS = 12
"""The turns that a new ranker reads."""

_APART = 3  # the latest turns, which are read one by one; the earlier ones are averaged
_MOST_WORDS = 64
_BAG, _HIDDEN, _MEANING, _OVERLAP = 96, 384, 128, 384
_SEEN_PER_BUCKET = 16
_SCALE = 16.0
_DROPOUT = 0.2


class TurnFeatures(NamedTuple):
    """What is computed once for each of N distinct turns, and never trained."""

    grams: tf.RaggedTensor
    """[N, grams]: the hashes of its words and of its pairs of words."""
    words: tf.RaggedTensor
    """[N, words]: those of its words alone."""
    encoded: tf.Tensor
    """[N, D]: the pretrained encoder's vector. Without an encoder, D is 0."""
    truncated: tf.Tensor

    def take(self, rows: tf.Tensor) -> "TurnFeatures":
        return TurnFeatures(*(tf.gather(part, rows) for part in self))


class ReplyRanker(keras.layers.Layer):
    """A dual encoder, as in Henderson et al. (2017). It knows words only by their hashes.

        score(context, reply) = 16 * (cos(context tower, reply tower) + weighted overlap of their words)

    Args:
        buckets: The rows of the table of words and pairs.
        turns: How many turns of a context it reads.
        centres: How many typical turns it remembers, as encoder vectors.
        turn_vectors: The chat model's. With an encoder, each turn has a frozen vector beside its own.
    """

    width = _MEANING + _OVERLAP

    def __init__(
        self, buckets: int, turns: int, centres: int, turn_vectors: TurnVectors, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.buckets, self.turns, self.turn_vectors = buckets, turns, turn_vectors
        encoded = turn_vectors.width
        normal = keras.initializers.RandomNormal(stddev=0.1)
        self.grams = self.add_weight(shape=(buckets, _BAG), initializer=normal, name="grams")
        self.word_weights = self.add_weight(shape=(buckets,), initializer="ones", name="word_weights")
        self.turn_weights = self.add_weight(shape=(_APART + 1,), initializer="zeros", name="turn_weights")
        self.seen = self.add_weight(shape=(buckets * _SEEN_PER_BUCKET,), initializer="zeros", trainable=False)
        self.centres = self.add_weight(shape=(centres, encoded), initializer="zeros", trainable=False)
        self.from_encoder = _dense(max(encoded, 1), _BAG * 2)
        turn = _BAG * 3 if encoded else _BAG
        self.context_hidden, self.context_out = (
            _dense((_APART + 1) * turn, _HIDDEN),
            _dense(_HIDDEN, _MEANING),
        )
        self.reply_hidden, self.reply_out = _dense(turn, _HIDDEN), _dense(_HIDDEN, _MEANING)
        self.built = True

    def features(self, text: tf.Tensor, vectors_of: VectorsOf | None = None) -> TurnFeatures:
        """Of texts [N]. `vectors_of` stands for `turn_vectors`."""
        split = split_words(text, _MOST_WORDS)
        tokens, size = split.tokens, self.seen.shape[0]
        first = tf.range(tf.size(tokens.values, tf.int64)) == tf.gather(
            tokens.row_starts(), tokens.value_rowids()
        )
        before = tf.where(first, "", tf.concat([[""], tokens.values], 0)[:-1])
        words = tf.strings.to_hash_bucket_fast(tokens.values, size)
        pairs = tf.strings.to_hash_bucket_fast(before + " " + tokens.values, size)
        both = tf.reshape(tf.stack([words, pairs], 1), [-1])
        grams = tf.RaggedTensor.from_row_splits(both, 2 * tokens.row_splits, validate=False)
        encoded = (vectors_of or self.turn_vectors)(text)
        return TurnFeatures(grams, tokens.with_values(words), encoded, split.truncated)

    def context_vectors(
        self, turns: TurnFeatures, windows: tf.RaggedTensor, training: bool = False
    ) -> tf.Tensor:
        """Vectors [M, width] of the contexts whose turns stand at `windows` [M, turns]."""
        vectors, words = self._turn_vectors(turns, training)
        slot = tf.minimum(_turns_after(windows), _APART)
        cell, cells = windows.value_rowids() * (_APART + 1) + slot, windows.nrows() * (_APART + 1)
        share = tf.math.rsqrt(tf.gather(_sum(tf.ones_like(cell, tf.float32), cell, cells), cell))[:, None]
        slots = _sum(tf.gather(vectors, windows.values) * tf.square(share), cell, cells)
        hidden = self.context_hidden(tf.reshape(slots, [-1, (_APART + 1) * vectors.shape[1]]))
        meaning = tf.math.l2_normalize(self.context_out(_dropout(tf.nn.relu(hidden), training)), 1)
        weight = share * tf.gather(self.turn_weights + 0.1, slot)[:, None]
        overlap = _sum(tf.gather(words, windows.values) * weight, windows.value_rowids(), windows.nrows())
        return _SCALE * tf.concat([meaning, overlap], 1)

    def reply_vectors(self, replies: TurnFeatures, training: bool = False) -> tf.Tensor:
        """[N, width]"""
        vectors, words = self._turn_vectors(replies, training)
        meaning = self.reply_out(_dropout(tf.nn.relu(self.reply_hidden(vectors)), training))
        return tf.concat([tf.math.l2_normalize(meaning, 1), words], 1)

    @staticmethod
    def likeness(these: tf.Tensor, those: tf.Tensor) -> tf.Tensor:
        """The cosines [N, M] of two sets of `reply_vectors`: near 1 for replies to the same contexts."""
        return tf.matmul(these[:, :_MEANING], those[:, :_MEANING], transpose_b=True)

    def familiarity(self, turns: TurnFeatures, windows: tf.RaggedTensor) -> tf.Tensor:
        """Two signs [M, 2] that a context is like those of training. Each turn counts twice the one before.

        The first is how often training held its words and pairs, and the second its cosine to the nearest
        typical turn, which is 0 without an encoder.
        """
        row, count = turns.grams.value_rowids(), turns.grams.nrows()
        seen = _sum(tf.gather(self.seen, turns.grams.values), row, count)
        lengths = tf.cast(turns.grams.row_lengths(), tf.float32)
        cosine = tf.zeros_like(seen)
        if self.turn_vectors.width:
            cosine = tf.reduce_max(tf.matmul(turns.encoded, self.centres, transpose_b=True), 1)
        signs = tf.gather(tf.stack([tf.math.divide_no_nan(seen, lengths), cosine], 1), windows.values)
        weight = tf.exp(-0.693 * tf.cast(_turns_after(windows), tf.float32))[:, None]
        context, contexts = windows.value_rowids(), windows.nrows()
        return tf.math.divide_no_nan(_sum(signs * weight, context, contexts), _sum(weight, context, contexts))

    def _turn_vectors(self, turns: TurnFeatures, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """Each turn's learned vector, and its unit vector of weighted words."""
        grams, words, count = turns.grams, turns.words, turns.grams.nrows()
        bag = _sum(tf.gather(self.grams, grams.values % self.buckets), grams.value_rowids(), count)
        vectors = bag * tf.math.rsqrt(tf.maximum(tf.cast(grams.row_lengths(), tf.float32), 1.0))[:, None]
        if self.turn_vectors.width:
            vectors = tf.concat([vectors, self.from_encoder(4 * turns.encoded)], 1)
        sign = tf.cast(words.values // _OVERLAP % 2 * 2 - 1, tf.float32)  # so that collisions cancel out
        weights = sign * tf.gather(self.word_weights, words.values % self.buckets)
        overlap = _sum(weights, words.value_rowids() * _OVERLAP + words.values % _OVERLAP, count * _OVERLAP)
        return _dropout(vectors, training), tf.math.l2_normalize(tf.reshape(overlap, [-1, _OVERLAP]), 1)

    def get_config(self) -> dict[str, Any]:
        return {"buckets": self.buckets, "turns": self.turns, "centres": self.centres.shape[0]}

    @classmethod
    def restored(cls, config: dict[str, Any], turn_vectors: TurnVectors) -> Self:
        ranker = cls(config["buckets"], config["turns"], config["centres"], turn_vectors)
        ranker.trainable = False  # as `train_ranker` left it
        return ranker


def _dense(inputs: int, units: int) -> keras.layers.Dense:
    layer = keras.layers.Dense(units)
    layer.build((None, inputs))
    return layer


def _turns_after(windows: tf.RaggedTensor) -> tf.Tensor:
    """For each turn of each window, how many follow it there."""
    ends = tf.gather(windows.row_limits(), windows.value_rowids())
    return ends - 1 - tf.range(tf.size(windows.values, tf.int64))


def _sum(values: tf.Tensor, group: tf.Tensor, groups: tf.Tensor) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(values, group, groups)


def _dropout(vectors: tf.Tensor, training: bool) -> tf.Tensor:
    return tf.nn.dropout(vectors, _DROPOUT) if training else vectors
