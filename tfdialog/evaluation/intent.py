"""An intent model's pass over held-out texts, and what the pass says of its masks."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfdialog.errors import InputError
from tfdialog.evaluation.classification import class_numbers
from tfdialog.models.intent import IntentClassifier
from tfdialog.models.intent_answers import familiarity, verdict


class Observed(NamedTuple):
    """What the model made of N texts with P words in all, in the texts' order."""

    text: np.ndarray
    label: np.ndarray
    truth: np.ndarray
    """[N]: class numbers, -1 for a label that the model lacks."""
    logits: np.ndarray
    """[N, K], before calibration."""
    familiarity: np.ndarray
    lengths: np.ndarray
    tokens: np.ndarray
    """[P]"""
    begin: np.ndarray
    end: np.ndarray
    keep: np.ndarray

    @property
    def right(self) -> np.ndarray:
        return self.logits.argmax(1) == self.truth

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


class Observer:
    """Runs a model over `text_dataset` batches. Its graphs are traced once, and follow the weights."""

    def __init__(self, model: IntentClassifier) -> None:
        self.model = model
        strings, flags = tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.bool)
        self._pass = tf.function(self._pass_over, input_signature=[strings], autograph=False)
        self._given = tf.function(self._guess_from, input_signature=[strings, flags], autograph=False)

    def observe(self, batches: Iterable[tuple[tf.Tensor, tf.Tensor]], unlabelled: bool = False) -> Observed:
        """Passes over the texts that have a label or, if asked, over all."""
        parts = []
        for text, label in batches:
            chosen = (label.numpy() != b"") | unlabelled
            text, label = text.numpy()[chosen], label.numpy()[chosen]
            truth = class_numbers(map(bytes.decode, label), self.model.labels)
            parts.append(
                [text, label, truth, *(part.numpy() for part in self._pass(tf.constant(text, tf.string)))]
            )
        if not any(len(part[0]) for part in parts):
            raise InputError("None of the texts has a label, so there is nothing to measure.")
        return Observed(*map(np.concatenate, zip(*parts, strict=True)))

    def verdicts(self, seen: Observed) -> dict[str, np.ndarray]:
        """The numbers of the answers, under the model's present calibration."""
        judge = functools.partial(
            verdict, base_rate=self.model._base_rate, calibration=self.model._calibration
        )
        return {name: value.numpy() for name, value in judge(seen.logits, seen.familiarity).items()}

    def accuracy_with(self, seen: Observed, keep: np.ndarray, rows_at_once: int = 512) -> float:
        """The accuracy when `keep` [P] stands in the policy's place."""
        cuts = np.arange(rows_at_once, len(seen.text), rows_at_once)
        parts = zip(np.split(seen.text, cuts), np.split(keep, np.cumsum(seen.lengths)[cuts - 1]), strict=True)
        return float((np.concatenate([self._given(*part) for part in parts]) == seen.truth).mean())

    def mask_figures(self, seen: Observed) -> dict[str, float]:
        """The accuracy with every word, without the kept words, and without as many random ones."""
        row = np.repeat(np.arange(len(seen.lengths)), seen.lengths)
        shuffled = seen.keep[np.lexsort([np.random.default_rng(0).random(len(row)), row])]
        return {
            "kept_fraction": seen.kept_fraction,
            "accuracy_keeping_all": self.accuracy_with(seen, np.ones_like(seen.keep)),
            "accuracy_deleting_kept": self.accuracy_with(seen, ~seen.keep),
            "accuracy_deleting_random": self.accuracy_with(seen, ~shuffled),
        }

    def _pass_over(self, text: tf.Tensor) -> list[tf.Tensor]:
        reading = self.model._read(text)
        episodes, words = self.model._play(reading), reading.words
        by_word = (words.tokens, words.begin, words.end, episodes.in_text_order(episodes.keep))
        by_text = (self.model._logits(episodes), familiarity(reading), episodes.packing.lengths)
        return [*by_text, *(ragged.values for ragged in by_word)]

    def _guess_from(self, text: tf.Tensor, keep: tf.Tensor) -> tf.Tensor:
        reading = self.model._read(text)
        return tf.argmax(
            self.model.critic.blend(self.model._judges(reading, reading.which.with_values(keep))), 1
        )


def most_kept_words(seen: Observed, count: int) -> dict[int, list[str]]:
    """For each class, the words most often kept in its texts, discounted by how often others keep them.

    A word that a class keeps k times, of n in all, scores `k * k / n`.
    """
    classes, words = np.repeat(seen.truth, seen.lengths)[seen.keep].tolist(), seen.tokens[seen.keep]
    everywhere = Counter(words)
    scores: dict[int, dict[str, float]] = defaultdict(dict)
    for (number, word), times in Counter(zip(classes, words, strict=True)).items():
        scores[number][word.decode()] = times * times / everywhere[word]
    return {number: sorted(found, key=lambda w: -found[w])[:count] for number, found in scores.items()}
