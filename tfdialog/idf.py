"""Inverse document frequency, wherever words are weighed outside scikit-learn's `TfidfVectorizer`."""

import numpy as np
from numpy.typing import ArrayLike


def idf(frequencies: ArrayLike, texts: int) -> np.ndarray:
    """`log((1 + texts) / (1 + frequency))`, where a word's frequency is the number of texts that hold it."""
    return np.log1p(texts) - np.log1p(frequencies)
