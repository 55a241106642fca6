"""Training the part of an intent model that rests on a pretrained encoder: the encoder and its head."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

from tfdialog.errors import RunFailure
from tfdialog.intent.gains import least_loss
from tfdialog.intent.labels import Labelled, as_words, assign_folds, batch_rows, first_rows, named_examples
from tfdialog.intent.linear import (
    MOST_CLASSES,
    ClassMeans,
    LabelNames,
    Neighbours,
    class_means,
    fit_each_label,
    fit_logistic,
)
from tfdialog.intent.sentences import kept_texts
from tfdialog.intent.settings import ClassifierSettings
from tfdialog.intent.targets import main_class, members, only, present_classes
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.encoder.turn_vectors import TurnVectors
from tfdialog.nn.optimizer import AdamWithSparseAdagrad, reset_optimizer
from tfdialog.nn.summaries import is_logging, log_scalars
from tfdialog.progress import Progress, say, track
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.words import as_tensor

OPENING_WORDS = 36
"""The head also reads the vector of a long text's first words, where its subject line stands."""

_INVERSE_PENALTY = 20.0
_MEAN_GAIN = 20.0
_NAME_GAIN = 5.0  # of several labels, each has this many times the cosine to its name in its logit
_ABSENT_LOGIT = 6.0

_BATCH_TEXTS = 32
_BATCH_PIECES = 2048  # bounds the memory that a batch of long texts takes
_MOST_TEXTS_READ = 30_000  # over all epochs, unless one epoch has more
_DROPPED_PIECES = 0.15
_COSINE_SCALE = 12.0
_WARM_UP = 0.1
_LOGGED_BYTES = 8000  # of the held-out texts that are read after each epoch, for the logs

_NEIGHBOURS = 10
_FROM_NEIGHBOURS = 0.8
_ROUNDS = 20
_LABEL_WEIGHT = 3.0
_LEFT_OUT = 0.1


class Encoded(NamedTuple):
    """Vectors [N, D] of texts, and their truth."""

    vectors: np.ndarray
    truth: np.ndarray


@dataclasses.dataclass
class EncoderTrainer:
    """Fits a model's encoder, `head`, `means`, `neighbours` and `names` in place, each time anew.

    Attributes:
        class_weights: [K]: they weigh the texts.
        backlog: Unlabelled texts, from which the head learns by the labels that spread to them.
        tunes: Whether the encoder is tuned. If this is None, the first `fit` finds out whether that pays.
    """

    tokenizer: Tokenizer
    vectors: TurnVectors
    head: keras.layers.Dense
    means: ClassMeans
    neighbours: Neighbours | None
    names: LabelNames | None
    classes: Sequence[str]
    class_weights: np.ndarray
    settings: ClassifierSettings
    backlog: Sequence[str]
    tunes: bool | None

    def __post_init__(self) -> None:
        self._encoder = cast(PretrainedEncoder, self.vectors.encoder)
        changing = [self.means.means, *(tuned_weights(self._encoder) if self.tunes is not False else ())]
        self._start = [(weight, weight.numpy()) for weight in changing]

    def encode(self, text: np.ndarray, opening: bool = False) -> np.ndarray:
        """The encoder's vectors [N, D] of texts, or of their openings."""
        batches = track(batch_rows(text), "encoding texts")
        parts = [self.vectors(self._as_read(text[rows], opening)).numpy() for rows in batches]
        return np.concatenate([np.zeros((0, self._encoder.width), np.float32), *parts])

    def fit(self, data: Labelled, check: Labelled | None = None, phase: str = "encoder") -> None:
        """Fits them all to `data`. Held-out texts, `check` or else a fold of `data`, judge the tuning.

        The tuning is logged as `phase`.
        """
        if self.tunes is None and check is None:
            held_out = assign_folds(data, 0) == 0
            if not held_out.all():
                rest = data.take(~held_out)
                self.fit(rest, data.take(held_out).answerable_after(rest), "encoder_trial")
        if self.tunes is not None or check is None or not len(check.text):
            self.tunes = bool(self.tunes)
            self._fit(data, self.tunes, check, phase)
        else:
            losses = []
            for tunes in (False, True):
                self._fit(data, tunes, check, phase)
                logits = np.nan_to_num(self.head(self.encode(check.text)).numpy())
                losses.append(least_loss(logits, check.truth))
            frozen, tuned = losses
            self.tunes = bool(tuned < frozen)
            if not self.tunes:
                say("tuning the encoder did not help on held-out texts, so it stays frozen")
                self._fit(data, False)
        if self.backlog:
            self._learn_from_backlog(data)

    def _fit(
        self, data: Labelled, tunes: bool, check: Labelled | None = None, phase: str = "encoder"
    ) -> None:
        for weight, value in self._start:
            weight.assign(value)
        self.vectors.forget()
        vectors = self.encode(data.text)
        names = self.named_classes(Encoded(vectors, data.truth))
        self.means.adapt(vectors, data.truth)
        if tunes:
            text, truth = data.plus(names)
            log = functools.partial(self._log_epoch, phase, check)
            self._tuner.tune(self._as_read(text).numpy(), self._targets(truth), self.means.means.numpy(), log)
            self.vectors.forget()
            if not np.isfinite(vectors := self.encode(data.text)).all():
                raise RunFailure(
                    "Tuning left the encoder's vectors not finite. Try a lower model.encoder_rate."
                )
            self.means.adapt(vectors, data.truth)
        # A warm start may hold classes that these texts lack. Each is then represented by its mean.
        means = self.means.means.numpy()
        absent = np.repeat(np.setdiff1d(np.flatnonzero(means.any(1)), present_classes(data.truth)), 3)
        stand_ins = Encoded(means[absent], only(absent, data.truth))
        self._examples = [Encoded(vectors, data.truth), Encoded(self.encode(names.text), names.truth)]
        self._examples.append(stand_ins)
        if self.neighbours:
            self.neighbours.adapt(
                np.concatenate([vectors, stand_ins.vectors[::3]]),
                np.concatenate([data.truth, stand_ins.truth[::3]]),
            )
        if self.names:
            self.names.adapt(list(map(as_words, self.classes)), self.encode)
        if data.are_long:
            self._examples.append(Encoded(self.encode(data.text, opening=True), data.truth))
        self.head.set_weights(self.fit_head(self._examples))

    def _targets(self, truth: np.ndarray) -> sparse.csr_array:
        return members(truth, len(self.classes)).T.multiply(self.class_weights).tocsr()

    def _log_epoch(self, phase: str, check: Labelled | None, epoch: int, train: dict[str, float]) -> None:
        validation = {}
        if check and len(check.text) and is_logging():
            order = np.random.default_rng(0).permutation(len(check.text))
            sample = check.take(order[first_rows(check.text[order], _LOGGED_BYTES)])
            self.vectors.forget()
            targets = self._targets(sample.truth).toarray().astype(np.float32)
            validation = self._tuner.figures(self.vectors(self._as_read(sample.text)), targets)
        log_scalars(phase, epoch, train, validation)

    def _learn_from_backlog(self, data: Labelled) -> None:
        backlog = self.encode(as_tensor(self.backlog).numpy())
        guesses = tf.nn.softmax(self.head(backlog)).numpy()
        rows, truth = spread_labels(self._examples[0].vectors, data.truth, backlog, guesses)
        self.head.set_weights(self.fit_head([*self._examples, Encoded(backlog[rows], truth)]))

    @functools.cached_property
    def _tuner(self) -> "EncoderTuner":
        return EncoderTuner(self._encoder, len(self.classes), self.settings)

    def fit_head(self, examples: Sequence[Encoded]) -> list[np.ndarray]:
        """The head's kernel [D, K] and bias [K]. A class that has no example is never the answer."""
        vectors, truth = (np.concatenate(parts) for parts in zip(*examples, strict=True))
        classes, present = len(self.classes), present_classes(truth)
        kernel, bias = np.zeros((vectors.shape[1], classes), np.float32), np.full(classes, -30, np.float32)
        # A class that only an earlier model learned counts once, which would give it a great weight.
        weights = np.minimum(self.class_weights, 5.0)
        regression = functools.partial(fit_logistic, vectors, inverse_penalty=_INVERSE_PENALTY)
        if self.names and len(present) <= MOST_CLASSES:
            kernel, bias = fit_each_label(regression, truth, weights, len(kernel), _ABSENT_LOGIT)
            named = _NAME_GAIN * self.names.vectors.numpy()[:, 0].T
            kernel, bias = kernel + named, bias - vectors.mean(0) @ named
        elif 1 < len(present) <= MOST_CLASSES:
            kernel[:, present], bias[present] = regression(truth, weights[truth])
        else:
            kernel, bias[present] = _MEAN_GAIN * class_means(vectors, truth, classes).T, 0
        return [kernel, bias]

    def named_classes(self, texts: Encoded) -> Labelled:
        """The class names that can serve as examples, such as `card_arrival` as "card arrival".

        A name counts as words if it has letters and the encoder puts it near its own class's texts.
        """
        names = named_examples(self.classes, texts.truth)
        similarities = self.encode(names.text) @ class_means(*texts, len(self.classes)).T
        own = np.take_along_axis(similarities, main_class(names.truth)[:, None], 1)
        return names.take((similarities > own).sum(1) <= len(self.classes) // 10)

    def _as_read(self, text: np.ndarray, opening: bool = False) -> tf.Tensor:
        """Texts as the encoder gets them when every word is kept: repaired, cut and evenly spaced."""
        words = self.tokenizer.split(text)
        return kept_texts(words, True, OPENING_WORDS) if opening else kept_texts(words, True)


def tuned_weights(encoder: PretrainedEncoder) -> list[keras.Variable]:
    """All of an encoder's weights but the table of its word pieces, which tuning leaves as it is."""
    return [weight for weight in encoder.weights if weight is not encoder.backbone.token_embedding.embeddings]


def cosine_loss(vectors: tf.Tensor, centres: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """`-sum over k of target_k * log softmax(12 * cos(vector, centre_k))`, for unit vectors [N, D]. [N]"""
    logits = _COSINE_SCALE * tf.matmul(vectors, tf.math.l2_normalize(centres, 1), transpose_b=True)
    return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), 1)


class EncoderTuner:
    """Trains an encoder's transformer layers by `cosine_loss`. Its step is traced once for all folds."""

    def __init__(self, encoder: PretrainedEncoder, classes: int, settings: ClassifierSettings) -> None:
        self._encoder, self._settings = encoder, settings
        self._centres = keras.Variable(np.zeros((classes, encoder.width), np.float32))
        self._trained = [self._centres, *tuned_weights(encoder)]
        self._optimizer = AdamWithSparseAdagrad(settings.encoder_rate, global_clipnorm=5.0)
        self._optimizer.build(self._trained)
        signature = [tf.RaggedTensorSpec([None, None], tf.int32), tf.TensorSpec([None, classes])]
        self._step = tf.function(self._step_graph, input_signature=signature, autograph=False)
        self._split = tf.function(encoder.split, input_signature=[tf.TensorSpec([None], tf.string)])

    def tune(
        self,
        text: np.ndarray,
        targets: sparse.csr_array,
        means: np.ndarray,
        after_epoch: Callable[[int, dict[str, float]], None],
    ) -> None:
        """`targets` [N, K] weigh each text's labels. The loss's centres start from the `means` [K, D].

        The step size rises to `encoder_rate` over the first tenth of the steps, and then falls to zero.
        `after_epoch` gets each epoch's number and mean `figures`, and first 0 and none.
        """
        pieces = [np.array(row, np.int32) for row in self._split(text)[0].to_list()]
        rng = np.random.default_rng(keras.random.randint((), 0, 2**31 - 1).numpy())
        count = min(self._settings.encoder_epochs, max(_MOST_TEXTS_READ // len(pieces), 1))
        epochs = [list(_epoch(pieces, self._encoder.prompt_pieces, rng)) for _ in range(count)]
        self._centres.assign(means)
        reset_optimizer(self._optimizer)
        after_epoch(done := 0, {})
        with Progress("tuning the encoder", steps := sum(map(len, epochs))) as progress:
            for epoch, batches in enumerate(epochs, 1):
                mean = {"loss": 0.0, "accuracy": 0.0}
                for rows, ids in batches:
                    share = min((done + 1) / _WARM_UP, (steps - done) / (1 - _WARM_UP), steps) / steps
                    self._optimizer.learning_rate = self._settings.encoder_rate * share
                    ragged = tf.RaggedTensor.from_row_lengths(
                        np.concatenate(ids), np.array(list(map(len, ids)))
                    )
                    found = self._step(ragged, targets[rows].toarray().astype(np.float32))
                    mean = {name: mean[name] + float(found[name]) * len(rows) / len(pieces) for name in mean}
                    done += 1
                    progress.advance(note=f"loss {found['loss']:.3f}")
                after_epoch(epoch, mean)

    def figures(self, vectors: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        """The mean loss of vectors [N, D], and the share of them whose nearest centre is a true label's."""
        cosines = tf.matmul(vectors, tf.math.l2_normalize(self._centres, 1), transpose_b=True)
        right = tf.gather(targets, tf.argmax(cosines, 1), batch_dims=1) > 0
        loss = tf.reduce_mean(cosine_loss(vectors, self._centres, targets))
        return {"loss": loss, "accuracy": tf.reduce_mean(tf.cast(right, tf.float32))}

    def _step_graph(self, ids: tf.RaggedTensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        variables = [weight.value for weight in self._trained]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            vectors = self._encoder.pool(*self._encoder.marked(ids))
            loss = tf.reduce_sum(cosine_loss(vectors, self._centres, targets)) / _BATCH_TEXTS
        figures = self.figures(vectors, targets)
        gradients = zip(tape.gradient(loss, variables), self._trained, strict=True)
        self._optimizer.apply_gradients([pair for pair in gradients if pair[0] is not None])
        return figures


def _epoch(
    pieces: list[np.ndarray], prompt: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Batches in random order: their rows, and those texts' piece ids, of which some are dropped.

    A batch holds texts of about one length, since padding would else be most of the work. The first
    `prompt` pieces of a text are never dropped.
    """
    kept = [ids[(rng.random(len(ids)) >= _DROPPED_PIECES) | (np.arange(len(ids)) < prompt)] for ids in pieces]
    kept = [some if len(some) > prompt else ids for some, ids in zip(kept, pieces, strict=True)]
    lengths = np.array([len(ids) + 2 for ids in kept])
    order = np.argsort(-lengths * np.exp(rng.normal(0, 0.12, len(kept))))
    batches, start = [], 0
    while start < len(order):
        size = min(_BATCH_TEXTS, math.ceil(_BATCH_PIECES / lengths[order[start]]))
        batches.append(order[start : start + size])
        start += size
    for number in rng.permutation(len(batches)):
        yield batches[number], [kept[row] for row in batches[number]]


def spread_labels(
    labelled: np.ndarray, truth: np.ndarray, unlabelled: np.ndarray, guesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The unlabelled rows that are worth learning from, and the class number that each one gets.

    This is label spreading (Zhou et al. 2004). Each round is `F = 0.8 * S F + 0.2 * Y`, where S is the
    normalised graph of nearest neighbours and Y holds the labels and the classifier's guesses. The tenth of
    the rows whose classes stay least clear is left out.

    Args:
        labelled: Unit vectors [N, D].
        truth: Their class numbers [N].
        unlabelled: Unit vectors [M, D].
        guesses: A classifier's probabilities for those, [M, K].
    """
    vectors = np.concatenate([labelled, unlabelled])
    graph = sparse.csr_array(kneighbors_graph(vectors, min(_NEIGHBOURS, len(vectors) - 1), metric="cosine"))
    graph = graph + graph.T
    scale = sparse.diags_array(1 / np.sqrt(graph.sum(1)))
    graph = (scale @ graph @ scale).astype(np.float32)
    start = np.concatenate([_LABEL_WEIGHT * np.eye(guesses.shape[1], dtype=np.float32)[truth], guesses])
    spread = start
    for _ in range(_ROUNDS):
        spread = _FROM_NEIGHBOURS * (graph @ spread) + (1 - _FROM_NEIGHBOURS) * start
    spread = spread[len(labelled) :]
    clarity = spread.max(1) / spread.sum(1)
    rows = np.flatnonzero(clarity >= np.quantile(clarity, _LEFT_OUT))
    return rows, spread[rows].argmax(1)
