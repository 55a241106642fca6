"""How near a text lies to the training texts."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse


class ClassMeans(keras.layers.Layer):
    """The direction of each class's mean text vector. It holds no single training text's vector."""

    def __init__(self, classes: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.means = self.add_weight((classes, width), "zeros", trainable=False, name="means")
        self.built = True

    def adapt(self, vectors: Any, truth: np.ndarray) -> None:
        """Takes the means of vectors [N, D] by their class numbers [N]. A class with none keeps its own."""
        means = class_means(vectors, truth, self.means.shape[0])
        self.means.assign(np.where(means.any(1, keepdims=True), means, self.means.numpy()))

    def similarities(self, vectors: tf.Tensor) -> tf.Tensor:
        """The cosine [N, K] of each vector [N, D] to each mean."""
        return tf.matmul(vectors, self.means, transpose_b=True)


def class_means(vectors: Any, truth: np.ndarray, classes: int) -> np.ndarray:
    """Unit vectors [K, D] from dense or sparse vectors [N, D]. A class with no vectors gets zeros."""
    rows = np.arange(len(truth))
    sums = sparse.csr_array((np.ones(len(truth), np.float32), (truth, rows)), (classes, len(rows))) @ vectors
    sums = sums.toarray() if sparse.issparse(sums) else sums
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
