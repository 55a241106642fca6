"""Triage: how much each row of a backlog needs a person's label, and which unfamiliar rows belong together.

Only a bounded number of rows are compared with each other, so memory grows in proportion to the file.
"""

import dataclasses
import heapq
import random
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import scipy  # its subpackages are slow to import, and load when they are first used

from tfdialog.data.records import NO_LABEL, label_cell, split_labels
from tfdialog.data.rows import Row
from tfdialog.data.sheets import fresh_names
from tfdialog.inference.batches import batched
from tfdialog.progress import track

ADDED = ("suggestion", "priority", "reason", "count", "kept_words", "group", "scope")

Vectors = Any
"""Unit vectors [N, D], in an array or a sparse matrix."""

_MOST_CLUSTERED = 3000  # clustering needs memory for each pair
_ROWS_AT_ONCE = 1024
_SMALLEST_GROUP = 3
_NAMING_WORDS = 3
_REPEAT_FROM = 0.5  # the cosine above which a text begins to repeat another
_SHRINKAGE = 5  # a mean is taken as if there were this many more vectors, all zero
_SPREAD_ROWS = 2000  # repeats are looked for among this many of the most pressing rows
_UNFAMILIAR_SHARE = 0.15
_USUAL_ROWS = 256
_OUT_OF_SCOPE = 0.5  # the vacuity above which a row more likely belongs to no class than to one
# The mean cosine within a group. Texts that mean the same share fewer words than an encoder sees.
_ENCODER_COSINE = 0.5
_WORD_COSINE = 0.2


class Model(Protocol):
    """An exported intent model: a `Predictor` or a `Run`."""

    @property
    def description(self) -> dict[str, Any]: ...

    def predict(self, texts: Iterable[Any], signature: str = ...) -> list[dict[str, Any]]: ...


@dataclasses.dataclass(slots=True)
class Case:
    """The first of some rows with one text and one label, and what the model makes of it."""

    row: Row
    count: int = 1
    suggestion: str | list[str] = ""
    priority: float = 0.0
    reason: str = ""
    kept_words: str = ""
    group: str = ""
    scope: str = ""
    uncertainty: float = 0.0
    """The priority before it is lowered for repeating other rows."""
    confidence: float = 0.0
    vacuity: float = 0.0
    lacks_evidence: bool = False


def collapse(rows: Iterable[Row]) -> tuple[list[Case], int]:
    """The distinct rows, whatever their case and spacing, and the number of blank ones, which are left out.

    A text that stands under two labels stays under both, since one of them is likely wrong.
    """
    cases: dict[tuple[str, str], Case] = {}
    blank = 0
    for row in rows:
        text = " ".join(unicodedata.normalize("NFKC", row.text).casefold().split())
        if not text:
            blank += 1
        elif (text, row.label) in cases:
            cases[text, row.label].count += 1
        else:
            cases[text, row.label] = Case(row)
    return list(cases.values()), blank


def random_sample(rows: Iterable[Row], size: int) -> list[Case]:
    """`size` of the rows that have text, in their order. Repeats count, as they do in the traffic."""
    rng = random.Random(0)
    numbered = ((rng.random(), place, row) for place, row in enumerate(rows) if row.text.strip())
    return [Case(row) for _, _, row in sorted(heapq.nsmallest(size, numbered), key=lambda drawn: drawn[1])]


def forget_foreign_labels(cases: Sequence[Case], labels: Sequence[str], has_column: bool) -> None:
    """Makes rows unlabelled where a model of single `labels` cannot take their cells for one.

    That is an empty list, and without a label column also a ticket's flags, none of which names a label.
    """
    are_flags = not has_column and set(labels).isdisjoint(case.row.label for case in cases)
    for case in cases:
        if are_flags or case.row.label == NO_LABEL:
            case.row = dataclasses.replace(case.row, label="")


def rank(cases: Sequence[Case], model: Model) -> list[Case]:
    """The cases, judged and grouped, the most pressing first."""
    judge(cases, model)
    if unlabelled := _by_priority([case for case in cases if not case.row.label]):
        _compare(unlabelled, model)
    return _by_priority(cases)


def judge(cases: Sequence[Case], model: Model) -> None:
    """Fills in what the model makes of each case by itself."""
    # A vacuity that does not rest on the distance to the classes grows with a text's length, and is left out.
    calibration = model.description["defaults"]
    by_distance = calibration.get("similarity_weight") or calibration.get("typical_chance")
    several = model.description.get("multi_label")
    for batch in batched(track(cases, "rows ranked"), _ROWS_AT_ONCE):
        for case, answer in zip(batch, model.predict([case.row.text for case in batch]), strict=True):
            case.suggestion, case.kept_words = answer["labels" if several else "label"], answer["kept_text"]
            case.confidence = answer["confidence"]
            if by_distance:
                case.vacuity = answer["vacuity"]
                case.lacks_evidence = answer["abstain"] and answer["vacuity"] >= answer["dissonance"]
                case.scope = "" if case.row.label else "out" if case.vacuity > _OUT_OF_SCOPE else "in"
            case.priority, case.reason = (set_urgency if several else urgency)(
                answer, case.row.label, case.vacuity
            )
            case.uncertainty = case.priority


def urgency(answer: Mapping[str, Any], label: str, vacuity: float) -> tuple[float, str]:
    """How much a row needs a person, from 0 to 1, and the reason.

    Without a label it is `1 - (1 - vacuity) * (p(likeliest) - p(second))`. With one it is
    `(1 + p(likeliest other) - p(label)) / 2`, which is over one half just where the model would answer
    otherwise.
    """
    probabilities = answer["probabilities"]
    if not label:
        first, second = heapq.nlargest(2, [*probabilities.values(), 0.0])
        lead = first - second if len(answer.get("labels", ())) < 2 else 0.0  # two requests
        return 1 - (1 - vacuity) * lead, answer["abstain_reason"]
    if label not in probabilities:
        return 1.0, "label unknown to the model"
    rival = max((probability for name, probability in probabilities.items() if name != label), default=0.0)
    return (1 + rival - probabilities[label]) / 2, "" if answer["label"] == label else "model disagrees"


def set_urgency(answer: Mapping[str, Any], label: str, vacuity: float) -> tuple[float, str]:
    """As `urgency`, for several labels.

    Without labels it is the chance that the model's are not all right. With them it is the highest
    probability that one of them is wrong or missing.
    """
    if not label:
        return 1 - (1 - vacuity) * (1 - answer["dissonance"] / max(1 - answer["vacuity"], 1e-6)), answer[
            "abstain_reason"
        ]
    probabilities, has = answer["probabilities"], set(split_labels(label))
    if not has <= probabilities.keys():
        return 1.0, "label unknown to the model"
    doubt = max(abs((name in has) - probability) for name, probability in probabilities.items())
    return (doubt, "") if has == set(answer["labels"]) else (max(doubt, 0.5), "model disagrees")


def sheet(
    cases: Iterable[Case],
    columns: Sequence[str],
    label_column: str | None,
    renamed: Mapping[str, str],
    ours: Sequence[str] = ADDED,
) -> tuple[list[str], Iterable[dict[str, Any]]]:
    """The user's columns, a blank `label` if they have none, and then `ours` under names that are free.

    The label column holds each case's label, and so is blank where a person rejected it.
    """
    own = [renamed.get(column, column) for column in columns]
    added = fresh_names(ours if label_column else ("label", *ours), own)

    def cells(case: Case) -> dict[str, Any]:
        values = {name: getattr(case, name) for name in ADDED}
        values |= {"label": label_cell(case.row.label), "priority": round(case.priority, 4)}
        row = case.row.cells | ({label_column: values["label"]} if label_column else {})
        theirs = {renamed.get(column, column): cell for column, cell in row.items()}
        return theirs | {column: values[name] for name, column in added.items()}

    return [*own, *added.values()], map(cells, cases)


def _by_priority(cases: Sequence[Case]) -> list[Case]:
    return sorted(cases, key=lambda case: (-case.priority, -case.uncertainty, -case.count))


def _compare(cases: Sequence[Case], model: Model) -> None:
    """Lowers the priority of repeats, and names the groups. The cases come in order of priority."""
    first, unfamiliar = np.arange(min(len(cases), _SPREAD_ROWS)), _unfamiliar(cases)
    tfidf, words = word_tf_idf([case.kept_words or case.row.text for case in cases])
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
    ranks = scipy.stats.rankdata([(case.vacuity, -case.confidence) for case in cases], axis=0).sum(1)
    highest = np.argsort(-ranks, kind="stable")[: int(_UNFAMILIAR_SHARE * len(cases))]
    return np.union1d(highest, np.flatnonzero([case.lacks_evidence for case in cases]))


def _embed(cases: Sequence[Case], model: Model) -> np.ndarray:
    batches = batched((case.row.text for case in track(cases, "rows compared")), _ROWS_AT_ONCE)
    answers = (model.predict(texts, "embed") for texts in batches)
    return np.concatenate([np.array([row["vector"] for row in rows], np.float32) for rows in answers])


def word_tf_idf(texts: Sequence[str]) -> tuple[Vectors, np.ndarray]:
    """The TF-IDF of texts with spaces between all their words, and the word of each column."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    tfidf = TfidfVectorizer(analyzer=_words, sublinear_tf=True, dtype=np.float32)
    return tfidf.fit_transform(texts), tfidf.get_feature_names_out()


def centred(vectors: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Unit vectors without what the `usual` ones share, such as a topic, or an encoder's own offset.

    The mean of only a few is shrunk, since it also holds what is peculiar to them.
    """
    vectors = vectors - usual.sum(0) / (len(usual) + _SHRINKAGE)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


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
    distances = np.maximum(1 - _cosines(vectors[sample], vectors[sample]), 0)
    tree = scipy.cluster.hierarchy.average(scipy.spatial.distance.squareform(distances, checks=False))
    clusters = scipy.cluster.hierarchy.fcluster(tree, 1 - least_cosine, "distance") - 1
    shares = 1 / np.bincount(clusters)[clusters].astype(np.float32)
    means = scipy.sparse.csr_matrix((shares, (clusters, np.arange(len(sample))))) @ vectors[sample]
    member_of = np.full(count, -1)
    member_of[sample] = clusters
    others = np.flatnonzero(member_of < 0)
    for start in range(0, len(others), _ROWS_AT_ONCE):
        rows = others[start : start + _ROWS_AT_ONCE]
        cosines = _cosines(vectors[rows], means)
        member_of[rows] = np.where(cosines.max(1) >= least_cosine, cosines.argmax(1), -1)
    sizes = Counter(member_of[member_of >= 0].tolist())
    return [np.flatnonzero(member_of == n) for n, size in sizes.most_common() if size >= _SMALLEST_GROUP]


def name_groups(groups: Sequence[np.ndarray], tfidf: Vectors, words: np.ndarray) -> list[str]:
    """Distinct names, of the words with the highest `p log(p / q)`.

    p and q are the shares of a group's rows and of all rows that have the word. One more row, with no
    word, counts among all rows, so that a group of all of them has typical words too.
    """
    overall = tfidf.getnnz(0) / (tfidf.shape[0] + 1)
    names, uses = [], Counter[str]()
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
    return products.toarray() if scipy.sparse.issparse(products) else products
