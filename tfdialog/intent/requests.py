"""Finding two requests in one text, for a model of single labels, by the evidence of each sentence alone."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from scipy import stats

from tfdialog.intent.answers import Scores, scope_chance
from tfdialog.intent.sentences import Sentences
from tfdialog.intent.settings import Calibration
from tfdialog.intent.word_features import TextBatch
from tfdialog.nn.abstention import ERROR_CHANCE
from tfdialog.text.mail import Place
from tfdialog.text.words import Words

LEAST_EVIDENCE = 3.0
"""Odds of twenty to one. It is the threshold where the user's own texts ask for no higher one."""

_MOST_SENTENCES = 8


def find_requests(
    batch: TextBatch,
    keep: tf.Tensor,
    sentences: Sentences,
    score: Callable[[TextBatch], Scores],
    calibration: Calibration,
    labels: int,
) -> tf.Tensor:
    """The `request_evidence` [N, K] of the texts' first sentences that are kept and are no quoted history.

    `score` reads each as a text of its own. It does not run unless some text has two.
    """
    texts, row = tf.size(batch.words.truncated), sentences.row
    kept = tf.math.unsorted_segment_sum(tf.cast(keep, tf.int32), sentences.of_word, tf.size(row))
    counted = tf.cast((kept > 0) & (sentences.place != int(Place.QUOTED)), tf.int32)
    counts = tf.math.unsorted_segment_sum(counted, row, texts)
    place = tf.cumsum(counted, exclusive=True) - tf.gather(tf.cumsum(counts, exclusive=True), row)
    is_weighed = (counted > 0) & (tf.gather(counts, row) > 1) & (place < _MOST_SENTENCES)

    def weigh() -> tf.Tensor:
        weighed = tf.where(is_weighed)[:, 0]
        words = tf.where(keep & tf.gather(is_weighed, sentences.of_word))[:, 0]
        scores = score(_regrouped(batch, words, tf.gather(kept, weighed)))
        numbers = tf.range(1, tf.size(weighed) + 1)
        slots = tf.stack([tf.gather(row, weighed), tf.gather(place, weighed)], 1)
        return request_evidence(scores, tf.scatter_nd(slots, numbers, [texts, _MOST_SENTENCES]), calibration)

    return tf.cond(tf.reduce_any(is_weighed), weigh, lambda: tf.zeros([texts, labels]))


def request_evidence(scores: Scores, of_text: tf.Tensor, calibration: Calibration) -> tf.Tensor:
    """The evidence of each text's most opposed pair of sentences, under their two labels, and else 0. [N, K]

    Sentence a, with the label i, has the evidence `p(a is in scope) * log(p(i | a) / p(j | a))` against a
    sentence with the label j. A pair has the lesser of its two. So labels that are easily confused, as those
    of two sentences on one subject are, have little. `of_text` [N, M] numbers the sentences from 1, with 0 for
    none.
    """
    logits, chance = scores.logits / calibration.temperature, scope_chance(scores, calibration)
    against = chance[:, None] * (tf.reduce_max(logits, 1, True) - logits)
    label = tf.gather(tf.pad(tf.argmax(logits, 1, tf.int32), [[1, 0]]), of_text)  # [N, M]
    against = tf.gather(tf.pad(against, [[1, 0], [0, 0]]), of_text)  # [N, M, K]
    pairs = tf.gather(against, label, axis=2, batch_dims=1)  # [N, M, M]
    size, classes = of_text.shape[1], logits.shape[1]
    pairs = tf.reshape(tf.minimum(pairs, tf.transpose(pairs, [0, 2, 1])), [-1, size * size])
    best = tf.argmax(pairs, 1, tf.int32)
    both = tf.gather(label, tf.stack([best // size, best % size], 1), batch_dims=1)
    return tf.reduce_max(pairs, 1, True) * tf.reduce_max(tf.one_hot(both, classes), 1)


def fit_request_threshold(evidence: np.ndarray, max_false_alarms: float) -> float:
    """The lowest threshold that, with 95% confidence, at most this share of texts like these [N] exceeds.

    If the texts are too few for such a bound, it is the highest evidence among them.
    """
    chances = stats.binom.cdf(np.arange(len(evidence)), len(evidence), max_false_alarms)
    alarms = max(int((chances <= ERROR_CHANCE).sum()) - 1, 0)
    # The margin keeps that text itself below the threshold, however its batch is rounded.
    return max([LEAST_EVIDENCE, *(np.sort(evidence)[::-1][alarms : alarms + 1] + 1e-3).tolist()])


def _regrouped(batch: TextBatch, chosen: tf.Tensor, lengths: tf.Tensor) -> TextBatch:
    """A batch of the `chosen` words, in texts of these `lengths`."""
    words, which = batch.words, tf.gather(batch.which.values, chosen)
    which = tf.RaggedTensor.from_row_lengths(which, tf.cast(lengths, tf.int64), validate=False)
    ragged = (which.with_values(tf.gather(part.values, chosen)) for part in words[:4])
    offsets = (tf.gather(part, chosen) for part in (words.plain_begin, words.plain_end))
    regrouped = Words(*ragged, lengths < 0, tf.fill(tf.shape(lengths), ""), *offsets)
    return batch._replace(words=regrouped, which=which)
