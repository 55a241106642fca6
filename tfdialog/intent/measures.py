"""An intent model's predictions on held-out texts, and the worth of its masks."""

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.data.records import NO_LABEL, Dialog, split_labels
from tfdialog.errors import InputError
from tfdialog.intent.answers import Scores, decide, guesses
from tfdialog.intent.calibration import HeldOut
from tfdialog.intent.folds import Folds
from tfdialog.intent.gains import Logits, fit_gains, input_figures
from tfdialog.intent.keep_mask import Rollout
from tfdialog.intent.labels import Labelled, batch_rows, by_label, first_rows
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.requests import LEAST_EVIDENCE
from tfdialog.intent.rewards import reward_inputs
from tfdialog.intent.sentences import passes_filter, split_sentences
from tfdialog.intent.settings import Calibration
from tfdialog.intent.targets import is_right, truth_of, values_of
from tfdialog.progress import track
from tfdialog.text.datasets import text_dataset

TEXTS_AT_ONCE = 512

_MOST_ABLATED_BYTES = 80_000  # of the texts that a model with an encoder reads again without their kept words
_MOST_TEXTS_FOR_GAINS = 5000

Reward = Callable[[Rollout, tf.Tensor, tf.Tensor], dict[str, tf.Tensor]]
"""From a rollout, its words' shares of the logits [P, K] and the truth, to named figures [N]."""


class Predictions(NamedTuple):
    """What the model made of N texts with W words in all, in the texts' order."""

    text: np.ndarray
    label: np.ndarray
    truth: np.ndarray
    """In either form of `targets`."""
    is_outside: np.ndarray
    """[N]: whether the text is out of scope."""
    fold: np.ndarray
    """[N]: the fold whose model scored the text, or -1 for the finished model."""
    lengths: np.ndarray
    tokens: np.ndarray
    """[W]"""
    begin: np.ndarray
    end: np.ndarray
    keep: np.ndarray
    passes_filter: np.ndarray
    """[W]: what a plain filter of sentences would keep in the policy's place."""
    scores: Scores = Scores(*[None] * len(Scores._fields))
    class_logits: np.ndarray = np.empty(0)
    """[N, classes]: the logits before any class was renamed or dropped."""
    calibration: Calibration = Calibration()
    """What turns the scores into guesses."""
    means: Mapping[str, float] = {}
    """The means of what the evaluator's `Reward` gave."""

    @property
    def guess(self) -> np.ndarray:
        return guesses(self.scores, self.calibration, self.truth.ndim == 2)

    @property
    def right(self) -> np.ndarray:
        return is_right(self.guess, self.truth)

    @property
    def kept_fraction(self) -> float:
        return float(self.keep.sum() / max(len(self.keep), 1))

    @property
    def held_out(self) -> HeldOut:
        return HeldOut(self.scores, self.truth, self.is_outside)

    def take(self, rows: np.ndarray) -> "Predictions":
        """Some texts, in rising order."""
        words = np.isin(np.repeat(np.arange(len(self.text)), self.lengths), rows)
        by_text = (self.text, self.label, self.truth, self.is_outside, self.fold, self.lengths)
        by_word = (self.tokens, self.begin, self.end, self.keep, self.passes_filter)
        taken = Predictions(*(column[rows] for column in by_text), *(column[words] for column in by_word))
        if self.scores.logits is None:
            return taken
        scores = Scores(*(column[rows] for column in self.scores))
        return taken._replace(
            scores=scores, class_logits=self.class_logits[rows], calibration=self.calibration
        )

    def with_scores(self, by_class: Scores, model: IntentClassifier) -> "Predictions":
        scores = Scores(*map(np.asarray, model.relabelled(by_class)))
        return self._replace(scores=scores, class_logits=by_class.logits, calibration=model.calibration)

    def guessed(self, labels: Sequence[str]) -> np.ndarray:
        """The best guesses [N] as values of `join_labels`, as `label` holds the true ones."""
        return values_of(self.guess, labels)

    def pieces(self, row: int) -> list[tuple[str, bool]]:
        """A text in pieces, each with whether it is a kept word."""
        text, first = self.text[row].decode(errors="replace"), self.lengths[:row].sum()
        pieces, done = [], 0
        for word in first + np.flatnonzero(self.keep[first : first + self.lengths[row]]):
            begin, end = self.begin[word], self.end[word]
            pieces += [(text[done:begin], False), (text[begin:end], True)]
            done = end
        return [*pieces, (text[done:], False)]

    def most_kept_words(self, count: int) -> dict[str, list[str]]:
        """For each class, the words most often kept in its texts, discounted by how often others keep them.

        A word that a class keeps k times, of n in all, scores `k * k / n`.
        """
        values, words = np.repeat(self.label, self.lengths)[self.keep], self.tokens[self.keep]
        uses = Counter(
            (label, word) for value, word in zip(values, words, strict=True) for label in split_labels(value)
        )
        everywhere = Counter(words)
        scores: dict[str, dict[str, float]] = defaultdict(dict)
        for (label, word), times in uses.items():
            scores[label][word.decode()] = times * times / everywhere[word]
        return {label: sorted(words, key=lambda w: -words[w])[:count] for label, words in scores.items()}


class Evaluator:
    """Runs a model over `text_dataset` batches. Its graphs are traced once, and follow the weights.

    The model's policy always chooses the words. With `folds`, a training text's kept words are then scored by
    the fold's model that did not learn it.
    """

    def __init__(
        self, model: IntentClassifier, folds: Folds | None = None, reward: Reward | None = None
    ) -> None:
        if reward is None and list(model.classifier.gains) == ["lstm"]:  # the paper's model
            reward = functools.partial(reward_inputs, model)
        self.model, self._folds, self._reward = model, folds, reward
        strings, flags = tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.bool)
        numbers = tf.TensorSpec([None, None] if model.multi_label else [None], tf.int64)
        cosines = tf.TensorSpec([None, len(model.labels)])
        self._weigh = tf.function(
            self._weigh_graph, input_signature=[strings, flags, cosines], autograph=False
        )
        self._choose = tf.function(self._choose_graph, input_signature=[strings], autograph=False)
        self._score = tf.function(
            self._score_graph, input_signature=[strings, flags, numbers], autograph=False
        )

    def predict(
        self, batches: Iterable[tuple[Any, Any]], unlabelled: bool = False, out_of_fold: bool = False
    ) -> Predictions:
        """Predicts the texts that have a label or, if asked, all. A renamed class is known by both names.

        With `out_of_fold`, a text that a fold held out is scored by that fold's model.
        """
        text, given = (np.concatenate(column) for column in zip(*batches, strict=True))
        label = np.array([self.model.answered_as(value) for value in map(bytes.decode, given)], object)
        fold = self._folds.of(text) if self._folds and out_of_fold else np.full(len(text), -1)
        chosen = (label != "") | unlabelled
        if not chosen.any():
            raise InputError("None of the texts has a label, so there is nothing to measure.")
        text, label, fold = text[chosen], label[chosen], fold[chosen]
        self.model.classifier.encoded.forget()
        parts = [self._choose(text[rows]) for rows in batch_rows(text, len(self.model.classes))]
        words: Iterable[Any] = map(np.concatenate, zip(*parts, strict=True))
        is_outside = np.isin(label, [self.model.out_of_scope, *self.model.outside_classes]) & (label != "")
        is_outside |= (label == NO_LABEL) & (not self.model.multi_label)
        truth = truth_of(label, self.model.labels, self.model.multi_label)
        found = Predictions(text, label, truth, is_outside, fold, *words)
        return self.rescored(found, found.keep)

    def rescored(self, found: Predictions, keep: np.ndarray, rows: np.ndarray | None = None) -> Predictions:
        """The predictions for some `rows` of `found`, or for all, when the words `keep` [W] are kept."""
        found = found._replace(keep=keep)
        found = found if rows is None else found.take(rows)
        scores, reward = self._by_fold(
            found, lambda rows, kept: self._score(found.text[rows], kept, found.truth[rows].astype(np.int64))
        )
        means = {name: float(values.mean()) for name, values in reward.items()}
        return found.with_scores(scores, self.model)._replace(means=means)

    def look_for_requests(self, calibration: Calibration) -> None:
        """Gives the model this calibration, with the search for two requests turned on if it is wanted."""
        answers = self.model.answers
        looks = answers.max_false_alarms and not self.model.multi_label and calibration.typical_chance
        looks = looks and (answers.coverage < 1 or answers.precision)
        self.model.calibration = msgspec.structs.replace(
            calibration, request_threshold=LEAST_EVIDENCE if looks else 0.0
        )

    def with_requests(self, found: Predictions) -> Predictions:
        """The predictions with their evidence of two requests, if the model looks for them."""
        if not self.model.calibration.request_threshold:
            return found
        requests = self._by_fold(
            found, lambda rows, kept: self._weigh(found.text[rows], kept, found.scores.similarities[rows])
        )
        return found._replace(scores=found.scores._replace(requests=requests))

    def _by_fold(self, found: Predictions, read: Callable[[np.ndarray, np.ndarray], Any]) -> Any:
        """What `read(rows, their words' flags)` gives for all texts, each under the weights of its fold."""
        kept, parts, order = np.split(found.keep, np.cumsum(found.lengths)[:-1]), [], []
        for number in np.unique(found.fold):
            own = np.flatnonzero(found.fold == number)
            with self._weights_of(number):
                batches = [own[part] for part in batch_rows(found.text[own], len(self.model.classes))]
                for part in track(batches, "judging held-out texts"):
                    parts.append(read(part, np.concatenate([kept[row] for row in part])))
            order += batches
        places = np.argsort(np.concatenate(order))
        return tf.nest.map_structure(lambda *pieces: np.concatenate(pieces)[places], *parts)

    def answers(self, scores: Scores) -> dict[str, np.ndarray]:
        """The numbers of the answers, under the model's present calibration."""
        found = decide(scores, self.model.base_rate, self.model.calibration, self.model.multi_label)
        return {name: value.numpy() for name, value in found.items()}

    def mask_figures(self, found: Predictions) -> dict[str, float]:
        """The accuracy with every word, without the kept words, and without as many random ones.

        An encoder is slow, so with one the last two are measured on a sample of the texts.
        """
        rng, row = np.random.default_rng(0), np.repeat(np.arange(len(found.text)), found.lengths)
        shuffled = found.keep[np.lexsort([rng.random(len(row)), row])]
        sample = None
        if self.model.encoder is not None and not found.keep.all():
            order = rng.permutation(len(found.text))
            sample = np.sort(order[first_rows(found.text[order], _MOST_ABLATED_BYTES)])
        right_if_whole = found.right
        if len(masked := np.unique(row[~found.keep])):
            right_if_whole[masked] = self.rescored(found, np.ones_like(found.keep), masked).right
        return self._uncertainties(found) | {
            "accuracy_keeping_all": float(right_if_whole.mean()),
            "accuracy_deleting_kept": float(self.rescored(found, ~found.keep, sample).right.mean()),
            "accuracy_deleting_random": float(self.rescored(found, ~shuffled, sample).right.mean()),
        }

    def _uncertainties(self, found: Predictions) -> dict[str, float]:
        """For the paper's model, the mean uncertainties after each word, which its certainty term rewards."""
        means = self.rescored(found, found.keep).means if self._reward else {}
        return {f"word_{name}": means[name] for name in ("vacuity", "dissonance") if name in means}

    @contextlib.contextmanager
    def _weights_of(self, fold: int) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._folds and fold >= 0:
                stack.callback(self.model.classifier.encoded.forget)
                stack.enter_context(self._folds.in_place_of(self.model.fitted_weights(), fold))
                self.model.classifier.encoded.forget()
            yield

    def _choose_graph(self, text: tf.Tensor) -> tuple[tf.Tensor, ...]:
        batch = self.model.reader.read(text)
        observed = (
            self.model.reader.observe(batch, split_sentences(batch.words))
            if self.model.sees_sentences
            else None
        )
        rollout, words = self.model.reader.roll_out(batch, observed), batch.words
        keep = rollout.in_text_order(rollout.keep).values
        passes = tf.ones_like(keep) if observed is None else passes_filter(observed)
        return (
            rollout.packing.lengths,
            words.tokens.values,
            words.begin.values,
            words.end.values,
            keep,
            passes,
        )

    def _weigh_graph(self, text: tf.Tensor, keep: tf.Tensor, similarities: tf.Tensor) -> tf.Tensor:
        batch = self.model.reader.read(text)
        return self.model.requests(batch, keep, split_sentences(batch.words), similarities)

    def _score_graph(self, text: tf.Tensor, keep: tf.Tensor, truth: tf.Tensor) -> tuple[Scores, Any]:
        """The scores by class and the rewards, when `keep` [W] stands in the policy's place."""
        model, batch = self.model, self.model.reader.read(text)
        rollout = model.reader.follow(batch, keep)
        readout = model.classifier.read_out(batch, rollout)
        if self._reward is None:
            return readout.scores, {}
        return readout.scores, self._reward(
            rollout, model.classifier.exact_shares(batch, rollout, readout), truth
        )


class InputLogits:
    """Collects the logits of each of the head's inputs for held-out texts, with every word kept."""

    def __init__(self, model: IntentClassifier) -> None:
        self._model = model
        self._parts: list[tuple[Logits, np.ndarray]] = []
        strings = tf.TensorSpec([None], tf.string)
        self._read = tf.function(self._graph, input_signature=[strings], autograph=False)

    def read(self, texts: Labelled, most: int = _MOST_TEXTS_FOR_GAINS) -> tuple[Logits, np.ndarray]:
        """The logits under the model's present weights, and the truth, of at `most` so many texts."""
        texts = texts.take(np.arange(len(texts.text))[:: len(texts.text) // most + 1])
        self._model.classifier.encoded.forget()
        batches = batch_rows(texts.text, len(self._model.classes))
        return _joined([(self._read(texts.text[rows]), texts.truth[rows]) for rows in batches])

    def add(self, held_out: Labelled) -> tuple[Logits, np.ndarray]:
        """Reads one text or more, to which the gains will be fitted."""
        self._parts.append(self.read(held_out))
        return self._parts[-1]

    def fit_gains(self) -> dict[str, float]:
        """Gives the model the gains that suit the texts, and returns what each input is worth on them."""
        if not self._parts or (len(self._parts[0][0]) < 2 and not self._model.multi_label):
            return {}
        logits, truth = _joined(self._parts)
        self._model.set_gains(gains := fit_gains(logits, truth))
        return input_figures(logits, truth, gains)

    def _graph(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        model, batch = self._model, self._model.reader.read(text)
        rollout = model.reader.follow(batch, tf.ones_like(batch.which.values, tf.bool))
        inputs = model.classifier.read_out(batch, rollout).inputs
        return {name: by_label(logits, model.label_of) for name, logits in inputs.items()}


def _joined(parts: Sequence[Any]) -> Any:
    return tf.nest.map_structure(lambda *pieces: np.concatenate(pieces), *parts)


def in_order(dialogs: Sequence[Dialog]) -> tf.data.Dataset:
    """The batches in which an `Evaluator` reads a part of a corpus."""
    return text_dataset(dialogs, batch_size=TEXTS_AT_ONCE, shuffle=False)
