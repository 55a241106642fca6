"""The chapters of an intent model's report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfdialog.evaluation.abstention import Threshold
from tfdialog.evaluation.classification import wilson_interval
from tfdialog.evaluation.intent import Observed, most_kept_words
from tfdialog.reports.blocks import Cell, Chapter, Marked, Plot, Table, Text
from tfdialog.reports.classifier import worst_errors

_WORDS_OF_A_CLASS = 10


def accuracy_chapter(metrics: Mapping[str, Any]) -> Chapter:
    count = metrics["examples"]

    def row(name: str, prefix: str) -> list[Cell]:
        accuracy = metrics[f"{prefix}accuracy"]
        low, high = wilson_interval(round(accuracy * count), count)
        return [name, accuracy, f"{low:.3f} to {high:.3f}", metrics[f"{prefix}macro_f1"]]

    names = {"this model": "", "TF-IDF and a linear SVM": "tfidf_", "the majority class": "majority_"}
    rows = [row(name, prefix) for name, prefix in names.items() if f"{prefix}accuracy" in metrics]
    return Chapter(
        "Accuracy", [Table(["", "accuracy", "95% interval", "macro-F1"], rows, f"On {count:,} texts.")]
    )


def words_chapter(metrics: Mapping[str, Any], seen: Observed, labels: Sequence[str]) -> Chapter:
    readings = {
        "the kept words": "accuracy",
        "every word": "accuracy_keeping_all",
        "all but the kept words": "accuracy_deleting_kept",
        "all but as many random words": "accuracy_deleting_random",
    }
    words = most_kept_words(seen, _WORDS_OF_A_CLASS)
    return Chapter(
        "Kept words",
        [
            Table(
                ["the classifier reads", "accuracy"],
                [[name, metrics[key]] for name, key in readings.items()],
                f"The policy keeps {seen.kept_fraction:.1%} of the words.",
            ),
            Table(
                ["label", "words"],
                [[label, "  ".join(words.get(number, []))] for number, label in enumerate(labels)],
                "The words that each class keeps most, leaving aside those that all classes keep.",
            ),
        ],
    )


def errors_chapter(seen: Observed, probabilities: np.ndarray, labels: Sequence[str]) -> Chapter:
    rows: list[list[Cell]] = [
        [
            Marked([(text, 0.6 * kept) for text, kept in seen.pieces(row)]),
            seen.label[row].decode(),
            labels[probabilities[row].argmax()],
            float(probabilities[row].max()),
        ]
        for row in worst_errors(seen.truth, probabilities)
    ]
    caption = "The most confident errors, with the kept words marked. Some may be wrong labels."
    return Chapter("Worst errors", [Table(["text", "label", "answer", "confidence"], rows, caption)])


def abstention_chapter(threshold: Threshold, count: int) -> Chapter:
    answered = max(round(threshold.coverage * count), 1)
    low, high = wilson_interval(round(threshold.precision * answered), answered)
    text = Text(
        f"The model abstains where vacuity plus dissonance exceeds {threshold.max_uncertainty:.3g}. "
        f"It then answers {threshold.coverage:.1%} of the {count:,} validation texts, and is right on "
        f"{threshold.precision:.1%} of those (95% interval: {low:.1%} to {high:.1%})."
    )
    return Chapter(
        "Abstention", [Text(threshold.warning, warning=True), text] if threshold.warning else [text]
    )


def tuning_chapter(history: Sequence[Mapping[str, float]]) -> Chapter:
    names = {"accuracy": "accuracy", "kept share": "kept_fraction", "reward": "reward"}
    series = {name: [(found["step"], found[key]) for found in history] for name, key in names.items()}
    return Chapter(
        "Word policy", [Plot(series, "update", "on validation data", "At update 0, every word is kept.")]
    )
