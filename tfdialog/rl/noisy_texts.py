"""The texts that the word policy trains on, some wrapped in noise, and what its actor observes of them."""

import random
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfdialog.layers.class_means import class_means
from tfdialog.layers.sentence_context import OBSERVATIONS, observe_sentences
from tfdialog.models.intent import IntentClassifier, rollouts
from tfdialog.models.intent.adapting import Labelled
from tfdialog.models.intent.inference import sentences_and_rarity, text_vectors
from tfdialog.models.linear import fit_logistic
from tfdialog.text.noise import wrap

_MOST_CLEAN = 3000
_WRAPPED = 600
_FOLDS = 8
_SIMILARITY_WEIGHT = 2.0  # beside a vector of unit length, so that the penalty spares it
_INVERSE_PENALTY = 3.0


class Pool(NamedTuple):
    """N texts to draw from. The first `clean` of them are not wrapped."""

    text: np.ndarray
    truth: np.ndarray
    clean: int
    observations: tf.RaggedTensor | None = None
    """[N, words, OBSERVATIONS]"""
    is_noise: tf.RaggedTensor | None = None
    """[N, words]"""

    def draw(self, size: int, noise: float, rng: np.random.Generator) -> tuple[tf.Tensor, ...]:
        """A batch with this share of wrapped texts: texts, class numbers, observations and `is_noise`."""
        wrapped = round(size * noise) if self.clean < len(self.text) else 0
        rows = rng.integers(self.clean, size=size)
        rows[:wrapped] = rng.integers(self.clean, len(self.text), size=wrapped) if wrapped else []
        texts = tf.constant(self.text[rows]), tf.constant(self.truth[rows], tf.int32)
        if self.observations is None:
            return *texts, tf.zeros([0, OBSERVATIONS]), tf.zeros([0], tf.bool)
        return *texts, tf.gather(self.observations, rows).values, tf.gather(self.is_noise, rows).values


def wrapped_copies(data: Labelled, count: int, seed: int) -> tuple[Labelled, np.ndarray]:
    """`count` random texts as e-mails, and where each original begins and ends, [count, 2]."""
    rng = random.Random(seed)
    corpus = [text.decode(errors="replace") for text in data.text]
    rows = [rng.randrange(len(corpus)) for _ in range(count)]
    mails = [wrap(corpus[row], corpus, rng) for row in rows]
    text = np.array([mail.text.encode() for mail in mails], object)
    return Labelled(text, data.truth[rows]), np.array([(mail.begin, mail.end) for mail in mails])


def noisy_pool(model: IntentClassifier, data: Labelled, seed: int) -> Pool:
    """Wraps some texts, fits the model's sentence relevance to them, and observes every text once."""
    rng = np.random.default_rng(seed)
    clean = data.take(rng.permutation(len(data.text))[:_MOST_CLEAN])
    wrapped, spans = wrapped_copies(clean, _WRAPPED, seed)
    text, truth = (np.concatenate(pair) for pair in zip(clean, wrapped, strict=True))
    spans = np.concatenate([np.tile([0, 2**31 - 1], (len(clean.text), 1)), spans])

    batch = rollouts.read(model, tf.constant(text))
    sentences, rarity = sentences_and_rarity(model, tf.constant(text), batch)
    begin, (first, last) = batch.words.begin.values.numpy(), spans[batch.which.value_rowids().numpy()].T
    is_noise = (begin < first) | (begin >= last)
    vectors = text_vectors(model, batch, sentences.of_word, tf.size(sentences.row))[0].numpy()
    row, quoted = sentences.row.numpy(), sentences.quoted.numpy()
    signal = row < len(clean.text)
    noise = (np.bincount(sentences.of_word.numpy(), ~is_noise) == 0) & ~quoted

    # A text is nearer to a mean that it is part of than a new text will be. So its fold is left out.
    folds = {original: number % _FOLDS for number, original in enumerate(clean.text)}
    originals = (t.decode(errors="replace")[a:b].encode() for t, (a, b) in zip(text, spans, strict=True))
    fold = np.array([folds.get(original, 0) for original in originals])[row]
    similarity = np.zeros(len(row), np.float32)
    for number in range(_FOLDS):
        others = signal & (fold != number)
        means = class_means(vectors[others], truth[row[others]], len(model.classes))
        similarity[fold == number] = (vectors[fold == number] @ means.T).max(1)

    _fit_relevance(model, vectors, similarity, signal, noise)
    observations = observe_sentences(model.context.scores(vectors, similarity), sentences, rarity)
    return Pool(text, truth, len(clean.text), *map(batch.which.with_values, (observations, is_noise)))


def _fit_relevance(
    model: IntentClassifier,
    vectors: np.ndarray,
    similarity: np.ndarray,
    signal: np.ndarray,
    noise: np.ndarray,
) -> None:
    """Logistic regression of the training texts' sentences against the noise's, both weighing the same."""
    rows = np.flatnonzero(signal | noise)
    spread = np.sqrt(vectors[rows].var(0).sum())
    scale = np.append(np.ones(vectors.shape[1]), _SIMILARITY_WEIGHT / max(spread, 0.1)).astype(np.float32)
    inputs = np.concatenate([vectors[rows], similarity[rows, None]], 1) * scale
    weights = np.where(signal[rows], 500 / signal.sum(), 500 / max(noise.sum(), 1))
    if noise.any():
        kernel, bias = fit_logistic(inputs, signal[rows], weights, _INVERSE_PENALTY)
        model.context.relevance.set_weights([np.diff(kernel) * scale[:, None], np.diff(bias)])
