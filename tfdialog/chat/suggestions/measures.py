"""Measuring a chat model's ranker and suggestions, and fitting their abstention to validation data."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.chat.model import HRED
from tfdialog.chat.suggestions.approved import Evidence
from tfdialog.chat.suggestions.ranker import ReplyRanker
from tfdialog.chat.suggestions.ranker_training import text_features
from tfdialog.chat.suggestions.suggester import Suggester, uncertainty
from tfdialog.nn.abstention import choose_threshold
from tfdialog.reports.blocks import Chapter, Findings, Table, Text
from tfdialog.text.outputs import answer_rows
from tfdialog.text.turns import Exchange, context_turns
from tfdialog.text.words import as_tensor

CANDIDATES = 100

_BATCH_ROWS = 256
_SIGN_WEIGHTS = np.array([1.0, 1.0, 0.5])  # each in its own standard deviations
_LEAST_DEVIATIONS = np.array([0.05, 0.05, 1.0])
_FAR_SHARE = 0.07
_TYPICAL_LOG_EVIDENCE = 7.0
_ROWS_SHOWN = 12


def first_among_candidates(contexts: np.ndarray, replies: np.ndarray, texts: Sequence[str]) -> float:
    """The share of true replies that score highest in their group of 100, from vectors [N, D] and texts [N].

    A rival with the same text is no rival, and any other tie is a loss. A last, smaller group is left out.
    """
    size, wins = min(CANDIDATES, len(texts)), []
    for start in range(0, len(texts) - size + 1, size):
        rows = slice(start, start + size)
        scores, group = contexts[rows] @ replies[rows].T, np.array(texts[rows], object)
        wins.append(((scores < scores.diagonal()[:, None]) | (group[:, None] == group)).all(1))
    return float(np.mean(wins))


def ranking_accuracy(ranker: ReplyRanker, sample: Sequence[Exchange]) -> float:
    """`first_among_candidates` for exchanges that stand in a random order."""
    turns, _ = context_turns(as_tensor([exchange.context for exchange in sample]), ranker.turns)
    contexts = ranker.context_vectors(ranker.features(turns.text), turns.windows)
    texts = [exchange.reply for exchange in sample]
    replies = ranker.reply_vectors(text_features(ranker, texts))
    return first_among_candidates(contexts.numpy(), replies.numpy(), texts)


def fit_evidence(model: HRED, contexts: Sequence[str]) -> Evidence:
    """Evidence that leaves the least familiar 7% of contexts half vacuous, and a threshold for `coverage`."""
    suggester, parts = Suggester(model), []
    for start in range(0, len(contexts), _BATCH_ROWS):
        batch = as_tensor(contexts[start : start + _BATCH_ROWS])
        free = tf.fill([len(batch), len(model.attribute_names)], -1)
        choice = suggester.choose(batch, free, tf.fill([len(batch)], model.answers.spread))
        parts.append((choice.signs, choice.shares))
    signs, shares = (np.concatenate(part) for part in zip(*parts, strict=True))
    weights = _SIGN_WEIGHTS / np.maximum(signs.std(0), _LEAST_DEVIATIONS)
    far, typical = np.quantile(signs @ weights, [_FAR_SHARE, 0.5])
    slope = _TYPICAL_LOG_EVIDENCE / max(typical - far, 1.0)
    offset = typical * slope - _TYPICAL_LOG_EVIDENCE - math.log(shares.shape[1])
    evidence = Evidence(tuple((slope * weights).tolist()), float(offset))
    total = tf.add_n(uncertainty(signs, shares, evidence)).numpy()
    threshold = choose_threshold(total, np.ones(len(total), bool), model.answers.coverage)
    return msgspec.structs.replace(evidence, max_uncertainty=threshold.max_uncertainty)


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
