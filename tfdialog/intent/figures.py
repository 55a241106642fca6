"""The metrics of an intent model's best guesses and of its answers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from tfdialog.intent.measures import Predictions
from tfdialog.intent.targets import is_known
from tfdialog.nn.abstention import least_precision
from tfdialog.reports import classification
from tfdialog.reports.label_sets import set_figures


def guess_figures(found: Predictions, probabilities: np.ndarray, labels: Sequence[str]) -> dict[str, float]:
    """What the best guesses come to. With several labels, `accuracy` is the `exact_match`."""
    if found.truth.ndim == 1:
        return classification.summary(found.truth, probabilities)
    figures = set_figures(found.label, found.guessed(labels))
    low, high = classification.wilson_interval(int(found.right.sum()), len(found.text))
    figures |= {"accuracy": figures["exact_match"], "accuracy_low": low, "accuracy_high": high}
    confidence, right = claims(found, probabilities)
    return figures | (
        {"calibration_error": classification.calibration_error(confidence, right)} if len(right) else {}
    )


def claims(found: Predictions, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probability of each label that is given, and whether it is right."""
    if found.truth.ndim == 1:
        return probabilities.max(1), found.right
    given = (found.guess > 0) & is_known(found.truth)[:, None]
    return probabilities[given], found.truth[given] > 0


def baseline_figures(found: Predictions, guessed: np.ndarray, labels: Sequence[str]) -> dict[str, float]:
    """The figures that are compared, for a classifier that gives the same texts the labels `guessed`."""
    if found.truth.ndim == 2:
        figures = set_figures(found.label, guessed)
        return {name: figures[name] for name in ("micro_f1", "macro_f1")} | {
            "accuracy": figures["exact_match"]
        }
    guess = classification.class_numbers(guessed, labels)
    return {
        "accuracy": float((guess == found.truth).mean()),
        "macro_f1": classification.macro_f1(found.truth, guess),
    }


def answer_figures(
    found: Predictions, answers: Mapping[str, np.ndarray], off_topic: Mapping[str, np.ndarray] | None = None
) -> dict[str, Any]:
    """What the model's answers and abstentions come to. To abstain is right on a row that is out of scope.

    `off_topic` are the answers to a data set's own part of such rows, which count only towards their figures.
    """
    answered, is_outside = ~answers["abstain"], found.is_outside
    count, right = int(answered.sum()), int((found.right & answered).sum())
    figures = {
        "coverage": float(answered.mean()),
        "precision": right / count if count else None,
        "precision_low": least_precision(right, count) if count else None,
        "accuracy_with_abstention": float(np.where(answered, found.right, is_outside).mean()),
    }
    if is_outside.any():
        figures["out_of_scope_examples"] = int(is_outside.sum())
        truth, guess = np.where(is_outside, -2, found.truth), np.where(answered, found.guess, -2)
        figures["mcc"] = float(matthews_corrcoef(truth, guess)) if len({*truth, *guess}) > 1 else 0.0
    if off_topic:
        answers = {name: np.append(answers[name], off_topic[name]) for name in ("abstain", "vacuity")}
        is_outside = np.append(is_outside, np.ones_like(off_topic["abstain"]))
    if is_outside.any():
        figures["out_of_scope_recall"] = float(answers["abstain"][is_outside].mean())
        if not is_outside.all():
            figures["out_of_scope_auroc"] = float(roc_auc_score(is_outside, answers["vacuity"]))
    return figures
