"""What an intent model says of a text, from its scores: the label, the opinion, and whether it abstains."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfdialog import opinions
from tfdialog.intent.keep_mask import Rollout
from tfdialog.intent.labels import by_label
from tfdialog.intent.settings import Calibration
from tfdialog.opinions import CONFLICTING, TOO_LITTLE
from tfdialog.text.words import Words

_CONTENDERS = 10
_MOST_BELIEVED = 256
_MOST_LOG_EVIDENCE = 40.0
_UNRELATED = 0.05  # below this similarity to every class, evidence falls to none
_SUREST = 0.999  # no chance is higher, so that the evidence stays finite


class Scores(NamedTuple):
    """What the answers for N texts are made from, before calibration."""

    logits: tf.Tensor
    """[N, K]"""
    similarities: tf.Tensor
    """[N, K]: the cosine to each class mean, or zeros if the model has no means."""
    familiarity: tf.Tensor
    """[N]: the factor on the evidence, from 1 down to 0 for gibberish or no words."""
    truncated: tf.Tensor
    """[N]"""
    nearest: tf.Tensor
    """[N, K]: the similarity to each class's nearest training text, or zeros if the model keeps none."""
    in_scope: tf.Tensor
    """[N]: the log-odds against the out-of-scope rows that the head learned from, or zeros."""

    def relabelled(self, label_of: Mapping[str, str], outside: Sequence[int] = ()) -> Self:
        """Scores by class as scores by label, where classes were renamed, merged or dropped.

        `outside` are the numbers of the dropped classes, whose texts are out of scope.
        """
        logits, in_scope = by_label(self.logits, label_of), self.in_scope
        if outside:
            against = tf.reduce_logsumexp(tf.gather(self.logits, outside, axis=1), 1)
            in_scope = tf.reduce_logsumexp(logits, 1) - against
        similarities, nearest = (
            by_label(s, label_of, tf.reduce_max) for s in (self.similarities, self.nearest)
        )
        return self._replace(logits=logits, similarities=similarities, nearest=nearest, in_scope=in_scope)


class Inference(NamedTuple):
    """The words of N texts, the policy's decisions on them, and the scores of the kept words."""

    words: Words
    rollout: Rollout
    scores: Scores

    def answer(
        self, labels: Sequence[str], base_rate: np.ndarray, calibration: Calibration
    ) -> dict[str, tf.Tensor]:
        """The outputs of `serving_default`."""
        found = decide(self.scores, base_rate, calibration)
        reason = tf.where(found["vacuity"] >= found["dissonance"], TOO_LITTLE, CONFLICTING)
        kept = tf.ragged.boolean_mask(self.words.written, self.rollout.in_text_order(self.rollout.keep))
        kept_text = tf.strings.unsorted_segment_join(kept.values, kept.value_rowids(), tf.size(reason), " ")
        return {
            **self._shared_outputs(labels),
            **found,
            "abstain_reason": tf.where(found["abstain"], reason, ""),
            "kept_text": tf.ensure_shape(kept_text, [None]),
        }

    def explanation(
        self, labels: Sequence[str], base_rate: np.ndarray, start: tf.Tensor, steps: tf.Tensor, width: int
    ) -> dict[str, tf.Tensor]:
        """The outputs of `explain`, for the first `width` words.

        `start` [1, K] are the calibrated logits before any word, and `steps` [P, K] those after each.
        """
        words, rollout, scores = self
        packing, label = rollout.packing, tf.argmax(scores.logits, 1, tf.int32)
        opinion = opinions.maximize_vacuity(steps, base_rate)
        belief = tf.gather(opinion.belief, tf.gather(label, packing.row), batch_dims=1)
        packed = {"keep": rollout.keep, "belief": belief, "vacuity": opinion.vacuity}
        packed["dissonance"] = step_dissonance(opinion)
        by_word = {name: rollout.in_text_order(values) for name, values in packed.items()}
        by_word |= {"words": words.written, "begin": words.begin, "end": words.end}
        padded = {name: ragged.to_tensor(shape=[None, width]) for name, ragged in by_word.items()}
        # A word's weight is how far it moves the label's logit away from those of its likeliest rivals.
        own = tf.one_hot(label, len(labels))
        direction = own - tf.nn.softmax(scores.logits - 1e9 * own)
        lead = rollout.in_text_order(tf.reduce_sum(steps * tf.gather(direction, packing.row), 1))
        lead = tf.concat([tf.reduce_sum(start * direction, 1, True), lead.to_tensor(shape=[None, width])], 1)
        padded["weight"] = tf.where(padded["keep"], lead[:, 1:] - lead[:, :-1], 0.0)
        outputs = {**self._shared_outputs(labels), "length": tf.minimum(packing.lengths, width), **padded}
        return outputs | {"truncated": scores.truncated | (packing.lengths > width)}

    def _shared_outputs(self, labels: Sequence[str]) -> dict[str, tf.Tensor]:
        label = tf.gather(tf.constant(labels), tf.argmax(self.scores.logits, 1))
        return {"label": label, "error": tf.fill(tf.shape(label), ""), "truncated": self.scores.truncated}


def familiarity_by_distance(similarities: tf.Tensor) -> tf.Tensor:
    """A familiarity [N] that falls to 0 as a text's similarities [N, K] to all class means do."""
    return tf.square(tf.clip_by_value(tf.reduce_max(similarities, 1) / _UNRELATED, 0.0, 1.0))


def scope_inputs(scores: Scores) -> tf.Tensor:
    """What tells whether a text is in scope [N, 3]: the nearest class mean and text, and the head's guess."""
    nearest = (tf.reduce_max(values, 1) for values in (scores.similarities, scores.nearest))
    return tf.stack([*nearest, scores.in_scope], 1)


def guess_inputs(scores: Scores, temperature: float) -> tf.Tensor:
    """What tells whether the best guess is right [N, 3]: its log-odds, and its lead in each similarity."""
    logits = scores.logits / temperature
    own = tf.one_hot(tf.argmax(logits, 1), logits.shape[1])
    log_odds = tf.reduce_max(logits, 1) - tf.reduce_logsumexp(logits - 1e9 * own, 1)
    leads = (
        tf.reduce_sum(values * own, 1) - tf.reduce_max(values - 2 * own, 1)
        for values in (scores.similarities, scores.nearest)
    )
    return tf.stack([log_odds, *leads], 1)


def decide(scores: Scores, base_rate: tf.Tensor, calibration: Calibration) -> dict[str, tf.Tensor]:
    """The numbers of the answers, with an opinion from evidence.

    A text that is far from all classes has little evidence, which is vacuity, and one near to two classes has
    it divided, which is dissonance. Only the likeliest classes get any, since dissonance costs the square of
    their number.

    Once a chance is fitted, the evidence is such that `1 - vacuity - dissonance` is the chance that the
    answer is right, `p(in scope) * p(right | in scope)`. The rivals share `(1 - p(right | in scope)) / 2` of
    it, so two classes at even odds have a dissonance of one half. Until then, the evidence is `odds * p`.
    """
    logits = scores.logits / calibration.temperature
    probabilities, classes = tf.nn.softmax(logits), logits.shape[1]
    top, contenders = tf.math.top_k(tf.nn.log_softmax(logits), min(_CONTENDERS, classes))
    weights = [calibration.similarity_weight, calibration.nearest_weight, calibration.in_scope_weight]
    log_odds = tf.linalg.matvec(scope_inputs(scores), weights) - calibration.evidence_offset
    log_odds += calibration.logit_weight * tf.reduce_logsumexp(logits, 1)
    odds = scores.familiarity * tf.exp(tf.minimum(log_odds, _MOST_LOG_EVIDENCE))
    if calibration.typical_chance:
        weights = [
            calibration.confidence_weight,
            calibration.similarity_lead_weight,
            calibration.nearest_lead_weight,
        ]
        right = tf.sigmoid(
            tf.linalg.matvec(guess_inputs(scores, calibration.temperature), weights)
            - calibration.right_offset
        )
        rivals = (1 - right[:, None]) / 2
        shares = tf.concat([1 - rivals, rivals * tf.nn.softmax(top[:, 1:])], 1)
        conflict, in_scope = (
            opinions.dissonance(shares),
            tf.minimum(odds / (1 + odds) / calibration.typical_chance, 1.0),
        )
        believed = _SUREST * tf.minimum(tf.math.divide_no_nan(in_scope * right, 1 - conflict), 1.0)
        evidence = classes * believed / (1 - believed)
    else:
        shares = tf.nn.softmax(top)
        conflict, evidence = opinions.dissonance(shares), odds * tf.reduce_sum(tf.exp(top), 1)
    rows = tf.broadcast_to(tf.range(tf.shape(top)[0])[:, None], tf.shape(top))
    places = tf.stack([rows, contenders], 2)
    by_class = tf.tensor_scatter_nd_add(tf.zeros_like(logits), places, evidence[:, None] * shares)
    opinion = opinions.from_evidence(by_class, base_rate)
    dissonance = (1 - opinion.vacuity) * conflict
    return {
        "confidence": tf.reduce_max(probabilities, 1),
        "probabilities": probabilities,
        "belief": opinion.belief,
        "vacuity": opinion.vacuity,
        "dissonance": dissonance,
        "abstain": opinion.vacuity + dissonance > calibration.max_uncertainty,
    }


def step_dissonance(opinion: opinions.Opinion) -> tf.Tensor:
    """The dissonance of each step's opinion. Of very many classes, only the most believed count."""
    many = opinion.belief.shape[1] > _MOST_BELIEVED
    return opinions.dissonance(tf.math.top_k(opinion.belief, _MOST_BELIEVED)[0] if many else opinion.belief)
