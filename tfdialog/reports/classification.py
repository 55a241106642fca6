"""Measures of a classifier, from its probabilities.

Throughout, `truth` [N] holds class numbers, with -1 for a label that the model lacks, which is always an
error, and `probabilities` is [N, K].
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import optimize, special, stats
from sklearn import metrics

from tfdialog.reports.page import Cell, Chapter, Marked, Plot, Table, Text

SUMMARY_METRICS = ("accuracy", "accuracy_low", "accuracy_high", "macro_f1", "calibration_error")

_CALIBRATION_BINS = 15
_TEMPERATURES = (0.2, 10.0)
_MATRIX_CLASSES = 20
_LISTED = 25
_CURVE_POINTS = 200
_UNKNOWN = "(not in training)"
_OTHERS = "(all others)"


def class_numbers(values: Iterable[str], labels: Sequence[str]) -> np.ndarray:
    """Each value's place in `labels`, or -1."""
    places = {label: place for place, label in enumerate(labels)}
    return np.array([places.get(value, -1) for value in values], np.int64)


def summary(truth: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """The `SUMMARY_METRICS`. `accuracy_low` and `accuracy_high` are the ends of a 95% interval."""
    guess = probabilities.argmax(1)
    right = guess == truth
    interval = wilson_interval(int(right.sum()), len(right))
    error = calibration_error(probabilities.max(1), right)
    figures = (float(right.mean()), *interval, macro_f1(truth, guess), error)
    return dict(zip(SUMMARY_METRICS, figures, strict=True))


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """The 95% Wilson interval of the share `right / count`."""
    low, high = stats.binomtest(right, count).proportion_ci(method="wilson")
    return float(low), float(high)


def class_figures(truth: np.ndarray, guess: np.ndarray, classes: int) -> tuple[np.ndarray, ...]:
    """The precision, recall, F1 and support of each class, each [K]. 0/0 counts as 0."""
    return metrics.precision_recall_fscore_support(truth, guess, labels=range(classes), zero_division=0)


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


def classes_chapter(truth: np.ndarray, guess: np.ndarray, labels: Sequence[str]) -> Chapter:
    """Figures for each class, and the confusion matrix. Of many classes, it shows the worst pairs."""
    figures = class_figures(truth, guess, len(labels))
    rows = [[label, *(column[place].item() for column in figures)] for place, label in enumerate(labels)]
    by_class = Table(["label", "precision", "recall", "F1", "examples"], rows)
    names = [*labels, _UNKNOWN]
    pairs = Counter(zip(truth.tolist(), guess.tolist(), strict=True))
    errors = Counter({pair: count for pair, count in pairs.items() if pair[0] != pair[1]})
    supports = Counter(truth.tolist())
    classes = [*range(len(labels)), *([-1] if supports[-1] else [])]
    chosen = set(classes) if len(classes) <= _MATRIX_CLASSES else _worst_pairs(errors)
    if not chosen:
        return Chapter("Classes", [by_class, Text("No class was taken for another.")])
    shown = [number for number in classes if number in chosen]
    columns = [(names[number], [number]) for number in shown if number >= 0]
    caption = "Confusion matrix: a row is the true label, a column the model's."
    commonest = []
    if len(shown) < len(classes):
        columns.append((_OTHERS, [number for number in classes if number not in chosen]))
        caption += f" It shows the {len(shown)} classes of the most confused pairs."
        listed = [[names[true], names[taken], times] for (true, taken), times in errors.most_common(_LISTED)]
        commonest = [Table(["true label", "taken for", "times"], listed, "The commonest confusions.")]

    def cell(true: int, guesses: Sequence[int]) -> Cell:
        count = sum(pairs[true, guessed] for guessed in guesses)
        return Marked([(f" {count:,} ", count / supports[true])]) if count else ""

    matrix = Table(
        ["", *(name for name, _ in columns)],
        [[names[true], *(cell(true, guesses) for _, guesses in columns)] for true in shown],
        caption,
    )
    return Chapter("Classes", [by_class, matrix, *commonest])


def _worst_pairs(errors: Counter[tuple[int, int]]) -> set[int]:
    """The classes of the pairs with the most errors in both directions, of which each fits a matrix whole."""
    chosen: set[int] = set()
    for pair in sorted(errors, key=lambda pair: (-errors[pair] - errors[pair[1], pair[0]], sorted(pair))):
        if len(chosen.union(pair)) <= _MATRIX_CLASSES:
            chosen.update(pair)
    return chosen


def confidence_chapter(truth: np.ndarray, probabilities: np.ndarray) -> Chapter:
    """The reliability and risk-coverage plots of a model that has only its probabilities to go by."""
    confidence, right = probabilities.max(1), probabilities.argmax(1) == truth
    curve = risk_curve(confidence, right)
    caption = "Risk and coverage: the errors that remain when only the most confident rows are answered."
    risk = Plot({"model": curve}, "share answered", "error rate", caption)
    return Chapter("Confidence", [reliability_plot(confidence, right), risk])


def reliability_plot(confidence: np.ndarray, right: np.ndarray) -> Plot:
    bins = reliability(confidence, right).tolist()
    series = {
        "model": [(claimed, found) for claimed, found, _ in bins],
        "perfectly calibrated": [(0.0, 0.0), (1.0, 1.0)],
    }
    caption = "Reliability: how often answers of each confidence are right."
    return Plot(series, "confidence", "accuracy", caption)


def risk_curve(score: np.ndarray, right: np.ndarray) -> list[tuple[float, float]]:
    """Points of (share answered, error rate), when the rows with the highest score are answered."""
    curve = list(zip(*(part.tolist() for part in risk_coverage(score, right)[1:]), strict=True))
    return curve[:: -max(len(curve) // _CURVE_POINTS, 1)][::-1]


def worst_errors(truth: np.ndarray, probabilities: np.ndarray) -> list[int]:
    """The rows of the most confident errors."""
    wrong = np.flatnonzero(probabilities.argmax(1) != truth)
    return wrong[np.argsort(-probabilities[wrong].max(1), kind="stable")][:_LISTED].tolist()
