"""The plain sentences with which an intent model's report opens. They are made from report.json."""

from collections.abc import Mapping
from typing import Any

from tfdialog.reports.blocks import Text

_FEW_TEXTS_A_CLASS = 30


def verdict(report: Mapping[str, Any]) -> list[Text]:
    """How good the model is, how often it answers, whether the word policy helped, and what to do next."""
    # The test part speaks before the validation part, and texts that were really held out before folds.
    parts = (part for part in ("test", "validation") if part in report)
    part = min(parts, key=lambda name: report[name].get("out_of_fold", False))
    metrics, blocks = report[part], [_accuracy(report, part)]
    if metrics["precision"] is not None:
        answered = f"It answers {metrics['coverage']:.1%} of these texts and abstains on the rest"
        blocks.append(Text(f"{answered}. Of its answers, {metrics['precision']:.1%} are right."))
    if report["tuning"]:
        blocks.append(Text(_tuning(report["tuning"], not report["validation"].get("out_of_fold"))))
    return [*blocks, Text(f"Next: {_advice(report)}")]


def _accuracy(report: Mapping[str, Any], part: str) -> Text:
    metrics, examples = report[part], report["examples"]
    claim, texts = "is right on", f"{metrics['examples']:,} {part} texts"
    if metrics.get("out_of_fold"):
        texts = f"its {metrics['examples']:,} training texts, each judged by a model that had not seen it"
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
        sentences.append(f"A TF-IDF baseline gets {svm:.1%}, which is {judged}.")
    if metrics.get("out_of_fold"):
        tuned = "encoder" in report["training"] and report["settings"]["model"]["encoder_epochs"]
        also = " and tuned its encoder" if tuned else ""
        sentences.append(f"The published model learned from all the texts{also}, so it usually does better.")
    return Text(" ".join(sentences), warning=svm is not None and svm > high)


def _tuning(metrics: Mapping[str, Any], held_out: bool) -> str:
    if not metrics["step"]:
        return "No word policy did better than keeping every word, so all are kept."
    texts = "validation texts" if held_out else "training texts, which the model has learned"
    text = (
        f"The word policy keeps {metrics['kept_fraction']:.0%} of the words. On {texts}, that took accuracy "
        f"from {metrics['supervised_accuracy']:.1%} to {metrics['accuracy']:.1%}"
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
        return "train with --encoder minilm, or multilingual. It is slower, and usually more accurate."
    labelled = examples["train"] - examples.get("train_without_label", 0)
    if labelled < _FEW_TEXTS_A_CLASS * report["labels"]["label_values"]:
        return "let tfdialog triage choose the texts to label, and add the others with --unlabelled."
    return "check the worst errors below for wrong labels, and choose a threshold."
