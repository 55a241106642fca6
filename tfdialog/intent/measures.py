"""An intent model's predictions on held-out texts, its calibration on them, and the worth of its masks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.data.records import Dialog
from tfdialog.errors import InputError
from tfdialog.intent.answers import Scores, decide, fit_evidence
from tfdialog.intent.keep_mask import Rollout
from tfdialog.intent.model import IntentClassifier
from tfdialog.nn.abstention import Threshold, choose_threshold
from tfdialog.progress import say
from tfdialog.reports.classification import class_numbers, fit_temperature
from tfdialog.text.datasets import text_dataset

TEXTS_AT_ONCE = 512

_MOST_ABLATED = 1000  # texts on which a model with an encoder is run with other masks than its own

Reward = Callable[[Rollout, tf.Tensor, tf.Tensor], tf.Tensor]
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
            begin, end = self.begin[word], self.end[word]
            pieces += [(text[done:begin], False), (text[begin:end], True)]
            done = end
        return [*pieces, (text[done:], False)]

    def most_kept_words(self, count: int) -> dict[int, list[str]]:
        """For each class, the words most often kept in its texts, discounted by how often others keep them.

        A word that a class keeps k times, of n in all, scores `k * k / n`.
        """
        classes, words = np.repeat(self.truth, self.lengths)[self.keep].tolist(), self.tokens[self.keep]
        everywhere = Counter(words)
        scores: dict[int, dict[str, float]] = defaultdict(dict)
        for (number, word), times in Counter(zip(classes, words, strict=True)).items():
            scores[number][word.decode()] = times * times / everywhere[word]
        return {number: sorted(words, key=lambda w: -words[w])[:count] for number, words in scores.items()}


class Evaluator:
    """Runs a model over `text_dataset` batches. Its graphs are traced once, and follow the weights."""

    def __init__(self, model: IntentClassifier, reward: Reward | None = None) -> None:
        self.model, self._reward = model, reward
        strings, numbers, flags = (tf.TensorSpec([None], dtype) for dtype in (tf.string, tf.int64, tf.bool))
        self._predict = tf.function(self._predict_graph, input_signature=[strings, numbers], autograph=False)
        self._score = tf.function(self._score_graph, input_signature=[strings, flags], autograph=False)

    def predict(
        self, batches: Iterable[tuple[tf.Tensor, tf.Tensor]], unlabelled: bool = False
    ) -> Predictions:
        """Predicts the texts that have a label or, if asked, all. A renamed class is known by both names."""
        parts, label_of = [], self.model.label_of
        for text, given in batches:
            names = map(bytes.decode, given.numpy())
            label = np.array([label_of.get(name) or name for name in names], object)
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

    def calibrate(self, held_out: Predictions) -> Threshold:
        """Fits the model's calibration, for the coverage or precision that its `answers` ask for."""
        model, scores, wanted = self.model, held_out.scores, self.model.answers
        temperature = fit_temperature(held_out.truth, scores.logits)
        model.calibration = fit_evidence(scores, temperature, model.measures_distance)
        answers = self.answers(scores)
        uncertainty = answers["vacuity"] + answers["dissonance"]
        found = choose_threshold(uncertainty, held_out.right, wanted.coverage, wanted.precision)
        model.calibration = msgspec.structs.replace(model.calibration, max_uncertainty=found.max_uncertainty)
        if found.warning:
            say(f"warning: {found.warning}")
        return found

    def mask_figures(self, found: Predictions) -> dict[str, float]:
        """The accuracy with every word, without the kept words, and without as many random ones.

        An encoder is slow, so with one the last two are measured on an even sample of about 1,000 texts.
        """
        texts = np.arange(len(found.text))
        row = np.repeat(texts, found.lengths)
        shuffled = found.keep[np.lexsort([np.random.default_rng(0).random(len(row)), row])]
        sample = texts[:: 1 if self.model.encoder is None else max(len(texts) // _MOST_ABLATED, 1)]

        def accuracy(keep: np.ndarray, rows: np.ndarray) -> float:
            parts = np.array_split(rows, len(rows) // TEXTS_AT_ONCE + 1)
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

    def _predict_graph(self, text: tf.Tensor, truth: tf.Tensor) -> tuple[Scores | tf.Tensor, ...]:
        words, rollout, scores = self.model.infer(text)
        reward = self._reward(rollout, scores.logits, truth) if self._reward else tf.zeros(tf.shape(text))
        by_word = (words.tokens, words.begin, words.end, rollout.in_text_order(rollout.keep))
        return scores, reward, rollout.packing.lengths, *(ragged.values for ragged in by_word)

    def _score_graph(self, text: tf.Tensor, keep: tf.Tensor) -> tf.Tensor:
        """The class numbers [N] that the model answers when `keep` [W] stands in the policy's place."""
        model, batch = self.model, self.model.read(text)
        return tf.argmax(
            model.scores(batch, keep, model.critic.blend(model.head_logits(batch, keep))).logits, 1
        )


def in_order(dialogs: Sequence[Dialog]) -> tf.data.Dataset:
    """The batches in which an `Evaluator` reads a part of a corpus."""
    return text_dataset(dialogs, batch_size=TEXTS_AT_ONCE, shuffle=False)
