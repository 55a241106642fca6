"""The `suggest` signature: from B contexts to three of the R approved replies, and an opinion of them."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import tensorflow as tf

from tfdialog import opinions
from tfdialog.chat.attributes import AttributeSpace
from tfdialog.chat.decoding.requests import read_request
from tfdialog.chat.encoder import DialogReader, Encoded
from tfdialog.chat.settings import SUGGESTIONS, ReplySettings
from tfdialog.chat.suggestions.approved import ApprovedReplies, Evidence
from tfdialog.chat.suggestions.ranker import ReplyRanker
from tfdialog.chat.word_table import NEVER
from tfdialog.inference.batches import batched
from tfdialog.nn.abstention import Thresholds
from tfdialog.nn.encoder.turn_vectors import VectorsOf
from tfdialog.text.turns import Turns, any_in_window, context_turns
from tfdialog.text.words import as_tensor

_PRIOR_WEIGHT, _POLICY_WEIGHT = 0.5, 0.5
_ALIKE = 0.8  # replies with this likeness say much the same
_CONTENDERS = 9  # the likeliest other replies, against which the suggested ones are weighed
_BATCH_ROWS = 256
_SIGN_WEIGHTS = np.array([1.0, 1.0, 0.5])  # each in its own standard deviations
_LEAST_DEVIATIONS = np.array([0.05, 0.05, 1.0])
_FAR_SHARE, _TYPICAL_LOG_EVIDENCE = 0.07, 7.0


class Choice(NamedTuple):
    """What is suggested for B contexts, before any text is written."""

    chosen: tf.Tensor
    """[B, SUGGESTIONS]: positions in the list."""
    scores: tf.Tensor
    """[B, SUGGESTIONS]: `NEVER` where the list has run out."""
    signs: tf.Tensor
    """[B, 3]: the two signs of `ReplyRanker.familiarity`, and how well the best reply fits."""
    shares: tf.Tensor
    """[B, classes]: the probability of what is suggested, then of each likeliest reply unlike it."""
    turns: Turns
    truncated: tf.Tensor


@dataclasses.dataclass(eq=False)
class Suggester:
    """Picks among the approved replies, helped by the supervised `policy`. `HRED.suggester` makes one."""

    reader: DialogReader
    policy: Callable[[Encoded], list[tf.Tensor]]
    space: AttributeSpace
    ranker: ReplyRanker
    approved: ApprovedReplies
    settings: ReplySettings

    def answer(self, context: tf.Tensor, attributes: tf.Tensor, options: tf.Tensor) -> dict[str, tf.Tensor]:
        """The outputs of the `suggest` signature, for strings [B]."""
        approved = self.approved
        forced, given, error = read_request(attributes, options, self.space, self.settings, ["spread"])
        choice = self.choose(context, forced, given["spread"])
        real = (choice.scores > NEVER / 2) & (error == "")[:, None]
        error = tf.where((error == "") & ~real[:, 0], "No approved reply has these attributes.", error)

        with tf.init_scope():
            spelled = self.space.spell(approved.values.numpy(), only_controls=True).numpy()
        vacuity, dissonance = approved.evidence.uncertainty(choice.signs, choice.shares)
        abstain = vacuity + dissonance > approved.evidence.max_uncertainty
        reason = tf.where(vacuity >= dissonance, opinions.TOO_LITTLE, opinions.CONFLICTING)
        return {
            "suggestions": tf.where(real, approved.filled(choice.chosen, choice.turns), ""),
            "scores": tf.where(real, choice.scores, 0.0),
            "attributes": tf.where(real, tf.gather(tf.constant(spelled), choice.chosen), ""),
            "vacuity": vacuity,
            "dissonance": dissonance,
            "abstain": abstain | (error != ""),
            "abstain_reason": tf.where(abstain & (error == ""), reason, ""),
            "error": error,
            "truncated": choice.truncated,
        }

    def choose(self, context: tf.Tensor, forced: tf.Tensor, spread: tf.Tensor) -> Choice:
        """Takes the best reply, lowers those that are like it by `spread` [B], and repeats.

        Before that, `score = log_softmax(ranker + 0.5 * log p(reply) + 0.5 * log p(attributes | context))`.
        """
        ranker, approved, look_back = self.ranker, self.approved, self.reader.context_turns
        turns, cut = context_turns(context, ranker.turns)
        read = turns if look_back <= ranker.turns else context_turns(context, look_back)[0]
        vectors_of = self.reader.turn_vectors.among(read.text)
        features, vectors = ranker.features(turns.text, vectors_of), approved.vectors.value
        fit = tf.matmul(ranker.context_vectors(features, turns.windows), vectors, transpose_b=True)
        by_attributes, allowed = self._attribute_scores(context, forced, vectors_of)
        logits = tf.where(allowed, fit + _PRIOR_WEIGHT * approved.log_prior.value + by_attributes, NEVER)
        log_prob = tf.where(allowed, tf.nn.log_softmax(logits), NEVER)

        chosen, scores, remaining, covered = [], [], log_prob, tf.zeros_like(log_prob, tf.bool)
        values = tf.gather(approved.values.value, np.flatnonzero(self.space.is_control), axis=1)
        for _ in range(SUGGESTIONS):
            chosen.append(best := tf.argmax(remaining, 1))
            scores.append(tf.reduce_max(remaining, 1))
            taken = best[:, None] == tf.range(len(approved.replies), dtype=tf.int64)
            likeness = ranker.likeness(tf.gather(vectors, best), vectors)
            overlap = tf.nn.relu(likeness - 0.5) * 2
            if self.space.controls:
                same_values = tf.reduce_all(tf.gather(values, best)[:, None] == values, 2)
                overlap += tf.cast(same_values, tf.float32) / 2
            remaining = tf.where(taken, NEVER, remaining - spread[:, None] * overlap)
            covered |= taken | (likeness > _ALIKE)

        probability, contenders = tf.exp(log_prob), min(_CONTENDERS, len(approved.replies))
        others = tf.math.top_k(tf.where(covered, 0.0, probability), contenders).values
        suggested = tf.reduce_sum(tf.where(covered, probability, 0.0), 1, keepdims=True)
        has_turns = tf.cast(turns.windows.row_lengths() > 0, tf.float32)[:, None]
        shares = has_turns * tf.concat([suggested, others], 1)
        signs = [ranker.familiarity(features, turns.windows), tf.reduce_max(fit, 1, keepdims=True)]
        truncated = cut | any_in_window(features.truncated, turns.windows)
        return Choice(tf.stack(chosen, 1), tf.stack(scores, 1), tf.concat(signs, 1), shares, turns, truncated)

    def fit_evidence(self, contexts: Sequence[str]) -> Evidence:
        """Evidence that leaves the least familiar 7% of contexts half vacuous, and answers `coverage`."""
        parts = []
        for batch in map(as_tensor, batched(contexts, _BATCH_ROWS)):
            free = tf.fill([len(batch), len(self.space.values)], -1)
            choice = self.choose(batch, free, tf.fill([len(batch)], self.settings.spread))
            parts.append((choice.signs, choice.shares))
        signs, shares = (np.concatenate(part) for part in zip(*parts, strict=True))
        weights = _SIGN_WEIGHTS / np.maximum(signs.std(0), _LEAST_DEVIATIONS)
        far, typical = np.quantile(signs @ weights, [_FAR_SHARE, 0.5])
        slope = _TYPICAL_LOG_EVIDENCE / max(typical - far, 1.0)
        offset = typical * slope - _TYPICAL_LOG_EVIDENCE - math.log(shares.shape[1])
        evidence = Evidence(tuple((slope * weights).tolist()), float(offset))
        total = tf.add_n(evidence.uncertainty(signs, shares)).numpy()
        threshold = Thresholds(total, np.ones(len(total), bool)).for_coverage(self.settings.coverage)
        return msgspec.structs.replace(evidence, max_uncertainty=threshold.max_uncertainty)

    def _attribute_scores(
        self, context: tf.Tensor, forced: tf.Tensor, vectors_of: VectorsOf
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """What the attributes add to each reply's score [B, R], and whether it has the `forced` values.

        A supplied attribute of the context rules nothing out, since many replies suit all its values.
        """
        shape = [tf.size(context), len(self.approved.replies)]
        score, allowed = tf.zeros(shape), tf.fill(shape, True)
        if not self.space.values:
            return score, allowed
        policy = self.policy(self.reader.encode_contexts(context, vectors_of))
        tag_scores = tf.split(self.approved.tag_scores.value, list(self.approved.value_counts), 1)
        for k, logits in enumerate(policy):
            if self.space.is_control[k]:
                own, wanted = self.approved.values.value[:, k], tf.cast(forced[:, k : k + 1], tf.int64)
                score += _POLICY_WEIGHT * tf.gather(tf.nn.log_softmax(logits), own, axis=1)
                allowed &= (wanted < 0) | (wanted == own)
            else:
                score += tf.matmul(tf.one_hot(forced[:, k], logits.shape[1]), tag_scores[k], transpose_b=True)
        return score, allowed
