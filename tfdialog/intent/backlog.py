"""Comparing a backlog's unlabelled rows, to spread the first ones and to group the unfamiliar ones.

Only a bounded number of rows are compared with each other, so memory grows in proportion to the file.
"""

import collections
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.stats import rankdata
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from tfdialog.inference.batches import batched
from tfdialog.intent.triage import ROWS_AT_ONCE, Case, Model, judge
from tfdialog.progress import track

Vectors = Any
"""Unit vectors [N, D], in an array or a sparse matrix."""

_MOST_CLUSTERED = 3000  # clustering needs memory for each pair
_ROWS_AT_ONCE = 1024
_SMALLEST_GROUP = 3
_NAMING_WORDS = 3
_REPEAT_FROM = 0.5  # the cosine above which a text begins to repeat another
_DOUBTED_EXAMPLES = 5
_SPREAD_ROWS = 2000
_UNFAMILIAR_SHARE = 0.15
_USUAL_ROWS = 256
# The mean cosine within a group. Texts that mean the same share fewer words than an encoder sees.
_ENCODER_COSINE = 0.5
_WORD_COSINE = 0.2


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


def rank(cases: Sequence[Case], model: Model) -> list[Case]:
    """The cases, judged and grouped, the most pressing first."""
    judge(cases, model)
    if unlabelled := _by_priority([case for case in cases if not case.row.label]):
        _compare(unlabelled, model)
    return _by_priority(cases)


def _by_priority(cases: Sequence[Case]) -> list[Case]:
    return sorted(cases, key=lambda case: (-case.priority, -case.uncertainty, -case.count))


def _compare(cases: Sequence[Case], model: Model) -> None:
    """Lowers the priority of repeats, and names the groups. The cases come in order of priority."""
    first, unfamiliar = np.arange(min(len(cases), _SPREAD_ROWS)), _unfamiliar(cases)
    tfidf, words = word_vectors([case.kept_words or case.row.text for case in cases])
    compared = np.union1d(first, unfamiliar)
    if "encoder" in model.description:
        others = np.setdiff1d(np.arange(len(cases)), unfamiliar)
        usual = others[:: len(others) // _USUAL_ROWS + 1]
        compared = np.union1d(compared, usual)
        vectors = _embed([cases[row] for row in compared], model)
        vectors, least_cosine = centred(vectors, vectors[compared.searchsorted(usual)]), _ENCODER_COSINE
    else:
        vectors, least_cosine = tfidf[compared], _WORD_COSINE

    # No row falls behind those that were not compared, which may repeat others just as much.
    floor = cases[len(first)].priority if len(first) < len(cases) else 0.0
    priorities = discount_repeats(np.array([cases[row].priority for row in first]), vectors[first])
    for case, priority in zip(cases, priorities.tolist(), strict=False):
        case.priority = max(priority, floor)

    found = find_groups(vectors[compared.searchsorted(unfamiliar)], least_cosine)
    groups = [unfamiliar[rows] for rows in found]
    for rows, name in zip(groups, name_groups(groups, tfidf, words), strict=True):
        for row in rows:
            cases[row].group = name


def _unfamiliar(cases: Sequence[Case]) -> np.ndarray:
    """The rows that rank highest by vacuity and low confidence together, and all that lack evidence.

    Vacuity alone misses a new intent that lies between known ones.
    """
    ranks = rankdata([case.vacuity for case in cases]) + rankdata([-case.confidence for case in cases])
    highest = np.argsort(-ranks, kind="stable")[: int(_UNFAMILIAR_SHARE * len(cases))]
    return np.union1d(highest, np.flatnonzero([case.lacks_evidence for case in cases]))


def _embed(cases: Sequence[Case], model: Model) -> np.ndarray:
    batches = batched((case.row.text for case in track(cases, "rows compared")), ROWS_AT_ONCE)
    answers = (model.predict(texts, "embed") for texts in batches)
    return np.concatenate([np.array([row["vector"] for row in rows], np.float32) for rows in answers])
