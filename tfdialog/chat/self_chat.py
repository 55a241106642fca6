"""The attribute policy's environment: the frozen model writes each reply, and then answers it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfdialog.chat.decoding.generator import FIXED_SEED, ReplyGenerator
from tfdialog.chat.model import HRED
from tfdialog.chat.rewards import Reward
from tfdialog.pairs import join_pairs


class Rollout(NamedTuple):
    """B episodes of T turns. Each field is [B, T], and `values` [B, T, K]."""

    context: np.ndarray
    values: np.ndarray
    reply: np.ndarray
    log_prob: np.ndarray
    reward: np.ndarray


class SelfChat:
    """Rolls out episodes with the model's own decoding, so that tuning sees what will be served."""

    def __init__(self, model: HRED, reward: Reward, turns: int) -> None:
        self._attributes, self._reward, self._turns = model.attributes, reward, turns
        self._generator = ReplyGenerator(model, tuned=None)

    def rollout(self, contexts: Sequence[str], choose: Callable[[Sequence[str]], np.ndarray]) -> Rollout:
        """One episode from each context. `choose` gives the attribute values [B, K] for B contexts."""
        steps = []
        for _ in range(self._turns):
            values = choose(contexts)
            reply, log_prob, reward = self._step(contexts, values)
            steps.append((np.array(contexts, object), values, reply, log_prob, reward))
            contexts = [f"{context}\n{text}" for context, text in zip(contexts, reply, strict=True)]
        return Rollout(*(np.stack(field, axis=1) for field in zip(*steps, strict=True)))

    def spell(self, values: Sequence[int]) -> str:
        """One row of values as `act=question;emotion=joy`."""
        pairs = zip(self._attributes.items(), values, strict=True)
        return join_pairs({name: choices[value] for (name, choices), value in pairs})

    def _step(self, contexts: Sequence[str], values: np.ndarray) -> tuple[np.ndarray, ...]:
        """Episodes that make one choice in one context share the work."""
        requests = list(zip(contexts, map(self.spell, values), strict=True))
        distinct = {request: index for index, request in enumerate(dict.fromkeys(requests))}
        context, forced = zip(*distinct, strict=True)
        # The picks are passed as forced values. Serving steers and emphasizes only what a caller forces,
        # so both are off here, and the reply is the one that would be served.
        replies, _, log_prob = self._generator.replies(context, forced, f"{FIXED_SEED};steer=0;emphasis=0")
        reward = np.asarray(self._reward(context, replies), np.float32)
        rows = [distinct[request] for request in requests]
        return np.array(replies, object)[rows], log_prob[rows], reward[rows]
