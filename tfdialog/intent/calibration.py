"""Fitting what turns an intent model's scores into answers: the temperature, the evidence and the threshold.

The score for answering is the chance that an answer is right: the chance that the text is in scope, times the
confidence. The first is a logistic regression on the text's `scope_inputs`.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from scipy import optimize, special

from tfdialog.intent.answers import Scores, decide, scope_inputs
from tfdialog.intent.settings import Abstention, Calibration
from tfdialog.nn.abstention import Threshold, Thresholds
from tfdialog.progress import say
from tfdialog.reports.classification import fit_temperature

_DEFAULT_COVERAGE = 0.95
_FEWEST_CLASSES = 4  # with fewer, a model that lacks one of them is too unlike the real one
_FARTHER = 3.0  # there, a stand-in lies this many standard deviations farther than a held-out text
_STAND_IN_WEIGHT = 0.25
_PULL = 1.0
_TYPICAL = 0.25  # distance counts only against the farthest quarter, so confidence alone ranks the others
_LEAST_DEVIATION = 0.01


class HeldOut(NamedTuple):
    """The scores of N texts that the model did not learn."""

    scores: Scores
    truth: np.ndarray
    """[N]: the labels' numbers, -1 for a text that is out of scope or has a label that the model lacks."""
    is_outside: np.ndarray
    """[N]: whether the text is out of scope."""


class Decision(NamedTuple):
    """A calibration with its threshold, and the `refusal` of a precision that it does not earn."""

    calibration: Calibration
    threshold: Threshold
    refusal: str = ""


def fit_chance(own: HeldOut, traffic: HeldOut | None = None) -> Calibration:
    """The temperature and the chance of being in scope, from a run's `own` held-out texts and any `traffic`.

    Each of the own texts also stands in for an out-of-scope one, with its class left out of what it is
    compared to. Where there are real out-of-scope rows, the fit to the stand-ins is only the prior.
    """
    known = own.truth >= 0
    scores = Scores(*(column[known] for column in own.scores))
    inside = np.asarray(scope_inputs(scores), np.float64)
    centre, deviation = np.zeros(inside.shape[1]), np.ones(inside.shape[1])
    if known.any():
        centre, deviation = inside.mean(0), np.maximum(inside.std(0), _LEAST_DEVIATION)
    if (classes := scores.logits.shape[1]) < _FEWEST_CLASSES:
        stand_ins = inside - _FARTHER * inside.std(0) * [1, 1, 0] if known.any() else inside
    else:
        others = ~np.eye(classes, dtype=bool)[own.truth[known]]
        left_out = scores._replace(similarities=scores.similarities * others, nearest=scores.nearest * others)
        stand_ins = np.asarray(scope_inputs(left_out))
    is_inside = np.repeat([True, False], len(inside))
    inputs = (np.concatenate([inside, stand_ins]) - centre) / deviation
    weights = _fit_scope(inputs, is_inside, np.where(is_inside, 1.0, _STAND_IN_WEIGHT), np.zeros(len(centre)))
    chances = special.expit(inputs[is_inside] @ weights[1:] + weights[0])
    typical = float(np.quantile(chances, _TYPICAL)) if known.any() else 0.5

    real = traffic or own
    if real.is_outside.any() and (real.truth >= 0).any():
        rows = real.is_outside | (real.truth >= 0)
        inputs = (np.asarray(scope_inputs(real.scores))[rows] - centre) / deviation
        weights, typical = _fit_scope(inputs, ~real.is_outside[rows], np.ones(len(inputs)), weights[1:]), 1.0
    similarity, nearest, learned = slopes = weights[1:] / deviation
    return Calibration(
        temperature=fit_temperature(real.truth, real.scores.logits),
        evidence_offset=float(slopes @ centre - weights[0]),
        logit_weight=0.0,
        similarity_weight=float(similarity),
        nearest_weight=float(nearest),
        in_scope_weight=float(learned),
        typical_chance=typical,
    )


def fit_threshold(
    calibration: Calibration, held_out: HeldOut, base_rate: np.ndarray, wanted: Abstention
) -> Decision:
    """The `calibration` with the threshold that gives what is `wanted` on these texts."""
    answers = decide(held_out.scores, base_rate, calibration)
    uncertainty = np.asarray(answers["vacuity"] + answers["dissonance"])
    right, is_outside = held_out.scores.logits.argmax(1) == held_out.truth, held_out.is_outside
    thresholds, refusal = Thresholds(uncertainty, right), ""
    if wanted.precision and (earned := thresholds.for_precision(wanted.precision)):
        found = earned
    elif wanted.precision:
        found, refusal = thresholds.for_coverage(_DEFAULT_COVERAGE), thresholds.shortfall(wanted.precision)
    elif is_outside.any() and not is_outside.all() and not wanted.coverage:
        lenient = Thresholds(uncertainty[~is_outside], right[~is_outside]).for_coverage(_DEFAULT_COVERAGE)
        found = thresholds.for_accuracy(is_outside, lenient.max_uncertainty)
    else:
        found = thresholds.for_coverage(coverage := wanted.coverage or _DEFAULT_COVERAGE)
        if found.coverage < coverage - 1e-9:
            say(
                f"warning: The model answers {found.coverage:.1%} of held-out texts, not {coverage:.1%}. "
                "The others share next to no words with its training texts. Add examples, or an --encoder."
            )
    return Decision(
        msgspec.structs.replace(calibration, max_uncertainty=found.max_uncertainty), found, refusal
    )


def _fit_scope(
    inputs: np.ndarray, is_inside: np.ndarray, weights: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """A logistic regression's bias and slopes. The slopes are not negative, and are pulled to the `prior`."""
    signed = np.where(is_inside, 1.0, -1.0)[:, None] * np.pad(inputs, [(0, 0), (1, 0)], constant_values=1)

    def loss(fitted: np.ndarray) -> tuple[float, np.ndarray]:
        margins, away = signed @ fitted, np.append(0.0, fitted[1:] - prior)
        value = weights @ np.logaddexp(0, -margins) + _PULL * away @ away
        return value, 2 * _PULL * away - (weights * special.expit(-margins)) @ signed

    bounds = [(None, None), *[(0, None)] * len(prior)]
    return optimize.minimize(loss, np.append(0.0, prior), jac=True, bounds=bounds).x
