"""The texts that the word policy trains on, some wrapped in noise, and what its actor observes of them."""

import functools
import random
import re
import tomllib
import zlib
from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfdialog.intent import rollouts
from tfdialog.intent.adapting import Labelled
from tfdialog.intent.distance import class_means
from tfdialog.intent.inference import sentences_and_rarity, text_vectors
from tfdialog.intent.linear import fit_logistic
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.sentence_context import OBSERVATIONS, observe_sentences

_MOST_CLEAN = 3000
_WRAPPED = 600
_FOLDS = 5
_SIMILARITY_WEIGHT = 2.0  # beside a vector of unit length, so that the penalty spares it
_INVERSE_PENALTY = 3.0
_CLASS_WEIGHT = 500.0  # in examples, of the signal and of the noise, whatever their numbers


class Wrapped(NamedTuple):
    """An e-mail, of which `text[begin:end]` is the original text."""

    text: str
    begin: int
    end: int


def wrap(text: str, corpus: Sequence[str], rng: random.Random) -> Wrapped:
    """`text` as an e-mail, which may quote other texts of the `corpus`."""
    phrases = _phrases()

    def phrase(kind: str) -> str:
        if kind == "text":
            return " ".join(rng.choice(corpus).split()[:40])
        pattern = re.sub("#", lambda _: str(rng.randrange(10)), rng.choice(phrases[kind]))
        return re.sub(r"\{(\w+)\}", lambda found: phrase(found[1]), pattern)

    def some(kind: str, counts: Sequence[int]) -> list[str]:
        return [phrase(kind) for _ in range(rng.choice(counts))]

    before = some("greeting", (0, 1, 1, 1)) + some("small_talk", (0, 1, 1, 2))
    after = some("small_talk", (0, 0, 1)) + some("closing", (0, 1, 1, 2)) + some("name", (0, 1, 1))
    after += some("signature", (0, 0, 1, 2)) + some("quotation", (0, 0, 0, 1))
    opening = "".join(f"{line}\n" for line in before)
    return Wrapped("\n".join([opening + text, *after]), len(opening), len(opening) + len(text))


@functools.cache
def _phrases() -> dict[str, list[str]]:
    return tomllib.loads(resources.files(__package__).joinpath("noise.toml").read_text("utf-8"))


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


class _Sentences(NamedTuple):
    """The S sentences of a pool. A clean text's are `signal`, and a wrapper's unquoted ones are `noise`."""

    vectors: np.ndarray
    truth: np.ndarray
    fold: np.ndarray
    signal: np.ndarray
    noise: np.ndarray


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

    originals = (t.decode(errors="replace")[a:b].encode() for t, (a, b) in zip(text, spans, strict=True))
    fold = np.array([zlib.crc32(original) % _FOLDS for original in originals])[row]
    fold[noise] = [zlib.crc32(vector.tobytes()) % _FOLDS for vector in vectors[noise].round(3) + 0.0]
    scores = _fit_relevance(model, _Sentences(vectors, truth[row], fold, signal, noise))
    observations = observe_sentences(tf.constant(scores), sentences, rarity)
    return Pool(text, truth, len(clean.text), *map(batch.which.with_values, (observations, is_noise)))


def _fit_relevance(model: IntentClassifier, sentences: _Sentences) -> np.ndarray:
    """Fits the model's relevance by logistic regression, and gives each sentence's score out of fold.

    The actor trains on those. A sentence that was fitted scores more clearly than a new one will, and the
    actor would learn to trust the scores too much.
    """
    vectors, truth, fold, signal, noise = sentences
    similarity = np.zeros(len(fold), np.float32)
    for number in range(_FOLDS):
        others = signal & (fold != number)
        means = class_means(vectors[others], truth[others], len(model.classes))
        similarity[fold == number] = (vectors[fold == number] @ means.T).max(1)
    # Noise repeats itself, and a sketch of few words leaves most columns empty.
    distinct = np.unique(vectors @ np.linspace(1, 2, vectors.shape[1], dtype=np.float32), return_index=True)[
        1
    ]
    noise = noise & np.isin(np.arange(len(fold)), distinct)
    used = np.append(vectors.any(0), True)
    scale = _SIMILARITY_WEIGHT / max(float(np.sqrt(vectors.var(0).sum())), 0.1)
    inputs = np.concatenate([vectors[:, used[:-1]], scale * similarity[:, None]], 1)

    def fitted(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and bias, with the signal and the noise among these rows weighing the same."""
        rows = rows & (signal | noise)
        counts = np.bincount(signal[rows], minlength=2)
        if not counts.all():
            return np.zeros((inputs.shape[1], 1), np.float32), np.zeros(1, np.float32)
        weights = (_CLASS_WEIGHT / counts)[signal[rows].astype(int)]
        kernel, bias = fit_logistic(inputs[rows], signal[rows], weights, _INVERSE_PENALTY)
        return np.diff(kernel), np.diff(bias)

    scores = np.zeros(len(fold), np.float32)
    for number in range(_FOLDS):
        kernel, bias = fitted(fold != number)
        scores[fold == number] = inputs[fold == number] @ kernel[:, 0] + bias
    kernel = np.zeros((len(used), 1), np.float32)
    kernel[used], bias = fitted(fold >= 0)
    kernel[-1] *= scale
    model.context.relevance.set_weights([kernel, bias])
    return scores
