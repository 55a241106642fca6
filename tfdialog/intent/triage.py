"""How much each row needs a person's label, and the sheet that lists the rows."""

import dataclasses
import heapq
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from tfdialog.data import Row, fresh_names
from tfdialog.inference.batches import batched
from tfdialog.progress import track

ADDED = ("suggestion", "priority", "reason", "count", "kept_words", "group")
ROWS_AT_ONCE = 1024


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
    suggestion: str = ""
    priority: float = 0.0
    reason: str = ""
    kept_words: str = ""
    group: str = ""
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


def judge(cases: Sequence[Case], model: Model) -> None:
    """Fills in what the model makes of each case by itself."""
    # A vacuity that does not rest on the distance to the classes grows with a text's length, and is left out.
    by_distance = model.description["defaults"].get("similarity_weight", 0) > 0
    for batch in batched(track(cases, "rows ranked"), ROWS_AT_ONCE):
        for case, answer in zip(batch, model.predict([case.row.text for case in batch]), strict=True):
            case.suggestion, case.kept_words = answer["label"], answer["kept_text"]
            case.confidence = answer["confidence"]
            if by_distance:
                case.vacuity = answer["vacuity"]
                case.lacks_evidence = answer["abstain"] and answer["vacuity"] >= answer["dissonance"]
            case.priority, case.reason = urgency(answer, case.row.label, case.vacuity)
            case.uncertainty = case.priority


def urgency(answer: Mapping[str, Any], label: str, vacuity: float) -> tuple[float, str]:
    """From 0 to 1, with the reason.

    Without a label it is `1 - (1 - vacuity) * (p(likeliest) - p(second))`. With one it is
    `(1 + p(likeliest other) - p(label)) / 2`, which is over one half just where the model would answer
    otherwise.
    """
    probabilities = answer["probabilities"]
    if not label:
        first, second = heapq.nlargest(2, [*probabilities.values(), 0.0])
        return 1 - (1 - vacuity) * (first - second), answer["abstain_reason"]
    if label not in probabilities:
        return 1.0, "label unknown to the model"
    rival = max((probability for name, probability in probabilities.items() if name != label), default=0.0)
    return (1 + rival - probabilities[label]) / 2, "" if answer["label"] == label else "model disagrees"


def sheet(
    cases: Iterable[Case], columns: Sequence[str], label_column: str | None, renamed: Mapping[str, str]
) -> tuple[list[str], Iterable[dict[str, Any]]]:
    """The user's columns, a blank `label` if they have none, and then `ADDED` under names that are free.

    The label column holds each case's label, and so is blank where a person rejected it.
    """
    own = [renamed.get(column, column) for column in columns]
    added = fresh_names(ADDED if label_column else ("label", *ADDED), own)

    def cells(case: Case) -> dict[str, Any]:
        ours = {name: getattr(case, name) for name in ADDED} | {
            "label": case.row.label,
            "priority": round(case.priority, 4),
        }
        row = case.row.cells | ({label_column: case.row.label} if label_column else {})
        theirs = {renamed.get(column, column): cell for column, cell in row.items()}
        return theirs | {column: ours[name] for name, column in added.items()}

    return [*own, *added.values()], map(cells, cases)
