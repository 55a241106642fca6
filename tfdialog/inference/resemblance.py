"""Texts that resemble each other: their vectors, their groups, and an order that avoids repeats."""

import collections
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

Vectors = Any
"""Unit vectors [N, D], in an array or a sparse matrix."""

_MOST_CLUSTERED = 3000  # clustering needs memory for each pair
_ROWS_AT_ONCE = 1024
_SMALLEST_GROUP = 3
_NAMING_WORDS = 3
_REPEAT_FROM = 0.5  # the cosine above which a text begins to repeat another
_DOUBTED_EXAMPLES = 5


def word_vectors(texts: Sequence[str]) -> tuple[Vectors, np.ndarray]:
    """TF-IDF of texts whose words stand apart, as a model keeps them, and the word of each column."""
    tfidf = TfidfVectorizer(analyzer=_words, sublinear_tf=True, dtype=np.float32)
    return tfidf.fit_transform(texts), tfidf.get_feature_names_out()


def centred(vectors: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Unit vectors without what the `usual` ones share, such as a topic, or an encoder's own offset.

    The mean of only a few is shrunk, since it holds what is their own too.
    """
    return normalize(vectors - usual.sum(0) / (len(usual) + _DOUBTED_EXAMPLES), copy=False)


def discount_repeats(worth: np.ndarray, vectors: Vectors) -> np.ndarray:
    """Each row's worth [N] once the worthier ones are taken: it falls to 0 as the row repeats one of them.

    This is maximal marginal relevance, with a product in place of its difference.
    """
    novelty = np.clip((1 - _cosines(vectors, vectors)) / (1 - _REPEAT_FROM), 0, 1)
    left, taken = worth.astype(float), np.zeros(len(worth), bool)
    for _ in worth:
        best = np.where(taken, -1, left).argmax()
        taken[best] = True
        left = np.where(taken, left, np.minimum(left, worth * novelty[best]))
    return left


def find_groups(vectors: Vectors, least_cosine: float) -> list[np.ndarray]:
    """The rows of each group, the largest first, by average linkage down to a mean cosine.

    Of many rows, evenly spaced ones are clustered. Each other row joins the group to which its mean cosine
    is highest, if that is high enough.
    """
    count = vectors.shape[0]
    if count < _SMALLEST_GROUP:
        return []
    sample = np.linspace(0, count - 1, min(count, _MOST_CLUSTERED)).round().astype(int)
    distances = squareform(np.maximum(1 - _cosines(vectors[sample], vectors[sample]), 0), checks=False)
    clusters = fcluster(linkage(distances, "average"), 1 - least_cosine, "distance") - 1
    shares = 1 / np.bincount(clusters)[clusters].astype(np.float32)
    means = sparse.csr_matrix((shares, (clusters, np.arange(len(sample))))) @ vectors[sample]
    member_of = np.full(count, -1)
    member_of[sample] = clusters
    others = np.flatnonzero(member_of < 0)
    for start in range(0, len(others), _ROWS_AT_ONCE):
        rows = others[start : start + _ROWS_AT_ONCE]
        cosines = _cosines(vectors[rows], means)
        member_of[rows] = np.where(cosines.max(1) >= least_cosine, cosines.argmax(1), -1)
    sizes = collections.Counter(member_of[member_of >= 0].tolist())
    return [np.flatnonzero(member_of == n) for n, size in sizes.most_common() if size >= _SMALLEST_GROUP]


def name_groups(groups: Sequence[np.ndarray], tfidf: Vectors, words: np.ndarray) -> list[str]:
    """Distinct names, of the words with the highest `p log(p / q)`.

    p and q are the shares of a group's rows and of all rows that have the word. One more row, with no
    word, counts among all rows, so that a group of all of them has typical words too.
    """
    overall = tfidf.getnnz(0) / (tfidf.shape[0] + 1)
    names, uses = [], collections.Counter[str]()
    for rows in groups:
        columns, counts = np.unique(tfidf[rows].indices, return_counts=True)
        shares = counts / len(rows)
        typical = np.argsort(-shares * np.log(shares / overall[columns]), kind="stable")
        shared = typical[counts[typical] >= min(2, counts.max())]
        name = ", ".join(words[columns[shared[:_NAMING_WORDS]]])
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name} ({uses[name]})")
    return names


def _words(text: str) -> list[str]:
    """Punctuation counts only where there is nothing else, so that every text has a word."""
    pieces = text.casefold().split()
    return [word for word in pieces if any(unicodedata.category(c)[0] != "P" for c in word)] or [text]


def _cosines(first: Vectors, second: Vectors) -> np.ndarray:
    products = first @ second.T
    return products.toarray() if sparse.issparse(products) else products
