"""Comparing a backlog's unlabelled rows, to spread the first ones and to group the unfamiliar ones.

Only a bounded number of rows are compared with each other, so memory grows in proportion to the file.
"""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from tfdialog.inference.batches import batched
from tfdialog.inference.resemblance import centred, discount_repeats, find_groups, name_groups, word_vectors
from tfdialog.inference.triage import ROWS_AT_ONCE, Case, Model, judge
from tfdialog.progress import track

_SPREAD_ROWS = 2000
_UNFAMILIAR_SHARE = 0.15
_USUAL_ROWS = 256
# The mean cosine within a group. Texts that mean the same share fewer words than an encoder sees.
_ENCODER_COSINE = 0.5
_WORD_COSINE = 0.2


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
