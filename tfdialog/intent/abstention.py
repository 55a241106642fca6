"""Fitting an intent model's probabilities, evidence and abstention to validation data."""

import math
from typing import NamedTuple

import msgspec
import numpy as np
from scipy import special

from tfdialog.intent.answers import log_evidence
from tfdialog.intent.inference import Scores
from tfdialog.intent.measures import Evaluator, Predictions
from tfdialog.intent.settings import Abstention, Calibration
from tfdialog.reports.classification import fit_temperature, risk_coverage, wilson_interval

_FAR_SHARE = 0.02
_TYPICAL_LOG_EVIDENCE = 7.0  # over the prior's, which makes a vacuity of about 0.001
_LOGIT_SHARE = 0.5  # of the similarity's, each in its own standard deviations
_MOST_UNCERTAINTY = 0.999  # so that a text with no evidence always abstains
_FEWEST_ANSWERS = 20  # a precision on fewer says nothing


class Threshold(NamedTuple):
    """The most uncertainty that is answered, and what that gives on the validation data."""

    max_uncertainty: float
    coverage: float
    precision: float
    warning: str = ""
    """Says that the wanted coverage or precision is out of reach."""


def calibrate(evaluator: Evaluator, held_out: Predictions) -> Threshold:
    """Fits the model's calibration, for the coverage or precision that its `answers` ask for."""
    model, scores = evaluator.model, held_out.scores
    temperature = fit_temperature(held_out.truth, scores.logits)
    fit_evidence = _distance_evidence if model.measures_distance else _logit_evidence
    model.calibration = fit_evidence(scores, temperature)
    answers = evaluator.answers(scores)
    threshold = choose_threshold(answers["vacuity"] + answers["dissonance"], held_out.right, model.answers)
    model.calibration = msgspec.structs.replace(model.calibration, max_uncertainty=threshold.max_uncertainty)
    return threshold


def _logit_evidence(scores: Scores, temperature: float) -> Calibration:
    """Evidence from the logits alone, offset so that one held-out text in twenty is half vacuous."""
    evidence = log_evidence(scores, Calibration(temperature))
    return Calibration(temperature, float(np.quantile(evidence, 0.05)) - math.log(scores.logits.shape[1]))


def _distance_evidence(scores: Scores, temperature: float) -> Calibration:
    """Evidence that falls with distance from the class means, and a little with the logits.

    It is scaled so that the farthest 2% of held-out texts are half vacuous, and the median one hardly at all.
    """
    similarity, logits = scores.similarities.max(1), special.logsumexp(scores.logits / temperature, axis=1)
    weights = np.array([1 / max(similarity.std(), 0.01), _LOGIT_SHARE / max(logits.std(), 0.5)])
    far, typical = np.quantile(weights[0] * similarity + weights[1] * logits, [_FAR_SHARE, 0.5])
    slope = _TYPICAL_LOG_EVIDENCE / max(typical - far, 1.0)
    offset = typical * slope - _TYPICAL_LOG_EVIDENCE - math.log(scores.logits.shape[1])
    similarity_weight, logit_weight = (slope * weights).tolist()
    return Calibration(
        temperature, float(offset), similarity_weight=similarity_weight, logit_weight=logit_weight
    )


def choose_threshold(uncertainty: np.ndarray, right: np.ndarray, wanted: Abstention) -> Threshold:
    """The lowest threshold that gives the wanted coverage, or the highest that gives the wanted precision.

    If none gives that precision, it is the one whose precision is most surely high.
    """
    scores, coverage, risk = risk_coverage(-uncertainty.astype(np.float64), right)
    # Halfway to the next text's uncertainty, so that rounding moves no text across.
    limits = np.minimum((-scores + np.append(-scores[1:], 1.0)) / 2, _MOST_UNCERTAINTY)
    usable = -scores <= _MOST_UNCERTAINTY
    if not usable.any():
        return Threshold(_MOST_UNCERTAINTY, 0.0, 0.0, "No validation text holds words that the model knows.")
    limits, coverage, precision = limits[usable], coverage[usable], 1 - risk[usable]
    answers = np.round(coverage * len(right)).astype(int)
    enough = np.flatnonzero(answers >= min(_FEWEST_ANSWERS, answers[-1]))
    warning = ""
    if not wanted.precision:
        place = min(int(np.searchsorted(coverage, wanted.coverage - 1e-9)), len(coverage) - 1)
        if coverage[place] < wanted.coverage - 1e-9:
            warning = (
                f"The model answers {coverage[place]:.1%} of held-out texts, not {wanted.coverage:.1%}. "
                "The others share next to no words with its training texts. Add examples, or an --encoder."
            )
    elif len(reaching := enough[precision[enough] >= wanted.precision - 1e-9]):
        place = reaching[-1]
    else:
        place = max(
            enough, key=lambda at: wilson_interval(round(precision[at] * answers[at]), answers[at])[0]
        )
        warning = (
            f"A precision of {wanted.precision:.1%} cannot be reached on the validation data. The model will "
            f"answer {coverage[place]:.1%} of texts, of which {precision[place]:.1%} were right."
        )
    return Threshold(float(limits[place]), float(coverage[place]), float(precision[place]), warning)
