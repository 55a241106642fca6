"""The sentences that open an intent model's report: what is known of it, from which texts, and what next."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfdialog.intent.report import baseline_name
from tfdialog.reports.page import Text
from tfdialog.runs.recipe import TrainStep

_FEW_TEXTS_A_CLASS = 30
_CHECK_TRAFFIC = (
    "Next: check it on live traffic. Draw a sample with `tfdialog triage RUN TRAFFIC --sample 300 --out "
    "sample.xlsx`, label it, and run `tfdialog export RUN --validation sample.xlsx{outside}`."
)


def verdict(report: Mapping[str, Any], step: TrainStep) -> list[Text]:
    """The verdict on the content of `report.json`, for a run that `step` trained."""
    # A part that was really held out is preferred to folds, and then the test part to the validation part.
    parts = (part for part in ("test", "validation") if part in report and "accuracy" in report[part])
    part = min(parts, key=lambda name: report[name].get("out_of_fold", False))
    on_traffic, given = report["validation"].get("on_traffic"), Path(getattr(step, part)).name
    if on_traffic:
        blocks = _traffic(report)
    else:
        blocks = [_accuracy(report, part, given), *_answers(report[part], "these texts")]
        limit = (
            f"These figures hold for live traffic only if {given} is a random sample of it."
            if given
            else "These texts come from the same data that the model learned from, so the figures say "
            "nothing about live traffic, where people write differently and ask about other things."
        )
        blocks.append(Text(limit, warning=not given))
    wanted = report["settings"]["answers"]["precision"] * report["answers"]["reached"]
    # A threshold that was fitted to learned texts guarantees nothing.
    if wanted and (on_traffic or not report["examples"].get("validation_learned_before")):
        like = "new traffic of this kind" if on_traffic else "new texts like those that it was calibrated on"
        blocks.append(
            Text(f"With 95% confidence, at least {100 * wanted:g}% of its answers to {like} are right.")
        )
    if report["tuning"]:
        blocks.append(Text(_tuning(report["tuning"])))
    if problem := report["training"].get("encoder_problem"):
        blocks.append(Text(problem, warning=True))
    if not on_traffic:
        outside = f" --out-of-scope {report['settings']['answers']['out_of_scope'] or 'LABEL'}"
        blocks.append(Text(_CHECK_TRAFFIC.format(outside="" if "micro_f1" in report[part] else outside)))
    elif not wanted:
        blocks.append(
            Text("Next: to guarantee a precision, run `tfdialog export RUN --set answers.precision=0.8`.")
        )
    return [*blocks, Text(f"To improve it, {_advice(report)}")]


def _traffic(report: Mapping[str, Any]) -> list[Text]:
    metrics = report["validation"]
    rows = metrics["examples"] + metrics.get("out_of_scope_examples", 0)
    blocks = _answers(metrics, f"the {rows:,} rows of labelled traffic in {report['traffic']}")
    blocks.append(
        Text(
            f"Its best guess is right on {metrics['accuracy']:.1%} of the {metrics['examples']:,} rows in "
            "scope. The threshold was fitted to these same rows, and the figures hold for live traffic only "
            "if they are a random sample of it."
        )
    )
    if worst := report["answers"]["worst_confusions"]:
        blocks.append(Text(f"Its commonest wrong answers take {worst}."))
    return blocks


def _answers(metrics: Mapping[str, Any], texts: str) -> list[Text]:
    if metrics["precision"] is None:
        return [Text(f"It abstains on all of {texts}.", warning=True)]
    sentences = [
        f"The model answers {metrics['coverage']:.1%} of {texts}, and abstains on the rest.",
        f"Of those answers, {metrics['precision']:.1%} are right"
        + " in every label" * ("micro_f1" in metrics),
        f"(at least {metrics['precision_low']:.1%}, with 95% confidence).",
    ]
    if outside := metrics.get("out_of_scope_examples"):
        sentences.append(
            f"It catches {metrics['out_of_scope_recall']:.1%} of the {outside:,} that are out of scope."
        )
    if two := metrics.get("two_requests"):
        sentences.append(f"It takes {two:.1%} of the texts for two requests, and abstains on those.")
    return [Text(" ".join(sentences))]


def _accuracy(report: Mapping[str, Any], part: str, given: str) -> Text:
    metrics, examples = report[part], report["examples"]
    claim, texts = "is right on", f"{metrics['examples']:,} {part} texts" + f" from {given}" * bool(given)
    if metrics.get("out_of_fold"):
        texts = f"{metrics['examples']:,} training texts, each judged by a model that had not seen it"
    elif examples.get(f"{part}_model_labelled"):
        claim, texts = "agrees with its teacher on", f"{texts}, which are model-labelled"
    low, high = metrics["accuracy_low"], metrics["accuracy_high"]
    sentences = [
        f"The model {claim} {metrics['accuracy']:.1%} of {texts} (95% interval: {low:.1%} to {high:.1%})."
    ]
    svm = metrics.get("tfidf_accuracy")
    if "micro_f1" in metrics:
        sentences.append(
            f"That counts a text only if every label is right. Its macro-F1 is "
            f"{metrics['macro_f1']:.1%}, and its micro-F1 {metrics['micro_f1']:.1%}."
        )
    if (teacher := examples.get(f"teacher_{part}_{report['metric']}")) is not None:
        sentences.append(f"Its teacher gets {teacher:.1%}.")
    if svm is not None and "micro_f1" in metrics:
        sentences.append(f"The baseline, {baseline_name(metrics)}, gets {metrics['tfidf_micro_f1']:.1%}.")
    elif svm is not None:
        judged = "better" if svm > high else "worse" if svm < low else "too close to tell apart"
        sentences.append(f"The baseline, {baseline_name(metrics)}, gets {svm:.1%}, which is {judged}.")
    if metrics.get("out_of_fold"):
        sentences.append("The published model was made in the same way from all of them.")
    return Text(" ".join(sentences), warning=svm is not None and svm > high)


def _tuning(metrics: Mapping[str, Any]) -> str:
    if not metrics["step"] and "filter_accuracy" in metrics:
        return (
            f"Every word is kept. On {metrics['texts']:,} held-out texts, the word policy got "
            f"{metrics['last_accuracy']:.1%}, which does not clearly beat both keeping everything "
            f"({metrics['accuracy']:.1%}) and a plain filter of sentences ({metrics['filter_accuracy']:.1%})."
        )
    if not metrics["step"]:
        return "No word policy did better than keeping every word, so all are kept."
    sentences = [f"The word policy keeps {metrics['kept_fraction']:.0%} of the words."]
    for key, texts in {
        "accuracy": "held-out texts",
        "noisy_accuracy": "a few of them wrapped as e-mails",
    }.items():
        if key in metrics:
            before, after = (f"{metrics[name]:.1%}" for name in (f"supervised_{key}", key))
            change = (
                f"leaves accuracy at {after}"
                if before == after
                else f"takes accuracy from {before} to {after}"
            )
            sentences.append(f"On {texts}, masking {change}.")
    return " ".join(sentences)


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
        backlog = ", and add the others with --unlabelled" * (report["metric"] == "accuracy")
        return f"let tfdialog triage choose the texts to label{backlog}."
    return "check the worst errors below for wrong labels."
