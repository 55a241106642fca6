"""Classifiers on the vectors of texts: class means, nearest neighbours, logistic regression, and the SVM."""

import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from tfdialog.intent.targets import main_class, members

MOST_CLASSES = 500
"""With more, an SVM takes too much memory and logistic regression too long, so the class means stand in."""

_PRIOR_COUNT = 3.0  # a class of mean size is taken to have each feature this many more times
_NAME_PARTS = 8


class ClassMeans(keras.layers.Layer):
    """The direction of each class's mean text vector. It holds no single training text's vector."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.means = self.add_weight((classes, width), "zeros", trainable=False, name="means")
        self.built = True

    def adapt(self, vectors: Any, truth: np.ndarray) -> None:
        """Takes the means of vectors [N, D] by their `truth`. A class with none keeps its own."""
        means = class_means(vectors, truth, self.means.shape[0])
        self.means.assign(np.where(means.any(1, keepdims=True), means, self.means.numpy()))

    def similarities(self, vectors: tf.Tensor) -> tf.Tensor:
        """The cosine [N, K] of each vector [N, D] to each mean."""
        return tf.matmul(vectors, self.means, transpose_b=True)


class Neighbours(keras.layers.Layer):
    """The signs of some training texts' vectors, which tell how near a new text is to each class's.

    Signs rank neighbours almost as well as whole vectors do, and give away less of a text.
    """

    def __init__(self, texts: int, classes: int, width: int) -> None:
        super().__init__()
        self.classes = classes
        self.signs = self.add_weight((texts, width), "zeros", trainable=False, name="signs")
        self.truth = self.add_weight((texts,), "zeros", "int32", trainable=False, name="truth")
        self.built = True

    def adapt(self, vectors: np.ndarray, truth: np.ndarray) -> None:
        """Takes vectors [N, D] and their `truth`. Of too many, it keeps as many of each class."""
        truth, order = main_class(truth), np.random.default_rng(0).permutation(len(truth))
        order = order[np.argsort(truth[order], kind="stable")]
        place_in_class = np.arange(len(order)) - np.searchsorted(truth[order], truth[order])
        rows = np.resize(order[np.argsort(place_in_class, kind="stable")], self.truth.shape)
        self.signs.assign(np.sign(vectors[rows]))
        self.truth.assign(truth[rows])

    def similarities(self, vectors: tf.Tensor) -> tf.Tensor:
        """The highest cosine [N, K] of each vector [N, D] to the signs of each class, and at least 0."""
        products = tf.matmul(self.signs, vectors, transpose_b=True)
        highest = tf.math.unsorted_segment_max(products, self.truth, self.classes)
        return tf.nn.relu(tf.transpose(highest)) * self.signs.shape[1] ** -0.5


class LabelNames(keras.layers.Layer):
    """The encoder's vectors of each label's name and of its first words. A name such as `C17` has zeros."""

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.vectors = self.add_weight(
            (classes, _NAME_PARTS, width), "zeros", trainable=False, name="vectors"
        )
        self.built = True

    def adapt(self, names: list[str], encode: Callable[[np.ndarray], np.ndarray]) -> None:
        """Takes each label's name `as_words`."""
        parts = [np.resize(np.array([name, *name.split()], object), _NAME_PARTS) for name in names]
        vectors = encode(np.array([part.encode() for part in np.concatenate(parts)], object))
        self.vectors.assign(vectors.reshape(self.vectors.shape))

    def similarities(self, vectors: tf.Tensor) -> tf.Tensor:
        """The highest cosine [N, K] of each vector [N, D] to a part of each name."""
        classes, parts, width = self.vectors.shape
        cosines = tf.matmul(vectors, tf.reshape(self.vectors, [-1, width]), transpose_b=True)
        return tf.reduce_max(tf.reshape(cosines, [-1, classes, parts]), 2)


def class_means(vectors: Any, truth: np.ndarray, classes: int) -> np.ndarray:
    """Unit vectors [K, D] from dense or sparse vectors [N, D]. A class with no vectors gets zeros."""
    sums = members(truth, classes) @ vectors
    sums = sums.toarray() if sparse.issparse(sums) else sums
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)


def log_count_ratios(features: sparse.csr_array, truth: np.ndarray, class_size: float = 0.0) -> np.ndarray:
    """How well each feature [N, D] tells some class from the rest, as in NBSVM (Wang and Manning 2012). [D]

    It is `max over the classes of |log(p / q)|`, where p and q are the smoothed shares of the class's texts
    and of all others that have the feature. The smoothing suits a `class_size`, by default the mean one.
    """
    classes, sizes = np.unique(truth, return_counts=True)
    width, prior = features.shape[1], _PRIOR_COUNT / (class_size or sizes.mean())
    everywhere, ratios = np.bincount(features.indices, minlength=width), np.zeros(width)
    for number, size in zip(classes, sizes, strict=True):
        own = np.bincount(features[truth == number].indices, minlength=width)
        ratio = (own / size + prior) / ((everywhere - own) / (len(truth) - size) + prior)
        ratios = np.maximum(ratios, np.abs(np.log(ratio)))
    return ratios


def fit_logistic(
    vectors: np.ndarray, truth: np.ndarray, weights: np.ndarray, inverse_penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """A kernel [D, C] and a bias [C] for the C distinct values of `truth` [N], in sorted order.

    The vectors [N, D] are centred and scaled to a mean square length of 1 first, so that one
    `inverse_penalty` suits encoders whose vectors lie close together.
    """
    centre = vectors.mean(0)
    scale = 1 / max(float(np.sqrt(vectors.var(0).sum())), 1e-6)
    # Scaling the sample weights equals setting `C`, which scikit-learn 1.10 deprecates.
    regression, weights = LogisticRegression(max_iter=150), weights * inverse_penalty
    kernel, bias = dense_weights(_fitted(regression, (vectors - centre) * scale, truth, weights))
    kernel = kernel * scale
    return kernel.astype(np.float32), (bias - centre @ kernel).astype(np.float32)


def fit_each_label(
    fit: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    truth: np.ndarray,
    class_weights: np.ndarray,
    width: int,
    margin: float,
) -> tuple[np.ndarray, np.ndarray]:
    """A kernel [D, K] and a bias [K] that tell each label from its absence.

    `fit` takes the classes 0 and 1 [N] and the texts' weights [N], and gives the weights of both classes.
    A label that no text has, or that all have, gets only a bias, of the size `margin`.
    """
    kernel = np.zeros((width, truth.shape[1]), np.float32)
    bias = np.where(truth.all(0), margin, -margin).astype(np.float32)
    for label in np.flatnonzero(truth.any(0) & ~truth.all(0)):
        has = truth[:, label]
        kernel[:, label], bias[label] = (
            np.diff(part)[..., 0] for part in fit(has, np.where(has, class_weights[label], 1.0))
        )
    return kernel, bias


def fit_svm(features: Any, truth: Any, weights: np.ndarray | None = None, **options: Any) -> LinearSVC:
    """A linear SVM on sparse features [N, D]. The `options` are those of scikit-learn's `LinearSVC`."""
    features = sparse.csr_matrix(features)
    features.indices, features.indptr = features.indices.astype(np.int32), features.indptr.astype(np.int32)
    return _fitted(LinearSVC(random_state=0, **options), features, truth, weights)


def dense_weights(fitted: Any) -> tuple[np.ndarray, np.ndarray]:
    """A fitted classifier's kernel [D, C] and bias [C]. For two classes, scikit-learn has only one column."""
    kernel, bias = fitted.coef_.T, fitted.intercept_
    if len(fitted.classes_) == 2:
        return np.concatenate([-kernel, kernel], 1) / 2, np.concatenate([-bias, bias]) / 2
    return kernel, bias


def _fitted(classifier: Any, features: Any, truth: Any, weights: np.ndarray | None) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of many classes, or of the limit on iterations
        return classifier.fit(features, truth, sample_weight=weights)
