"""The `suggest` signature: from B contexts to three of the R approved replies, and an opinion of them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import tensorflow as tf

from tfdialog import opinions
from tfdialog.chat.attributes import AttributeSpace
from tfdialog.chat.decoding.requests import read_request
from tfdialog.chat.settings import SUGGESTIONS, ReplySettings
from tfdialog.chat.suggestions.approved import ApprovedReplies, Evidence
from tfdialog.chat.suggestions.ranker import ReplyRanker
from tfdialog.chat.word_table import NEVER
from tfdialog.inference.batches import batched
from tfdialog.nn.abstention import Thresholds
from tfdialog.text.turns import Turns, any_in_window, context_turns
from tfdialog.text.words import as_tensor

_LATER_FIT_WEIGHT, _LEAST_CHANCE = 0.1, 0.3
_CONTEXT_WEIGHT = 1 / 3  # of a supplied attribute, since the context has mostly told the same
_LEAST_ANY_CHANCE = 0.4  # of the usual chance that any approved reply matches the next turn
_UNLIKE, _ALIKE = 0.4, 0.8  # the cosines between which two replies come to say much the same
_CONTENDERS = 9  # the likeliest other replies, against which the suggested ones are weighed
_BATCH_ROWS = 256
_SIGN_WEIGHTS = np.array([1.0, 1.0, 0.5])  # each in its own standard deviations
_LEAST_DEVIATIONS = np.array([0.05, 0.05, 1.0])
_MOST_COVERAGE = 0.97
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
    """[B, classes]: the probability of what is suggested, then of each likeliest reply unlike it.

    All are 0 if the context is empty, or the list has nothing for it.
    """
    turns: Turns
    truncated: tf.Tensor


@dataclasses.dataclass(eq=False)
class Suggester:
    """Picks among the approved replies. `SuggestionModel.suggester` makes one."""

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

        The score is `weight * fit + log chance to match`. The second and third suggestions are to raise
        the chance that one of the three will do, so their fit counts less.
        """
        ranker, approved = self.ranker, self.approved
        turns, cut = context_turns(context, ranker.turns)
        features = ranker.features(turns.text)
        ranked = ranker.context_vectors(features, turns.windows)
        fit, chance, any_chance = approved.scores(ranked, features, turns.windows)
        by_attributes, allowed = self._attribute_scores(forced)
        common = tf.math.log(chance + _LEAST_CHANCE) + by_attributes
        log_prob, remaining = (
            tf.where(allowed, tf.nn.log_softmax(tf.where(allowed, weight * fit + common, NEVER)), NEVER)
            for weight in (approved.fit_weight, _LATER_FIT_WEIGHT)
        )

        chosen, scores, covered = [], list[tf.Tensor](), tf.zeros_like(log_prob, tf.bool)
        values = tf.gather(approved.values.value, np.flatnonzero(self.space.is_control), axis=1)
        meanings = approved.meanings.value
        for place in range(SUGGESTIONS):
            chosen.append(best := tf.argmax(remaining if place else log_prob, 1))
            score = tf.reduce_max(remaining if place else log_prob, 1)
            scores.append(tf.minimum(score, scores[-1]) if place else score)
            taken = best[:, None] == tf.range(len(approved.replies), dtype=tf.int64)
            likeness = tf.matmul(tf.gather(meanings, best), meanings, transpose_b=True)
            overlap = tf.minimum(tf.nn.relu(likeness - _UNLIKE) / (_ALIKE - _UNLIKE), 1.0) / 2
            if self.space.controls:
                same_values = tf.reduce_all(tf.gather(values, best)[:, None] == values, 2)
                overlap += tf.cast(same_values, tf.float32) / 4
            remaining = tf.where(taken, NEVER, remaining - spread[:, None] * overlap)
            covered |= taken | (likeness > _ALIKE)

        probability, contenders = tf.exp(log_prob), min(_CONTENDERS, len(approved.replies))
        others = tf.math.top_k(tf.where(covered, 0.0, probability), contenders).values
        suggested = tf.reduce_sum(tf.where(covered, probability, 0.0), 1, keepdims=True)
        least = _LEAST_ANY_CHANCE if self.settings.coverage < 1 else 0.0
        has_reply = (turns.windows.row_lengths() > 0) & (any_chance >= least)
        shares = tf.cast(has_reply, tf.float32)[:, None] * tf.concat([suggested, others], 1)
        signs = [ranker.familiarity(features, turns.windows), tf.reduce_max(fit, 1, keepdims=True)]
        truncated = cut | any_in_window(features.truncated, turns.windows)
        return Choice(tf.stack(chosen, 1), tf.stack(scores, 1), tf.concat(signs, 1), shares, turns, truncated)

    def fit_evidence(self, contexts: Sequence[str]) -> Evidence:
        """Evidence that leaves the least familiar 7% of contexts half vacuous, and answers `coverage`.

        It answers fewer if the list has nothing for many, and is still silent on the strangest of the rest.
        """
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
        total = total[has_reply] if (has_reply := shares.any(1)).any() else 0 * total
        # The contexts for which the list has nothing are silent already, so more of the others are answered.
        coverage = self.settings.coverage
        coverage = min(coverage / max(has_reply.mean(), coverage), max(coverage, _MOST_COVERAGE))
        threshold = Thresholds(total, np.ones(len(total), bool)).for_coverage(coverage)
        return msgspec.structs.replace(evidence, max_uncertainty=threshold.max_uncertainty)

    def _attribute_scores(self, forced: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """What the attributes add to each reply's score [B, R], and whether it has the `forced` values.

        A supplied attribute of the context rules nothing out, since many replies suit all its values.
        """
        shape = [tf.shape(forced)[0], len(self.approved.replies)]
        score, allowed, start = tf.zeros(shape), tf.fill(shape, True), 0
        for k, count in enumerate(self.approved.value_counts):
            if self.space.is_control[k]:
                wanted = tf.cast(forced[:, k : k + 1], tf.int64)
                allowed &= (wanted < 0) | (wanted == self.approved.values.value[:, k])
            else:
                tag_scores = self.approved.tag_scores.value[:, start : start + count]
                score += _CONTEXT_WEIGHT * tf.matmul(
                    tf.one_hot(forced[:, k], count), tag_scores, transpose_b=True
                )
            start += count
        return score, allowed
