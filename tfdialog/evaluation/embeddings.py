"""How close replies are to the true ones in fixed word vectors (Liu et al. 2016)."""

import numpy as np

from tfdialog.evaluation.replies import Replies
from tfdialog.text.word_vectors import WordVectors, unit_length

METRICS = ("embedding_average", "embedding_greedy", "embedding_extrema")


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
