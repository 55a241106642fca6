"""What a run measures of its suggestions, and says of them. A list is judged through `suggest` itself."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from tfdialog.chat import measures
from tfdialog.chat.suggestions.ranker import ReplyRanker
from tfdialog.chat.suggestions.suggester import Suggester
from tfdialog.data.placeholders import Placeholders
from tfdialog.data.sentences import reply_parts
from tfdialog.data.similarity import Encode, Similarity
from tfdialog.reports.classification import wilson_interval
from tfdialog.reports.page import Cell, Chapter, Findings, Table, Text
from tfdialog.text.outputs import answer_rows
from tfdialog.text.turns import Exchange
from tfdialog.text.words import as_tensor

METRICS = ("match_rate", "match_rate_commonest", "list_coverage", "coverage", "ranking_accuracy")

_ROWS_SHOWN = 12
_LEAST_LIST_COVERAGE = 0.1  # below it, too few turns match for the figures to judge a model


def ranker_scores(ranker: ReplyRanker, sample: Sequence[Exchange]) -> np.ndarray:
    """[N, N]: how well each exchange's reply fits each one's context."""
    contexts, replies = [exchange.context for exchange in sample], [exchange.reply for exchange in sample]
    context_vectors, reply_vectors = ranker.encode_pairs(as_tensor(contexts), as_tensor(replies))
    return context_vectors.numpy() @ reply_vectors.numpy().T


def ranker_findings(ranker: ReplyRanker, sample: Sequence[Exchange], has_list: bool) -> Findings:
    """The ranker by itself, on exchanges that stand in a random order."""
    accuracy = measures.first_among_candidates(ranker_scores(ranker, sample), [e.reply for e in sample])
    candidates = min(measures.CANDIDATES, len(sample))
    text = Text(
        f"The ranker puts the true reply first among {candidates} in {accuracy:.0%} of contexts. "
        "To suggest replies with it, approve a list: tfdialog export RUN --replies mined."
    )
    metrics = {"ranking_accuracy": accuracy, "ranking_candidates": candidates}
    return Findings(metrics, [] if has_list else [Chapter("Suggestions", [text])])


def list_findings(
    suggester: Suggester, sample: Sequence[Exchange], placeholders: Placeholders, judge: Encode | None
) -> Findings:
    """How often the list, the suggestions and the three commonest replies match the real turn."""
    approved, blank = suggester.approved, [""] * len(sample)
    columns = {"context": [exchange.context for exchange in sample], "attributes": blank, "options": blank}
    answers = answer_rows(suggester.answer, columns)
    shown: list[list[str]] = [[] if answer["abstain"] else answer["suggestions"] for answer in answers]

    # A suggestion may have a fact filled in, so it is compared as the real turn is: with placeholders.
    texts = list(dict.fromkeys([*approved.texts, *(text for own in shown for text in own)]))
    templates, column = list(map(placeholders.apply, texts)), {text: n for n, text in enumerate(texts)}
    parts = [reply_parts(placeholders.apply(exchange.reply)) for exchange in sample]
    similarity = Similarity(judge, [*templates, *(own[-1] for own in parts)])
    matches = similarity.nearest(parts, templates) >= similarity.match
    ours = np.array(
        [row[[column[text] for text in own]].any() for row, own in zip(matches, shown, strict=True)]
    )
    commonest = matches[:, list(approved.commonest)].any(1)
    wins, losses = int((ours & ~commonest).sum()), int((commonest & ~ours).sum())
    low, high = wilson_interval(int(ours.sum()), len(ours))
    metrics = {
        "suggestion_contexts": len(sample),
        "coverage": float(np.mean(list(map(bool, shown)))),
        "list_coverage": float(matches[:, : len(approved.texts)].any(1).mean()),
        "match_rate": float(ours.mean()),
        "match_rate_low": low,
        "match_rate_high": high,
        "match_rate_commonest": float(commonest.mean()),
        "beats_commonest": bool(
            wins and stats.binomtest(wins, wins + losses, alternative="greater").pvalue < 0.05
        ),
    }
    rows: list[list[Cell]] = [
        ["The model is not silent", metrics["coverage"]],
        [f"Any of the {len(approved.texts):,} approved replies matches", metrics["list_coverage"]],
        ["A suggestion is shown, and one of the three matches", metrics["match_rate"]],
        ["One of the three commonest replies matches", metrics["match_rate_commonest"]],
    ]
    for name in suggester.space.controls:
        found = [
            not answer["abstain"] and exchange.labels[name] in [own[name] for own in answer["attributes"]]
            for exchange, answer in zip(sample, answers, strict=True)
            if name in exchange.labels
        ]
        if found:
            metrics[f"suggested_{name}"] = share = float(np.mean(found))
            rows.append([f"A suggestion is shown, and one has the real turn's {name}", share])
    method = (
        f"Shares of {len(sample):,} turns. A reply matches if its cosine to the real turn, or to one of its "
        f"sentences, is {similarity.match} or more in {'the encoder' if judge else 'TF-IDF'}. "
        "A reply that does not match may still be a good one."
    )
    samples = [
        [
            f"{exchange.asker}: {exchange.previous}" if exchange.asker else exchange.previous,
            " | ".join(own) or f"(silent: {answer['abstain_reason']})",
            f"{exchange.speaker}: {exchange.reply}" if exchange.speaker else exchange.reply,
        ]
        for exchange, answer, own in zip(sample[:_ROWS_SHOWN], answers, shown, strict=False)
    ]
    blocks = [
        Table(["what happens", "share"], rows, method),
        Table(["the three commonest"], [[approved.texts[n]] for n in approved.commonest]),
        Table(["last turn", "suggestions shown", "real turn"], samples, "Samples."),
    ]
    return Findings(metrics, [Chapter("Suggestions", blocks)])


def list_verdict(figures: Mapping[str, Any], split: str) -> Text:
    if "match_rate" not in figures:
        return Text("")
    ours, covered = figures["match_rate"], figures["list_coverage"]
    if covered < _LEAST_LIST_COVERAGE:
        verdict = "These figures cannot judge a list so unlike the log. Read the samples."
    elif figures["beats_commonest"]:
        verdict = "So the model beats those."
    else:
        verdict = "So the model does not clearly beat those, and three fixed buttons may serve as well."
    return Text(
        f"On the {split} data, the approved list covers {covered:.0%} of the turns. One of the model's "
        f"suggestions matches the real turn in {ours:.0%} ({figures['match_rate_low']:.0%} to "
        f"{figures['match_rate_high']:.0%}), with its {1 - figures['coverage']:.0%} of silence as misses. "
        f"Always offering the three commonest replies gets {figures['match_rate_commonest']:.0%}. {verdict}",
        warning=covered < _LEAST_LIST_COVERAGE or not figures["beats_commonest"],
    )
