"""What an intent model says of a text, from its scores: the labels, the opinion, and whether it abstains."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfdialog import opinions
from tfdialog._tfp import tfp
from tfdialog.intent.labels import by_label
from tfdialog.intent.settings import Calibration
from tfdialog.intent.targets import log_likelihood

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
    requests: tf.Tensor
    """[N, K]: the `request_evidence` for the labels of two sentences, or zeros."""

    def relabelled(self, label_of: Mapping[str, str], outside: Sequence[int] = ()) -> Self:
        """Scores by class as scores by label, where classes were renamed, merged or dropped.

        `outside` are the numbers of the dropped classes, whose texts are out of scope.
        """
        logits, in_scope = by_label(self.logits, label_of), self.in_scope
        if outside:
            against = tf.reduce_logsumexp(tf.gather(self.logits, outside, axis=1), 1)
            in_scope = tf.reduce_logsumexp(logits, 1) - against
        highest = {
            name: by_label(getattr(self, name), label_of, tf.reduce_max)
            for name in ("similarities", "nearest", "requests")
        }
        return self._replace(logits=logits, in_scope=in_scope, **highest)


def given_labels(scores: Scores, calibration: Calibration, multi_label: bool) -> tf.Tensor:
    """Whether each label is in each text's answer, [N, K]."""
    best = tf.one_hot(tf.argmax(scores.logits, 1), scores.logits.shape[1]) > 0
    if multi_label:
        given = tf.sigmoid(scores.logits / calibration.temperature) > calibration.label_threshold
        return given | best if calibration.fewest_labels else given
    return best | (scores.requests > (calibration.request_threshold or np.inf))


def has_two_requests(scores: Scores, calibration: Calibration) -> tf.Tensor:
    """Whether each text [N] is taken for two requests."""
    return tf.reduce_max(scores.requests, 1) > (calibration.request_threshold or np.inf)


def guesses(scores: Scores, calibration: Calibration, multi_label: bool) -> np.ndarray:
    """The best guesses, in the form of the truth."""
    return (
        given_labels(scores, calibration, True).numpy().astype(np.int8)
        if multi_label
        else scores.logits.argmax(1)
    )


def familiarity_by_distance(similarities: tf.Tensor) -> tf.Tensor:
    """A familiarity [N] that falls to 0 as a text's similarities [N, K] to all class means do."""
    return tf.square(tf.clip_by_value(tf.reduce_max(similarities, 1) / _UNRELATED, 0.0, 1.0))


def scope_inputs(scores: Scores) -> tf.Tensor:
    """What tells whether a text is in scope [N, 3]: the nearest class mean and text, and the head's guess."""
    nearest = (tf.reduce_max(values, 1) for values in (scores.similarities, scores.nearest))
    return tf.stack([*nearest, scores.in_scope], 1)


def guess_inputs(scores: Scores, calibration: Calibration, multi_label: bool) -> tf.Tensor:
    """What tells whether the best guess is right [N, 3]: its log-odds, and its lead in each similarity.

    A guess of several labels is the whole set, which has no such lead.
    """
    logits = tf.convert_to_tensor(scores.logits) / calibration.temperature
    if multi_label:
        log_p = tf.minimum(log_likelihood(logits, given_labels(scores, calibration, True)), -1e-4)
        return (log_p - tf.math.log(1 - tf.exp(log_p)))[:, None] * [1.0, 0.0, 0.0]
    own = tf.one_hot(tf.argmax(logits, 1), logits.shape[1])
    log_odds = tf.reduce_max(logits, 1) - tf.reduce_logsumexp(logits - 1e9 * own, 1)
    leads = (
        tf.reduce_sum(values * own, 1) - tf.reduce_max(values - 2 * own, 1)
        for values in (scores.similarities, scores.nearest)
    )
    return tf.stack([log_odds, *leads], 1)


def scope_odds(scores: Scores, calibration: Calibration) -> tf.Tensor:
    """The odds [N] that each text is in scope."""
    weights = [calibration.similarity_weight, calibration.nearest_weight, calibration.in_scope_weight]
    log_odds = tf.linalg.matvec(scope_inputs(scores), weights) - calibration.evidence_offset
    log_odds += calibration.logit_weight * tf.reduce_logsumexp(scores.logits / calibration.temperature, 1)
    return scores.familiarity * tf.exp(tf.minimum(log_odds, _MOST_LOG_EVIDENCE))


def scope_chance(scores: Scores, calibration: Calibration) -> tf.Tensor:
    """The chance [N] that each text is in scope. Until one is fitted, it is the text's familiarity."""
    if not calibration.typical_chance:
        return tf.convert_to_tensor(scores.familiarity)
    odds = scope_odds(scores, calibration)
    return tf.minimum(odds / (1 + odds) / calibration.typical_chance, 1.0)


def decide(
    scores: Scores, base_rate: np.ndarray, calibration: Calibration, multi_label: bool = False
) -> dict[str, tf.Tensor]:
    """The numbers of the answers, with an opinion from evidence.

    A text that is far from all classes has little evidence, which is vacuity, and one that the evidence
    leaves in doubt has dissonance. Once a chance is fitted, `1 - vacuity - dissonance` is the chance that the
    answer is right, `p(in scope) * p(right | in scope)`.
    """
    weights = [
        calibration.confidence_weight,
        calibration.similarity_lead_weight,
        calibration.nearest_lead_weight,
    ]
    right = tf.sigmoid(
        tf.linalg.matvec(guess_inputs(scores, calibration, multi_label), weights) - calibration.right_offset
    )
    found = (_beta_opinions if multi_label else _dirichlet_opinion)(scores, base_rate, calibration, right)
    return found | {"abstain": found["vacuity"] + found["dissonance"] > calibration.max_uncertainty}


def _dirichlet_opinion(
    scores: Scores, base_rate: np.ndarray, calibration: Calibration, right: tf.Tensor
) -> dict[str, tf.Tensor]:
    """One opinion over the classes, of which only the likeliest get evidence, as dissonance is costly.

    The rivals share `(1 - right) / 2` of the evidence, so two classes at even odds have a dissonance of one
    half. Two requests share it equally, which leaves no certainty. With no fitted chance, it is `odds * p`.
    """
    logits = tf.convert_to_tensor(scores.logits) / calibration.temperature
    classes = logits.shape[1]
    top, contenders = tf.math.top_k(tf.nn.log_softmax(logits), min(_CONTENDERS, classes))
    if calibration.typical_chance:
        rivals = (1 - right[:, None]) / 2
        shares = tf.concat([1 - rivals, rivals * tf.nn.softmax(top[:, 1:])], 1)
        conflict, chance = opinions.dissonance(shares), scope_chance(scores, calibration) * right
        believed = _SUREST * tf.minimum(tf.math.divide_no_nan(chance, 1 - conflict), 1.0)
        evidence = classes * believed / (1 - believed)
    else:
        shares = tf.nn.softmax(top)
        conflict = opinions.dissonance(shares)
        evidence = scope_odds(scores, calibration) * tf.reduce_sum(tf.exp(top), 1)
    rows = tf.broadcast_to(tf.range(tf.shape(top)[0])[:, None], tf.shape(top))
    places = tf.stack([rows, contenders], 2)
    by_class = tf.tensor_scatter_nd_add(tf.zeros_like(logits), places, evidence[:, None] * shares)
    if calibration.request_threshold:
        is_two, has = has_two_requests(scores, calibration), tf.cast(scores.requests > 0, tf.float32)
        each = has * classes * tf.exp(tf.minimum(scores.requests, _MOST_LOG_EVIDENCE))
        by_class, conflict = tf.where(is_two[:, None], each, by_class), tf.where(is_two, 1.0, conflict)
    opinion, probabilities = opinions.from_evidence(by_class, base_rate), tf.nn.softmax(logits)
    return {
        "confidence": tf.reduce_max(probabilities, 1),
        "probabilities": probabilities,
        "belief": opinion.belief,
        "vacuity": opinion.vacuity,
        "dissonance": (1 - opinion.vacuity) * conflict,
    }


def _beta_opinions(
    scores: Scores, base_rate: np.ndarray, calibration: Calibration, right: tf.Tensor
) -> dict[str, tf.Tensor]:
    """An opinion on each label, whose probability divides the text's evidence into for and against.

    All have the text's vacuity. The dissonance is the belief that at least one label is decided wrongly.
    """
    probabilities = tf.sigmoid(scores.logits / calibration.temperature)
    believed = _SUREST * scope_chance(scores, calibration)[:, None]
    evidence = 2 * believed / (1 - believed)
    beta = tfp.distributions.Beta(
        evidence * probabilities + 2 * base_rate, evidence * (1 - probabilities) + 2 * (1 - base_rate)
    )
    opinion, has_label = (
        opinions.from_beta(beta, base_rate),
        tf.reduce_any(given_labels(scores, calibration, True), 1),
    )
    return {
        "confidence": tf.where(
            has_label, tf.reduce_max(probabilities, 1), tf.reduce_prod(1 - probabilities, 1)
        ),
        "probabilities": probabilities,
        "belief": opinion.belief[..., 0],
        "vacuity": opinion.vacuity[:, 0],
        "dissonance": (1 - opinion.vacuity[:, 0]) * (1 - right),
    }


def step_dissonance(opinion: opinions.Opinion) -> tf.Tensor:
    """The dissonance of each step's opinion. Of very many classes, only the most believed count."""
    many = opinion.belief.shape[1] > _MOST_BELIEVED
    return opinions.dissonance(tf.math.top_k(opinion.belief, _MOST_BELIEVED)[0] if many else opinion.belief)
