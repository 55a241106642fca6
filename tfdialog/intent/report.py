"""The chapters of an intent model's report, and the verdict that opens it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfdialog.intent.measures import Predictions
from tfdialog.nn.abstention import Threshold, choose_threshold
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
_COVERAGES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5)
_FEW_TEXTS_A_CLASS = 30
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
    return [
        accuracy_chapter(metrics),
        threshold_chapter(found, answers),
        classes_chapter(found.truth, found.guess, labels),
        words_chapter(metrics, found, labels),
        errors_chapter(found, answers["probabilities"], labels),
    ]


def threshold_chapter(found: Predictions, answers: Mapping[str, np.ndarray]) -> Chapter:
    """What each abstention threshold would give, by the score that the model really abstains on."""
    uncertainty, answered = answers["vacuity"] + answers["dissonance"], ~answers["abstain"]
    series = {"each threshold": risk_curve(-uncertainty, found.right)}
    if answered.any():
        series["the present one"] = [(float(answered.mean()), float(1 - found.right[answered].mean()))]
    rows: list[list[Cell]] = []
    for coverage in _COVERAGES:
        threshold = choose_threshold(uncertainty, found.right, coverage)
        command = f"tfdialog export RUN --set answers.coverage={coverage:g} --set answers.precision=0"
        rows.append([f"{threshold.coverage:.1%}", f"{threshold.precision:.1%}", command])
    caption = (
        "The errors that remain when only the texts with the least vacuity plus dissonance are answered."
    )
    plot = Plot(series, "share answered", "error rate", caption)
    table = Table(
        ["answered", "right", "command"], rows, "A command fits its threshold to the validation data."
    )
    return Chapter(
        "Choosing a threshold", [plot, table, reliability_plot(found.truth, answers["probabilities"])]
    )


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


def accuracy_chapter(metrics: Mapping[str, Any]) -> Chapter:
    count = metrics["examples"]

    def row(name: str, prefix: str) -> list[Cell]:
        accuracy = metrics[f"{prefix}accuracy"]
        low, high = wilson_interval(round(accuracy * count), count)
        return [name, accuracy, f"{low:.3f} to {high:.3f}", metrics[f"{prefix}macro_f1"]]

    names = {"this model": "", _baseline(metrics): "tfidf_", "the majority class": "majority_"}
    rows = [row(name, prefix) for name, prefix in names.items() if f"{prefix}accuracy" in metrics]
    return Chapter(
        "Accuracy", [Table(["", "accuracy", "95% interval", "macro-F1"], rows, f"On {count:,} texts.")]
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
    answered = max(round(threshold.coverage * count), 1)
    low, high = wilson_interval(round(threshold.precision * answered), answered)
    text = Text(
        f"The model abstains where vacuity plus dissonance exceeds {threshold.max_uncertainty:.3g}. "
        f"It then answers {threshold.coverage:.1%} of the {count:,} texts that it was calibrated on, and is "
        f"right on {threshold.precision:.1%} of those (95% interval: {low:.1%} to {high:.1%})."
    )
    return Chapter(
        "Abstention", [Text(threshold.warning, warning=True), text] if threshold.warning else [text]
    )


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


def verdict(report: Mapping[str, Any]) -> list[Text]:
    """How good the model is, how often it answers, whether the word policy helped, and what to do next."""
    # A part that was really held out is preferred to folds, and then the test part to the validation part.
    parts = (part for part in ("test", "validation") if part in report)
    part = min(parts, key=lambda name: report[name].get("out_of_fold", False))
    metrics, blocks = report[part], [_accuracy(report, part)]
    if metrics["precision"] is not None:
        answered = f"It answers {metrics['coverage']:.1%} of these texts and abstains on the rest"
        blocks.append(Text(f"{answered}. Of its answers, {metrics['precision']:.1%} are right."))
    if report["tuning"]:
        blocks.append(Text(_tuning(report["tuning"])))
    if problem := report["training"].get("encoder_problem"):
        blocks.append(Text(problem, warning=True))
    return [*blocks, Text(f"Next: {_advice(report)}")]


def _accuracy(report: Mapping[str, Any], part: str) -> Text:
    metrics, examples = report[part], report["examples"]
    claim, texts = "is right on", f"{metrics['examples']:,} {part} texts"
    if metrics.get("out_of_fold"):
        texts = f"{metrics['examples']:,} training texts, each judged by a model that had not seen it"
    elif examples.get(f"{part}_model_labelled"):
        claim, texts = "agrees with its teacher on", f"{texts}, which are model-labelled"
    low, high = metrics["accuracy_low"], metrics["accuracy_high"]
    sentences = [
        f"The model {claim} {metrics['accuracy']:.1%} of {texts} (95% interval: {low:.1%} to {high:.1%})."
    ]
    if (teacher := examples.get(f"teacher_{part}_accuracy")) is not None:
        sentences.append(f"Its teacher gets {teacher:.1%}.")
    if (svm := metrics.get("tfidf_accuracy")) is not None:
        judged = "better" if svm > high else "worse" if svm < low else "too close to tell apart"
        sentences.append(f"The baseline, {_baseline(metrics)}, gets {svm:.1%}, which is {judged}.")
    if metrics.get("out_of_fold"):
        sentences.append("The published model was made in the same way from all of them.")
    return Text(" ".join(sentences), warning=svm is not None and svm > high)


def _baseline(metrics: Mapping[str, Any]) -> str:
    return "a linear SVM on TF-IDF" + " and the frozen encoder" * metrics.get("baseline_reads_encoder", False)


def _tuning(metrics: Mapping[str, Any]) -> str:
    if not metrics["step"] and "filter_accuracy" in metrics:
        return (
            f"Every word is kept. On {metrics['texts']:,} held-out texts, the word policy got "
            f"{metrics['last_accuracy']:.1%}, which does not clearly beat both keeping everything "
            f"({metrics['accuracy']:.1%}) and a plain filter of sentences ({metrics['filter_accuracy']:.1%})."
        )
    if not metrics["step"]:
        return "No word policy did better than keeping every word, so all are kept."
    text = (
        f"The word policy keeps {metrics['kept_fraction']:.0%} of the words. While it was tuned, that took "
        f"accuracy from {metrics['supervised_accuracy']:.1%} to {metrics['accuracy']:.1%}"
    )
    if "noisy_accuracy" in metrics:
        text += (
            f", and on a few of them wrapped as e-mails from {metrics['supervised_noisy_accuracy']:.0%} to "
            f"{metrics['noisy_accuracy']:.0%}"
        )
    return f"{text}."


def _advice(report: Mapping[str, Any]) -> str:
    examples = report["examples"]
    if examples.get("validation_model_labelled") and "test" not in report:
        return "give --test, to measure the student and its teacher against true labels."
    if "model_labelled" in examples:
        return "give the student more unlabelled texts, or its teacher more labels."
    if "encoder" not in report["training"]:
        return "train with --encoder minilm, or multilingual. It is usually more accurate."
    labelled = examples["train"] - examples.get("train_without_label", 0)
    if labelled < _FEW_TEXTS_A_CLASS * report["labels"]["label_values"]:
        return "let tfdialog triage choose the texts to label, and add the others with --unlabelled."
    return "check the worst errors below for wrong labels, and choose a threshold."
