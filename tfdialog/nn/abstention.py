"""Choosing the uncertainty above which a model abstains."""

from typing import NamedTuple

import numpy as np

from tfdialog.reports.classification import risk_coverage, wilson_interval

_MOST_UNCERTAINTY = 0.999  # so that a text with no evidence always abstains
_FEWEST_ANSWERS = 20  # a precision on fewer says nothing


class Threshold(NamedTuple):
    """The most uncertainty that is answered, and what that gives on the validation data."""

    max_uncertainty: float
    coverage: float
    precision: float
    warning: str = ""
    """Says that the wanted coverage or precision is out of reach."""


def choose_threshold(
    uncertainty: np.ndarray, right: np.ndarray, wanted_coverage: float, wanted_precision: float = 0.0
) -> Threshold:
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
    if not wanted_precision:
        place = min(int(np.searchsorted(coverage, wanted_coverage - 1e-9)), len(coverage) - 1)
        if coverage[place] < wanted_coverage - 1e-9:
            warning = (
                f"The model answers {coverage[place]:.1%} of held-out texts, not {wanted_coverage:.1%}. "
                "The others share next to no words with its training texts. Add examples, or an --encoder."
            )
    elif len(reaching := enough[precision[enough] >= wanted_precision - 1e-9]):
        place = reaching[-1]
    else:
        place = max(
            enough, key=lambda at: wilson_interval(round(precision[at] * answers[at]), answers[at])[0]
        )
        warning = (
            f"A precision of {wanted_precision:.1%} cannot be reached on the validation data. The model will "
            f"answer {coverage[place]:.1%} of texts, of which {precision[place]:.1%} were right."
        )
    return Threshold(float(limits[place]), float(coverage[place]), float(precision[place]), warning)
