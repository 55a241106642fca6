"""Training a `ReplyRanker` to tell each context's true reply from the others of its batch."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfdialog.chat.suggestions.ranker import RANKER_TURNS, ReplyRanker, TurnFeatures
from tfdialog.chat.word_table import NEVER
from tfdialog.data.preparation.placeholders import Placeholders
from tfdialog.data.records import Dialog
from tfdialog.nn.turn_vectors import TurnVectors
from tfdialog.progress import track
from tfdialog.text.words import as_tensor

_EPOCHS, _FEWEST_STEPS = 8, 60
_BATCH = 256
_LEARNING_RATE = 6e-3
_MOST_BUCKETS = 2**14
_CENTRES = 512
_MOST_PAIRS = 100_000
_OFTEN = 20  # a word or pair that training held this often is wholly familiar
_TEXTS_AT_ONCE = 2048


class _Pairs(NamedTuple):
    """M replies after their contexts, as positions among the distinct `texts`."""

    texts: list[str]
    windows: list[list[int]]
    replies: np.ndarray
    """[M, 2]: as written, and with placeholders."""
    by_dialog: list[range]


def train_ranker(
    dialogs: Sequence[Dialog],
    speaker: str,
    turn_vectors: TurnVectors,
    most_steps: int,
    seed: int,
    turns: int = RANKER_TURNS,
) -> ReplyRanker:
    """A ranker of `speaker`'s replies, or of everyone's if that is blank.

    Steps alternate between replies as they were written and replies with placeholders, since an approved
    list may hold either.
    """
    random = np.random.default_rng(seed)
    pairs = _pairs(dialogs, speaker, turns, min(most_steps * _BATCH, _MOST_PAIRS), random)
    buckets = int(np.clip(4 * len(pairs.texts), 1024, _MOST_BUCKETS))
    heard = np.unique(np.fromiter(itertools.chain(pairs.replies[:, 0], *pairs.windows), int))
    centres = min(_CENTRES, math.ceil(len(heard) / 4)) if turn_vectors.width else 0
    ranker = ReplyRanker(buckets, turns, centres, turn_vectors)
    features = text_features(ranker, pairs.texts)
    _remember(ranker, features.take(heard), seed)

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
            loss = in_batch_loss(
                contexts, ranker.reply_vectors(features.take(replies), training=True), replies
            )
        gradients = tape.gradient(loss, [weight.value for weight in weights], unconnected_gradients="zero")
        optimizer.apply([tf.convert_to_tensor(gradient) for gradient in gradients], weights)

    batches = itertools.islice(_batches(pairs, size, random), steps)
    for number, rows in enumerate(track(batches, "training the ranker", steps)):
        chosen = [pairs.windows[row] for row in rows]
        turn_rows = np.fromiter(itertools.chain(*chosen), np.int64)
        step(turn_rows, np.fromiter(map(len, chosen), np.int64), pairs.replies[rows, number % 2])
    ranker.trainable = False  # `HRED.fit` leaves it alone
    return ranker


def in_batch_loss(contexts: tf.Tensor, replies: tf.Tensor, texts: tf.Tensor) -> tf.Tensor:
    """`-log softmax_j(context_i . reply_j)[i]`, without the other replies that are the same text [B]."""
    own = tf.eye(tf.size(texts), dtype=tf.bool)
    scores = tf.matmul(contexts, replies, transpose_b=True)
    scores = tf.where((texts[:, None] == texts) & ~own, NEVER, scores)
    return -tf.reduce_mean(tf.linalg.diag_part(tf.nn.log_softmax(scores)))


def text_features(ranker: ReplyRanker, texts: Sequence[str]) -> TurnFeatures:
    starts = track(range(0, len(texts), _TEXTS_AT_ONCE), "reading turns")
    parts = [ranker.features(as_tensor(texts[start : start + _TEXTS_AT_ONCE])) for start in starts]
    return TurnFeatures(*(tf.concat(part, 0) for part in zip(*parts, strict=True)))


def _pairs(
    dialogs: Sequence[Dialog], speaker: str, turns: int, most: int, random: np.random.Generator
) -> _Pairs:
    """The pairs of all dialogs, or of a random few that hold `most`."""
    chosen, count = [], 0
    for number in random.permutation(len(dialogs)).tolist():
        chosen.append(dialogs[number])
        if (count := count + sum(speaker in ("", turn.speaker) for turn in chosen[-1].turns)) >= most:
            break
    placeholders = Placeholders.from_texts(turn.text for dialog in chosen for turn in dialog.turns)
    positions: dict[str, int] = {}
    windows: list[list[int]] = []
    replies, by_dialog = [], []
    for dialog in chosen:
        rows, first = [positions.setdefault(turn.text, len(positions)) for turn in dialog.turns], len(windows)
        for index, turn in enumerate(dialog.turns):
            if speaker in ("", turn.speaker):
                windows.append(rows[max(index - turns, 0) : index])
                replies.append(
                    (rows[index], positions.setdefault(placeholders.apply(turn.text), len(positions)))
                )
        by_dialog.append(range(first, len(windows)))
    return _Pairs(list(positions), windows, np.array(replies, np.int64), by_dialog)


def _batches(pairs: _Pairs, size: int, random: np.random.Generator) -> Iterator[list[int]]:
    """A dialog's pairs stay together, so that the ranker learns what has been asked already."""
    while True:
        rows = [row for number in random.permutation(len(pairs.by_dialog)) for row in pairs.by_dialog[number]]
        yield from (rows[start : start + size] for start in range(0, max(len(rows) - size, 0) + 1, size))


def _remember(ranker: ReplyRanker, turns: TurnFeatures, seed: int) -> None:
    """Sets what `familiarity` compares with, and starts the words' weights at their rarity."""
    counts = np.bincount(turns.grams.values, minlength=ranker.seen.shape[0])
    ranker.seen.assign(np.log1p(np.minimum(counts, _OFTEN)) / np.log1p(_OFTEN))
    words = np.bincount(turns.words.values % ranker.buckets, minlength=ranker.buckets)
    ranker.word_weights.assign(np.log1p(len(turns.encoded) / (1 + words)) / 4)
    if ranker.turn_vectors.width:
        from sklearn.cluster import MiniBatchKMeans  # slow to import, and seldom needed

        clusters = MiniBatchKMeans(
            ranker.centres.shape[0], init="random", n_init=1, max_iter=5, random_state=seed
        )
        centres = clusters.fit(turns.encoded.numpy()).cluster_centers_
        ranker.centres.assign(tf.math.l2_normalize(centres, 1))
