"""Measures of a classifier that gives a text any number of labels.

Throughout, `truth` and `guess` hold a value of `join_labels` for each text. A true label that the model lacks
counts as missed.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from tfdialog.data.records import split_labels

Confusions = Sequence[tuple[str, str, int]]
"""A true label, the label that was given for it, and how often."""

_NONE = "(none)"


def micro_f1(truth: np.ndarray, guess: np.ndarray) -> float:
    """`2 * right / (given + true)` over flags [N, K]."""
    return float(2 * (truth & guess).sum() / max(truth.sum() + guess.sum(), 1))


def label_figures(truth: Iterable[str], guess: Iterable[str]) -> dict[str, dict[str, float]]:
    """The precision, recall, F1 and examples of each label that occurs or is given. 0/0 counts as 0."""
    true, given, right = _counts(truth, guess)
    return {
        label: _shares(true[label], given[label], right[label]) | {"examples": true[label]}
        for label in sorted(true | given)
    }


def set_figures(truth: Collection[str], guess: Collection[str]) -> dict[str, float]:
    """The F1 of all labels together, the mean F1 of the labels, and the share of sets that are wholly right.

    With one label a text, `micro_f1` and `exact_match` are both the accuracy.
    """
    pooled = _shares(*(counts.total() for counts in _counts(truth, guess)))
    each = [figures["f1"] for figures in label_figures(truth, guess).values()]
    return {
        "micro_f1": pooled["f1"],
        "macro_f1": sum(each) / max(len(each), 1),
        "exact_match": sum(a == b for a, b in zip(truth, guess, strict=True)) / max(len(truth), 1),
        "micro_precision": pooled["precision"],
        "micro_recall": pooled["recall"],
    }


def confusions(truth: Iterable[str], guess: Iterable[str]) -> Confusions:
    """The confusion matrix's cells. A missed label pairs with its text's wrong ones, or with `(none)`."""
    cells = Counter[tuple[str, str]]()
    for has, got in zip(map(split_labels, truth), map(split_labels, guess), strict=True):
        cells.update((label, label) for label in has if label in got)
        missed, wrong = set(has) - set(got), set(got) - set(has)
        if missed or wrong:
            cells.update(itertools.product(missed or [_NONE], wrong or [_NONE]))
    return [(true, given, count) for (true, given), count in sorted(cells.items())]


def _counts(truth: Iterable[str], guess: Iterable[str]) -> tuple[Counter[str], Counter[str], Counter[str]]:
    true, given, right = Counter[str](), Counter[str](), Counter[str]()
    for has, got in zip(map(split_labels, truth), map(split_labels, guess), strict=True):
        true.update(has)
        given.update(got)
        right.update(set(has) & set(got))
    return true, given, right


def _shares(true: int, given: int, right: int) -> dict[str, float]:
    return {
        "precision": right / max(given, 1),
        "recall": right / max(true, 1),
        "f1": 2 * right / max(true + given, 1),
    }
