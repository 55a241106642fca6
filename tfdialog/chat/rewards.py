"""The rewards of the attribute policy, which `tfdialog.rewards` makes public, and their weighted sum."""

import itertools
import math
import pkgutil
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfdialog.chat.likelihood import Contexts, Scorer
from tfdialog.chat.model import HRED
from tfdialog.chat.settings import AttributeTuning
from tfdialog.data.corpus import open_corpus
from tfdialog.errors import InputError
from tfdialog.idf import idf
from tfdialog.text.words import as_tensor, word_lists

Reward = Callable[[Sequence[str], Sequence[str]], ArrayLike]

_DULL_REPLIES = 8


def ease_of_answering(model: HRED, dull: Sequence[str]) -> Reward:
    """How unlikely a reply makes dull answers to it (Li et al. 2016), in nats a word.

        r = -mean over s in dull of log p(s | context, reply) / length(s)

    This is equation 4 of Sankar and Ravi (2019), with the minus sign that their text calls for. `p` includes
    the supervised policy's probability of the attributes that `s` has.

    Args:
        model: Gives the probabilities.
        dull: The dull answers.

    Returns:
        The reward function.

    Example:
        >>> from tfdialog import HRED, Tokenizer, rewards
        >>> reward = rewards.ease_of_answering(HRED(Tokenizer(["ok", "why"]), units=8), ["Ok"])
        >>> (reward(["Tea?"], ["Why"]) > 0).tolist()
        [True]
    """
    if isinstance(dull, str) or not dull:
        raise InputError("ease_of_answering needs a list of dull replies.")
    scorer = Scorer(model)
    answers, lengths = list(dull), scorer.lengths(dull)

    def reward(contexts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
        after = scorer.encode(list(map("\n".join, zip(contexts, replies, strict=True))))
        row = np.repeat(np.arange(len(replies)), len(answers))
        pairs = Contexts(after.vector[row], [part[row] for part in after.policy])
        log_prob = scorer.marginal(pairs, answers * len(replies), count=0)
        return -(log_prob.reshape(len(replies), len(answers)) / lengths).mean(axis=1)

    return reward


def specificity(texts: Sequence[str]) -> Reward:
    """The mean IDF of a reply's words in `texts`, from 0 to 1.

        r = mean over words w of log((1 + texts) / (1 + texts with w)) / log(1 + texts)

    Args:
        texts: The corpus in which words are counted.

    Returns:
        The reward function.

    Example:
        >>> from tfdialog import rewards
        >>> rewards.specificity(["ok", "ok then", "ok now"])(["", ""], ["Ok", "Kettle"]).tolist()
        [0.0, 1.0]
    """
    if not texts:
        raise InputError("specificity needs texts to count words in.")
    texts_with = Counter(word for words in word_lists(texts) for word in set(words))
    highest = idf(0, len(texts))

    def reward(contexts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
        idfs = [idf([texts_with[word] for word in words], len(texts)) for words in word_lists(replies)]
        return np.array([own.sum() / max(len(own), 1) for own in idfs]) / highest

    return reward


def variety(contexts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
    """How rare a reply's words and word pairs are in the replies to the other contexts, from 0 to 1.

        r = mean over words and pairs g of 1 / (contexts with g in a reply)

    Unlike `specificity`, it cannot be earned by giving one unusual reply everywhere. It depends on the batch.

    Args:
        contexts: One for each reply.
        replies: The batch.

    Returns:
        One number a reply.

    Example:
        >>> from tfdialog import rewards
        >>> rewards.variety(["Tea?", "Rain?", "Jazz?"], ["Yes", "Yes", "Never"]).tolist()
        [0.5, 0.5, 1.0]
    """
    grams = [[*words, *itertools.pairwise(words)] for words in word_lists(replies)]
    uses = {(context, gram) for context, own in zip(contexts, grams, strict=True) for gram in own}
    contexts_with = Counter(gram for _, gram in uses)
    return np.array([sum(1 / contexts_with[gram] for gram in own) / max(len(own), 1) for own in grams])


def non_repetition(contexts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
    """The share of a reply's word pairs that neither it nor its context has used before, from 0 to 1.

        r = (distinct pairs of the reply that the context lacks) / (pairs of the reply)

    A reply of one word gets 1 if the context lacks that word.

    Args:
        contexts: One for each reply.
        replies: The batch.

    Returns:
        One number a reply.

    Example:
        >>> from tfdialog import rewards
        >>> rewards.non_repetition(["I like tea"], ["I like rain"]).tolist()
        [0.5]
    """
    shares = []
    for before, words in zip(word_lists(contexts), word_lists(replies), strict=True):
        pairs = list(itertools.pairwise(words))
        new = set(pairs) - set(itertools.pairwise(before))
        shares.append(len(new) / len(pairs) if pairs else float(bool(set(words) - set(before))))
    return np.array(shares)


def coherence(model: HRED) -> Reward:
    """How much likelier a reply is after its context than anywhere, in nats a word.

        r = (log p(reply | context) - log p(reply)) / length(reply)

    Args:
        model: Gives the probabilities. It must have been trained with `condition_dropout`.

    Returns:
        The reward function.

    Example:
        >>> from tfdialog import HRED, Tokenizer, rewards
        >>> rewards.coherence(HRED(Tokenizer(["tea", "yes"]), units=8))(["Tea?"], ["Yes"]).shape
        (1,)
    """
    if not model.settings.condition_dropout:
        raise InputError("The reward coherence needs a model trained with condition_dropout above 0.")
    scorer = Scorer(model)

    def reward(contexts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
        here = scorer.marginal(scorer.encode(contexts), replies, count=0)
        return (here - scorer.prior(replies)) / scorer.lengths(replies)

    return reward


def relevance(model: HRED) -> Reward:
    """How well a reply fits its context, by the ranker that is trained with every chat run, in nats.

        r = context vector . reply vector

    The ranker learned to tell true replies from others, so a reply that fits anywhere earns little.

    Args:
        model: A run's `model.keras`. One that was made in a Keras script has no ranker.

    Returns:
        The reward function.

    Example:
        >>> from tfdialog import HRED, Tokenizer, rewards
        >>> rewards.relevance(HRED(Tokenizer(["tea"]), units=8))
        Traceback (most recent call last):
        tfdialog.errors.InputError: The reward relevance needs a ranker, which only `train` gives a model.
    """
    if not (ranker := model.ranker):
        raise InputError("The reward relevance needs a ranker, which only `train` gives a model.")

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)] * 2, autograph=False)
    def score(context: tf.Tensor, reply: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.multiply(*ranker.encode_pairs(context, reply)), 1)

    return lambda contexts, replies: score(as_tensor(contexts), as_tensor(replies)).numpy()


def rating(texts: Sequence[str], ratings: Sequence[float]) -> Reward:
    """The rating that a ridge regression on TF-IDF expects for a reply, in standard deviations.

        r = w . tfidf(reply) + b, with w and b fitted to (rating - mean) / standard deviation

    Args:
        texts: Rated turns. If whole conversations were rated, give each turn its conversation's rating.
        ratings: One for each text.

    Returns:
        The reward function.

    Example:
        >>> from tfdialog import rewards
        >>> reward = rewards.rating(["lovely day", "awful day"], [5, 1])
        >>> (reward(["", ""], ["How lovely", "How awful"]) > 0).tolist()
        [True, False]
    """
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    scores = np.asarray(ratings, float)
    if len(scores) != len(texts) or not np.isfinite(scores).all() or len(set(scores)) < 2:
        raise InputError("The reward rating needs one number for each text, and not all the same.")
    regression = make_pipeline(TfidfVectorizer(analyzer=list, sublinear_tf=True), Ridge(alpha=3.0))
    regression.fit(word_lists(texts), (scores - scores.mean()) / scores.std())
    return lambda contexts, replies: regression.predict(word_lists(replies))


class RewardMix:
    """The rewards that `settings` names, and further `functions`, each times its weight.

    `turns` are the corpus's, from which IDF and the dull replies are counted.
    """

    def __init__(
        self, model: HRED, turns: Sequence[str], settings: AttributeTuning, functions: Mapping[Reward, float]
    ) -> None:
        self.model, self.turns, self.settings = model, turns, settings
        named = settings.rewards or ({} if functions else {"ease_of_answering": 1.0})
        self.dull = list(settings.dull or commonest(turns)) if "ease_of_answering" in named else []
        self._parts = [
            (name, BUILT_IN[name](self) if name in BUILT_IN else import_reward(name), weight)
            for name, weight in named.items()
        ]
        self._parts += [(getattr(f, "__name__", type(f).__name__), f, w) for f, w in functions.items()]

    def __call__(self, contexts: Sequence[str], replies: Sequence[str]) -> dict[str, np.ndarray]:
        """The terms [B] whose sum is the reward, by name."""
        terms: dict[str, np.ndarray] = {}
        for number, (name, reward, weight) in enumerate(self._parts, 1):
            values = np.asarray(reward(list(contexts), list(replies)), float)
            if values.shape != (len(replies),) or not np.isfinite(values).all():
                raise InputError(f"The reward {name} must give one finite number for each reply.")
            terms[f"{name}_{number}" if name in terms else name] = weight * values
        return terms


BUILT_IN: dict[str, Callable[[RewardMix], Reward]] = {
    "ease_of_answering": lambda mix: ease_of_answering(mix.model, mix.dull),
    "specificity": lambda mix: specificity(mix.turns),
    "variety": lambda _: variety,
    "non_repetition": lambda _: non_repetition,
    "coherence": lambda mix: coherence(mix.model),
    "relevance": lambda mix: relevance(mix.model),
    "rating": lambda mix: rating(*read_ratings(mix.settings.ratings)),
}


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
