"""The chapters of an intent model's report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfdialog.data.records import split_labels
from tfdialog.intent.figures import claims
from tfdialog.intent.measures import Predictions
from tfdialog.nn.abstention import Threshold, Thresholds, least_precision
from tfdialog.nn.encoder.files import EncoderSource
from tfdialog.reports.classification import (
    classes_chapter,
    reliability_plot,
    risk_curve,
    wilson_interval,
)
from tfdialog.reports.label_sets import label_figures
from tfdialog.reports.page import Cell, Chapter, Marked, Plot, Table, Text

_WORDS_OF_A_CLASS = 10
_COVERAGES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)
_WORST_CONFUSIONS, _WORST_ERRORS = 10, 25
_OUT_OF_SCOPE = "(out of scope)"
_INPUTS = {
    "lstm": "the LSTM's state",
    "ngrams": "n-grams",
    "centroids": "cosines to the classes' mean TF-IDF",
    "encoder": "the encoder's vector",
    "opening": "its vector of the first words",
    "names": "the cosine of a label's name to the nearest word",
}


def held_out_chapters(
    metrics: Mapping[str, Any], found: Predictions, answers: Mapping[str, np.ndarray], labels: Sequence[str]
) -> list[Chapter]:
    """The chapters on answers count every row, and those on best guesses the rows that are in scope."""
    inside, probabilities = found.take(np.flatnonzero(~found.is_outside)), answers["probabilities"]
    return [
        threshold_chapter(found, answers),
        wrong_answers_chapter(found, ~answers["abstain"], labels),
        accuracy_chapter(metrics, reliability_plot(*claims(inside, probabilities[~found.is_outside]))),
        labels_chapter(inside, labels)
        if "micro_f1" in metrics
        else classes_chapter(inside.truth, inside.guess, labels),
        words_chapter(metrics, inside, labels),
        errors_chapter(found, answers["confidence"], labels),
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
    pairs = Counter(zip(truth[wrong], found.guessed(labels)[wrong], strict=True))
    return [
        (_listed(true), _listed(guess), times)
        for (true, guess), times in pairs.most_common(_WORST_CONFUSIONS)
    ]


def labels_chapter(found: Predictions, labels: Sequence[str]) -> Chapter:
    figures = label_figures(found.label, found.guessed(labels))
    rows: list[list[Cell]] = [[label, *each.values()] for label, each in figures.items()]
    return Chapter("Each label", [Table(["label", "precision", "recall", "F1", "examples"], rows)])


def _listed(value: str) -> str:
    return " + ".join(split_labels(value)) or "(no label)"


def inputs_chapter(figures: Mapping[str, Any], metric: str) -> Chapter:
    rows: list[list[Cell]] = [
        [
            title,
            *(
                figures.get(key)
                for key in (f"{name}_gain", f"{name}_alone_{metric}", f"without_{name}_{metric}")
            ),
        ]
        for name, title in _INPUTS.items()
        if f"{name}_gain" in figures
    ]
    measure = "accuracy" if metric == "accuracy" else "micro-F1"
    caption = (
        "The head adds up its inputs' logits, each times its gain. On the held-out texts that the gains were "
        f"fitted to, with every word kept, its {measure} is {figures[f'all_inputs_{metric}']:.1%}."
    )
    return Chapter(
        "Inputs", [Table(["input", "gain", f"{measure} alone", f"{measure} without it"], rows, caption)]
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
    count, multi_label = metrics["examples"], "micro_f1" in metrics
    scores = {"micro_f1": "micro-F1", "macro_f1": "macro-F1"} if multi_label else {"macro_f1": "macro-F1"}

    def row(name: str, prefix: str) -> list[Cell]:
        accuracy = metrics[f"{prefix}accuracy"]
        low, high = wilson_interval(round(accuracy * count), count)
        return [name, accuracy, f"{low:.3f} to {high:.3f}", *(metrics[prefix + key] for key in scores)]

    names = {"this model": "", baseline_name(metrics): "tfidf_", "the majority class": "majority_"}
    rows = [row(name, prefix) for name, prefix in names.items() if f"{prefix}accuracy" in metrics]
    return Chapter(
        "Accuracy",
        [
            Table(
                ["", "exact match" if multi_label else "accuracy", "95% interval", *scores.values()],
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
        ["the classifier reads", "exact match" if "micro_f1" in metrics else "accuracy"],
        [[name, metrics[key]] for name, key in readings.items() if key in metrics],
        f"The policy keeps {found.kept_fraction:.1%} of the words.",
    )
    typical = Table(
        ["label", "words"],
        [[label, "  ".join(words.get(label, []))] for label in labels],
        "The words that each class keeps most, leaving aside those that all classes keep.",
    )
    return Chapter("Kept words", [accuracies, typical])


def errors_chapter(found: Predictions, confidence: np.ndarray, labels: Sequence[str]) -> Chapter:
    wrong, guessed = np.flatnonzero(~found.right), found.guessed(labels)
    rows: list[list[Cell]] = [
        [
            Marked([(text, 0.6 * kept) for text, kept in found.pieces(row)]),
            _listed(found.label[row]),
            _listed(guessed[row]),
            float(confidence[row]),
        ]
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")][:_WORST_ERRORS]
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
