"""The two forms of a text's truth, and what a model's logits say of each.

With single labels, `truth` is the labels' numbers [N], and the logits [N, K] go through a softmax. With
several, it is a 0 or a 1 for each label, [N, K], and each logit goes through a sigmoid. In both forms, -1
marks a text that has a label which the model lacks.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfdialog.data.records import LABEL_JOINER, join_labels, split_labels
from tfdialog.reports.classification import class_numbers


def truth_of(values: Iterable[str], labels: Sequence[str], multi_label: bool) -> np.ndarray:
    """The truth of texts that have these values of `join_labels`."""
    if not multi_label:
        return class_numbers(values, labels)
    named, places = list(map(split_labels, values)), {label: place for place, label in enumerate(labels)}
    truth = np.zeros((len(named), len(labels)), np.int8)
    for row, names in zip(truth, named, strict=True):
        if places.keys() >= set(names):
            row[[places[name] for name in names]] = 1
        else:
            row[:] = -1
    return truth


def truth_in_graph(values: tf.Tensor, labels: Sequence[str], multi_label: bool) -> tf.Tensor:
    """As `truth_of`, for a batch of `text_dataset`. Of several labels, an unknown one is just left out."""
    if not multi_label:
        matches = tf.cast(tf.equal(values[:, None], labels), tf.int32)
        return tf.reduce_sum(matches * tf.range(1, len(labels) + 1), 1) - 1
    names = tf.strings.split(values, LABEL_JOINER).to_tensor()
    return tf.cast(tf.reduce_any(tf.equal(names[:, :, None], labels), 1), tf.int32)


def values_of(truth: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """The values [N] of `join_labels` that a known `truth` stands for."""
    names = np.array(labels, object)
    return (
        names[truth] if truth.ndim == 1 else np.array([join_labels(names[row > 0]) for row in truth], object)
    )


def is_known(truth: np.ndarray) -> np.ndarray:
    """Whether the model has all the labels of each text. [N]"""
    return (truth if truth.ndim == 1 else truth[:, 0]) >= 0


def is_right(guess: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Whether each guess has all of its text's labels and no other. [N]"""
    return guess == truth if truth.ndim == 1 else (guess == truth).all(1)


def members(truth: np.ndarray, classes: int) -> sparse.csr_array:
    """A 1 for each class and each of its texts, [K, N]."""
    rows, numbers = (np.arange(len(truth)), truth) if truth.ndim == 1 else truth.nonzero()
    return sparse.csr_array((np.ones(len(rows), np.float32), (numbers, rows)), (classes, len(truth)))


def present_classes(truth: np.ndarray) -> np.ndarray:
    """The numbers of the classes that have a text."""
    return np.unique(truth if truth.ndim == 1 else truth.nonzero()[1])


def main_class(truth: np.ndarray) -> np.ndarray:
    """One class for each text [N]: the rarest of its labels, or 0 if it has none."""
    return truth if truth.ndim == 1 else (truth / np.maximum(truth.sum(0), 1)).argmax(1)


def only(numbers: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The truth of texts that each have just one class [N], in the form that `like` has."""
    return numbers if like.ndim == 1 else (numbers[:, None] == np.arange(like.shape[1])).astype(like.dtype)


def probabilities(logits: tf.Tensor, multi_label: bool) -> tf.Tensor:
    return tf.sigmoid(logits) if multi_label else tf.nn.softmax(logits)


def for_and_against(logits: tf.Tensor) -> tf.Tensor:
    """A sigmoid's logits [...] as those of a softmax over a label and its absence, [..., 2]."""
    return tf.stack([logits, tf.zeros_like(logits)], -1)


def log_likelihood(logits: tf.Tensor, truth: tf.Tensor, weights: np.ndarray | float = 1.0) -> tf.Tensor:
    """`log p(truth)` for each text [N], or 0 for an unknown class. A text's labels count `weights` [K] times.

    With several labels, it is `sum over k of y_k * log sigmoid(z_k) + (1 - y_k) * log sigmoid(-z_k)`.
    """
    if len(truth.shape) == 1:
        return tf.reduce_sum(tf.one_hot(truth, logits.shape[1]) * weights * tf.nn.log_softmax(logits), 1)
    has, (log_yes, log_no) = (
        tf.cast(truth, tf.float32),
        tf.unstack(tf.nn.log_softmax(for_and_against(logits)), axis=2),
    )
    return tf.reduce_sum(has * weights * log_yes + (1 - has) * log_no, 1)
