"""Fitting what turns an intent model's scores into answers: the temperature, the evidence and the threshold.

The score for answering is the chance that an answer is right. It is the product of two logistic regressions:
the chance that the text is in scope, and the chance that the best guess for such a text is right.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from scipy import optimize, special

from tfdialog.intent.answers import Scores, decide, guess_inputs, guesses, has_two_requests, scope_inputs
from tfdialog.intent.requests import fit_request_threshold
from tfdialog.intent.settings import Abstention, Calibration
from tfdialog.intent.targets import for_and_against, is_known, is_right
from tfdialog.nn.abstention import Threshold, Thresholds
from tfdialog.progress import say
from tfdialog.reports.classification import fit_temperature
from tfdialog.reports.label_sets import micro_f1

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
_LEAST_LABEL_THRESHOLD = 0.25


class HeldOut(NamedTuple):
    """The scores of N texts that the model did not learn."""

    scores: Scores
    truth: np.ndarray
    """In either form of `targets`, with -1 also for a text that is out of scope."""
    is_outside: np.ndarray
    """[N]: whether the text is out of scope."""

    def in_scope(self) -> "HeldOut":
        """The texts that have one of the model's labels."""
        rows = is_known(self.truth)
        return HeldOut(
            Scores(*(column[rows] for column in self.scores)), self.truth[rows], self.is_outside[rows]
        )

    @property
    def multi_label(self) -> bool:
        return self.truth.ndim == 2

    def right(self, calibration: Calibration) -> np.ndarray:
        """Whether each best guess is right. [N]"""
        return is_right(guesses(self.scores, calibration, self.multi_label), self.truth)


class Decision(NamedTuple):
    """A calibration with its threshold, and the `refusal` of a precision that it does not earn."""

    calibration: Calibration
    threshold: Threshold
    refusal: str = ""


def fit_chance(own: HeldOut, traffic: HeldOut | None = None) -> Calibration:
    """The temperature and the chance of being right, from a run's `own` held-out texts and any `traffic`.

    Each fit is the prior of the next: first come the stand-ins, then the own texts, and last the traffic.
    """
    samples = [sample for sample in (own, traffic) if sample and is_known(sample.truth).any()]
    if not samples:
        return Calibration()
    scaled, known = _fit_scale(samples), samples[0].in_scope()
    inside, outside = np.asarray(scope_inputs(known.scores)), _stand_ins(known)
    if known.scores.in_scope.any() and not any(sample.is_outside.any() for sample in samples):
        outside = np.concatenate([outside, inside * [1, 1, -1]])  # as if the head took each for out of scope
    scope, is_inside = _Regression(inside, np.zeros(3)), np.repeat([True, False], [len(inside), len(outside)])
    scope.fit(np.concatenate([inside, outside]), is_inside, np.where(is_inside, 1, _STAND_IN_WEIGHT))
    typical = float(np.quantile(special.expit(inside @ scope.slopes - scope.offset), _TYPICAL))
    guess = _Regression(
        np.asarray(guess_inputs(known.scores, scaled, known.multi_label)), np.array([1.0, 0.0, 0.0])
    )
    for sample in samples:
        if sample.is_outside.any():
            rows, typical = sample.is_outside | is_known(sample.truth), 1.0
            scope.fit(np.asarray(scope_inputs(sample.scores))[rows], ~sample.is_outside[rows])
        sample = sample.in_scope()
        guess.fit(np.asarray(guess_inputs(sample.scores, scaled, known.multi_label)), sample.right(scaled))
    names = ("similarity", "nearest", "in_scope", "confidence", "similarity_lead", "nearest_lead")
    slopes = zip(names, [*scope.slopes.tolist(), *guess.slopes.tolist()], strict=True)
    return msgspec.structs.replace(
        scaled,
        evidence_offset=scope.offset,
        logit_weight=0.0,
        typical_chance=typical,
        right_offset=guess.offset,
        **{f"{name}_weight": slope for name, slope in slopes},
    )


def _fit_scale(samples: list[HeldOut]) -> Calibration:
    """The temperature, by the last sample, and with several labels the probability above which one is given.

    For calibrated probabilities, F1 is highest where that is half of the F1 (Lipton et al. 2014).
    """
    scores, truth, _ = samples[-1].in_scope()
    if truth.ndim == 1:
        return Calibration(fit_temperature(truth, scores.logits))
    return Calibration(
        fit_temperature(1 - truth.ravel(), for_and_against(scores.logits.ravel()).numpy()),
        label_threshold=max(micro_f1(truth > 0, scores.logits > 0) / 2, _LEAST_LABEL_THRESHOLD),
        fewest_labels=int(all(sample.truth.any(1).all() for sample in samples)),
    )


def fit_threshold(
    calibration: Calibration,
    held_out: HeldOut,
    base_rate: np.ndarray,
    wanted: Abstention,
    long_texts: bool = False,
) -> Decision:
    """The `calibration` with the thresholds that give what is `wanted` on these texts."""
    if calibration.request_threshold:
        # A text that is taken for two is not answered, which a coverage leaves only so much room for.
        allowed = min(wanted.max_false_alarms, 1 - wanted.coverage * (not wanted.precision))
        evidence = held_out.scores.requests[~held_out.is_outside].max(1)
        calibration = msgspec.structs.replace(
            calibration, request_threshold=fit_request_threshold(evidence, allowed, long_texts)
        )
    answers = decide(held_out.scores, base_rate, calibration, held_out.multi_label)
    uncertainty = np.asarray(answers["vacuity"] + answers["dissonance"])
    right, is_outside = held_out.right(calibration), held_out.is_outside
    thresholds, refusal = Thresholds(uncertainty, right), ""
    is_two = has_two_requests(held_out.scores, calibration).numpy()[~is_outside]
    usual = _DEFAULT_COVERAGE * (1 - is_two.sum() / max(len(is_two), 1))
    if wanted.precision and (earned := thresholds.for_precision(wanted.precision)):
        found = earned
    elif wanted.precision:
        found, refusal = thresholds.for_coverage(usual), thresholds.shortfall(wanted.precision)
    elif is_outside.any() and not is_outside.all() and not wanted.coverage:
        lenient = Thresholds(uncertainty[~is_outside], right[~is_outside]).for_coverage(usual)
        found = thresholds.for_accuracy(is_outside, lenient.max_uncertainty)
    else:
        found = thresholds.for_coverage(coverage := wanted.coverage or usual)
        if found.coverage < coverage - 1e-9:
            say(
                f"warning: The model answers {found.coverage:.1%} of held-out texts, not {coverage:.1%}. "
                "The others share next to no words with its training texts. Add examples, or an --encoder."
            )
    return Decision(
        msgspec.structs.replace(calibration, max_uncertainty=found.max_uncertainty), found, refusal
    )


def _stand_ins(known: HeldOut) -> np.ndarray:
    """The `scope_inputs` of each text as if it were out of scope: its own class is left out of the model.

    With few classes, or with several to a text, it is moved farther away instead.
    """
    scores, classes = known.scores, known.scores.logits.shape[1]
    if classes < _FEWEST_CLASSES or known.multi_label:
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
