"""Attributes computed from a turn's own text, so that a corpus without labels can be steered."""

import bisect
import random
from collections import Counter
from collections.abc import Collection, Sequence

import msgspec
import numpy as np

from tfdialog.data.details import recurring_plain_words
from tfdialog.data.keys import words_of
from tfdialog.data.records import Dialog
from tfdialog.errors import InputError

COMPUTED = ("question", "length", "specificity", "cluster")
QUESTION_MARKS = "?？؟"

_LEVELS = {"length": ("short", "medium", "long"), "specificity": ("low", "medium", "high")}
_SAMPLE_TURNS = 50_000
_CLUSTER_WORDS = 1_000
_KNOWN_WORDS = 10_000


class Computed(msgspec.Struct, frozen=True):
    """The rules that `fit_computed` found. It can be stored as JSON.

    >>> Computed(("question",)).labels("Tea?")
    {'question': 'yes'}
    """

    names: tuple[str, ...] = ()
    bounds: dict[str, tuple[float, float]] = {}
    """The greatest value of the first and of the second level."""
    idf: dict[str, float] = msgspec.field(default_factory=dict, name="rarity")
    """Inverse document frequency, scaled so that an unknown word has 1. Stored runs call it `rarity`."""
    clusters: tuple[str, ...] = ()
    centres: dict[str, tuple[float, ...]] = {}
    """Each word's coordinate in each cluster's centre, which has length 1."""

    @property
    def values(self) -> dict[str, list[str]]:
        """The values that each attribute can have."""
        values = {"question": ("no", "yes"), "cluster": self.clusters, **_LEVELS}
        return {name: list(values[name]) for name in self.names}

    def labels(self, text: str) -> dict[str, str]:
        """The value of each attribute for one text."""
        words = words_of(text)
        labels = {}
        for name in self.names:
            if name == "question":
                labels[name] = "yes" if any(mark in text for mark in QUESTION_MARKS) else "no"
            elif name == "cluster":
                known = [self.centres[word] for word in sorted(set(words)) if word in self.centres]
                scores = [sum(column) for column in zip(*known, strict=True)] or [0.0]
                labels[name] = self.clusters[scores.index(max(scores))]
            else:
                level = bisect.bisect_left(self.bounds[name], _measure(name, words, self.idf))
                labels[name] = _LEVELS[name][level]
        return labels

    def apply(self, dialog: Dialog) -> Dialog:
        """`dialog` with the computed labels added to each turn."""
        turns = (turn.with_labels({**turn.labels, **self.labels(turn.text)}) for turn in dialog.turns)
        return Dialog(tuple(turns), dialog.id)


def fit_computed(
    train: Sequence[Dialog], names: Sequence[str], seed: int = 0, *, clusters: int = 8
) -> Computed:
    """Fits attributes that are computed from a turn's text, on a sample of the training dialogs.

    `question` is whether the text has a question mark. `length` (in words) and `specificity` (the words' mean
    IDF) are cut into thirds. `cluster` is the nearest of `clusters` k-means centres.

    >>> from tfdialog.data.records import Turn
    >>> train = [Dialog((Turn("word " * count),)) for count in range(1, 10)]
    >>> fit_computed(train, ["length"]).labels("Yes.")
    {'length': 'short'}
    """
    if unknown := [name for name in names if name not in COMPUTED]:
        known = ", ".join(COMPUTED)
        raise InputError(f"{unknown[0]!r} cannot be computed. The computed attributes are {known}.")
    if set(names) <= {"question"}:
        return Computed(tuple(names))
    texts: list[list[str]] = []
    sample = []
    for index in random.Random(seed).sample(range(len(train)), min(len(train), _SAMPLE_TURNS)):
        sample.append(index)
        texts += [words_of(turn.text) for turn in train[index].turns]
        if len(texts) >= _SAMPLE_TURNS:
            break
    frequency = Counter(word for words in texts for word in dict.fromkeys(words))
    if not frequency:
        raise InputError("Attributes cannot be computed from dialogs that have no words.")
    idf = _scaled_idf(texts, frequency) if "specificity" in names else {}
    bounds = {}
    for name in _LEVELS.keys() & set(names):
        low, high = np.quantile([_measure(name, words, idf) for words in texts], [1 / 3, 2 / 3])
        bounds[name] = float(low), float(high)
    cluster_names: tuple[str, ...] = ()
    centres: dict[str, tuple[float, ...]] = {}
    if "cluster" in names:  # its values are stored in the model, so no private or rare word may name one
        plain = recurring_plain_words(train[index] for index in sorted(sample))
        cluster_names, centres = _cluster(texts, frequency, plain, clusters, seed)
    return Computed(tuple(dict.fromkeys(names)), dict(sorted(bounds.items())), idf, cluster_names, centres)


def _scaled_idf(texts: list[list[str]], frequency: Counter[str]) -> dict[str, float]:
    """log((N + 1) / df) / log(N + 1) of the commonest words. It is 1 for a word that only one text has."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import, and seldom needed

    if not (known := [word for word, count in frequency.most_common(_KNOWN_WORDS) if count > 1]):
        return {}
    tf_idf = TfidfVectorizer(analyzer=list, vocabulary=known, smooth_idf=False).fit([*texts, []])
    return dict(zip(known, ((tf_idf.idf_ - 1) / np.log(len(texts) + 1)).round(4).tolist(), strict=True))


def _measure(name: str, words: list[str], idf: dict[str, float]) -> float:
    if name == "length":
        return len(words)
    return sum(idf.get(word, 1.0) for word in words) / max(len(words), 1)


def _cluster(
    texts: list[list[str]], frequency: Counter[str], name_words: Collection[object], count: int, seed: int
) -> tuple[tuple[str, ...], dict[str, tuple[float, ...]]]:
    """Clusters' names and centres. There is no IDF weighting, since common words show the kind of a reply."""
    from sklearn.cluster import KMeans  # slow to import, and seldom needed
    from sklearn.feature_extraction.text import TfidfVectorizer

    vocabulary = [word for word, _ in frequency.most_common(_CLUSTER_WORDS)]
    vectorizer = TfidfVectorizer(analyzer=list, vocabulary=vocabulary, binary=True, use_idf=False)
    vectors = vectorizer.fit_transform(texts)
    distinct = len({frozenset(words).intersection(vocabulary) for words in texts[:2_000]})
    kmeans = KMeans(min(count, distinct), n_init=1, max_iter=30, random_state=seed % 2**32).fit(vectors)
    centres = kmeans.cluster_centers_[np.argsort(-np.bincount(kmeans.labels_), kind="stable")]
    names: list[str] = []
    for number, centre in enumerate(centres - np.asarray(vectors.mean(axis=0)), 1):
        typical = (vocabulary[index] for index in np.argsort(-centre, kind="stable"))
        name = "_".join([word for word in typical if word in name_words][:2]) or "cluster"
        names.append(f"{name}_{number}" if name in names else name)
    centres = centres / np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-9)
    return tuple(names), dict(zip(vocabulary, map(tuple, centres.T.round(4).tolist()), strict=True))
