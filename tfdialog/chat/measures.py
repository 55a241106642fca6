"""Measures of replies, each given as a list of words, and the checks that a tuned policy must pass."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Self

import msgspec
import numpy as np

from tfdialog.chat.settings import Check
from tfdialog.data.similarity import Encode
from tfdialog.text.word_vectors import WordVectors, unit_length

Replies = Sequence[Sequence[str]]

EMBEDDING_METRICS = ("embedding_average", "embedding_greedy", "embedding_extrema")
CANDIDATES = 100
DULL_OPENINGS = 8
_OPENING_WORDS = 4

# A tuned policy is refused if, beside the supervised one, its replies break any of these limits.
_MIN_LENGTH_RATIO = 0.8
_MAX_FLUENCY_LOSS = 0.5  # in mean log-probability a word
_MAX_RELEVANCE_LOSS = 0.01
_MAX_EMBEDDING_LOSS = 0.02  # stands in for that where there is no judge
_MAX_ACTION_SHARE = 0.8


def distinct(replies: Replies, n: int) -> float:
    """Distinct n-grams over words written (Li et al. 2016). It falls as the sample grows."""
    grams = {tuple(words[i : i + n]) for words in replies for i in range(len(words) - n + 1)}
    return len(grams) / max(sum(map(len, replies)), 1)


def openings(replies: Replies) -> dict[str, float]:
    """The share of replies that begin with each run of four words, the commonest first."""
    counts = Counter(" ".join(words[:_OPENING_WORDS]) for words in replies)
    return {opening: count / len(replies) for opening, count in counts.most_common()}


def relevance(judge: Encode, replies: Sequence[str], truths: Sequence[str]) -> dict[str, float]:
    """The mean cosine of a reply to the true one, and what it would be with the replies shuffled.

    A model that ignores its context has no lead over that. The margin is half of the lead's 95% interval.
    """
    ours, true = judge(replies), judge(truths)
    matched, others = np.sum(ours * true, 1), max(len(true) - 1, 1)
    by_reply, by_truth = (ours @ true.sum(0) - matched) / others, (true @ ours.sum(0) - matched) / others
    margin = 1.96 * np.std(matched - by_reply - by_truth) / np.sqrt(len(true))
    figures = {"relevance": matched.mean(), "relevance_shuffled": by_reply.mean(), "relevance_margin": margin}
    return {name: float(value) for name, value in figures.items()}


def embedding_metrics(vectors: WordVectors, replies: Replies, truths: Replies) -> dict[str, float]:
    """The means of `EMBEDDING_METRICS`. A reply with no known word scores 0; such a truth is left out."""
    pairs = [(vectors.of(reply), vectors.of(truth)) for reply, truth in zip(replies, truths, strict=True)]
    scores = [_cosines(reply, truth) if len(reply) else (0, 0, 0) for reply, truth in pairs if len(truth)]
    return dict(zip(EMBEDDING_METRICS, np.mean(scores or [(0, 0, 0)], axis=0).tolist(), strict=True))


def reply_figures(
    replies: Replies, log_prob: np.ndarray | None, truths: Replies, vectors: WordVectors | None
) -> dict[str, float]:
    """Variety and length, and also fluency given each reply's `log_prob`, and relevance given `vectors`."""
    figures = {f"distinct_{n}": distinct(replies, n) for n in (1, 2)}
    figures["length"] = float(np.mean(list(map(len, replies))))
    figures["dull_share"] = math.fsum(list(openings(replies).values())[:DULL_OPENINGS])
    if log_prob is not None:
        figures["fluency"] = float(log_prob.mean())
    return figures | (embedding_metrics(vectors, replies, truths) if vectors else {})


def _cosines(a: np.ndarray, b: np.ndarray) -> tuple[float, float, float]:
    """The cosines of the mean vectors, of each word with its best match, and of each dimension's extremes."""
    matches = unit_length(a) @ unit_length(b).T
    greedy = (matches.max(0).mean() + matches.max(1).mean()) / 2
    average = unit_length(a.mean(0)) @ unit_length(b.mean(0))
    return average, greedy, unit_length(_extrema(a)) @ unit_length(_extrema(b))


def _extrema(vectors: np.ndarray) -> np.ndarray:
    high, low = vectors.max(0), vectors.min(0)
    return np.where(high >= -low, high, low)


def first_among_candidates(scores: np.ndarray, texts: Sequence[str]) -> float:
    """The share of true replies that score highest in their group of 100, from scores [N, N] and texts [N].

    A rival with the same text is no rival, and any other tie is a loss. A last, smaller group is left out.
    """
    size, wins = min(CANDIDATES, len(texts)), []
    for start in range(0, len(texts) - size + 1, size):
        rows = slice(start, start + size)
        own, group = scores[rows, rows], np.array(texts[rows], object)
        wins.append(((own < own.diagonal()[:, None]) | (group[:, None] == group)).all(1))
    return float(np.mean(wins))


class PolicyScore(msgspec.Struct, frozen=True):
    """A policy on the validation contexts. All but `reward` is of each episode's first reply."""

    step: int
    reward: float
    length: float
    fluency: float
    """Mean log-probability a word."""
    embedding_average: float
    embedding_extrema: float
    action_share: float
    """The share of the commonest combination of values."""
    distinct_1: float
    distinct_2: float
    dull_share: float
    relevance: float | None = None
    relevance_shuffled: float | None = None
    relevance_margin: float | None = None
    refused_for: str = ""
    """Why it may not replace the supervised policy."""

    @property
    def figures(self) -> dict[str, float]:
        fields = msgspec.structs.asdict(self)
        return {name: value for name, value in fields.items() if isinstance(value, float)}

    def checked(self, old: Self, checks: Collection[Check]) -> Self:
        """This score, with the checks that it fails beside the supervised `old`."""
        faults: dict[Check, tuple[str, bool]] = {
            "length": ("shorter replies", self.length < _MIN_LENGTH_RATIO * old.length),
            "fluency": ("less fluent", old.fluency - self.fluency > _MAX_FLUENCY_LOSS),
            "relevance": ("less relevant", _is_less_relevant(self.figures, old.figures)),
            "actions": (
                "collapsed to one action",
                self.action_share > max(_MAX_ACTION_SHARE, old.action_share),
            ),
        }
        reasons = ["no higher reward"] if self.reward <= old.reward else []
        reasons += [reason for check, (reason, found) in faults.items() if found and check in checks]
        return msgspec.structs.replace(self, refused_for=", ".join(reasons))


def _is_less_relevant(new: Mapping[str, float], old: Mapping[str, float]) -> bool:
    """A reply such as "No." is near to many true ones, so the lead over shuffled replies must hold too."""
    loss = {name: old[name] - new[name] for name in old}
    if "relevance" not in loss:
        return max(loss["embedding_average"], loss["embedding_extrema"]) > _MAX_EMBEDDING_LOSS
    lost_lead = loss["relevance"] - loss["relevance_shuffled"]
    return loss["relevance"] > _MAX_RELEVANCE_LOSS or lost_lead > old["relevance_margin"]


def best_policy(history: Sequence[PolicyScore]) -> PolicyScore:
    """The best rewarded of those that fail no check; else the supervised policy, which comes first."""
    allowed = [found for found in history[1:] if not found.refused_for]
    return max(allowed, key=lambda found: found.reward, default=history[0])
