"""How well an HRED predicts real replies and their attributes."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from tfdialog.chat.decoding.scorer import Scorer
from tfdialog.chat.model import HRED
from tfdialog.data.preparation.placeholders import as_words
from tfdialog.progress import track
from tfdialog.text.tokenizer import END, RESERVED, UNKNOWN
from tfdialog.text.turns import Exchange
from tfdialog.text.words import word_lists

_BATCH_ROWS = 256
_NATS_A_LETTER = math.log(28)
"""The cost of spelling at random, where each character is one of 26 letters, an apostrophe or a space."""


class _Scored(NamedTuple):
    """What was measured of each of N exchanges."""

    log_prob: np.ndarray
    """Given the true attributes."""
    marginal: np.ndarray
    """With the attributes summed out."""
    length: np.ndarray
    new: np.ndarray
    values: np.ndarray
    """[N, K]: the true attributes, or -1."""
    predicted: np.ndarray
    """[N, K]"""
    ids: np.ndarray
    """All the replies' ids, end to end."""


def likelihood_metrics(
    model: HRED,
    exchanges: Iterable[Exchange],
    combinations: int,
    is_new: Callable[[Exchange], bool] | None = None,
) -> dict[str, float | bool]:
    """Perplexities, which count each reply's end as a word, and the supervised policy's accuracy.

    Args:
        model: The model.
        exchanges: What is measured. A value that the model lacks counts as unlabelled.
        combinations: How many are summed over, as in `Scorer.marginal`; 0 leaves that perplexity out.
        is_new: Picks the exchanges of `perplexity_unseen`.
    """
    scorer = Scorer(model)
    parts = [_score_batch(model, scorer, batch, combinations, is_new) for batch in _batches(exchanges)]
    scored = _Scored(*map(np.concatenate, zip(*parts, strict=True)))
    counts = np.bincount(scored.ids, minlength=RESERVED)
    low, high = _perplexity_interval(scored.log_prob, scored.length)
    metrics: dict[str, float | bool] = {
        "perplexity": _perplexity(scored.log_prob, scored.length),
        "perplexity_low": low,
        "perplexity_high": high,
        "perplexity_unigram": math.exp(stats.entropy(counts)),
        "vocabulary": len(model.tokenizer.vocabulary),
        "unknown_rate": float(counts[UNKNOWN] / max(counts.sum() - counts[END], 1)),
    }
    if combinations:
        metrics["perplexity_summed"] = _perplexity(scored.marginal, scored.length)
        metrics["summed_is_exact"] = math.prod(map(len, model.attribute_values)) <= combinations
    if scored.new.any():
        metrics["perplexity_unseen"] = _perplexity(scored.log_prob[scored.new], scored.length[scored.new])
        metrics["unseen_fraction"] = float(scored.new.mean())
    return metrics | _attribute_metrics(model.attribute_names, scored.values, scored.predicted)


def nats_per_character(model: HRED, exchanges: Iterable[Exchange]) -> float:
    """A loss that compares models of any vocabulary and attributes.

    Attributes are summed out, and a word that the model does not know or read is spelled at random.
    """
    scorer, nats, characters = Scorer(model), 0.0, 0
    for batch in _batches(exchanges):
        replies = [as_words(e.reply) if model.speaker.placeholders else e.reply for e in batch]
        nats -= float(
            scorer.marginal(scorer.encode([exchange.context for exchange in batch]), replies, 2).sum()
        )
        for words, ids in zip(word_lists(replies), model.tokenizer(replies).numpy(), strict=True):
            spelled = [word for index, word in enumerate(words) if index >= len(ids) or ids[index] == UNKNOWN]
            nats += _NATS_A_LETTER * sum(len(word) + 1 for word in spelled)
            characters += sum(len(word) + 1 for word in words) + 1
    return nats / characters


def _score_batch(
    model: HRED,
    scorer: Scorer,
    batch: list[Exchange],
    combinations: int,
    is_new: Callable[[Exchange], bool] | None,
) -> _Scored:
    replies = [exchange.reply for exchange in batch]
    contexts, values = scorer.encode([exchange.context for exchange in batch]), _values(model, batch)
    log_prob, ids = scorer.conditional(contexts, values, replies), model.reply_ids(replies)
    return _Scored(
        log_prob,
        scorer.marginal(contexts, replies, combinations) if combinations and contexts.policy else log_prob,
        ids.row_lengths().numpy(),
        np.array([bool(is_new and is_new(exchange)) for exchange in batch]),
        values,
        np.stack([part.argmax(1) for part in contexts.policy], 1) if contexts.policy else values,
        ids.values.numpy(),
    )


def _perplexity(log_prob: np.ndarray, length: np.ndarray) -> float:
    """`exp(-sum of log p(reply) / sum of lengths)`"""
    return math.exp(-log_prob.sum(dtype=float) / length.sum())


def _perplexity_interval(log_prob: np.ndarray, length: np.ndarray) -> tuple[float, float]:
    """The 95% interval, from the standard error of a ratio of sums. Replies count as independent."""
    perplexity = _perplexity(log_prob, length)
    residuals = log_prob + math.log(perplexity) * length
    factor = math.exp(stats.norm.ppf(0.975) * np.linalg.norm(residuals) / length.sum())
    return perplexity / factor, perplexity * factor


def _attribute_metrics(names: Sequence[str], values: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Each attribute's accuracy on its labelled turns, their number, and the commonest value's share."""
    metrics, accuracies = {}, []
    for name, truth, guess in zip(names, values.T, predicted.T, strict=True):
        if turns := int((truth >= 0).sum()):
            accuracies.append(float((guess == truth).sum() / turns))
            metrics[f"attribute_accuracy_{name}"] = accuracies[-1]
            metrics[f"attribute_majority_{name}"] = float(np.bincount(truth[truth >= 0]).max() / turns)
            metrics[f"attribute_turns_{name}"] = turns
    return {"attribute_accuracy": float(np.mean(accuracies)), **metrics} if accuracies else {}


def _batches(exchanges: Iterable[Exchange]) -> Iterator[list[Exchange]]:
    remaining = track(exchanges, "scoring replies")
    while batch := list(itertools.islice(remaining, _BATCH_ROWS)):
        yield batch


def _values(model: HRED, batch: list[Exchange]) -> np.ndarray:
    positions = {
        name: {value: i for i, value in enumerate(values)} for name, values in model.attributes.items()
    }
    rows = [[own.get(e.labels.get(name, ""), -1) for name, own in positions.items()] for e in batch]
    return np.array(rows, np.int32)
