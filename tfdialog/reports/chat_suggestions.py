"""The chapter of a chat run's report on ranking and suggesting replies."""

from collections.abc import Sequence

import numpy as np

from tfdialog.decoding.suggester import Suggester
from tfdialog.evaluation.suggestions import CANDIDATES, ranking_accuracy
from tfdialog.models.hred import HRED
from tfdialog.reports.blocks import Chapter, Findings, Table, Text
from tfdialog.text.outputs import answer_rows
from tfdialog.text.turns import Exchange

_ROWS_SHOWN = 12


def suggestion_findings(model: HRED, sample: Sequence[Exchange]) -> Findings:
    """Of a model that has a ranker, on exchanges in a random order."""
    assert model.ranker
    accuracy, candidates = ranking_accuracy(model.ranker, sample), min(CANDIDATES, len(sample))
    metrics = {"ranking_accuracy": accuracy, "ranking_candidates": candidates}
    ranking = f"The ranker puts the true reply first among {candidates} in {accuracy:.0%} of contexts."
    if not model.approved:
        advice = "To suggest replies with it, approve a list: tfdialog export RUN --replies mined."
        return Findings(metrics, [Chapter("Suggestions", [Text(f"{ranking} {advice}")])])

    blank = [""] * len(sample)
    columns = {"context": [exchange.context for exchange in sample], "attributes": blank, "options": blank}
    answers = answer_rows(Suggester(model).answer, columns)
    metrics["coverage"] = float(np.mean([not answer["abstain"] for answer in answers]))
    sentences = [
        ranking,
        f"It suggests from {len(model.approved.replies):,} approved replies, and answers "
        f"{metrics['coverage']:.0%} of contexts.",
    ]
    for name in model.controls:
        found = [
            exchange.labels[name] in [own[name] for own in answer["attributes"]]
            for exchange, answer in zip(sample, answers, strict=True)
            if name in exchange.labels
        ]
        if found:
            metrics[f"suggested_{name}"] = share = float(np.mean(found))
            sentences.append(f"The true reply's {name} is among the suggestions in {share:.0%}.")
    rows = [
        [exchange.previous, " | ".join(answer["suggestions"]), answer["abstain_reason"], exchange.reply]
        for exchange, answer in zip(sample[:_ROWS_SHOWN], answers, strict=False)
    ]
    table = Table(["last turn", "suggestions", "abstains for", "true reply"], rows)
    return Findings(metrics, [Chapter("Suggestions", [Text(" ".join(sentences)), table])])
