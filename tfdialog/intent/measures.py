"""An intent model's predictions on held-out texts, and what they say of its masks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfdialog.errors import InputError
from tfdialog.intent import rollouts
from tfdialog.intent.answers import decide
from tfdialog.intent.inference import Scores, infer, score_kept
from tfdialog.intent.model import IntentClassifier
from tfdialog.reports.classification import class_numbers

_TEXTS_AT_ONCE = 512
_MOST_ABLATED = 1000  # texts on which a model with an encoder is run with other masks than its own

Reward = Callable[[rollouts.Rollout, tf.Tensor, tf.Tensor], tf.Tensor]
"""From a rollout, the answers' logits [N, K] and the class numbers [N], to rewards [N]."""


class Predictions(NamedTuple):
    """What the model made of N texts with W words in all, in the texts' order."""

    text: np.ndarray
    label: np.ndarray
    truth: np.ndarray
    """[N]: the labels' numbers, -1 for one that the model lacks."""
    scores: Scores
    reward: np.ndarray
    lengths: np.ndarray
    tokens: np.ndarray
    """[W]"""
    begin: np.ndarray
    end: np.ndarray
    keep: np.ndarray

    @property
    def guess(self) -> np.ndarray:
        return self.scores.logits.argmax(1)

    @property
    def right(self) -> np.ndarray:
        return self.guess == self.truth

    @property
    def kept_fraction(self) -> float:
        return float(self.keep.sum() / max(len(self.keep), 1))

    def pieces(self, row: int) -> list[tuple[str, bool]]:
        """A text in pieces, each with whether it is a kept word."""
        text, first = self.text[row].decode(errors="replace"), self.lengths[:row].sum()
        pieces, done = [], 0
        for word in first + np.flatnonzero(self.keep[first : first + self.lengths[row]]):
            pieces += [
                (text[done : self.begin[word]], False),
                (text[self.begin[word] : self.end[word]], True),
            ]
            done = self.end[word]
        return [*pieces, (text[done:], False)]


class Evaluator:
    """Runs a model over `text_dataset` batches. Its graphs are traced once, and follow the weights."""

    def __init__(self, model: IntentClassifier, reward: Reward | None = None) -> None:
        self.model, self._reward = model, reward
        strings, numbers, flags = (tf.TensorSpec([None], dtype) for dtype in (tf.string, tf.int64, tf.bool))
        self._predict = tf.function(self._predicted, input_signature=[strings, numbers], autograph=False)
        self._score = tf.function(self._scored, input_signature=[strings, flags], autograph=False)

    def predict(
        self, batches: Iterable[tuple[tf.Tensor, tf.Tensor]], unlabelled: bool = False
    ) -> Predictions:
        """Predicts the texts that have a label or, if asked, all. A renamed class is known by both names."""
        parts, label_of = [], self.model.label_of
        for text, given in batches:
            label = np.array(
                [label_of.get(name) or name for name in map(bytes.decode, given.numpy())], object
            )
            chosen = (label != "") | unlabelled
            text, label = text.numpy()[chosen], label[chosen]
            truth = class_numbers(label, self.model.labels)
            parts.append((text, label, truth, *self._predict(tf.constant(text, tf.string), truth)))
        if not any(len(part[0]) for part in parts):
            raise InputError("None of the texts has a label, so there is nothing to measure.")
        return Predictions(*tf.nest.map_structure(lambda *pieces: np.concatenate(pieces), *parts))

    def answers(self, scores: Scores) -> dict[str, np.ndarray]:
        """The numbers of the answers, under the model's present calibration."""
        found = decide(scores, self.model.base_rate, self.model.calibration)
        return {name: value.numpy() for name, value in found.items()}

    def mask_figures(self, found: Predictions) -> dict[str, float]:
        """The accuracy with every word, without the kept words, and without as many random ones.

        An encoder is slow, so with one the last two are measured on an even sample of about 1,000 texts.
        """
        texts = np.arange(len(found.text))
        row = np.repeat(texts, found.lengths)
        shuffled = found.keep[np.lexsort([np.random.default_rng(0).random(len(row)), row])]
        sample = texts[:: 1 if self.model.encoder is None else max(len(texts) // _MOST_ABLATED, 1)]

        def accuracy(keep: np.ndarray, rows: np.ndarray) -> float:
            parts = np.array_split(rows, len(rows) // _TEXTS_AT_ONCE + 1)
            guesses = [self._score(found.text[part], keep[np.isin(row, part)]) for part in parts]
            return float((np.concatenate(guesses) == found.truth[rows]).mean())

        masked = np.bincount(row, ~found.keep, len(texts)) > 0
        right_if_whole = found.right[~masked].sum()
        if masked.any():
            right_if_whole += accuracy(np.ones_like(found.keep), texts[masked]) * masked.sum()
        return {
            "accuracy_keeping_all": round(right_if_whole) / len(texts),
            "accuracy_deleting_kept": accuracy(~found.keep, sample),
            "accuracy_deleting_random": accuracy(~shuffled, sample),
        }

    def _predicted(self, text: tf.Tensor, truth: tf.Tensor) -> tuple[Scores | tf.Tensor, ...]:
        batch, rollout, scores = infer(self.model, text)
        reward = self._reward(rollout, scores.logits, truth) if self._reward else tf.zeros(tf.shape(text))
        by_word = (
            batch.words.tokens,
            batch.words.begin,
            batch.words.end,
            rollout.in_text_order(rollout.keep),
        )
        return scores, reward, rollout.packing.lengths, *(ragged.values for ragged in by_word)

    def _scored(self, text: tf.Tensor, keep: tf.Tensor) -> tf.Tensor:
        return tf.argmax(score_kept(self.model, rollouts.read(self.model, text), keep).logits, 1)


def most_kept_words(found: Predictions, count: int) -> dict[int, list[str]]:
    """For each class, the words most often kept in its texts, discounted by how often others keep them.

    A word that a class keeps k times, of n in all, scores `k * k / n`.
    """
    classes, words = np.repeat(found.truth, found.lengths)[found.keep].tolist(), found.tokens[found.keep]
    everywhere = Counter(words)
    scores: dict[int, dict[str, float]] = defaultdict(dict)
    for (number, word), times in Counter(zip(classes, words, strict=True)).items():
        scores[number][word.decode()] = times * times / everywhere[word]
    return {number: sorted(words, key=lambda w: -words[w])[:count] for number, words in scores.items()}
