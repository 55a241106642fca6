"""The ranker: two towers that give contexts and replies vectors, whose product says how well a reply fits."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfdialog.chat.measures import CANDIDATES, first_among_candidates
from tfdialog.chat.word_table import NEVER
from tfdialog.data.placeholders import Placeholders
from tfdialog.data.records import Dialog
from tfdialog.data.sentences import sentences
from tfdialog.idf import idf
from tfdialog.nn.encoder.turn_vectors import TurnVectors
from tfdialog.nn.model import built_dense
from tfdialog.nn.summaries import is_logging, log_scalars
from tfdialog.progress import track
from tfdialog.text.turns import Exchange, context_turns, exchanges, sample_exchanges
from tfdialog.text.words import as_tensor, split_words

_TURNS = 12  # how many turns of a context a new ranker reads
_APART = 3  # the latest turns, which are read one by one; the earlier ones are averaged
_MOST_WORDS = 64
_BAG, _HIDDEN, _MEANING, _OVERLAP = 96, 384, 128, 384
_MOST_BUCKETS, _SEEN_PER_BUCKET = 2**14, 16
_MOST_CENTRES = 512
_OFTEN = 20  # a word or pair that training held this often is wholly familiar
_SCALE = 16.0
_DROPOUT = 0.2
_EPOCHS, _FEWEST_STEPS = 8, 60
_BATCH, _MOST_PAIRS = 256, 100_000
_LEARNING_RATE = 6e-3
_TEXTS_AT_ONCE = 2048
_TIMES_LOGGED = 8
_sum = tf.math.unsorted_segment_sum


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
        centres: How many k-means centres of the training turns' encoder vectors it keeps.
        turn_vectors: The chat model's. With an encoder, each turn has a frozen vector beside its own.
    """

    width, meaning_width = _MEANING + _OVERLAP, _MEANING

    def __init__(self, buckets: int, turns: int, centres: int, turn_vectors: TurnVectors) -> None:
        super().__init__()
        self.buckets, self.turns, self.turn_vectors = buckets, turns, turn_vectors
        encoded = turn_vectors.width
        normal = keras.initializers.RandomNormal(stddev=0.1)
        self.grams = self.add_weight(shape=(buckets, _BAG), initializer=normal, name="grams")
        self.word_weights = self.add_weight(shape=(buckets,), initializer="ones", name="word_weights")
        self.turn_weights = self.add_weight(shape=(_APART + 1,), initializer="zeros", name="turn_weights")
        self.seen = self.add_weight(shape=(buckets * _SEEN_PER_BUCKET,), initializer="zeros", trainable=False)
        self.centres = self.add_weight(shape=(centres, encoded), initializer="zeros", trainable=False)
        self.from_encoder = built_dense(max(encoded, 1), _BAG * 2)
        turn = _BAG * 3 if encoded else _BAG
        self.context_hidden = built_dense((_APART + 1) * turn, _HIDDEN)
        self.context_out = built_dense(_HIDDEN, _MEANING)
        self.reply_hidden, self.reply_out = built_dense(turn, _HIDDEN), built_dense(_HIDDEN, _MEANING)
        self.built = True

    def features(self, text: tf.Tensor) -> TurnFeatures:
        """The features of texts [N]."""
        split = split_words(text, _MOST_WORDS)
        tokens, size = split.tokens, self.seen.shape[0]
        starts = tf.gather(tokens.row_starts(), tokens.value_rowids())
        first = tf.range(tf.size(tokens.values, tf.int64)) == starts
        before = tf.where(first, "", tf.concat([[""], tokens.values], 0)[:-1])
        words = tf.strings.to_hash_bucket_fast(tokens.values, size)
        pairs = tf.strings.to_hash_bucket_fast(before + " " + tokens.values, size)
        both = tf.reshape(tf.stack([words, pairs], 1), [-1])
        grams = tf.RaggedTensor.from_row_splits(both, 2 * tokens.row_splits, validate=False)
        return TurnFeatures(grams, tokens.with_values(words), self.turn_vectors(text), split.truncated)

    def text_features(self, texts: Sequence[str]) -> TurnFeatures:
        """The `features` of any number of texts."""
        self.turn_vectors.prepare(texts)
        starts = track(range(0, len(texts), _TEXTS_AT_ONCE), "reading turns")
        parts = [self.features(as_tensor(texts[start : start + _TEXTS_AT_ONCE])) for start in starts]
        return TurnFeatures(*(tf.concat(part, 0) for part in zip(*parts, strict=True)))

    def encode_pairs(self, context: tf.Tensor, reply: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The vectors [B, width] of contexts [B], and those of their replies [B]."""
        turns, _ = context_turns(context, self.turns)
        features = self.features(tf.concat([turns.text, reply], 0))
        replies = features.take(tf.size(turns.text) + tf.range(tf.size(reply)))
        return self.context_vectors(features, turns.windows), self.reply_vectors(replies)

    def context_vectors(
        self, turns: TurnFeatures, windows: tf.RaggedTensor, training: bool = False
    ) -> tf.Tensor:
        """Vectors [M, width] of the contexts whose turns stand at `windows` [M, turns]."""
        vectors, words = self._turn_vectors(turns, training)
        slot = tf.minimum(turns_after(windows), _APART)
        cell, cells = windows.value_rowids() * (_APART + 1) + slot, windows.nrows() * (_APART + 1)
        share = tf.math.rsqrt(tf.gather(_sum(tf.ones_like(cell, tf.float32), cell, cells), cell))[:, None]
        slots = _sum(tf.gather(vectors, windows.values) * tf.square(share), cell, cells)
        hidden = self.context_hidden(tf.reshape(slots, [-1, (_APART + 1) * vectors.shape[1]]))
        meaning = tf.math.l2_normalize(self.context_out(_dropout(tf.nn.relu(hidden), training)), 1)
        weight = share * tf.gather(self.turn_weights + 0.1, slot)[:, None]
        overlap = _sum(tf.gather(words, windows.values) * weight, windows.value_rowids(), windows.nrows())
        return _SCALE * tf.concat([meaning, overlap], 1)

    def reply_vectors(self, replies: TurnFeatures, training: bool = False) -> tf.Tensor:
        """Vectors [N, width] of replies."""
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
        of the `centres`, which is 0 without an encoder.
        """
        row, count = turns.grams.value_rowids(), turns.grams.nrows()
        seen = _sum(tf.gather(self.seen, turns.grams.values), row, count)
        lengths = tf.cast(turns.grams.row_lengths(), tf.float32)
        cosine = tf.zeros_like(seen)
        if self.turn_vectors.width:
            cosine = tf.reduce_max(tf.matmul(turns.encoded, self.centres, transpose_b=True), 1)
        signs = tf.gather(tf.stack([tf.math.divide_no_nan(seen, lengths), cosine], 1), windows.values)
        weight = tf.exp(-0.693 * tf.cast(turns_after(windows), tf.float32))[:, None]
        context, contexts = windows.value_rowids(), windows.nrows()
        return tf.math.divide_no_nan(_sum(signs * weight, context, contexts), _sum(weight, context, contexts))

    def adapt(self, turns: TurnFeatures, seed: int) -> None:
        """Takes from the training turns what `familiarity` compares with, and the words' first weights."""
        counts = np.bincount(turns.grams.values, minlength=self.seen.shape[0])
        self.seen.assign(np.log1p(np.minimum(counts, _OFTEN)) / np.log1p(_OFTEN))
        cells = np.unique(turns.words.value_rowids() * self.buckets + turns.words.values % self.buckets)
        frequencies = np.bincount(cells % self.buckets, minlength=self.buckets)  # turns with each word
        self.word_weights.assign(idf(frequencies, len(turns.encoded)) / 4)
        if self.turn_vectors.width:
            from sklearn.cluster import MiniBatchKMeans  # slow to import, and seldom needed

            kmeans = MiniBatchKMeans(
                self.centres.shape[0], init="random", n_init=1, max_iter=5, random_state=seed
            )
            self.centres.assign(tf.math.l2_normalize(kmeans.fit(turns.encoded.numpy()).cluster_centers_, 1))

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


def train_ranker(
    dialogs: Sequence[Dialog],
    held_out: Sequence[Dialog],
    speaker: str,
    turn_vectors: TurnVectors,
    most_steps: int,
    seed: int,
) -> ReplyRanker:
    """A ranker of `speaker`'s replies, or of everyone's if that is blank.

    It learns to tell each context's true reply from the others of its batch. Steps take in turn replies as
    they were written, with placeholders, and one of their sentences, since an approved list may hold any.
    The `held_out` dialogs are only for the logs.
    """
    random = np.random.default_rng(seed)
    pairs = _pairs(dialogs, speaker, min(most_steps * _BATCH, _MOST_PAIRS), random)
    buckets = int(np.clip(4 * len(pairs.texts), 1024, _MOST_BUCKETS))
    as_written = np.unique(
        np.fromiter(itertools.chain((forms[0] for forms in pairs.replies), *pairs.windows), int)
    )
    centres = min(_MOST_CENTRES, math.ceil(len(as_written) / 4)) if turn_vectors.width else 0
    ranker = ReplyRanker(buckets, _TURNS, centres, turn_vectors)
    features = ranker.text_features(pairs.texts)
    ranker.adapt(features.take(as_written), seed)

    size = int(np.clip(len(pairs.windows) // 30, 32, _BATCH))
    steps = min(max(_EPOCHS * len(pairs.windows) // size, _FEWEST_STEPS), most_steps)
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, steps))
    weights = ranker.trainable_weights
    optimizer.build(weights)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)] * 3, autograph=False)
    def step(turn_rows: tf.Tensor, lengths: tf.Tensor, replies: tf.Tensor) -> None:
        distinct, position = tf.unique(turn_rows, tf.int64)
        windows = tf.RaggedTensor.from_row_lengths(position, lengths, validate=False)
        with tf.GradientTape() as tape:
            contexts = ranker.context_vectors(features.take(distinct), windows, training=True)
            vectors = ranker.reply_vectors(features.take(replies), training=True)
            loss = in_batch_loss(contexts, vectors, replies)
        gradients = tape.gradient(loss, [weight.value for weight in weights], unconnected_gradients="zero")
        optimizer.apply([tf.convert_to_tensor(gradient) for gradient in gradients], weights)

    parts = (dialogs, held_out) if is_logging() and held_out else ()
    watched = [sample_exchanges(exchanges(part, _TURNS, speaker), CANDIDATES) for part in parts]
    batches = itertools.islice(_batches(pairs, size, random), steps)
    for number, rows in enumerate(track(batches, "training the ranker", steps)):
        chosen = [pairs.windows[row] for row in rows]
        turn_rows = np.fromiter(itertools.chain(*chosen), np.int64)
        forms = [pairs.replies[row] for row in rows]
        replies = [own[number % 3] if number % 3 < 2 else random.choice(own[2:]) for own in forms]
        step(turn_rows, np.fromiter(map(len, chosen), np.int64), np.array(replies, np.int64))
        if watched and (steps - 1 - number) % math.ceil(steps / _TIMES_LOGGED) == 0:
            log_scalars("ranker", number + 1, *(_figures(ranker, sample) for sample in watched))
    ranker.trainable = False  # `HRED.fit` leaves it alone
    return ranker


def _figures(ranker: ReplyRanker, sample: Sequence[Exchange]) -> dict[str, float]:
    replies = [exchange.reply for exchange in sample]
    vectors = ranker.encode_pairs(as_tensor([exchange.context for exchange in sample]), as_tensor(replies))
    accuracy = first_among_candidates(tf.matmul(*vectors, transpose_b=True).numpy(), replies)
    return {"loss": float(in_batch_loss(*vectors, as_tensor(replies))), "accuracy": accuracy}


def in_batch_loss(contexts: tf.Tensor, replies: tf.Tensor, texts: tf.Tensor) -> tf.Tensor:
    """`-log softmax_j(context_i . reply_j)[i]`, without the other replies that are the same text [B]."""
    own = tf.eye(tf.size(texts), dtype=tf.bool)
    scores = tf.matmul(contexts, replies, transpose_b=True)
    scores = tf.where((texts[:, None] == texts) & ~own, NEVER, scores)
    return -tf.reduce_mean(tf.linalg.diag_part(tf.nn.log_softmax(scores)))


class _Pairs(NamedTuple):
    """M replies after their contexts, as positions among the distinct `texts`."""

    texts: list[str]
    windows: list[list[int]]
    replies: list[list[int]]
    """Each as written, then with placeholders, and then each sentence of that."""
    by_dialog: list[range]


def _pairs(dialogs: Sequence[Dialog], speaker: str, most: int, random: np.random.Generator) -> _Pairs:
    """The pairs of all dialogs, or of a random few that hold `most`."""
    chosen, count = [], 0
    for number in random.permutation(len(dialogs)).tolist():
        chosen.append(dialogs[number])
        if (count := count + sum(speaker in ("", turn.speaker) for turn in chosen[-1].turns)) >= most:
            break
    placeholders = Placeholders.from_dialogs(chosen, speaker)
    positions: dict[str, int] = {}
    windows: list[list[int]] = []
    replies, by_dialog = [], []
    for dialog in chosen:
        rows, first = [positions.setdefault(turn.text, len(positions)) for turn in dialog.turns], len(windows)
        for index, turn in enumerate(dialog.turns):
            if speaker in ("", turn.speaker):
                windows.append(rows[max(index - _TURNS, 0) : index])
                template = placeholders.apply(turn.text)
                forms = [turn.text, template, *(sentences(template) or [template])]
                replies.append([positions.setdefault(text, len(positions)) for text in forms])
        by_dialog.append(range(first, len(windows)))
    return _Pairs(list(positions), windows, replies, by_dialog)


def _batches(pairs: _Pairs, size: int, random: np.random.Generator) -> Iterator[list[int]]:
    """Endless batches. A dialog's pairs stay together, so the ranker learns what was asked already."""
    while True:
        rows = [row for number in random.permutation(len(pairs.by_dialog)) for row in pairs.by_dialog[number]]
        yield from (rows[start : start + size] for start in range(0, max(len(rows) - size, 0) + 1, size))


def turns_after(windows: tf.RaggedTensor) -> tf.Tensor:
    """For each turn of each window, how many follow it there."""
    ends = tf.gather(windows.row_limits(), windows.value_rowids())
    return ends - 1 - tf.range(tf.size(windows.values, tf.int64))


def _dropout(vectors: tf.Tensor, training: bool) -> tf.Tensor:
    return tf.nn.dropout(vectors, _DROPOUT) if training else vectors
