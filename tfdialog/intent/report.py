"""The chapters of an intent model's report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfdialog.intent.measures import Predictions
from tfdialog.nn.abstention import Threshold, Thresholds, least_precision
from tfdialog.nn.encoder.files import EncoderSource
from tfdialog.reports.classification import (
    classes_chapter,
    reliability_plot,
    risk_curve,
    wilson_interval,
    worst_errors,
)
from tfdialog.reports.page import Cell, Chapter, Marked, Plot, Table, Text

_WORDS_OF_A_CLASS = 10
_COVERAGES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)
_WORST_CONFUSIONS = 10
_OUT_OF_SCOPE = "(out of scope)"
_INPUTS = {
    "lstm": "the LSTM's state",
    "ngrams": "n-grams",
    "centroids": "cosines to the classes' mean TF-IDF",
    "encoder": "the encoder's vector",
    "opening": "its vector of the first words",
}


def held_out_chapters(
    metrics: Mapping[str, Any], found: Predictions, answers: Mapping[str, np.ndarray], labels: Sequence[str]
) -> list[Chapter]:
    """The chapters on answers count every row, and those on best guesses the rows that are in scope."""
    inside, probabilities = found.take(np.flatnonzero(~found.is_outside)), answers["probabilities"]
    return [
        threshold_chapter(found, answers),
        wrong_answers_chapter(found, ~answers["abstain"], labels),
        accuracy_chapter(metrics, reliability_plot(inside.truth, probabilities[~found.is_outside])),
        classes_chapter(inside.truth, inside.guess, labels),
        words_chapter(metrics, inside, labels),
        errors_chapter(found, probabilities, labels),
    ]


def threshold_chapter(found: Predictions, answers: Mapping[str, np.ndarray]) -> Chapter:
    """What each abstention threshold would give, by the score that the model really abstains on."""
    uncertainty, answered = answers["vacuity"] + answers["dissonance"], ~answers["abstain"]
    series = {"each threshold": risk_curve(-uncertainty, found.right)}
    if answered.any():
        series["the present one"] = [(float(answered.mean()), float(1 - found.right[answered].mean()))]
    thresholds, rows = Thresholds(uncertainty, found.right), list[list[Cell]]()
    for coverage in _COVERAGES:
        threshold = thresholds.for_coverage(coverage)
        count = round(threshold.coverage * len(uncertainty))
        shares = [threshold.coverage, threshold.precision]
        shares.append(least_precision(round(threshold.precision * count), count))
        if found.is_outside.any():
            shares.append((uncertainty[found.is_outside] > threshold.max_uncertainty).mean())
        rows.append(
            [
                *(f"{share:.1%}" for share in shares),
                f"tfdialog export RUN --set answers.coverage={coverage:g}",
            ]
        )
    columns = [
        "answered",
        "right",
        "at least",
        *["out of scope caught"] * bool(found.is_outside.any()),
        "command",
    ]
    caption = (
        f'What each threshold gives on these {len(uncertainty):,} texts. "At least" is a 95% bound for one '
        "row, and the best of many rows may fall short of it. For a guarantee, set answers.precision."
    )
    note = "The errors that remain when only the texts with the least vacuity plus dissonance are answered."
    plot = Plot(series, "share answered", "error rate", note)
    return Chapter("Choosing a threshold", [Table(columns, rows, caption), plot])


def wrong_answers_chapter(found: Predictions, answered: np.ndarray, labels: Sequence[str]) -> Chapter:
    rows: list[list[Cell]] = [list(row) for row in wrong_answers(found, answered, labels)]
    table = Table(
        ["true label", "answer", "times"], rows, "The commonest errors that the threshold lets through."
    )
    return Chapter("Wrong answers", [table if rows else Text("None of its answers was wrong.")])


def wrong_answers(
    found: Predictions, answered: np.ndarray, labels: Sequence[str]
) -> list[tuple[str, str, int]]:
    """The commonest pairs of a true label and a wrong answer, with their counts."""
    wrong, truth = answered & ~found.right, np.where(found.is_outside, _OUT_OF_SCOPE, found.label)
    pairs = Counter(zip(truth[wrong], found.guess[wrong], strict=True))
    return [(true, labels[guess], times) for (true, guess), times in pairs.most_common(_WORST_CONFUSIONS)]


def inputs_chapter(figures: Mapping[str, Any]) -> Chapter:
    rows: list[list[Cell]] = [
        [
            title,
            *(
                figures.get(key)
                for key in (f"{name}_gain", f"{name}_alone_accuracy", f"without_{name}_accuracy")
            ),
        ]
        for name, title in _INPUTS.items()
        if f"{name}_gain" in figures
    ]
    caption = (
        "The head adds up its inputs' logits, each times its gain. On the held-out texts that the gains were "
        f"fitted to, with every word kept, it is right on {figures['all_inputs_accuracy']:.1%}."
    )
    return Chapter(
        "Inputs", [Table(["input", "gain", "accuracy alone", "accuracy without it"], rows, caption)]
    )


def encoder_chapter(source: EncoderSource, tuned: bool | None, unlabelled: int) -> Chapter:
    state = "tuned, since that helped on held-out texts" if tuned else "left frozen"
    text = f"{source.name} (revision {source.revision}, licence: {source.licence}) was {state}."
    if unlabelled:
        text += (
            f" Its head also learned from {unlabelled:,} texts that were model-labelled by label spreading."
        )
    return Chapter("Encoder", [Text(text)])


def accuracy_chapter(metrics: Mapping[str, Any], reliability: Plot) -> Chapter:
    count = metrics["examples"]

    def row(name: str, prefix: str) -> list[Cell]:
        accuracy = metrics[f"{prefix}accuracy"]
        low, high = wilson_interval(round(accuracy * count), count)
        return [name, accuracy, f"{low:.3f} to {high:.3f}", metrics[f"{prefix}macro_f1"]]

    names = {"this model": "", baseline_name(metrics): "tfidf_", "the majority class": "majority_"}
    rows = [row(name, prefix) for name, prefix in names.items() if f"{prefix}accuracy" in metrics]
    return Chapter(
        "Accuracy",
        [
            Table(
                ["", "accuracy", "95% interval", "macro-F1"],
                rows,
                f"The best guesses for {count:,} texts in scope.",
            ),
            reliability,
        ],
    )


def words_chapter(metrics: Mapping[str, Any], found: Predictions, labels: Sequence[str]) -> Chapter:
    readings = {
        "the kept words": "accuracy",
        "every word": "accuracy_keeping_all",
        "all but the kept words": "accuracy_deleting_kept",
        "all but as many random words": "accuracy_deleting_random",
    }
    words = found.most_kept_words(_WORDS_OF_A_CLASS)
    accuracies = Table(
        ["the classifier reads", "accuracy"],
        [[name, metrics[key]] for name, key in readings.items() if key in metrics],
        f"The policy keeps {found.kept_fraction:.1%} of the words.",
    )
    typical = Table(
        ["label", "words"],
        [[label, "  ".join(words.get(number, []))] for number, label in enumerate(labels)],
        "The words that each class keeps most, leaving aside those that all classes keep.",
    )
    return Chapter("Kept words", [accuracies, typical])


def errors_chapter(found: Predictions, probabilities: np.ndarray, labels: Sequence[str]) -> Chapter:
    rows: list[list[Cell]] = [
        [
            Marked([(text, 0.6 * kept) for text, kept in found.pieces(row)]),
            found.label[row],
            labels[probabilities[row].argmax()],
            float(probabilities[row].max()),
        ]
        for row in worst_errors(found.truth, probabilities)
    ]
    caption = "The most confident errors, with the kept words marked. Some may be wrong labels."
    return Chapter("Worst errors", [Table(["text", "label", "answer", "confidence"], rows, caption)])


def abstention_chapter(threshold: Threshold, count: int) -> Chapter:
    text = (
        f"The model abstains where vacuity plus dissonance exceeds {threshold.max_uncertainty:.3g}. "
        f"It then answers {threshold.coverage:.1%} of the {count:,} texts that it was calibrated on, and is "
        f"right on {threshold.precision:.1%} of those."
    )
    return Chapter("Abstention", [Text(text)])


def tuning_chapter(history: Sequence[Mapping[str, float]]) -> Chapter:
    names = {
        "accuracy": "accuracy",
        "as e-mails": "noisy_accuracy",
        "kept share": "kept_fraction",
        "reward": "reward",
    }
    series = {
        name: [(found["step"], found[key]) for found in history]
        for name, key in names.items()
        if key in history[0]
    }
    return Chapter(
        "Word policy", [Plot(series, "update", "on held-out texts", "At update 0, every word is kept.")]
    )


def baseline_name(metrics: Mapping[str, Any]) -> str:
    return "a linear SVM on TF-IDF" + " and the frozen encoder" * metrics.get("baseline_reads_encoder", False)
