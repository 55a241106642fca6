"""How varied a set of replies is. Each reply is a list of words."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from tfdialog.chat.decoding.generator import ReplyGenerator
from tfdialog.chat.decoding.scorer import Scorer
from tfdialog.chat.model import HRED
from tfdialog.progress import track
from tfdialog.text.word_vectors import WordVectors, unit_length

Replies = Sequence[Sequence[str]]

_OPENING_WORDS = 4
METRICS = ("embedding_average", "embedding_greedy", "embedding_extrema")
ReplyTagger = Callable[[Sequence[str], Sequence[str]], Sequence[str]]
"""From contexts and their replies to each reply's value."""


def distinct(replies: Replies, n: int) -> float:
    """Distinct n-grams over words written (Li et al. 2016). It falls as the sample grows."""
    grams = {tuple(words[i : i + n]) for words in replies for i in range(len(words) - n + 1)}
    return len(grams) / max(sum(map(len, replies)), 1)


def openings(replies: Replies) -> dict[str, float]:
    """The share of replies that begin with each run of four words, the commonest first."""
    counts = Counter(" ".join(words[:_OPENING_WORDS]) for words in replies)
    return {opening: count / len(replies) for opening, count in counts.most_common()}


def embedding_metrics(vectors: WordVectors, replies: Replies, truths: Replies) -> dict[str, float]:
    """The mean of each of `METRICS`. A reply with no known word scores 0; such a truth is left out."""
    pairs = [(vectors.of(reply), vectors.of(truth)) for reply, truth in zip(replies, truths, strict=True)]
    scores = [_cosines(reply, truth) if len(reply) else (0, 0, 0) for reply, truth in pairs if len(truth)]
    return dict(zip(METRICS, np.mean(scores or [(0, 0, 0)], axis=0).tolist(), strict=True))


def _cosines(a: np.ndarray, b: np.ndarray) -> tuple[float, float, float]:
    """Of the mean vectors; of each word with its best match, both ways; and of each dimension's extremes."""
    matches = unit_length(a) @ unit_length(b).T
    greedy = (matches.max(0).mean() + matches.max(1).mean()) / 2
    return (
        unit_length(a.mean(0)) @ unit_length(b.mean(0)),
        greedy,
        unit_length(_extrema(a)) @ unit_length(_extrema(b)),
    )


def _extrema(vectors: np.ndarray) -> np.ndarray:
    high, low = vectors.max(0), vectors.min(0)
    return np.where(high >= -low, high, low)


def control_accuracy(
    generator: ReplyGenerator, name: str, values: Sequence[str], contexts: Sequence[str], tagger: ReplyTagger
) -> dict[str, float]:
    """For each value, forced in every context, the share of replies in which `tagger` finds it."""
    shares = {}
    for value in track(values, f"forcing each {name}"):
        replies, _, _ = generator.replies(contexts, [f"{name}={value}"] * len(contexts))
        shares[value] = list(tagger(contexts, replies)).count(value) / len(contexts)
    return shares


def own_tagger(model: HRED, scorer: Scorer, name: str) -> ReplyTagger:
    """The model's own tagging of turns. It was trained beside the decoder, so it may flatter it."""
    column, values = model.attribute_names.index(name), model.attributes[name]
    return lambda _, replies: [values[tag] if tag >= 0 else "" for tag in scorer.tags(replies)[:, column]]
