"""The sentences that open a chat report: how good the model is, what tuning did, and what to do next."""

from collections.abc import Mapping
from typing import Any

from tfdialog.evaluation.classification import wilson_interval
from tfdialog.reports.blocks import Text

Metrics = Mapping[str, Any]


def chat_verdict(report: Metrics) -> list[Text]:
    """From the sections of `report.json`. The test data is quoted if there is any."""
    split = "test" if "test" in report else "validation"
    figures = report[split]
    learned = figures["perplexity_high"] < figures["perplexity_unigram"]
    paragraphs = [
        Text(_language(figures, split), warning=not learned),
        Text(_attributes(figures)),
        Text(_tuning(report["tuning"], figures)),
        Text(_advice(report["training"], learned)),
    ]
    return [paragraph for paragraph in paragraphs if paragraph.text]


def _language(figures: Metrics, split: str) -> str:
    return (
        f"On the {split} data, the model's perplexity is {figures['perplexity']:.1f} (95% interval "
        f"{figures['perplexity_low']:.1f} to {figures['perplexity_high']:.1f}): it is as unsure of each next "
        "word of a real reply as if it chose among that many. Lower is better. Knowing only how common each "
        f"word is in those replies gives {figures['perplexity_unigram']:.1f}."
    )


def _attributes(figures: Metrics) -> str:
    sentences = []
    for name in (
        key.removeprefix("attribute_turns_") for key in figures if key.startswith("attribute_turns_")
    ):
        accuracy, turns, majority = (
            figures[f"attribute_{k}_{name}"] for k in ("accuracy", "turns", "majority")
        )
        low, high = wilson_interval(round(accuracy * turns), turns)
        comparison = "better than" if low > majority else "worse than" if high < majority else "on a par with"
        sentences.append(
            f"Before any tuning, it predicts the next turn's {name} {accuracy:.0%} of the time ({low:.0%} to "
            f"{high:.0%}), which is {comparison} always guessing the commonest value ({majority:.0%})."
        )
    return " ".join(sentences)


def _tuning(tuning: Metrics, figures: Metrics) -> str:
    if not tuning:
        return ""
    if not tuning["tuned"]:
        return "Policy tuning did not help: no tuned policy beat the untuned one and passed the checks."
    before, after = tuning["supervised_reward"], tuning["reward"]
    share = f", or by {after / before - 1:.1%}" if before > 0 else ""
    changes = [
        f"{what} {_change(figures[key])}"
        for key, what in (("distinct_1_gain", "the variety of words"), ("length_gain", "the length"))
        if key in figures
    ]
    replies = f" In the replies, {' and '.join(changes)}." if changes else ""
    return f"Policy tuning raised its reward from {before:.4g} to {after:.4g}{share}.{replies}"


def _change(ratio: float) -> str:
    percent = round(100 * (ratio - 1))
    return f"{'rose' if percent > 0 else 'fell'} by {abs(percent)}%" if percent else "stayed the same"


def _advice(training: Metrics, learned: bool) -> str:
    if training["best_epoch"] == training["epochs"]:
        step = f"The last epoch was the best, so more training may help: raise {training['stopped_by']}."
    else:
        step = f"It stopped improving after epoch {training['best_epoch']}, so more data is the next step."
    if learned:
        return f"Read the sample replies below, since no figure says whether a reply makes sense. {step}"
    return f"It does not clearly beat word frequencies. {step}"
