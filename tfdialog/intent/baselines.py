"""The classifier that an intent model has to beat."""

import functools
import math
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.svm import LinearSVC

_MOST_TEXTS = 20_000
_MOST_CLASSES = 500  # its weights take several hundred kilobytes a class


def tfidf_svm(texts: Sequence[str], labels: Sequence[str]) -> Pipeline:
    """A linear SVM, fitted on the TF-IDF of words, word pairs and character 2- to 5-grams."""
    words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        return make_pipeline(make_union(words, characters), LinearSVC(random_state=0)).fit(texts, labels)


class SvmBaseline:
    """`tfidf_svm` on an even sample of (text, label) rows. It gives None where it cannot be fitted."""

    def __init__(self, rows: Sequence[tuple[str, str]]) -> None:
        self._rows = rows[:: math.ceil(len(rows) / _MOST_TEXTS) or 1]
        self._folded: np.ndarray | None = None

    def predict(self, texts: np.ndarray) -> np.ndarray | None:
        return self._fitted and self._fitted.predict(texts)

    def out_of_fold(self, texts: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray | None:
        """Each text's label by an SVM that was fitted to the other folds."""
        if self._folded is None:
            guesses = labels.copy()
            for fold in np.unique(folds):
                others = list(zip(texts[folds != fold], labels[folds != fold], strict=True))
                if (found := SvmBaseline(others).predict(texts[folds == fold])) is None:
                    return None
                guesses[folds == fold] = found
            self._folded = guesses
        return self._folded

    @functools.cached_property
    def _fitted(self) -> Pipeline | None:
        texts, labels = [text for text, _ in self._rows], [label for _, label in self._rows]
        return tfidf_svm(texts, labels) if 1 < len(set(labels)) <= _MOST_CLASSES else None
