"""The report's blocks that suit any classifier. Arguments are as in `evaluation.classification`."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tfdialog.evaluation.classification import class_figures, reliability, risk_coverage
from tfdialog.reports.blocks import Cell, Chapter, Marked, Plot, Table

_MATRIX_CLASSES = 20
_LISTED = 25
_CURVE_POINTS = 200
_UNKNOWN = "(not in training)"


def classes_chapter(truth: np.ndarray, guess: np.ndarray, labels: Sequence[str]) -> Chapter:
    """Figures for each class, and the confusion matrix. Of many classes, it shows the most confused."""
    figures = class_figures(truth, guess, len(labels))
    rows = [[label, *(column[place].item() for column in figures)] for place, label in enumerate(labels)]
    names = [*labels, _UNKNOWN]
    pairs = Counter(zip(truth.tolist(), guess.tolist(), strict=True))
    confused = [pair for pair, _ in pairs.most_common() if pair[0] != pair[1]]
    ranked = dict.fromkeys([*(number for pair in confused for number in pair), *range(len(labels))])
    shown = sorted(list(ranked)[:_MATRIX_CLASSES], key=lambda number: number % len(names))
    columns = [number for number in shown if number >= 0]
    supports = Counter(truth.tolist())

    def cell(true: int, guessed: int) -> Cell:
        count = pairs[true, guessed]
        return Marked([(f" {count:,} ", count / supports[true])]) if count else ""

    part = "" if len(shown) == len(ranked) else f" The {len(shown)} most confused classes are shown."
    matrix = Table(
        ["", *(names[number] for number in columns)],
        [[names[true], *(cell(true, guessed) for guessed in columns)] for true in shown],
        f"Confusion matrix: a row is the true label, a column the model's.{part}",
    )
    commonest = Table(
        ["true label", "taken for", "times"],
        [[names[true], names[guessed], pairs[true, guessed]] for true, guessed in confused[:_LISTED]],
        "The commonest confusions.",
    )
    by_class = Table(["label", "precision", "recall", "F1", "examples"], rows)
    return Chapter("Classes", [by_class, matrix, *([commonest] if part else [])])


def confidence_chapter(truth: np.ndarray, probabilities: np.ndarray) -> Chapter:
    """The reliability and risk-coverage plots of a model that has only its probabilities to go by."""
    curve = risk_curve(probabilities.max(1), probabilities.argmax(1) == truth)
    caption = "Risk and coverage: the errors that remain when only the most confident rows are answered."
    risk = Plot({"model": curve}, "share answered", "error rate", caption)
    return Chapter("Confidence", [reliability_plot(truth, probabilities), risk])


def reliability_plot(truth: np.ndarray, probabilities: np.ndarray) -> Plot:
    bins = reliability(probabilities.max(1), probabilities.argmax(1) == truth).tolist()
    series = {
        "model": [(claimed, found) for claimed, found, _ in bins],
        "perfectly calibrated": [(0.0, 0.0), (1.0, 1.0)],
    }
    return Plot(
        series, "confidence", "accuracy", "Reliability: how often answers of each confidence are right."
    )


def risk_curve(score: np.ndarray, right: np.ndarray) -> list[tuple[float, float]]:
    """Points of (share answered, error rate), when the rows with the highest score are answered."""
    curve = list(zip(*(part.tolist() for part in risk_coverage(score, right)[1:]), strict=True))
    return curve[:: -max(len(curve) // _CURVE_POINTS, 1)][::-1]


def worst_errors(truth: np.ndarray, probabilities: np.ndarray) -> list[int]:
    """The rows of the most confident errors."""
    wrong = np.flatnonzero(probabilities.argmax(1) != truth)
    return wrong[np.argsort(-probabilities[wrong].max(1), kind="stable")][:_LISTED].tolist()
