"""What an intent model fits to its whole training data at once, before the LSTM's gradient steps."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse
from sklearn.svm import LinearSVC

from tfdialog.errors import InputError
from tfdialog.intent import losses, rollouts
from tfdialog.intent.critic import vote_scale
from tfdialog.intent.distance import rarity
from tfdialog.intent.inference import kept_vectors
from tfdialog.nn.packing import pack
from tfdialog.text.words import is_blank, repair

if TYPE_CHECKING:
    from tfdialog.intent.network import IntentNetwork

MOST_TEXTS = 50_000

_PASSES_OF_ENDLESS = 20  # a repeating dataset has shown all its texts long before this many passes
_TEXTS_AT_ONCE = 2048
_PAIR_WEIGHT = 0.5
_FEATURE_SCALE = 0.3  # gives a text's features about unit length, which the SVM's usual C of 1 assumes
_MARGIN_GAIN = 8.0  # turns the SVM's margins into logits


class Labelled(NamedTuple):
    """Texts [N] as bytes, and their class numbers [N]."""

    text: np.ndarray
    truth: np.ndarray

    def take(self, rows: np.ndarray) -> Labelled:
        return Labelled(self.text[rows], self.truth[rows])

    def distinct(self) -> Labelled:
        """Without the copies that a repeating dataset gives."""
        rows = {pair: row for row, pair in enumerate(zip(*self, strict=True))}
        return self.take(np.array(list(rows.values())))


def labelled_texts(
    model: IntentNetwork, batches: Iterable[tuple[tf.Tensor, tf.Tensor]], most: int = MOST_TEXTS
) -> Labelled:
    """About `most` texts that have words and a known label. They are sorted, so shuffling changes nothing."""
    pairs: list[tuple[bytes, int]] = []
    numbers = {label.encode(): number for number, label in enumerate(model.labels)}
    endless = isinstance(batches, tf.data.Dataset) and batches.cardinality() == tf.data.INFINITE_CARDINALITY
    distinct: set[bytes] = set()
    for text, label in batches:
        worded = ~is_blank(repair(text)).numpy()
        rows = zip(text.numpy()[worded], label.numpy()[worded], strict=True)
        pairs += [(text, numbers[label]) for text, label in rows if label in numbers]
        distinct.update(text.numpy() if endless else ())
        if len(pairs) >= (min(most, _PASSES_OF_ENDLESS * len(distinct)) if endless else most):
            break
    if not pairs:
        raise InputError("No text of the dataset has both words and one of the model's labels.")
    texts, truth = np.array(sorted(pairs), object).T
    return Labelled(texts, truth.astype(np.int64))


def example_weights(model: IntentNetwork, truth: np.ndarray) -> np.ndarray:
    return (model.class_weights * losses.balancing_weights(model))[truth]


def adapt_words(model: IntentNetwork, data: Labelled) -> None:
    """Counts how rare each key is, starts untrained votes from an SVM, and takes the sketches' means."""
    parts = np.array_split(data.text, len(data.text) // _TEXTS_AT_ONCE + 1)
    batches = [rollouts.read(model, tf.constant(part, tf.string)) for part in parts]
    features = sparse.vstack([_vote_features(model, batch) for batch in batches], "csr")
    frequencies = np.bincount(features.indices, minlength=features.shape[1])
    if model.settings.distance:
        model.sketch.adapt(frequencies[: model.features.table.shape[0]], len(data.text))
    votes = model.features.table.numpy()[:, model.features.dim :]
    if model.settings.svm and votes.size and not votes.any() and len(set(data.truth)) > 1:
        _start_votes(model, features, frequencies, data.truth)
    if model.settings.distance and model.encoder is None:
        vectors = [sparse.csr_array(kept_vectors(model, batch)[0].numpy()) for batch in batches]
        model.class_means.adapt(sparse.vstack(vectors), data.truth)


def _vote_features(model: IntentNetwork, batch: rollouts.TextBatch) -> sparse.csr_array:
    """The matrix [N, keys + pair rows] whose product with the vote tables is the votes' logits."""
    keys, lengths = batch.features.keys, batch.which.row_lengths().numpy()
    known, texts, words = keys.row.numpy() > 0, len(lengths), len(batch.distinct)
    entries = keys.weight.numpy()[known], (keys.word.numpy()[known], keys.row.numpy()[known])
    row = batch.which.value_rowids().numpy()
    counts = sparse.csr_array((np.ones(len(row)), (row, batch.which.values.numpy())), (texts, words))
    features = counts @ sparse.csr_array(entries, (words, model.features.table.shape[0]))
    if model.pairs is not None:
        packing = pack(lengths)
        listed = tf.gather(batch.features.listed, packing.take(batch.which))
        pair, known = (part.numpy() for part in model.pairs.rows(listed, tf.ones(len(row), bool), packing))
        entries = np.ones(known.sum()), (packing.row.numpy()[known], pair[known])
        features = sparse.hstack([features, sparse.csr_array(entries, (texts, model.pairs.table.shape[0]))])
    return sparse.csr_array(features.multiply(vote_scale(lengths.astype(np.float32)).numpy()[:, None]))


def _start_votes(
    model: IntentNetwork, features: sparse.csr_array, frequencies: np.ndarray, truth: np.ndarray
) -> None:
    """Fits a linear SVM to the features, weighted by the root of their rarity, and writes it as votes."""
    keys, used = model.features.table.shape[0], np.flatnonzero(frequencies)
    scale = _FEATURE_SCALE * np.sqrt(rarity(frequencies[used], len(truth)))
    scale[used >= keys] *= _PAIR_WEIGHT
    if not len(used):
        return
    inputs = sparse.csr_matrix(features[:, used].multiply(scale))
    inputs.indices, inputs.indptr = inputs.indices.astype(np.int32), inputs.indptr.astype(np.int32)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of many classes, or of not converging: steps follow
        svm = LinearSVC(dual=True, tol=1e-2, random_state=0)
        svm.fit(inputs, truth, sample_weight=example_weights(model, truth))
    weights, bias = svm.coef_, svm.intercept_
    if len(svm.classes_) == 2:
        weights, bias = np.concatenate([-weights, weights]) / 2, np.concatenate([-bias, bias]) / 2
    votes = np.zeros((len(frequencies), len(model.classes)), np.float32)
    votes[np.ix_(used, svm.classes_)] = _MARGIN_GAIN * (weights * scale).T
    biases = np.full(
        len(model.classes), -_MARGIN_GAIN, np.float32
    )  # a class with no texts is never voted for
    biases[svm.classes_] = _MARGIN_GAIN * bias

    table = model.features.table
    table.assign(np.concatenate([table.numpy()[:, : model.features.dim], votes[:keys]], 1))
    model.critic.vote_bias.assign(biases)
    if model.pairs is not None:
        model.pairs.table.assign(votes[keys:])
