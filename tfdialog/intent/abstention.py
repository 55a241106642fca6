"""Fitting an intent model's probabilities, evidence and abstention to validation data."""

import math

import msgspec
import numpy as np
from scipy import special

from tfdialog.intent.answers import log_evidence
from tfdialog.intent.inference import Scores
from tfdialog.intent.measures import Evaluator, Predictions
from tfdialog.intent.settings import Calibration
from tfdialog.nn.abstention import Threshold, choose_threshold
from tfdialog.reports.classification import fit_temperature

_FAR_SHARE = 0.02
_TYPICAL_LOG_EVIDENCE = 7.0  # over the prior's, which makes a vacuity of about 0.001
_LOGIT_SHARE = 0.5  # of the similarity's, each in its own standard deviations


def calibrate(evaluator: Evaluator, held_out: Predictions) -> Threshold:
    """Fits the model's calibration, for the coverage or precision that its `answers` ask for."""
    model, scores = evaluator.model, held_out.scores
    temperature = fit_temperature(held_out.truth, scores.logits)
    fit_evidence = _distance_evidence if model.measures_distance else _logit_evidence
    model.calibration = fit_evidence(scores, temperature)
    answers, wanted = evaluator.answers(scores), model.answers
    threshold = choose_threshold(
        answers["vacuity"] + answers["dissonance"], held_out.right, wanted.coverage, wanted.precision
    )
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
