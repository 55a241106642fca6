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
from scipy import optimize, special

from tfdialog.intent.labels import FOLDS, Labelled, assign_folds, first_rows
from tfdialog.intent.linear import class_means, fit_logistic
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.sentences import OBSERVATIONS, observe_sentences, place_features, split_sentences
from tfdialog.intent.targets import members
from tfdialog.progress import say
from tfdialog.text.mail import Place

_MOST_CLEAN = 3000
_WRAPPED = 600
_MOST_BYTES = 200_000  # of the clean texts, all of whose sentences are encoded
_TEXT_CHARACTERS = 800  # the policy trains on the start of a longer text
_SIMILARITY_WEIGHT = 2.0  # a larger input needs a smaller weight, which is penalised less
_INVERSE_PENALTY = 3.0
_CLASS_WEIGHT = 500.0  # the signal and the noise each weigh as much as this many examples
_PLACE_PENALTY = 1e-3  # on the squares of the places' weights
_FORWARDED, _RULED, _WITH_HISTORY = 0.15, 0.1, 0.35  # shares of the e-mails


class Wrapped(NamedTuple):
    """An e-mail, of which `text[begin:end]` is the original text. Other texts may follow `history`."""

    text: str
    begin: int
    end: int
    history: int


def wrap(text: str, corpus: Sequence[str], rng: random.Random) -> Wrapped:
    """`text` as an e-mail. It may be forwarded, stand below a rule, or quote texts of the `corpus`."""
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
    after += some("signature", (0, 0, 1, 2))
    if (shape := rng.random()) < _FORWARDED:
        before = [
            *some("greeting", (0, 0, 1)),
            phrase("note"),
            *some("name", (0, 1)),
            phrase("forward"),
            *before,
        ]
    elif shape < _FORWARDED + _RULED:
        before += [*some("field", (0, 1, 2, 3)), phrase("rule")]
    opening = "".join(f"{line}\n" for line in before)
    mail = "\n".join([opening + text, *after])
    history = f"\n{phrase('quotation')}" if rng.random() < _WITH_HISTORY else ""
    return Wrapped(mail + history, len(opening), len(opening) + len(text), len(mail))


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
    word_logits: tf.RaggedTensor | None = None
    """[N, words, K]: what the texts' vectors add to the logits, from `Head.word_logits`."""

    def draw(self, size: int, noise: float, rng: np.random.Generator) -> tuple[tf.Tensor, ...]:
        """A batch with this share of wrapped texts: texts, truth, and the three arrays by word."""
        wrapped = round(size * noise) if self.clean < len(self.text) else 0
        rows = rng.integers(self.clean, size=size)
        rows[:wrapped] = rng.integers(self.clean, len(self.text), size=wrapped) if wrapped else []
        texts = tf.constant(self.text[rows]), tf.constant(self.truth[rows], tf.int32)
        by_word = (self.observations, self.is_noise, self.word_logits)
        blanks = (tf.zeros([0, OBSERVATIONS]), tf.zeros([0], tf.bool), tf.zeros([0, 0]))
        return *texts, *(
            b if a is None else tf.gather(a, rows).values for a, b in zip(by_word, blanks, strict=True)
        )


def wrapped_copies(data: Labelled, count: int, seed: int) -> tuple[Labelled, np.ndarray]:
    """`count` random texts as e-mails, and the three offsets of each, [count, 3]."""
    rng = random.Random(seed)
    corpus = [text.decode(errors="replace") for text in data.text]
    rows = [rng.randrange(len(corpus)) for _ in range(count)]
    mails = [wrap(corpus[row], corpus, rng) for row in rows]
    text = np.array([mail.text.encode() for mail in mails], object)
    spans = np.array([mail[1:] for mail in mails], int).reshape(-1, 3)
    return Labelled(text, data.truth[rows]), spans


def make_pool(model: IntentClassifier, data: Labelled, seed: int) -> Pool:
    """Computes all that is frozen while the policy trains, once for each text.

    If the actor sees sentences, it also wraps some texts and fits the model's sentence relevance to them.
    """
    if not (model.sees_sentences or model.classifier.vector_gain):
        return Pool(*data, len(data.text))
    clean = data.take(np.random.default_rng(seed).permutation(len(data.text))[:_MOST_CLEAN])
    starts = [text.decode(errors="replace")[:_TEXT_CHARACTERS].encode() for text in clean.text]
    clean = Labelled(np.array(starts, object), clean.truth)
    clean = clean.take(first_rows(clean.text, _MOST_BYTES // (4 if data.are_long else 1)))
    count = min(_WRAPPED, len(clean.text)) if data.are_long else _WRAPPED
    wrapped, spans = wrapped_copies(clean, count * model.sees_sentences, seed)
    text, truth = clean.plus(wrapped)
    spans = np.concatenate([np.tile([0, 2**31 - 1, 2**31 - 1], (len(clean.text), 1)), spans])

    batch = model.reader.read(tf.constant(text))
    sentences = split_sentences(batch.words)
    begin, (first, last, history) = (
        batch.words.begin.values.numpy(),
        spans[batch.which.value_rowids().numpy()].T,
    )
    is_noise = (begin < first) | (begin >= last)
    say(f"reading {len(sentences.row):,} sentences for the policy")
    vectors = model.classifier.text_vectors(batch, sentences.of_word, tf.size(sentences.row)).numpy()
    pool = Pool(text, truth, len(clean.text))
    if model.classifier.vector_gain:
        logits = model.classifier.word_logits(batch, sentences.of_word, vectors)
        pool = pool._replace(word_logits=batch.which.with_values(logits))
    if not model.sees_sentences:
        return pool
    row, of_word = sentences.row.numpy(), sentences.of_word.numpy()
    signal, is_request = row < len(clean.text), np.bincount(of_word, ~is_noise) > 0
    noise = ~is_request & (np.bincount(of_word, begin >= history) == 0)

    # A text shares its fold with its wrapped copies, and a sentence of noise with its repeats.
    originals = [t.decode(errors="replace")[a:b].encode() for t, (a, b, _) in zip(text, spans, strict=True)]
    fold = assign_folds(Labelled(np.array(originals, object), truth), seed)[row]
    repeats = np.array([b"%d" % zlib.crc32(vector.tobytes()) for vector in vectors[noise].round(3) + 0.0])
    fold[noise] = assign_folds(Labelled(repeats, np.zeros(len(repeats))), seed)
    scores, agrees, weights = _fit_relevance(vectors, truth[row], len(model.classes), fold, signal, noise)
    model.context.relevance.set_weights(weights)
    # What a training text itself quotes is worth keeping where it points to that text's class.
    is_request &= ~signal | agrees | (sentences.place.numpy() < Place.QUOTED)
    places = _fit_places(place_features(tf.constant(scores), sentences).numpy(), scores, is_request)
    model.context.place_weights = places
    observations = observe_sentences(tf.constant(scores), sentences, places, model.tf_idf.word_idf(batch))
    return pool._replace(
        observations=batch.which.with_values(observations), is_noise=batch.which.with_values(is_noise)
    )


def _fit_places(features: np.ndarray, scores: np.ndarray, is_request: np.ndarray) -> tuple[float, ...]:
    """The weights with which `scores + features @ weights` best give the log-odds of `is_request` [S]."""

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = scores + features @ weights
        value = np.sum(np.logaddexp(0, logits) - is_request * logits) + _PLACE_PENALTY * weights @ weights
        return value, (special.expit(logits) - is_request) @ features + 2 * _PLACE_PENALTY * weights

    return tuple(optimize.minimize(loss, np.zeros(features.shape[1]), jac=True).x.tolist())


def _fit_relevance(
    vectors: np.ndarray,
    truth: np.ndarray,
    classes: int,
    fold: np.ndarray,
    signal: np.ndarray,
    noise: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The relevance of S sentences, whether a class mean of their text is their nearest, and the regression.

    A clean text's sentences are `signal` [S], and a wrapper's own ones are `noise` [S]. The first two results
    are out of fold, since a sentence that was fitted scores more clearly than a new one will.
    """
    similarity, nearest = np.zeros(len(fold), np.float32), np.zeros(len(fold), int)
    for number in range(FOLDS):
        others = signal & (fold != number)
        means = class_means(vectors[others], truth[others], classes)
        cosines = vectors[fold == number] @ means.T
        similarity[fold == number], nearest[fold == number] = cosines.max(1), cosines.argmax(1)
    # Noise repeats itself, so only the first of the sentences with one projection counts.
    projections = vectors @ np.linspace(1, 2, vectors.shape[1], dtype=np.float32)
    noise = noise & np.isin(np.arange(len(fold)), np.unique(projections, return_index=True)[1])
    used = np.append(vectors.any(0), True)  # the TF-IDF of few words leaves most columns empty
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
    for number in range(FOLDS):
        kernel, bias = fitted(fold != number)
        scores[fold == number] = inputs[fold == number] @ kernel[:, 0] + bias
    kernel = np.zeros((len(used), 1), np.float32)
    kernel[used], bias = fitted(fold >= 0)
    kernel[-1] *= scale
    return scores, members(truth, classes)[nearest, np.arange(len(fold))] > 0, [kernel, bias]
