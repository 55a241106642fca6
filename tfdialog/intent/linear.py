"""Logistic regression on text vectors, as the weights of a dense layer."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression


def fit_logistic(
    vectors: np.ndarray, truth: np.ndarray, weights: np.ndarray, inverse_penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """A kernel [D, C] and a bias [C] for the C distinct values of `truth` [N], in sorted order.

    The vectors [N, D] are centred and scaled to a mean square length of 1 first, so that one
    `inverse_penalty` suits encoders whose vectors lie close together.
    """
    centre = vectors.mean(0)
    scale = 1 / max(float(np.sqrt(vectors.var(0).sum())), 1e-6)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of many classes, or of the limit on iterations
        # Scaling the sample weights equals setting `C`, which scikit-learn 1.10 deprecates.
        fitted = LogisticRegression(max_iter=150)
        fitted.fit((vectors - centre) * scale, truth, sample_weight=weights * inverse_penalty)
    kernel, bias = fitted.coef_.T * scale, fitted.intercept_
    if len(fitted.classes_) == 2:
        kernel, bias = np.concatenate([-kernel, kernel], 1) / 2, np.concatenate([-bias, bias]) / 2
    return kernel.astype(np.float32), (bias - centre @ kernel).astype(np.float32)
