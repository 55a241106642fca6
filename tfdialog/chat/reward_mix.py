"""From the `rl` settings to one weighted reward."""

import math
import pkgutil
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tfdialog.chat import rewards
from tfdialog.chat.model import HRED
from tfdialog.chat.rewards import Reward
from tfdialog.chat.settings import AttributeTuning
from tfdialog.data import open_corpus
from tfdialog.errors import InputError
from tfdialog.text.words import word_lists

BUILT_IN = (
    "ease_of_answering",
    "specificity",
    "variety",
    "non_repetition",
    "coherence",
    "relevance",
    "rating",
)

_DULL_REPLIES = 8


class RewardMix:
    """A weighted sum of rewards.

    Args:
        model: The supervised model.
        turns: The corpus's turns, from which word rarity and the dull replies are counted.
        settings: Names the rewards.
        functions: Further rewards and their weights.
    """

    def __init__(
        self, model: HRED, turns: Sequence[str], settings: AttributeTuning, functions: Mapping[Reward, float]
    ) -> None:
        named = settings.rewards or ({} if functions else {"ease_of_answering": 1.0})
        self.dull = list(settings.dull or commonest(turns)) if "ease_of_answering" in named else []
        makers: dict[str, Callable[[], Reward]] = {
            "ease_of_answering": lambda: rewards.ease_of_answering(model, self.dull),
            "specificity": lambda: rewards.specificity(turns),
            "variety": lambda: rewards.variety,
            "non_repetition": lambda: rewards.non_repetition,
            "coherence": lambda: rewards.coherence(model),
            "relevance": lambda: rewards.relevance(model),
            "rating": lambda: rewards.rating(*read_ratings(settings.ratings)),
        }
        self._parts = [
            (name, makers[name]() if name in makers else import_reward(name), weight)
            for name, weight in named.items()
        ]
        self._parts += [(getattr(f, "__qualname__", repr(f)), f, weight) for f, weight in functions.items()]

    def __call__(self, contexts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
        total = np.zeros(len(replies))
        for name, reward, weight in self._parts:
            values = np.asarray(reward(list(contexts), list(replies)), float)
            if values.shape != total.shape or not np.isfinite(values).all():
                raise InputError(f"The reward {name} must give one finite number for each reply.")
            total += weight * values
        return total


def commonest(turns: Sequence[str]) -> list[str]:
    """The turns that occur most often, whatever their case and punctuation, each as first written."""
    keys = [tuple(filter(str.isalnum, words)) for words in word_lists(turns)]
    written = dict(zip(reversed(keys), reversed(turns), strict=True))
    return [written[key] for key, _ in Counter(filter(None, keys)).most_common(_DULL_REPLIES)] or ["..."]


def import_reward(name: str) -> Reward:
    """The function `module:function`. As with `python -m`, the module may be in the working folder."""
    if ":" not in name:
        raise InputError(
            f"There is no reward {name!r}. Choose from {', '.join(BUILT_IN)}, or module:function."
        )
    sys.path.append(str(Path.cwd()))
    try:
        reward = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"The reward {name} cannot be loaded: {error}.") from None
    finally:
        sys.path.remove(str(Path.cwd()))
    if not callable(reward):
        raise InputError(f"The reward {name} is not a function.")
    return reward


def read_ratings(source: str) -> tuple[list[str], list[float]]:
    """The rated turns of a corpus's training part, and their ratings."""
    if not source:
        raise InputError("The reward rating needs rl.ratings: data whose label `rating` is a number.")
    texts, ratings = [], []
    for dialog in open_corpus(source).splits.get("train", ()):
        for turn in dialog.turns:
            if value := turn.labels.get("rating") or turn.labels.get("label"):
                try:
                    ratings.append(float(value))
                except ValueError:
                    ratings.append(math.nan)
                if not math.isfinite(ratings[-1]):
                    raise InputError(f"{source}: the rating {value!r} of {turn.text[:40]!r} is not a number.")
                texts.append(turn.text)
    if len(set(ratings)) < 2:
        raise InputError(f"{source} needs a label `rating` or `label`, with two different numbers or more.")
    return texts, ratings
