"""Fitting what turns an intent model's scores into answers: the temperature, the evidence and the threshold.

The score for answering is the chance that an answer is right. It is the product of two logistic regressions:
the chance that the text is in scope, and the chance that the best guess for such a text is right.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from scipy import optimize, special

from tfdialog.intent.answers import Scores, decide, guess_inputs, scope_inputs
from tfdialog.intent.settings import Abstention, Calibration
from tfdialog.nn.abstention import Threshold, Thresholds
from tfdialog.progress import say
from tfdialog.reports.classification import fit_temperature

_DEFAULT_COVERAGE = 0.95
_FEWEST_CLASSES = 4  # with fewer, a model that lacks one of them is too unlike the real one
_FARTHER = 3.0  # there, a stand-in lies this many standard deviations farther than a held-out text
_STAND_IN_WEIGHT = 0.5
_PULL = 1.0
_BIAS_PULL = 0.1  # it keeps the bias finite where every guess is right
_TYPICAL = (
    0.1  # distance counts only against the farthest tenth, since among the others it predicts no errors
)
_LEAST_DEVIATION = 0.01


class HeldOut(NamedTuple):
    """The scores of N texts that the model did not learn."""

    scores: Scores
    truth: np.ndarray
    """[N]: the labels' numbers, -1 for a text that is out of scope or has a label that the model lacks."""
    is_outside: np.ndarray
    """[N]: whether the text is out of scope."""

    def in_scope(self) -> "HeldOut":
        """The texts that have one of the model's labels."""
        rows = self.truth >= 0
        return HeldOut(
            Scores(*(column[rows] for column in self.scores)), self.truth[rows], self.is_outside[rows]
        )


class Decision(NamedTuple):
    """A calibration with its threshold, and the `refusal` of a precision that it does not earn."""

    calibration: Calibration
    threshold: Threshold
    refusal: str = ""


def fit_chance(own: HeldOut, traffic: HeldOut | None = None) -> Calibration:
    """The temperature and the chance of being right, from a run's `own` held-out texts and any `traffic`.

    Each fit is the prior of the next: first come the stand-ins, then the own texts, and last the traffic.
    """
    samples = [sample for sample in (own, traffic) if sample and (sample.truth >= 0).any()]
    if not samples:
        return Calibration()
    temperature = fit_temperature(samples[-1].truth, samples[-1].scores.logits)
    known = samples[0].in_scope()
    inside, outside = np.asarray(scope_inputs(known.scores)), _stand_ins(known)
    if known.scores.in_scope.any() and not any(sample.is_outside.any() for sample in samples):
        outside = np.concatenate([outside, inside * [1, 1, -1]])  # as if the head took each for out of scope
    scope, is_inside = _Regression(inside, np.zeros(3)), np.repeat([True, False], [len(inside), len(outside)])
    scope.fit(np.concatenate([inside, outside]), is_inside, np.where(is_inside, 1, _STAND_IN_WEIGHT))
    typical = float(np.quantile(special.expit(inside @ scope.slopes - scope.offset), _TYPICAL))
    guess = _Regression(np.asarray(guess_inputs(known.scores, temperature)), np.array([1.0, 0.0, 0.0]))
    for sample in samples:
        if sample.is_outside.any():
            rows, typical = sample.is_outside | (sample.truth >= 0), 1.0
            scope.fit(np.asarray(scope_inputs(sample.scores))[rows], ~sample.is_outside[rows])
        scores, truth, _ = sample.in_scope()
        guess.fit(np.asarray(guess_inputs(scores, temperature)), scores.logits.argmax(1) == truth)
    names = ("similarity", "nearest", "in_scope", "confidence", "similarity_lead", "nearest_lead")
    slopes = zip(names, [*scope.slopes.tolist(), *guess.slopes.tolist()], strict=True)
    return Calibration(
        temperature,
        evidence_offset=scope.offset,
        logit_weight=0.0,
        typical_chance=typical,
        right_offset=guess.offset,
        **{f"{name}_weight": slope for name, slope in slopes},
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


def _stand_ins(known: HeldOut) -> np.ndarray:
    """The `scope_inputs` of each text as if it were out of scope: its own class is left out of the model."""
    scores, classes = known.scores, known.scores.logits.shape[1]
    if classes < _FEWEST_CLASSES:
        inputs = np.asarray(scope_inputs(scores))
        return inputs - _FARTHER * inputs.std(0) * [1, 1, 0]
    others = np.arange(classes) != known.truth[:, None]
    left_out = scores._replace(similarities=scores.similarities * others, nearest=scores.nearest * others)
    return np.asarray(scope_inputs(left_out))


class _Regression:
    """The chance `sigmoid(inputs @ slopes - offset)`, whose slopes are never negative.

    Args:
        usual: Inputs [N, F], by whose deviations the slopes are compared.
        slopes: [F]: the prior of the first fit.
    """

    def __init__(self, usual: np.ndarray, slopes: np.ndarray) -> None:
        self._centre, self._deviation = usual.mean(0), np.maximum(usual.std(0), _LEAST_DEVIATION)
        self.slopes, self.offset = slopes, 0.0

    def fit(self, inputs: np.ndarray, is_true: np.ndarray, weights: np.ndarray | float = 1.0) -> None:
        """Fits it to inputs [N, F], with a pull towards what it was."""
        prior = np.append(self.slopes @ self._centre - self.offset, self.slopes * self._deviation)
        pull = np.append(_BIAS_PULL, np.full(len(self.slopes), _PULL))
        standard = np.pad((inputs - self._centre) / self._deviation, [(0, 0), (1, 0)], constant_values=1)
        signed = np.where(is_true, 1.0, -1.0)[:, None] * standard

        def loss(fitted: np.ndarray) -> tuple[float, np.ndarray]:
            margins, away = signed @ fitted, fitted - prior
            value = np.sum(weights * np.logaddexp(0, -margins)) + pull @ away**2
            return value, 2 * pull * away - (weights * special.expit(-margins)) @ signed

        found = optimize.minimize(
            loss, prior, jac=True, bounds=[(None, None), *[(0, None)] * len(self.slopes)]
        ).x
        self.slopes = found[1:] / self._deviation
        self.offset = float(self.slopes @ self._centre - found[0])
