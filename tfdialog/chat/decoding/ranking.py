"""Ranking the H hypotheses that the searches of B requests have found."""

import tensorflow as tf

from tfdialog.chat.settings import MAX_CANDIDATES
from tfdialog.chat.word_table import NEVER
from tfdialog.text.tokenizer import PAD

_MOST_NATS_FROM_CONTEXT = 2.0
_LAST_RESORT = 10.0


def ranking_score(
    log_prob: tf.Tensor,
    prior_log_prob: tf.Tensor,
    attribute_log_prob: tf.Tensor,
    length: tf.Tensor,
    mmi: tf.Tensor,
    steer: tf.Tensor,
    last_resort: tf.Tensor,
) -> tf.Tensor:
    """The score by which candidates are ranked. Every argument is [H].

        prior = max(log p(reply), log p(reply | context, a) - 2 * length)
        score = (log p(reply | context, a) - mmi * prior) / length
                + steer * log p(forced a | reply) - 10 * last_resort

    Subtracting the prior is the maximum mutual information of Li et al. (2016), which ranks against replies
    that fit anywhere. The prior has a floor, or a garbled reply would win just by being unlikely anywhere.
    """
    prior = tf.maximum(prior_log_prob, log_prob - _MOST_NATS_FROM_CONTEXT * length)
    penalty = _LAST_RESORT * tf.cast(last_resort, tf.float32)
    return (log_prob - mmi * prior) / length + steer * attribute_log_prob - penalty


def repeats_a_turn(ids: tf.Tensor, turns: tf.RaggedTensor, windows: tf.Tensor) -> tf.Tensor:
    """Whether each hypothesis [H, steps] equals one of the `turns` in its window [H, turns], padded by -1."""
    padded = turns.to_tensor(PAD, shape=[turns.nrows(), tf.shape(ids, tf.int64)[1]])
    in_window = tf.gather(tf.pad(padded, [[1, 0], [0, 0]]), windows + 1)
    return tf.reduce_any(tf.reduce_all(in_window == ids[:, None], 2), 1)


def best_first(request: tf.Tensor, text: tf.Tensor, score: tf.Tensor, requests: tf.Tensor) -> tf.Tensor:
    """[B, MAX_CANDIDATES]: the positions of each request's distinct texts, best first, and then -1.

    `request` [H] is sorted. Of hypotheses that are spelled alike, the first counts.
    """
    distinct, which = tf.unique(tf.strings.as_string(request) + " " + text)
    first = tf.math.unsorted_segment_min(tf.range(tf.size(request)), which, tf.size(distinct))
    request = tf.gather(request, first)
    cell = tf.stack([request, tf.range(tf.size(request)) - tf.searchsorted(request, request)], 1)
    shape = [requests, MAX_CANDIDATES]
    scores = tf.tensor_scatter_nd_update(tf.fill(shape, NEVER), cell, tf.gather(score, first))
    order = tf.math.top_k(scores, MAX_CANDIDATES).indices
    return tf.gather(tf.scatter_nd(cell, first + 1, shape), order, batch_dims=1) - 1
