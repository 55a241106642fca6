"""Choosing the uncertainty above which a model abstains: for a coverage, a precision or the best accuracy."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from tfdialog.reports.classification import risk_coverage

ERROR_CHANCE = 0.05
"""How often a sample may earn a precision that the traffic behind it does not have."""

_MOST_UNCERTAINTY = 0.999  # so that a text with no evidence always abstains
_FEWEST_ANSWERS = 20  # a precision on fewer says nothing
_STEP = 1.1  # each tested threshold answers this many times the texts of the one before
_TYPICAL_STARTS = 3
_MOST_ROWS = 100_000


class Threshold(NamedTuple):
    """The most uncertainty that is answered, and what that gives on the texts that it was chosen on."""

    max_uncertainty: float
    coverage: float
    precision: float


class Thresholds:
    """Every threshold that parts some held-out texts, from the strictest on.

    Args:
        uncertainty: [N].
        right: [N]: whether each text's best guess is right. No guess is right for one that is out of scope.
    """

    def __init__(self, uncertainty: np.ndarray, right: np.ndarray) -> None:
        scores, coverage, risk = risk_coverage(-uncertainty.astype(np.float64), right)
        usable, self._uncertainty = -scores <= _MOST_UNCERTAINTY, uncertainty
        # Halfway to the next text's uncertainty, so that rounding moves no text across.
        self._limits = np.minimum((-scores + np.append(-scores[1:], 1.0)) / 2, _MOST_UNCERTAINTY)[usable]
        self._answers = np.round(coverage[usable] * len(right)).astype(int)
        self._errors = np.round(risk[usable] * self._answers).astype(int)

    def for_coverage(self, coverage: float) -> Threshold:
        """The strictest threshold that answers this share of the texts, or else the most lenient."""
        return self._at(int(np.searchsorted(self._answers, coverage * len(self._uncertainty) - 1e-6)))

    def for_accuracy(self, is_outside: np.ndarray, most_uncertainty: float) -> Threshold:
        """The threshold up to `most_uncertainty` with the most right answers and right abstentions."""
        outside = np.searchsorted(np.sort(self._uncertainty[is_outside]), self._limits, "right")
        allowed = np.searchsorted(self._limits, most_uncertainty, "right")
        gains = (self._answers - self._errors - outside)[: max(allowed, 1)]
        return self._at(int(gains.argmax()) if len(gains) else 0)

    def for_precision(self, precision: float) -> Threshold | None:
        """The most lenient threshold that earns the precision on new texts of this kind, if any does.

        This is Learn then Test (Angelopoulos et al. 2021), with a binomial test for each threshold. They are
        tested in a fixed sequence, from strict to lenient, and each one that passes hands its share of the
        `ERROR_CHANCE` on to the next. The shares enter at a few starts, the first where one error can pass.
        """
        texts = len(self._uncertainty)
        counts = np.arange(1, texts + 1)
        bears_error = stats.binom.cdf(1, counts, 1 - precision) <= ERROR_CHANCE / _TYPICAL_STARTS
        first = counts[bears_error][0] if bears_error.any() else texts
        starts = first * 2 ** np.arange(max(math.ceil(math.log2(texts / first)), 1))
        steps = (first * _STEP ** np.arange(math.log(texts / first, _STEP))).astype(int)
        level, earned = 0.0, None
        for count in np.unique([*starts, *steps, texts]) if len(self._answers) else ():
            place = min(int(np.searchsorted(self._answers, count)), len(self._answers) - 1)
            level += ERROR_CHANCE / len(starts) * (count in starts)
            if level and stats.binom.cdf(self._errors[place], self._answers[place], 1 - precision) <= level:
                earned = self._at(place)
            else:
                level = 0.0
        return earned

    def shortfall(self, precision: float) -> str:
        """For a precision that no threshold earns, what can be promised and what would help."""
        texts = len(self._uncertainty)
        lower = (percent / 100 for percent in range(math.ceil(precision * 100 - 1e-9) - 1, 0, -1))
        earned = next(((share, found) for share in lower if (found := self.for_precision(share))), None)
        sentences = [f"no threshold earns a precision of {precision * 100:g}% on these {texts:,} rows."]
        if earned:
            sentences.append(
                f"They can promise answers.precision={earned[0]:g}, answering {earned[1].coverage:.0%}."
            )
        enough = self._answers >= min(_FEWEST_ANSWERS, self._answers.max(initial=0))
        answers = self._answers[enough]
        error_rate = (self._errors[enough] + 0.5) / (answers + 1)  # few answers may be right by luck
        for times in 1.25 ** np.arange(1, math.log(max(_MOST_ROWS / texts, 2), 1.25)):
            more = np.round(times * answers)
            chances = stats.binom.cdf(np.round(error_rate * more), more, 1 - precision)
            if (chances <= ERROR_CHANCE / _TYPICAL_STARTS).any():
                rows = int(float(f"{max((times - 1) * texts, 10):.1g}"))
                return " ".join([*sentences, f"About {rows:,} more rows like them may earn it"])
        return " ".join([*sentences, "More rows would hardly help, since even the surest answers fall short"])

    def _at(self, place: int) -> Threshold:
        if not len(self._answers):
            return Threshold(_MOST_UNCERTAINTY, 0.0, 0.0)
        limit, answers, errors = (
            column[min(place, len(column) - 1)].item()
            for column in (self._limits, self._answers, self._errors)
        )
        return Threshold(limit, answers / len(self._uncertainty), 1 - errors / answers)


def least_precision(right: int, answers: int) -> float:
    """The one-sided Clopper-Pearson bound under the share `right / answers`."""
    return float(stats.beta.ppf(ERROR_CHANCE, right, answers - right + 1)) if right else 0.0
