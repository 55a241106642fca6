"""Whether a tuned attribute policy is better than the supervised one, and not merely better rewarded."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from tfdialog.chat.measures import distinct, embedding_metrics
from tfdialog.chat.self_chat import Rollout
from tfdialog.text.word_vectors import WordVectors
from tfdialog.text.words import word_lists

# A tuned policy is refused if, beside the supervised one, its replies pass any of these limits.
_MIN_LENGTH_RATIO = 0.8
_MAX_FLUENCY_LOSS = 0.5  # in mean log-probability a word
_MAX_RELEVANCE_LOSS = 0.02  # in cosine to the true replies
_MAX_ACTION_SHARE = 0.8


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
    """Of the commonest combination of values."""
    distinct_1: float
    distinct_2: float


def score_policy(step: int, rollout: Rollout, truths: Sequence[str], vectors: WordVectors) -> PolicyScore:
    """Measures a rollout against the true replies to its contexts."""
    words = word_lists(rollout.reply[:, 0].tolist())
    similarity = embedding_metrics(vectors, words, word_lists(truths))
    return PolicyScore(
        step,
        reward=float(rollout.reward.mean()),
        length=float(np.mean([len(reply) for reply in words])),
        fluency=float(rollout.log_prob[:, 0].mean()),
        embedding_average=similarity["embedding_average"],
        embedding_extrema=similarity["embedding_extrema"],
        action_share=max(Counter(map(tuple, rollout.values[:, 0])).values()) / len(words),
        distinct_1=distinct(words, 1),
        distinct_2=distinct(words, 2),
    )


def failed_checks(new: PolicyScore, old: PolicyScore) -> str:
    """Why `new` may not replace the supervised `old`, or nothing."""
    relevance_loss = max(
        old.embedding_average - new.embedding_average, old.embedding_extrema - new.embedding_extrema
    )
    checks = {
        "no higher reward": new.reward <= old.reward,
        "shorter replies": new.length < _MIN_LENGTH_RATIO * old.length,
        "less fluent": old.fluency - new.fluency > _MAX_FLUENCY_LOSS,
        "less relevant": relevance_loss > _MAX_RELEVANCE_LOSS,
        "collapsed to one action": new.action_share > max(_MAX_ACTION_SHARE, old.action_share),
    }
    return ", ".join(check for check, found in checks.items() if found)


def best_policy(history: Sequence[PolicyScore]) -> PolicyScore:
    """The best rewarded of those that fail no check; else the supervised policy, which comes first."""
    allowed = [found for found in history[1:] if not failed_checks(found, history[0])]
    return max(allowed, key=lambda found: found.reward, default=history[0])
