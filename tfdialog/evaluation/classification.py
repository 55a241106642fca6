"""Measures of a classifier, from its probabilities.

Throughout, `truth` [N] holds class numbers, with -1 for a label that the model lacks, which is always an
error, and `probabilities` is [N, K].
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats
from sklearn import metrics

_CALIBRATION_BINS = 15
_TEMPERATURES = (0.2, 10.0)


class ClassFigures(NamedTuple):
    """One figure for each class, [K]. 0/0 counts as 0."""

    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray
    support: np.ndarray


def class_numbers(values: Iterable[str], labels: Sequence[str]) -> np.ndarray:
    """Each value's place in `labels`, or -1."""
    places = {label: place for place, label in enumerate(labels)}
    return np.array([places.get(value, -1) for value in values], np.int64)


def summary(truth: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """`accuracy`, its 95% interval `accuracy_low` and `accuracy_high`, `macro_f1` and `calibration_error`."""
    guess = probabilities.argmax(1)
    right = guess == truth
    low, high = wilson_interval(int(right.sum()), len(right))
    return {
        "accuracy": float(right.mean()),
        "accuracy_low": low,
        "accuracy_high": high,
        "macro_f1": macro_f1(truth, guess),
        "calibration_error": calibration_error(probabilities.max(1), right),
    }


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """The 95% Wilson interval of the share `right / count`."""
    low, high = stats.binomtest(right, count).proportion_ci(method="wilson")
    return float(low), float(high)


def class_figures(truth: np.ndarray, guess: np.ndarray, classes: int) -> ClassFigures:
    return ClassFigures(
        *metrics.precision_recall_fscore_support(
            truth, guess, labels=range(classes), average=None, zero_division=0
        )
    )


def macro_f1(truth: np.ndarray, guess: np.ndarray) -> float:
    """The mean F1 of the classes that occur or are guessed. Labels that the model lacks are one class."""
    return float(metrics.f1_score(truth, guess, average="macro", zero_division=0))


def reliability(confidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Mean confidence, accuracy and share of the rows, [bins, 3], for each of 15 equal bins that has rows."""
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    members = (bins == number for number in np.unique(bins))
    return np.array([(confidence[rows].mean(), right[rows].mean(), rows.mean()) for rows in members])


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The expected calibration error: `sum over bins of share * |confidence - accuracy|`."""
    claimed, found, share = reliability(confidence, right).T
    return float(share @ np.abs(claimed - found))


def risk_coverage(score: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each distinct score, highest first: it, the share of rows at or above it, and their error rate."""
    order = np.argsort(-score, kind="stable")
    ends = np.flatnonzero(np.append(np.diff(score[order]) != 0, True))
    return score[order][ends], (ends + 1) / len(score), np.cumsum(~right[order])[ends] / (ends + 1)


def fit_temperature(truth: np.ndarray, logits: np.ndarray) -> float:
    """The T at which `softmax(logits / T)` has the least log-loss.

    As in Platt's scaling, each target is softened by `1 / (N + 2)`. Else a few rows that are all right would
    call for absolute certainty.
    """
    known = truth >= 0
    if not known.any():
        return 1.0
    truth, logits = truth[known], logits[known].astype(np.float64)
    smoothing = 1 / (len(truth) + 2)

    def log_loss(log_temperature: float) -> float:
        log_p = special.log_softmax(logits / math.exp(log_temperature), axis=1)
        return -float((1 - smoothing) * log_p[np.arange(len(truth)), truth].mean() + smoothing * log_p.mean())

    return math.exp(optimize.minimize_scalar(log_loss, bounds=np.log(_TEMPERATURES), method="bounded").x)
