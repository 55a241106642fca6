"""How likely the supervised model finds given replies and their attributes."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import stats

from tfdialog.chat.attributes import likeliest
from tfdialog.chat.model import HRED
from tfdialog.data.placeholders import as_words
from tfdialog.inference.batches import batched
from tfdialog.progress import track
from tfdialog.text.tokenizer import END, UNKNOWN
from tfdialog.text.turns import Exchange
from tfdialog.text.words import as_tensor, word_lists

_BATCH_ROWS = 256
_STRINGS = tf.TensorSpec([None], tf.string)
_NATS_A_LETTER = math.log(28)
"""The cost of spelling at random, where each character is one of 26 letters, an apostrophe or a space."""


class Contexts(NamedTuple):
    """What the supervised model makes of B contexts."""

    vector: np.ndarray
    policy: list[np.ndarray]
    """For each attribute, the next turn's log-probabilities [B, values]."""


class Scorer:
    """Scores replies. It never reads the tuned policy, so tuning cannot change a score."""

    def __init__(self, model: HRED) -> None:
        self._model, reader, language = model, model.reader, model.language
        conditions = tf.TensorSpec([None, *model.decoder.no_condition.shape])
        graph = functools.partial(tf.function, autograph=False)
        self._encode = graph(self._encode_graph, [_STRINGS])
        self._tags = graph(
            lambda turn: likeliest(reader.tag_logits(reader.ids(model.tokenizer.split(turn))[0])), [_STRINGS]
        )
        self._prior = graph(lambda reply: language.prior_log_prob(model.reply_ids(reply)), [_STRINGS])
        self._score = graph(
            lambda condition, reply: language.log_prob(condition, model.reply_ids(reply)),
            [conditions, _STRINGS],
        )

    def encode(self, contexts: Sequence[str]) -> Contexts:
        return tf.nest.map_structure(np.asarray, self._encode(as_tensor(contexts)))

    def tags(self, turns: Sequence[str]) -> np.ndarray:
        """The attributes that the model finds in each turn, [B, K]."""
        return self._tags(as_tensor(turns)).numpy()

    def lengths(self, replies: Sequence[str]) -> np.ndarray:
        """How many words of each reply are scored, its end included unless it was cut."""
        return self._model.reply_ids(as_tensor(replies)).row_lengths().numpy()

    def conditional(self, contexts: Contexts, values: np.ndarray, replies: Sequence[str]) -> np.ndarray:
        """`log p(reply | context, values)`."""
        condition = self._model.language.condition(
            tf.constant(contexts.vector), tf.constant(values, tf.int32)
        )
        return self._score(condition, as_tensor(replies)).numpy()

    def prior(self, replies: Sequence[str]) -> np.ndarray:
        """`log p(reply)`, with no context and no attributes."""
        return self._prior(as_tensor(replies)).numpy()

    def marginal(self, contexts: Contexts, replies: Sequence[str], count: int) -> np.ndarray:
        """`log sum_a p(a | context) p(reply | context, a)`.

        The sum runs over the `count` likeliest combinations `a` and the one read in the reply.
        That is exact if there are no more than `count`, and otherwise a lower bound.
        """
        if not contexts.policy:
            return self.conditional(contexts, np.zeros((len(replies), 0)), replies)
        best, own = _likeliest_combinations(contexts.policy, count), self.tags(replies)

        def joint(values: np.ndarray) -> np.ndarray:
            prior = sum(part[np.arange(len(part)), values[:, k]] for k, part in enumerate(contexts.policy))
            return prior + self.conditional(contexts, values, replies)

        terms = [joint(values) for values in best.transpose(1, 0, 2)]
        counted = (best == own[:, None]).all(2).any(1)
        if not counted.all():
            terms.append(np.where(counted, -np.inf, joint(own)))
        return functools.reduce(np.logaddexp, terms)

    def metrics(
        self, exchanges: Iterable[Exchange], combinations: int, is_new: Callable[[Exchange], bool]
    ) -> dict[str, float | bool]:
        """Perplexities, which count each reply's end as a word, and the supervised policy's accuracy.

        Args:
            exchanges: What is measured. A value that the model lacks counts as unlabelled.
            combinations: How many are summed over, as in `marginal`; 0 leaves that perplexity out.
            is_new: Picks the exchanges of `perplexity_unseen`.
        """
        model, space, parts = self._model, self._model.space, []
        counts = np.zeros(model.tokenizer.size, int)
        for batch in batched(track(exchanges, "scoring replies"), _BATCH_ROWS):
            contexts, replies = self.encode([e.context for e in batch]), [e.reply for e in batch]
            values = np.array([space.positions(e.labels) for e in batch], np.int32)
            predicted = np.stack([part.argmax(1) for part in contexts.policy], 1) if space.values else values
            log_prob, ids = self.conditional(contexts, values, replies), model.reply_ids(replies)
            summed = (
                self.marginal(contexts, replies, combinations) if combinations and space.values else log_prob
            )
            counts += np.bincount(ids.values, minlength=len(counts))
            parts.append((log_prob, summed, ids.row_lengths(), list(map(is_new, batch)), values, predicted))
        log_prob, summed, length, new, values, predicted = map(np.concatenate, zip(*parts, strict=True))

        low, high = _perplexity_interval(log_prob, length)
        metrics: dict[str, float | bool] = {
            "perplexity": _perplexity(log_prob, length),
            "perplexity_low": low,
            "perplexity_high": high,
            "perplexity_unigram": math.exp(stats.entropy(counts)),
            "vocabulary": len(model.tokenizer.vocabulary),
            "unknown_rate": float(counts[UNKNOWN] / max(counts.sum() - counts[END], 1)),
        }
        if combinations:
            metrics["perplexity_summed"] = _perplexity(summed, length)
            metrics["summed_is_exact"] = math.prod(map(len, model.attribute_values)) <= combinations
        if new.any():
            metrics["perplexity_unseen"] = _perplexity(log_prob[new], length[new])
            metrics["unseen_fraction"] = float(new.mean())
        return metrics | _attribute_metrics(model.attribute_names, values, predicted)

    def nats_per_character(self, exchanges: Iterable[Exchange]) -> float:
        """A loss that compares models of any vocabulary and attributes.

        Attributes are summed out, and a word that the model does not know or read is spelled at random.
        """
        model, nats, characters = self._model, 0.0, 0
        for batch in batched(track(exchanges, "scoring replies"), _BATCH_ROWS):
            replies = [as_words(e.reply) if model.speaker.placeholders else e.reply for e in batch]
            nats -= float(self.marginal(self.encode([e.context for e in batch]), replies, 2).sum())
            for words, ids in zip(word_lists(replies), model.tokenizer(replies).numpy(), strict=True):
                spelled = [word for i, word in enumerate(words) if i >= len(ids) or ids[i] == UNKNOWN]
                nats += _NATS_A_LETTER * sum(len(word) + 1 for word in spelled)
                characters += sum(len(word) + 1 for word in words) + 1
        return nats / characters

    def _encode_graph(self, context: tf.Tensor) -> Contexts:
        encoded = self._model.reader.encode_contexts(context)
        policy = [tf.nn.log_softmax(part) for part in self._model.policy_logits(encoded)]
        return Contexts(encoded.context, policy)


def _likeliest_combinations(policy: Sequence[np.ndarray], count: int) -> np.ndarray:
    """The best values [B, at most count, K]. Attributes are independent, so a beam search is exact."""
    rows = len(policy[0])
    scores, values = np.zeros((rows, 1)), np.zeros((rows, 1, 0), int)
    for part in policy:
        joined = (scores[:, :, None] + part[:, None]).reshape(rows, -1)
        best = np.argsort(-joined, axis=1, kind="stable")[:, :count]
        prefix, value = np.divmod(best, part.shape[1])
        scores = np.take_along_axis(joined, best, 1)
        values = np.concatenate([np.take_along_axis(values, prefix[:, :, None], 1), value[:, :, None]], 2)
    return values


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
