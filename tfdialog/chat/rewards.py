"""The rewards of the attribute policy, which `tfdialog.rewards` makes public."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfdialog.chat.decoding.scorer import Contexts, Scorer
from tfdialog.chat.model import HRED
from tfdialog.errors import InputError
from tfdialog.text.turns import context_turns
from tfdialog.text.words import as_tensor, word_lists

Reward = Callable[[Sequence[str], Sequence[str]], ArrayLike]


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
        after = scorer.encode(
            [f"{context}\n{reply}" for context, reply in zip(contexts, replies, strict=True)]
        )
        row = np.repeat(np.arange(len(replies)), len(answers))
        pairs = Contexts(after.vector[row], after.tags[row], [part[row] for part in after.policy])
        log_prob = scorer.marginal(pairs, answers * len(replies), count=0)
        return -(log_prob.reshape(len(replies), len(answers)) / lengths).mean(axis=1)

    return reward


def specificity(texts: Sequence[str]) -> Reward:
    """How rare a reply's words are in `texts`, from 0 to 1.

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
    scale = math.log1p(len(texts))

    def reward(contexts: Sequence[str], replies: Sequence[str]) -> np.ndarray:
        rarities = [
            [1 - math.log1p(texts_with[word]) / scale for word in words] for words in word_lists(replies)
        ]
        return np.array([sum(rarity) / max(len(rarity), 1) for rarity in rarities])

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
        turns, _ = context_turns(context, ranker.turns)
        features = ranker.features(tf.concat([turns.text, reply], 0))
        replies = features.take(tf.size(turns.text) + tf.range(tf.size(reply)))
        return tf.reduce_sum(
            ranker.context_vectors(features, turns.windows) * ranker.reply_vectors(replies), 1
        )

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
