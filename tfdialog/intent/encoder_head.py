"""Fitting the part of an intent model that reads a pretrained encoder's vectors."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tensorflow as tf

from tfdialog.intent.adapting import Labelled, example_weights
from tfdialog.intent.distance import class_means
from tfdialog.intent.encoder_tuning import tune_encoder
from tfdialog.intent.label_spreading import spread_labels
from tfdialog.intent.linear import fit_logistic
from tfdialog.intent.sentences import join_words
from tfdialog.progress import track
from tfdialog.text.words import as_tensor

if TYPE_CHECKING:
    from tfdialog.intent.network import IntentNetwork

_INVERSE_PENALTY = 20.0
_MOST_FITTED_CLASSES = 500  # with more, logistic regression takes too long and the class means stand in
_MEAN_GAIN = 20.0
_TEXTS_AT_ONCE = 1024


class Encoded(NamedTuple):
    """Vectors [N, D] of texts, and their class numbers [N]."""

    vectors: np.ndarray
    truth: np.ndarray


def encode(model: IntentNetwork, text: np.ndarray) -> np.ndarray:
    """The encoder's vectors [N, D] of whole texts."""
    parts = np.array_split(text, len(text) // _TEXTS_AT_ONCE + 1)
    shown = track(parts, "batches encoded") if len(parts) > 2 else parts
    return np.concatenate([model.encoder.encode(_as_read(model, part))[0].numpy() for part in shown])


def adapt_encoder(
    model: IntentNetwork, data: Labelled, frozen: np.ndarray | None = None, unlabelled: Sequence[str] = ()
) -> None:
    """Tunes the encoder, unless it is to stay frozen, and fits the head and the class means to its vectors.

    `frozen` are the texts' vectors before tuning, if the caller has them. The head also learns from
    `unlabelled` texts, by the labels that spread to them.
    """
    vectors = encode(model, data.text) if frozen is None else frozen
    names = named_classes(model, Encoded(vectors, data.truth))
    if model.settings.encoder_epochs:
        model.class_means.adapt(vectors, data.truth)
        text, truth = (np.concatenate(pair) for pair in zip(data, names, strict=True))
        tune_encoder(
            model.encoder,
            _as_read(model, text).numpy(),
            truth,
            example_weights(model, truth),
            model.class_means.means.numpy(),
            model.settings.encoder_epochs,
            model.settings.encoder_rate,
        )
        vectors = encode(model, data.text)
    model.class_means.adapt(vectors, data.truth)
    # A warm start may hold classes that these texts lack. Each is then represented by its mean.
    means = model.class_means.means.numpy()
    absent = np.repeat(np.setdiff1d(np.flatnonzero(means.any(1)), data.truth), 3)
    examples = [Encoded(vectors, data.truth), Encoded(encode(model, names.text), names.truth)]
    examples.append(Encoded(means[absent], absent))
    model.head.set_weights(fit_head(model, examples))
    if unlabelled:
        backlog = encode(model, as_tensor(unlabelled).numpy())
        logits = model.head(backlog).numpy()
        rows, truth = spread_labels(vectors, data.truth, backlog, tf.nn.softmax(logits).numpy())
        kernel, bias = fit_head(model, [*examples, Encoded(backlog[rows], truth)])
        # Its own guesses make the head surer than it has reason to be, and the folds' calibration would not
        # suit it. So its logits keep the spread that they had.
        scale = logits.std(1).mean() / (backlog @ kernel + bias).std(1).mean()
        model.head.set_weights([scale * kernel, scale * bias])


def fit_head(model: IntentNetwork, examples: Sequence[Encoded]) -> list[np.ndarray]:
    """The head's kernel [D, K] and bias [K]. A class that has no example is never the answer."""
    vectors, truth = (np.concatenate(parts) for parts in zip(*examples, strict=True))
    classes, present = len(model.classes), np.unique(truth)
    kernel, bias = np.zeros((vectors.shape[1], classes), np.float32), np.full(classes, -30, np.float32)
    if 1 < len(present) <= _MOST_FITTED_CLASSES:
        # A class that only an earlier model learned counts once, which would give it a great weight.
        weights = np.minimum(example_weights(model, truth), 5.0)
        kernel[:, present], bias[present] = fit_logistic(vectors, truth, weights, _INVERSE_PENALTY)
    else:
        kernel, bias[present] = _MEAN_GAIN * class_means(vectors, truth, classes).T, 0
    return [kernel, bias]


def named_classes(model: IntentNetwork, texts: Encoded) -> Labelled:
    """The class names that can serve as examples, such as `card_arrival` as "card arrival".

    A name counts as words if it has letters and the encoder puts it near its own class's texts.
    """
    spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).strip().lower() for name in model.classes)
    text = np.array([name.encode() for name in spaced], object)
    similarities = encode(model, text) @ class_means(*texts, len(text)).T
    nearer = (similarities > similarities.diagonal()[:, None]).sum(1)
    worded = [bool(re.search(r"[^\W\d]{2}", name.decode())) for name in text]
    chosen = np.flatnonzero((nearer <= len(text) // 10) & worded)
    return Labelled(text[chosen], chosen)


def _as_read(model: IntentNetwork, text: np.ndarray) -> tf.Tensor:
    """Texts as the encoder gets them when every word is kept: repaired, cut and evenly spaced."""
    words = model.tokenizer.split(as_tensor(text))
    return join_words(words, tf.cast(words.written.value_rowids(), tf.int32), len(text))
