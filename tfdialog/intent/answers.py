"""What an intent model says of a text, from its scores: the label, the opinion, and whether it abstains."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf
from scipy import special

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
_FAR_SHARE = 0.02
_FAR_SHARE_BY_LOGITS = 0.05
_TYPICAL_LOG_EVIDENCE = 7.0  # over the prior's, which makes a vacuity of about 0.001
_LOGIT_SHARE = 0.5  # of the similarity's, each in its own standard deviations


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

    def relabelled(self, label_of: Mapping[str, str]) -> Self:
        """Scores by class as scores by label, where classes were renamed, merged or dropped."""
        similarities = by_label(self.similarities, label_of, tf.reduce_max)
        return self._replace(logits=by_label(self.logits, label_of), similarities=similarities)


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


def log_evidence(scores: Scores, calibration: Calibration) -> tf.Tensor:
    """`w_s * similarity to the nearest class mean + w_l * logsumexp(logits / T) - offset`. [N]"""
    return (
        calibration.similarity_weight * tf.reduce_max(scores.similarities, 1)
        + calibration.logit_weight * tf.reduce_logsumexp(scores.logits / calibration.temperature, 1)
        - calibration.evidence_offset
    )


def fit_evidence(scores: Scores, temperature: float, has_means: bool) -> Calibration:
    """The weights and the offset of `log_evidence`, fitted to the scores of held-out texts.

    They make the farthest 2% of the texts half vacuous, and the median one hardly vacuous at all. Without
    class means, the logits count as they are, and the lowest 5% are half vacuous.
    """
    similarity, logits = scores.similarities.max(1), special.logsumexp(scores.logits / temperature, axis=1)
    log_prior = math.log(scores.logits.shape[1])
    if not has_means:
        return Calibration(temperature, float(np.quantile(logits, _FAR_SHARE_BY_LOGITS)) - log_prior)
    weights = np.array([1 / max(similarity.std(), 0.01), _LOGIT_SHARE / max(logits.std(), 0.5)])
    far, typical = np.quantile(weights[0] * similarity + weights[1] * logits, [_FAR_SHARE, 0.5])
    slope = _TYPICAL_LOG_EVIDENCE / max(typical - far, 1.0)
    offset = float(typical * slope - _TYPICAL_LOG_EVIDENCE - log_prior)
    similarity_weight, logit_weight = (slope * weights).tolist()
    return Calibration(temperature, offset, similarity_weight=similarity_weight, logit_weight=logit_weight)


def decide(scores: Scores, base_rate: tf.Tensor, calibration: Calibration) -> dict[str, tf.Tensor]:
    """The numbers of the answers, with the opinion from `evidence = familiarity * exp(log_evidence) * p`.

    So a text far from all classes has little evidence, which is vacuity, and one near to two classes has
    it divided, which is dissonance. Only the likeliest classes get any, since dissonance costs the square of
    their number.
    """
    log_p = tf.nn.log_softmax(scores.logits / calibration.temperature)
    top, classes = tf.math.top_k(log_p, min(_CONTENDERS, log_p.shape[1]))
    top += log_evidence(scores, calibration)[:, None]
    evidence = scores.familiarity[:, None] * tf.exp(top - tf.nn.relu(top[:, :1] - _MOST_LOG_EVIDENCE))
    rows = tf.broadcast_to(tf.range(tf.shape(top)[0])[:, None], tf.shape(top))
    places = tf.stack([rows, classes], 2)
    evidence = tf.tensor_scatter_nd_add(tf.zeros_like(log_p), places, evidence)
    opinion = opinions.from_evidence(evidence, base_rate)
    dissonance = opinions.dissonance(tf.gather_nd(opinion.belief, places))
    probabilities = tf.nn.softmax(log_p)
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
