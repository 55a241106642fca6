"""Rewards for a reply. Each is a plain function `reward(contexts, replies)` that gives one number a reply.

A context is its turns joined by newlines. `ease_of_answering`, `coherence` and `relevance` need an `HRED`.
`tune_policy` takes any such function as a key of `rewards`.

Example:
    >>> from tfdialog import rewards
    >>> rewards.non_repetition(["How are you?"] * 2, ["How are you?", "Fine, thanks."]).tolist()
    [0.0, 1.0]
"""

from tfdialog.chat.rewards import (
    Reward,
    coherence,
    ease_of_answering,
    non_repetition,
    rating,
    relevance,
    specificity,
    variety,
)

__all__ = [
    "Reward",
    "coherence",
    "ease_of_answering",
    "non_repetition",
    "rating",
    "relevance",
    "specificity",
    "variety",
]
