"""Training the part of an intent model that rests on a pretrained encoder: the encoder and its head."""

import dataclasses
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

from tfdialog.intent.labels import Labelled
from tfdialog.intent.linear import MOST_CLASSES, ClassMeans, class_means, fit_logistic
from tfdialog.intent.sentences import join_words
from tfdialog.intent.settings import ClassifierSettings
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.optimizer import AdamWithSparseAdagrad
from tfdialog.progress import Progress, track
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.words import as_tensor

_TEXTS_AT_ONCE = 1024
_INVERSE_PENALTY = 20.0
_MEAN_GAIN = 20.0

_BATCH_TEXTS = 32
_BATCH_PIECES = 2048  # bounds the memory that a batch of long texts takes
_MOST_TEXTS_READ = 30_000  # over all epochs, unless one epoch has more
_DROPPED_PIECES = 0.15
_COSINE_SCALE = 12.0
_WARM_UP = 0.1

_NEIGHBOURS = 10
_FROM_NEIGHBOURS = 0.8
_ROUNDS = 20
_LABEL_WEIGHT = 3.0
_LEFT_OUT = 0.1


class Encoded(NamedTuple):
    """Vectors [N, D] of texts, and their class numbers [N]."""

    vectors: np.ndarray
    truth: np.ndarray


@dataclasses.dataclass(frozen=True)
class EncoderTrainer:
    """Fits a model's `encoder`, its `head` and its `means` in place. `class_weights` [K] weigh the texts."""

    tokenizer: Tokenizer
    encoder: PretrainedEncoder
    head: keras.layers.Dense
    means: ClassMeans
    classes: Sequence[str]
    class_weights: np.ndarray
    settings: ClassifierSettings

    def encode(self, text: np.ndarray) -> np.ndarray:
        """The encoder's vectors [N, D] of whole texts."""
        parts = np.array_split(text, len(text) // _TEXTS_AT_ONCE + 1)
        shown = track(parts, "batches encoded") if len(parts) > 2 else parts
        return np.concatenate([self.encoder.encode(self._as_read(part))[0].numpy() for part in shown])

    def fit(self, data: Labelled, frozen: np.ndarray | None = None, unlabelled: Sequence[str] = ()) -> None:
        """Tunes the encoder, unless it is to stay frozen, and fits the head and the means to its vectors.

        `frozen` are the texts' vectors before tuning, if the caller has them. The head also learns from
        `unlabelled` texts, by the labels that spread to them.
        """
        vectors = self.encode(data.text) if frozen is None else frozen
        names = self.named_classes(Encoded(vectors, data.truth))
        if self.settings.encoder_epochs:
            self.means.adapt(vectors, data.truth)
            text, truth = (np.concatenate(pair) for pair in zip(data, names, strict=True))
            texts, weights = Labelled(self._as_read(text).numpy(), truth), self.class_weights[truth]
            tune_encoder(self.encoder, texts, weights, self.means.means.numpy(), self.settings)
            vectors = self.encode(data.text)
        self.means.adapt(vectors, data.truth)
        # A warm start may hold classes that these texts lack. Each is then represented by its mean.
        means = self.means.means.numpy()
        absent = np.repeat(np.setdiff1d(np.flatnonzero(means.any(1)), data.truth), 3)
        examples = [Encoded(vectors, data.truth), Encoded(self.encode(names.text), names.truth)]
        examples.append(Encoded(means[absent], absent))
        self.head.set_weights(self.fit_head(examples))
        if unlabelled:
            backlog = self.encode(as_tensor(unlabelled).numpy())
            logits = self.head(backlog).numpy()
            rows, truth = spread_labels(vectors, data.truth, backlog, tf.nn.softmax(logits).numpy())
            kernel, bias = self.fit_head([*examples, Encoded(backlog[rows], truth)])
            # Learning from its own guesses makes the head overconfident, so that the folds' calibration would
            # not suit it. Its logits are scaled back to the spread that they had.
            scale = logits.std(1).mean() / (backlog @ kernel + bias).std(1).mean()
            self.head.set_weights([scale * kernel, scale * bias])

    def fit_head(self, examples: Sequence[Encoded]) -> list[np.ndarray]:
        """The head's kernel [D, K] and bias [K]. A class that has no example is never the answer."""
        vectors, truth = (np.concatenate(parts) for parts in zip(*examples, strict=True))
        classes, present = len(self.classes), np.unique(truth)
        kernel, bias = np.zeros((vectors.shape[1], classes), np.float32), np.full(classes, -30, np.float32)
        if 1 < len(present) <= MOST_CLASSES:
            # A class that only an earlier model learned counts once, which would give it a great weight.
            weights = np.minimum(self.class_weights[truth], 5.0)
            kernel[:, present], bias[present] = fit_logistic(vectors, truth, weights, _INVERSE_PENALTY)
        else:
            kernel, bias[present] = _MEAN_GAIN * class_means(vectors, truth, classes).T, 0
        return [kernel, bias]

    def named_classes(self, texts: Encoded) -> Labelled:
        """The class names that can serve as examples, such as `card_arrival` as "card arrival".

        A name counts as words if it has letters and the encoder puts it near its own class's texts.
        """
        spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).strip().lower() for name in self.classes)
        text = np.array([name.encode() for name in spaced], object)
        similarities = self.encode(text) @ class_means(*texts, len(text)).T
        nearer = (similarities > similarities.diagonal()[:, None]).sum(1)
        worded = [bool(re.search(r"[^\W\d]{2}", name.decode())) for name in text]
        chosen = np.flatnonzero((nearer <= len(text) // 10) & worded)
        return Labelled(text[chosen], chosen)

    def _as_read(self, text: np.ndarray) -> tf.Tensor:
        """Texts as the encoder gets them when every word is kept: repaired, cut and evenly spaced."""
        words = self.tokenizer.split(as_tensor(text))
        return join_words(words, tf.cast(words.written.value_rowids(), tf.int32), len(text))


def cosine_loss(vectors: tf.Tensor, centres: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
    """`-log softmax(12 * cos(vector, centre_k))` of the true class, for unit vectors [N, D]. [N]"""
    logits = _COSINE_SCALE * tf.matmul(vectors, tf.math.l2_normalize(centres, 1), transpose_b=True)
    return tf.nn.sparse_softmax_cross_entropy_with_logits(truth, logits)


def tune_encoder(
    encoder: PretrainedEncoder,
    data: Labelled,
    weights: np.ndarray,
    means: np.ndarray,
    settings: ClassifierSettings,
) -> None:
    """Trains the encoder's transformer layers by `cosine_loss`, and leaves its word pieces' table as it is.

    `weights` [N] are those of the texts' losses. The loss's learned centres start from the class `means`
    [K, D]. The step size rises to `encoder_rate` over the first tenth, and then falls to zero.
    """
    (text, truth), learning_rate = data, settings.encoder_rate
    pieces = [np.array(row, np.int32) for row in tf.function(encoder.split)(tf.constant(text))[0].to_list()]
    rng = np.random.default_rng(keras.random.randint((), 0, 2**31 - 1).numpy())
    epochs = min(settings.encoder_epochs, max(_MOST_TEXTS_READ // len(text), 1))
    batches = [batch for _ in range(epochs) for batch in _epoch(pieces, encoder.prompt_pieces, rng)]

    encoder.trainable = True
    table = encoder.backbone.token_embedding.embeddings
    centres = keras.Variable(means)
    trained = [centres, *(weight for weight in encoder.trainable_weights if weight is not table)]
    optimizer = AdamWithSparseAdagrad(learning_rate, global_clipnorm=5.0)
    optimizer.build(trained)
    signature = [tf.RaggedTensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int64)]

    @tf.function(input_signature=signature, autograph=False)
    def step(ids: tf.RaggedTensor, rows: tf.Tensor) -> tf.Tensor:
        variables = [weight.value for weight in trained]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            losses = cosine_loss(encoder.pool(*encoder.marked(ids)), centres, tf.gather(truth, rows))
            loss = tf.reduce_sum(losses * tf.gather(weights.astype(np.float32), rows)) / _BATCH_TEXTS
        gradients = zip(tape.gradient(loss, variables), trained, strict=True)
        optimizer.apply_gradients([pair for pair in gradients if pair[0] is not None])
        return tf.reduce_mean(losses)

    try:
        with Progress("tuning the encoder", len(batches)) as progress:
            for done, (rows, ids) in enumerate(batches):
                rising, falling = (done + 1) / _WARM_UP, (len(batches) - done) / (1 - _WARM_UP)
                optimizer.learning_rate = learning_rate * min(rising, falling, len(batches)) / len(batches)
                lengths = np.array(list(map(len, ids)), np.int64)
                loss = step(tf.RaggedTensor.from_row_lengths(np.concatenate(ids), lengths), rows)
                progress.advance(note=f"loss {loss:.3f}")
    finally:
        encoder.trainable = False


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
