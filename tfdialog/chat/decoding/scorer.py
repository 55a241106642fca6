"""How likely a model finds given replies."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tensorflow as tf

from tfdialog.chat.decoding.prior import prior_log_prob
from tfdialog.text.words import as_tensor

if TYPE_CHECKING:
    from tfdialog.chat.model import HRED

_STRINGS = tf.TensorSpec([None], tf.string)


class Contexts(NamedTuple):
    """What the supervised model makes of B contexts."""

    vector: np.ndarray
    tags: np.ndarray
    """[B, K]: the last turn's attributes; -1 for an empty context."""
    policy: list[np.ndarray]
    """For each attribute, the next turn's log-probabilities [B, values]."""


class Scorer:
    """Scores a batch of replies. It never reads the tuned policy, so tuning cannot change a score."""

    def __init__(self, model: HRED) -> None:
        self._model = model
        self._encode = tf.function(self._encode_graph, input_signature=[_STRINGS], autograph=False)
        self._score = tf.function(
            lambda condition, reply: model.reply_log_prob(condition, model.reply_ids(reply)),
            input_signature=[tf.TensorSpec([None, *model.decoder.no_condition.shape]), _STRINGS],
            autograph=False,
        )
        self._prior = tf.function(
            lambda reply: prior_log_prob(model, model.reply_ids(reply)),
            input_signature=[_STRINGS],
            autograph=False,
        )

    def encode(self, contexts: Sequence[str]) -> Contexts:
        return tf.nest.map_structure(np.asarray, self._encode(as_tensor(contexts)))

    def tags(self, turns: Sequence[str]) -> np.ndarray:
        """The attributes that the model finds in each turn, [B, K]."""
        return self.encode([" ".join(turn.splitlines()) for turn in turns]).tags

    def lengths(self, replies: Sequence[str]) -> np.ndarray:
        """How many words of each reply are scored, its end included unless it was cut."""
        return self._model.reply_ids(as_tensor(replies)).row_lengths().numpy()

    def conditional(self, contexts: Contexts, values: np.ndarray, replies: Sequence[str]) -> np.ndarray:
        """`log p(reply | context, values)`."""
        condition = self._model.condition(tf.constant(contexts.vector), tf.constant(values, tf.int32))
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
            return self.conditional(contexts, contexts.tags, replies)
        likeliest, own = _likeliest_combinations(contexts.policy, count), np.maximum(self.tags(replies), 0)

        def joint(values: np.ndarray) -> np.ndarray:
            prior = sum(part[np.arange(len(part)), values[:, k]] for k, part in enumerate(contexts.policy))
            return prior + self.conditional(contexts, values, replies)

        terms = [joint(values) for values in likeliest.transpose(1, 0, 2)]
        counted = (likeliest == own[:, None]).all(2).any(1)
        if not counted.all():
            terms.append(np.where(counted, -np.inf, joint(own)))
        return functools.reduce(np.logaddexp, terms)

    def _encode_graph(self, context: tf.Tensor) -> Contexts:
        encoded = self._model.encode_contexts(context)
        windows = encoded.windows
        last = tf.where(windows.row_lengths() > 0, windows.row_limits(), 0)
        turn = tf.gather(tf.pad(windows.values + 1, [[1, 0]]), last)
        tags = tf.gather(tf.pad(encoded.tags, [[1, 0], [0, 0]], constant_values=-1), turn)
        policy = [tf.nn.log_softmax(part) for part in self._model.policy_logits(encoded, None)]
        return Contexts(encoded.context, tags, policy)


def _likeliest_combinations(policy: Sequence[np.ndarray], count: int) -> np.ndarray:
    """[B, at most count, K]. Attributes are independent, so the best ones extend the best prefixes."""
    rows = len(policy[0])
    scores, values = np.zeros((rows, 1)), np.zeros((rows, 1, 0), int)
    for part in policy:
        joined = (scores[:, :, None] + part[:, None]).reshape(rows, -1)
        best = np.argsort(-joined, axis=1, kind="stable")[:, :count]
        prefix, value = np.divmod(best, part.shape[1])
        scores = np.take_along_axis(joined, best, 1)
        values = np.concatenate([np.take_along_axis(values, prefix[:, :, None], 1), value[:, :, None]], 2)
    return values
