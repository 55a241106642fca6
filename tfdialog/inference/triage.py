"""Ranking rows by how much they need a person's label."""

import dataclasses
import itertools
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tfdialog.data import Row, fresh_names
from tfdialog.progress import track

ADDED = ("suggestion", "priority", "reason", "count", "kept_words")

_ROWS_AT_ONCE = 1024


@dataclasses.dataclass
class Case:
    """The first of some rows with one text and one label, and what the model makes of it."""

    row: Row
    count: int = 1
    suggestion: str = ""
    priority: float = 0.0
    reason: str = ""
    kept_words: str = ""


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


def rank(cases: Sequence[Case], predict: Callable[[list[str]], list[dict[str, Any]]]) -> list[Case]:
    """The cases, judged, the most pressing first."""
    remaining = track(cases, "rows ranked")
    while batch := list(itertools.islice(remaining, _ROWS_AT_ONCE)):
        for case, answer in zip(batch, predict([case.row.text for case in batch]), strict=True):
            case.suggestion, case.kept_words = answer["label"], answer["kept_text"]
            case.priority, case.reason = urgency(answer, case.row.label)
    return sorted(cases, key=lambda case: (-case.priority, -case.count))


def urgency(answer: Mapping[str, Any], label: str) -> tuple[float, str]:
    """From 0 to 1, with the reason.

    Without a label it is `vacuity + dissonance`. With one it is `(1 + p(likeliest other) - p(label)) / 2`,
    which is over one half just where the model would answer otherwise.
    """
    probabilities = answer["probabilities"]
    if not label:
        return min(answer["vacuity"] + answer["dissonance"], 1.0), answer["abstain_reason"]
    if label not in probabilities:
        return 1.0, "label unknown to the model"
    rival = max(probability for name, probability in probabilities.items() if name != label)
    return (1 + rival - probabilities[label]) / 2, "" if answer["label"] == label else "model disagrees"


def sheet(
    cases: Iterable[Case], columns: Sequence[str], label_column: str | None, renamed: Mapping[str, str]
) -> tuple[list[str], Iterable[dict[str, Any]]]:
    """The user's columns, a blank `label` if they have none, and then `ADDED` under names that are free."""
    own = [renamed.get(column, column) for column in columns]
    added = fresh_names(ADDED if label_column else ("label", *ADDED), own)

    def cells(case: Case) -> dict[str, Any]:
        ours = {**vars(case), "label": "", "priority": round(case.priority, 4)}
        theirs = {renamed.get(column, column): cell for column, cell in case.row.cells.items()}
        return theirs | {column: ours[name] for name, column in added.items()}

    return [*own, *added.values()], map(cells, cases)
