"""An intent model's predictions on held-out texts, and the worth of its masks."""

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from tfdialog.data.records import Dialog
from tfdialog.errors import InputError
from tfdialog.intent.answers import Scores, decide
from tfdialog.intent.calibration import HeldOut
from tfdialog.intent.folds import Folds
from tfdialog.intent.gains import fit_gains, input_figures
from tfdialog.intent.keep_mask import Rollout
from tfdialog.intent.labels import Labelled, batch_rows, by_label, first_rows
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.rewards import reward_inputs
from tfdialog.intent.sentences import passes_filter
from tfdialog.nn.abstention import least_precision
from tfdialog.progress import track
from tfdialog.reports.classification import class_numbers
from tfdialog.text.datasets import text_dataset

TEXTS_AT_ONCE = 512

_MOST_ABLATED_BYTES = 80_000  # of the texts that a model with an encoder reads again without their kept words
_MOST_TEXTS_FOR_GAINS = 5000

Reward = Callable[[Rollout, tf.Tensor, tf.Tensor], dict[str, tf.Tensor]]
"""From a rollout, its words' shares of the logits [P, K] and the class numbers [N], to named figures [N]."""


class Predictions(NamedTuple):
    """What the model made of N texts with W words in all, in the texts' order."""

    text: np.ndarray
    label: np.ndarray
    truth: np.ndarray
    """[N]: the labels' numbers, -1 for one that the model lacks."""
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
    means: Mapping[str, float] = {}
    """The means of what the evaluator's `Reward` gave."""

    @property
    def guess(self) -> np.ndarray:
        return self.scores.logits.argmax(1)

    @property
    def right(self) -> np.ndarray:
        return self.guess == self.truth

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
        return taken._replace(scores=scores, class_logits=self.class_logits[rows])

    def with_scores(self, by_class: Scores, model: IntentClassifier) -> "Predictions":
        scores = Scores(*map(np.asarray, model.relabelled(by_class)))
        return self._replace(scores=scores, class_logits=by_class.logits)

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
        strings, numbers, flags = (tf.TensorSpec([None], dtype) for dtype in (tf.string, tf.int64, tf.bool))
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
        label = np.array([self.model.label_of.get(name) or name for name in map(bytes.decode, given)], object)
        fold = self._folds.of(text) if self._folds and out_of_fold else np.full(len(text), -1)
        chosen = (label != "") | unlabelled
        if not chosen.any():
            raise InputError("None of the texts has a label, so there is nothing to measure.")
        text, label, fold = text[chosen], label[chosen], fold[chosen]
        self.model.classifier.encoded.forget()
        parts = [self._choose(text[rows]) for rows in batch_rows(text, len(self.model.classes))]
        words: Iterable[Any] = map(np.concatenate, zip(*parts, strict=True))
        is_outside = np.isin(label, [self.model.out_of_scope, *self.model.outside_classes]) & (label != "")
        found = Predictions(text, label, class_numbers(label, self.model.labels), is_outside, fold, *words)
        return self.rescored(found, found.keep)

    def rescored(self, found: Predictions, keep: np.ndarray, rows: np.ndarray | None = None) -> Predictions:
        """The predictions for some `rows` of `found`, or for all, when the words `keep` [W] are kept."""
        found = found._replace(keep=keep)
        found = found if rows is None else found.take(rows)
        kept, parts, order = np.split(found.keep, np.cumsum(found.lengths)[:-1]), [], []
        jobs = [(number, np.flatnonzero(found.fold == number)) for number in np.unique(found.fold)]
        for number, own in jobs:
            with self._weights_of(number):
                batches = [own[part] for part in batch_rows(found.text[own], len(self.model.classes))]
                for part in track(batches, "judging held-out texts"):
                    flags = np.concatenate([kept[row] for row in part])
                    parts.append(self._score(found.text[part], flags, found.truth[part]))
            order += batches
        places = np.argsort(np.concatenate(order))
        scores, reward = tf.nest.map_structure(lambda *pieces: np.concatenate(pieces)[places], *parts)
        means = {name: float(values.mean()) for name, values in reward.items()}
        return found.with_scores(scores, self.model)._replace(means=means)

    def answers(self, scores: Scores) -> dict[str, np.ndarray]:
        """The numbers of the answers, under the model's present calibration."""
        found = decide(scores, self.model.base_rate, self.model.calibration)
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
        batch = self.model.read(text)
        observed = self.model.observe(text, batch)
        rollout, words = self.model.roll_out(batch, observed), batch.words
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

    def _score_graph(self, text: tf.Tensor, keep: tf.Tensor, truth: tf.Tensor) -> tuple[Scores, Any]:
        """The scores by class and the rewards, when `keep` [W] stands in the policy's place."""
        model, batch = self.model, self.model.read(text)
        rollout = model.follow(batch, keep)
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
        self._logits: list[dict[str, tf.Tensor]] = []
        self._truth: list[np.ndarray] = []
        strings = tf.TensorSpec([None], tf.string)
        self._read = tf.function(self._graph, input_signature=[strings], autograph=False)

    def add(self, held_out: Labelled) -> None:
        """Reads texts with the model's present weights."""
        held_out = held_out.take(
            np.arange(len(held_out.text))[:: len(held_out.text) // _MOST_TEXTS_FOR_GAINS + 1]
        )
        self._model.classifier.encoded.forget()
        for rows in batch_rows(held_out.text, len(self._model.classes)):
            self._logits.append(self._read(held_out.text[rows]))
            self._truth.append(held_out.truth[rows])

    def fit_gains(self) -> dict[str, float]:
        """Gives the model the gains that suit the texts, and returns what each input is worth on them."""
        if not self._truth or len(self._logits[0]) < 2:
            return {}
        logits = tf.nest.map_structure(lambda *pieces: np.concatenate(pieces), *self._logits)
        truth = np.concatenate(self._truth)
        self._model.set_gains(gains := fit_gains(logits, truth))
        return input_figures(logits, truth, gains)

    def _graph(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        model, batch = self._model, self._model.read(text)
        rollout = model.follow(batch, tf.ones_like(batch.which.values, tf.bool))
        inputs = model.classifier.read_out(batch, rollout).inputs
        return {name: by_label(logits, model.label_of) for name, logits in inputs.items()}


def answer_figures(
    found: Predictions, answers: Mapping[str, np.ndarray], off_topic: Mapping[str, np.ndarray] | None = None
) -> dict[str, Any]:
    """What the model's answers and abstentions come to. To abstain is right on a row that is out of scope.

    `off_topic` are the answers to a data set's own part of such rows, which count only towards their figures.
    """
    answered, is_outside = ~answers["abstain"], found.is_outside
    count, right = int(answered.sum()), int((found.right & answered).sum())
    figures = {
        "coverage": float(answered.mean()),
        "precision": right / count if count else None,
        "precision_low": least_precision(right, count) if count else None,
        "accuracy_with_abstention": float(np.where(answered, found.right, is_outside).mean()),
    }
    if is_outside.any():
        figures["out_of_scope_examples"] = int(is_outside.sum())
        truth, guess = np.where(is_outside, -2, found.truth), np.where(answered, found.guess, -2)
        figures["mcc"] = float(matthews_corrcoef(truth, guess)) if len({*truth, *guess}) > 1 else 0.0
    if off_topic:
        answers = {name: np.append(answers[name], off_topic[name]) for name in ("abstain", "vacuity")}
        is_outside = np.append(is_outside, np.ones_like(off_topic["abstain"]))
    if is_outside.any():
        figures["out_of_scope_recall"] = float(answers["abstain"][is_outside].mean())
        if not is_outside.all():
            figures["out_of_scope_auroc"] = float(roc_auc_score(is_outside, answers["vacuity"]))
    return figures


def in_order(dialogs: Sequence[Dialog]) -> tf.data.Dataset:
    """The batches in which an `Evaluator` reads a part of a corpus."""
    return text_dataset(dialogs, batch_size=TEXTS_AT_ONCE, shuffle=False)
