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
_COSINE_WEIGHT = 40.0
_LONG_TEXT_FACTOR = 1.25


def find_requests(
    batch: TextBatch,
    keep: tf.Tensor,
    sentences: Sentences,
    similarities: tf.Tensor,
    score: Callable[[TextBatch], Scores],
    calibration: Calibration,
) -> tf.Tensor:
    """The `request_evidence` [N, K] of the texts' first sentences that are kept and are no quoted history.

    `similarities` [N, K] are the whole texts'. `score` reads each sentence as a text of its own, and does
    not run unless some text has two.
    """
    row = sentences.row

    def weigh() -> tf.Tensor:
        texts = tf.shape(similarities)[0]
        kept = tf.math.unsorted_segment_sum(tf.cast(keep, tf.int32), sentences.of_word, tf.size(row))
        counted = tf.cast((kept > 0) & (sentences.place != int(Place.QUOTED)), tf.int32)
        counts = tf.math.unsorted_segment_sum(counted, row, texts)
        place = tf.cumsum(counted, exclusive=True) - tf.gather(tf.cumsum(counts, exclusive=True), row)
        is_weighed = (counted > 0) & (tf.gather(counts, row) > 1) & (place < _MOST_SENTENCES)
        weighed, words = tf.where(is_weighed)[:, 0], keep & tf.gather(is_weighed, sentences.of_word)
        scores = score(_regrouped(batch, tf.where(words)[:, 0], tf.gather(kept, weighed)))
        slots = tf.stack([tf.gather(row, weighed), tf.gather(place, weighed)], 1)
        of_text = tf.scatter_nd(slots, tf.range(1, tf.size(weighed) + 1), [texts, _MOST_SENTENCES])
        return request_evidence(scores, of_text, tf.reduce_max(similarities, 1), calibration)

    return tf.cond(tf.reduce_any(row[1:] == row[:-1]), weigh, lambda: tf.zeros_like(similarities))


def request_evidence(
    scores: Scores, of_text: tf.Tensor, whole: tf.Tensor, calibration: Calibration
) -> tf.Tensor:
    """The evidence of each text's most opposed pair of sentences, under their two labels, and else 0. [N, K]

    Take two sentences with different labels. Each has a chance `c` of being in scope, log-odds `l` for its
    own label against the other's, and a cosine `s` to its own class mean. Their evidence is

        min(c) * (min(l) + 40 * (mean(s) - w))

    where `w` is the `whole` text's cosine to the nearest class mean [N]. Sentences on one subject have labels
    that are easily confused, and together they are nearer to a class than apart. `of_text` [N, M] numbers
    each text's sentences from 1, with 0 for none.
    """

    def by_text(values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.concat([tf.zeros([1, *values.shape[1:]], values.dtype), values], 0), of_text)

    logits, label = by_text(scores.logits / calibration.temperature), tf.argmax(scores.logits, 1, tf.int32)
    own = by_text(tf.gather(scores.similarities, label, batch_dims=1))
    label, chance = by_text(label), by_text(scope_chance(scores, calibration))  # [N, M]
    lead = tf.reduce_max(logits, 2, True) - tf.gather(logits, label, axis=2, batch_dims=1)  # [N, M, M]
    gained = (own[:, :, None] + own[:, None]) / 2 - whole[:, None, None]
    pairs = tf.minimum(lead, tf.transpose(lead, [0, 2, 1])) + _COSINE_WEIGHT * gained
    pairs *= tf.minimum(chance[:, :, None], chance[:, None])
    size = of_text.shape[1]
    pairs = tf.reshape(
        tf.where(label[:, :, None] != label[:, None], tf.nn.relu(pairs), 0.0), [-1, size * size]
    )
    best = tf.argmax(pairs, 1, tf.int32)
    both = tf.gather(label, tf.stack([best // size, best % size], 1), batch_dims=1)
    return tf.reduce_max(pairs, 1, True) * tf.reduce_max(tf.one_hot(both, scores.logits.shape[1]), 1)


def fit_request_threshold(evidence: np.ndarray, max_false_alarms: float, long_texts: bool = False) -> float:
    """The lowest threshold that, with 95% confidence, at most this share of texts like these [N] exceeds.

    If the texts are too few for such a bound, it is the highest evidence among them. Long texts stray
    from their subject now and then, and few are labelled, so theirs is a quarter higher.
    """
    chances = stats.binom.cdf(np.arange(len(evidence)), len(evidence), max_false_alarms)
    alarms = max(int((chances <= ERROR_CHANCE).sum()) - 1, 0)
    # The thousandth keeps that text itself below the threshold, however its batch is rounded.
    lowest = max([LEAST_EVIDENCE, *(np.sort(evidence)[::-1][alarms : alarms + 1] + 1e-3).tolist()])
    return lowest * (_LONG_TEXT_FACTOR if long_texts else 1.0)


def _regrouped(batch: TextBatch, chosen: tf.Tensor, lengths: tf.Tensor) -> TextBatch:
    """A batch of the `chosen` words, in texts of these `lengths`."""
    words, which = batch.words, tf.gather(batch.which.values, chosen)
    which = tf.RaggedTensor.from_row_lengths(which, tf.cast(lengths, tf.int64), validate=False)
    ragged = [which.with_values(tf.gather(part.values, chosen)) for part in words[:4]]
    offsets = [tf.gather(part, chosen) for part in (words.plain_begin, words.plain_end)]
    regrouped = Words._make([*ragged, lengths < 0, tf.fill(tf.shape(lengths), ""), *offsets])
    return batch._replace(words=regrouped, which=which)
