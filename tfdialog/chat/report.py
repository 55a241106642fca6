"""What a chat run measures of its replies and suggestions, and the chapters of its report."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfdialog.chat import measures
from tfdialog.chat.decoding.generator import ReplyGenerator
from tfdialog.chat.likelihood import Scorer
from tfdialog.chat.suggestions.findings import list_verdict
from tfdialog.data.similarity import Encode
from tfdialog.progress import track
from tfdialog.reports.classification import wilson_interval
from tfdialog.reports.page import Cell, Chapter, Findings, Plot, Table, Text
from tfdialog.text.turns import Exchange
from tfdialog.text.word_vectors import WordVectors
from tfdialog.text.words import word_lists

Metrics = Mapping[str, Any]
ReplyTagger = Callable[[Sequence[str], Sequence[str]], Sequence[str]]
"""A function from contexts and their replies to each reply's value."""

_ROWS_SHOWN = 12
_MOST_FORCED_VALUES = 50
_GAINS = ("distinct_1", "distinct_2", "length")
_COLUMNS = {"model": "served model", "supervised": "before tuning", "corpus": "true replies"}
_TUNED_COLUMNS = (
    "The served model picks its attributes with the tuned policy. Before tuning, it picked them as it had "
    "learned from the data. A figure whose name ends in _gain is the first over the second, so one below 1 "
    "is a loss."
)
_MEANINGS = {
    "perplexity": "Given each reply's true attributes, so it sees part of the answer. Lower is better.",
    "perplexity_summed": "With the attributes summed out, which compares fairly with a model that has none.",
    "summed_is_exact": "If not, only the likeliest attributes were summed, which gives an upper bound.",
    "perplexity_unseen": "Without the exchanges that also stand in the training data.",
    "perplexity_unigram": "The baseline: knowing only how common each word is in these replies.",
    "vocabulary": "Words that the model knows. Perplexities compare only under one vocabulary.",
    "unknown_rate": "The share of the replies' words that it does not know.",
    "attribute_accuracy": (
        "How often it predicts the next turn's attributes from text alone, before any tuning. In Training, "
        "val_attribute_accuracy differs, since there it is told the true attributes of the earlier turns."
    ),
    "distinct_1": "Different words, over all words written. Higher is more varied.",
    "distinct_2": "Different pairs of words, over all words written.",
    "length": "Words in a reply.",
    "dull_share": "The share of replies that begin with one of their eight commonest openings.",
    "relevance": "The cosine to the true reply, in a sentence encoder.",
    "relevance_shuffled": "The same for the replies to other contexts, as if the context were ignored.",
    "relevance_margin": "Half of the 95% interval of the difference between those two.",
    "fluency": "The model's mean log-probability of its own words. Nearer to zero is more fluent.",
    **dict.fromkeys(measures.EMBEDDING_METRICS, "Closeness to the true reply in the word vectors, up to 1."),
}


def likelihood_findings(metrics: Metrics) -> Findings:
    rows = [[name, metrics[name], text] for name, text in _MEANINGS.items() if name in metrics]
    table = Table(["measure", "value", "meaning"], rows)
    return Findings(metrics, [Chapter("Predicting real replies", [table])])


def reply_findings(
    served: ReplyGenerator,
    supervised: ReplyGenerator | None,
    sample: Sequence[Exchange],
    vectors: WordVectors | None,
    judge: Encode | None,
) -> Findings:
    """The model's replies beside the true ones and, if it was tuned, those of its `supervised` policy."""
    contexts, truths = [exchange.context for exchange in sample], [exchange.reply for exchange in sample]
    written = {"model": served.replies(contexts)}
    if supervised:
        written["supervised"] = supervised.replies(contexts, eager=True)
    words = {name: word_lists(replies) for name, (replies, _, _) in written.items()}
    words["corpus"] = true_words = word_lists(truths)

    figures = {
        name: measures.reply_figures(words[name], log_prob, true_words, vectors)
        | (measures.relevance(judge, replies, truths) if judge else {})
        for name, (replies, _, log_prob) in written.items()
    }
    figures["corpus"] = measures.reply_figures(true_words, None, true_words, None)
    ours = figures["model"]
    before = figures.get("supervised", ours)
    metrics = {**ours, "measured_replies": len(sample)}
    metrics |= {f"corpus_{name}": value for name, value in figures["corpus"].items()}
    if served.space.values:
        metrics |= {f"supervised_{name}": value for name, value in before.items()}
        metrics |= {f"{name}_gain": ours[name] / before[name] for name in _GAINS if before[name]}

    shares = {name: measures.openings(replies) for name, replies in words.items()}
    generic = list(shares.get("supervised", shares["model"]))[: measures.DULL_OPENINGS]
    answers = [
        [f"{reply} [{picked}]" if picked else reply for reply, picked in zip(*found[:2], strict=True)]
        for found in written.values()
    ]
    columns = [_COLUMNS[name] for name in words]
    blocks: list[Text | Table] = [
        Table(
            ["measure", *columns, "meaning"],
            [[name, *(found.get(name) for found in figures.values()), _MEANINGS[name]] for name in ours],
            f"Replies to {len(sample):,} contexts. Variety falls as that number grows.",
        ),
        Table(
            ["opening", *columns],
            [[opening, *(share.get(opening, 0.0) for share in shares.values())] for opening in generic],
            "Generic replies: the share that begins with each of the commonest openings.",
        ),
        Table(
            ["context", *columns],
            list(zip(contexts, *answers, truths, strict=True))[:_ROWS_SHOWN],
            "Samples, with their attributes.",
        ),
    ]
    if supervised:
        blocks.insert(0, Text(_TUNED_COLUMNS))
    return Findings(metrics, [Chapter("Replies", blocks)])


def control_findings(
    generator: ReplyGenerator, scorer: Scorer, contexts: Sequence[str], taggers: Mapping[str, ReplyTagger]
) -> Findings:
    """Control accuracy: how often its tagger, or else the model itself, finds a forced value in a reply."""
    space = generator.space
    if not (contexts and space.controls):
        return Findings()

    def share_found(name: str, value: str) -> float:
        replies, _, _ = generator.replies(contexts, [f"{name}={value}"] * len(contexts))
        if name in taggers:
            return list(taggers[name](contexts, replies)).count(value) / len(contexts)
        tags = scorer.tags(replies)[:, list(space.values).index(name)]
        return float(np.mean(tags == space.values[name].index(value)))

    metrics, tables = {}, []
    for name, values in space.controls.items():
        forced = track(values[:_MOST_FORCED_VALUES], f"forcing each {name}")
        shares = {value: share_found(name, value) for value in forced}
        prefix = "control" if name in taggers else "own_control"
        metrics[f"{prefix}_{name}"] = float(np.mean(list(shares.values())))
        metrics |= {f"{prefix}_{name}_{value}": share for value, share in shares.items()}
        by = "a separate tagger" if name in taggers else "the model's own tags, which may flatter it"
        caption = f"Each value forced in {len(contexts):,} contexts, and judged by {by}."
        tables.append(Table([name, "found in the reply"], list(shares.items()), caption))
    if taggers:
        metrics["control_accuracy"] = float(np.mean([metrics[f"control_{name}"] for name in taggers]))
    return Findings(metrics, [Chapter("Steering", tables)])


def tuning_findings(history: Sequence[measures.PolicyScore], dull: Sequence[str]) -> Findings:
    """The policy that was kept, beside the supervised one that comes first in `history`."""
    kept = measures.best_policy(history)
    metrics = {"tuned": kept.step > 0, "step": kept.step, **kept.figures}
    metrics |= {f"supervised_{name}": value for name, value in history[0].figures.items()}
    verdict = (
        f"The policy of step {kept.step} had the best validation reward among those that passed the checks."
        if kept.step
        else "No tuned policy beat the supervised one and passed the checks, so the supervised one is served."
    )
    rows: list[list[Cell]] = [[found.step, found.refused_for, *found.figures.values()] for found in history]
    columns = ["step", "refused for", *kept.figures]
    rewards = {"validation": [(found.step, found.reward) for found in history]}
    blocks: list[Text | Table | Plot] = [
        Text(verdict, warning=not kept.step),
        Plot(rewards, "step", "reward", "The mean reward on the validation contexts.", show_zero=True),
        Table(columns, rows, "Step 0 is the supervised policy, before tuning."),
    ]
    if dull:
        caption = "The reward ease of answering is high for a reply to which these answers are unlikely."
        blocks.append(Table(["dull answer"], [[reply] for reply in dull], caption))
    return Findings(metrics, [Chapter("Policy tuning", blocks)])


def chat_verdict(report: Metrics) -> list[Text]:
    """The report's opening, from `report.json`. It quotes the test data, if there is any."""
    split = "test" if "test" in report else "validation"
    figures = report[split]
    if "perplexity" not in figures:
        return [list_verdict(figures, split)]
    learned = figures["perplexity_high"] < figures["perplexity_unigram"]
    paragraphs = [
        list_verdict(figures, split),
        Text(_language(figures, split), warning=not learned),
        _relevance(figures),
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


def _relevance(figures: Metrics) -> Text:
    if "relevance" not in figures:
        return Text("")
    ours, shuffled = figures["relevance"], figures["relevance_shuffled"]
    follows = ours - shuffled > figures["relevance_margin"]
    verdict = "so they follow their context" if follows else "so they do not clearly follow their context"
    return Text(
        f"Its replies have a relevance of {ours:.3f}, against {shuffled:.3f} when shuffled, {verdict}.",
        warning=not follows,
    )


def _attributes(figures: Metrics) -> str:
    prefix, sentences = "attribute_turns_", []
    for name in (key.removeprefix(prefix) for key in figures if key.startswith(prefix)):
        turns = figures[prefix + name]
        accuracy, majority = figures[f"attribute_accuracy_{name}"], figures[f"attribute_majority_{name}"]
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
