"""The report's baseline: one linear SVM on TF-IDF and, if the model has an encoder, on its frozen vectors."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from tfdialog.data.records import LABEL_JOINER, split_labels
from tfdialog.intent.folds import hashes_of
from tfdialog.intent.linear import MOST_CLASSES, dense_weights, fit_each_label, fit_svm
from tfdialog.intent.targets import truth_of, values_of
from tfdialog.pipeline.kind import Data

_VECTORS = "baseline/vectors.npz"
_MOST_TEXTS, _MOST_BYTES = 20_000, 10_000_000

VectorsOf = Callable[[np.ndarray], np.ndarray]
"""From texts [N], as bytes, to their vectors [N, D]."""


class SvmBaseline:
    """It reads the TF-IDF of words, word pairs and character 2- to 5-grams, and the texts' vectors.

    Args:
        text: The training texts [N], as bytes.
        labels: Their labels [N], as `join_labels` gives them. If some have several, each gets an SVM of its
            own, in which the texts that have it weigh as much as the others.
        vectors_of: A frozen encoder, or None.
    """

    def __init__(self, text: np.ndarray, labels: np.ndarray, vectors_of: VectorsOf | None = None) -> None:
        self.text, self._labels, self.vectors_of = text, labels, vectors_of
        self._counters = [
            CountVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2)),
            CountVectorizer(analyzer="char_wb", ngram_range=(2, 5)),
        ]
        self._counts = [counter.fit_transform(text) for counter in self._counters]
        self._whole: Any = None

    def predict(self, text: np.ndarray) -> np.ndarray:
        """The labels [N] of new texts."""
        self._whole = self._whole or self._fit(np.ones(len(self.text), bool))
        return self._whole([counter.transform(text) for counter in self._counters], text)

    def out_of_fold(self, text: np.ndarray, fold: np.ndarray) -> np.ndarray:
        """The labels [N] of some training texts, each by an SVM that did not learn the texts of its fold."""
        row_of = {each: row for row, each in enumerate(self.text)}
        guesses = np.full(len(text), "", object)
        for number in np.unique(fold):
            own = text[fold == number]
            rows = [row_of[each] for each in own]
            held_out = set(own)
            predict = self._fit(np.array([each not in held_out for each in self.text]))
            guesses[fold == number] = predict([counts[rows] for counts in self._counts], own)
        return guesses

    def _fit(self, rows: np.ndarray) -> Callable[[Sequence[Any], np.ndarray], np.ndarray]:
        """A function from texts' counts and the texts to labels, which knows only these rows' n-grams."""
        if len(set(self._labels[rows])) < 2:
            return lambda counts, text: np.repeat(self._labels[rows][:1], len(text))
        counts = [counts[rows] for counts in self._counts]
        seen = [np.unique(part.indices) for part in counts]
        weighers = [
            TfidfTransformer(sublinear_tf=True).fit(c[:, s]) for c, s in zip(counts, seen, strict=True)
        ]

        def features(counts: Sequence[Any], text: np.ndarray) -> Any:
            parts = [w.transform(c[:, s]) for w, c, s in zip(weighers, counts, seen, strict=True)]
            return sparse.hstack([*parts, self.vectors_of(text)] if self.vectors_of else parts, "csr")

        inputs, values = features(counts, self.text[rows]), self._labels[rows]
        if not any(LABEL_JOINER in value for value in self._labels):
            svm = fit_svm(inputs, values)
            return lambda counts, text: svm.predict(features(counts, text))

        def fit(has: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return dense_weights(fit_svm(inputs, has, class_weight="balanced"))

        names = _names(values)
        kernel, bias = fit_each_label(
            fit, truth_of(values, names, True), np.ones(len(names)), inputs.shape[1], 1
        )
        return lambda counts, text: values_of(features(counts, text) @ kernel + bias > 0, names)


def _names(values: np.ndarray) -> list[str]:
    return sorted({name for value in set(values) for name in split_labels(value)})


def report_baseline(
    rows: Sequence[tuple[str, str]], trained: Path | None, sample: bool
) -> SvmBaseline | None:
    """The baseline for a run's (text, label) rows, or for a `sample` of very many."""
    text, labels = (
        np.array([(t.encode(errors="replace"), label) for t, label in rows], object).reshape(-1, 2).T
    )
    chosen, vectors_of = np.arange(len(text)), None
    if trained and (trained / _VECTORS).exists():
        with np.load(trained / _VECTORS) as arrays:
            hashes, vectors = arrays["hashes"], arrays["vectors"]
        chosen, row_of = (
            chosen[np.isin(hashes_of(text), hashes)],
            {k: n for n, k in enumerate(hashes.tolist())},
        )

        def vectors_of(text: np.ndarray) -> np.ndarray:
            return vectors[[row_of[key] for key in hashes_of(text).tolist()]].astype(np.float32)

    if sample:
        excess = max(len(chosen) / _MOST_TEXTS, sum(map(len, text[chosen])) / _MOST_BYTES)
        chosen = chosen[:: math.ceil(excess) or 1]
    if not 1 < len(_names(labels[chosen])) <= MOST_CLASSES:
        return None
    return SvmBaseline(text[chosen], labels[chosen], vectors_of)


def write_frozen_vectors(trained: Path, train: np.ndarray, data: Data, encode: VectorsOf) -> None:
    """Keeps the vectors of the `train` texts and the held-out ones, from before the encoder is tuned."""
    turns = (dialog.turns[-1] for part in ("validation", "test") for dialog in data.splits.get(part, ()))
    text = np.array([*train, *(turn.text.encode(errors="replace") for turn in turns if turn.labels)], object)
    (trained / _VECTORS).parent.mkdir()
    np.savez(trained / _VECTORS, hashes=hashes_of(text), vectors=encode(text).astype(np.float16))
