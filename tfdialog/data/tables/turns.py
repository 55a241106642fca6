"""The turns that one record holds. A record is a table's row, or an item in a list of turns."""

import re
from collections import defaultdict
from typing import Any

import msgspec

from tfdialog.data.records import MODEL_LABELLED, Turn, with_labels
from tfdialog.data.sources.split_names import SPLIT_OF_CELL
from tfdialog.data.tables.columns import Columns, attribute_name
from tfdialog.data.tables.note_marks import NoteMarks
from tfdialog.data.tables.ordering import Ordering, Position, number_or_iso_time
from tfdialog.data.tables.table import Cells, ReadContext, as_text, clean_text, text_of
from tfdialog.errors import InputError

_TIME_COLUMNS = ("timestamp", "timestamp_ms", "time", "created_at", "sent_at", "datetime", "date")
_DELETED = ("[deleted]", "[removed]")
_ID_DECORATION = re.compile(r"^t[13]_|\.0$")  # Reddit's prefixes, and what pandas adds in a column with gaps


class TurnRecord(msgspec.Struct, array_like=True):
    """One turn, or a message and its reply, with what places it among the others."""

    number: int
    """Of the row that holds it."""
    turns: tuple[Turn, ...]
    split: str = ""
    position: Position | None = None
    time: float | None = None
    """Only to warn by, where no column gives the order."""
    id: str = ""
    parent_id: str = ""
    marks: list[str] = []
    """The columns that mark it as an internal note."""


class TurnReader:
    """Reads the records that have the given columns, so that each role means the same in every format.

    Args:
        columns: Those of the table, or the keys of the item.
        context: Where notes go.
        ordering: Shared by all the records of one table.
        nested: Whether the records are items of a list, which is in order unless it says otherwise.

    Attributes:
        roles: The column of each role that the records have.
    """

    def __init__(self, columns: Columns, context: ReadContext, ordering: Ordering, nested: bool) -> None:
        self.columns, self._context, self.ordering = columns, context, ordering
        self._order_is_optional = nested and not columns.is_given("order")
        find = columns.find if nested else columns.optional
        roles = {role: find(role) for role in ("text", "speaker", "reply", "split")}
        roles["order"] = _first(columns, "order") if self._order_is_optional else columns.optional("order")
        if columns.is_given("parent_id"):
            roles |= {"parent_id": find("parent_id"), "id": find("id") if nested else columns.required("id")}
        elif _first(columns, "parent_id") and _first(columns, "id"):
            roles |= {role: _first(columns, role) for role in ("parent_id", "id")}
        holds_text = all(
            not isinstance(cells.get(roles["reply"] or ""), list | dict) for cells in columns.samples
        )
        if not (holds_text or columns.is_given("reply")):  # an `output` can be a tool's result
            roles["reply"] = None
        if roles["reply"] and roles["speaker"]:
            # A record is either one speaker's turn, or a message with another's answer.
            is_turn = nested or columns.is_given("speaker") or _speakers_change(columns, roles["speaker"])
            roles["reply" if is_turn and not columns.is_given("reply") else "speaker"] = None
        self.roles = {role: column for role, column in roles.items() if column}
        self._marks = NoteMarks(columns, context)
        self._time = (
            None if "order" in self.roles else next(filter(None, map(columns.named, _TIME_COLUMNS)), None)
        )

    def read(self, cells: Cells, labels: dict[str, str], number: int, place: str) -> TurnRecord:
        """The record's `turns` are empty if it has no text."""
        found = {role: cells.get(column) for role, column in self.roles.items()}
        record = TurnRecord(number, self._turns(found, cells, labels, place))
        if "parent_id" in found:
            record.id, record.parent_id = (
                _ID_DECORATION.sub("", clean_text(found.get(role))) for role in ("id", "parent_id")
            )
        if record.turns:
            record.marks = self._marks.of(cells, place)
            record.split = split_of(found.get("split"), place)
            record.position = self._position(found["order"], place) if "order" in found else None
            record.time = number_or_iso_time(cells.get(self._time)) if self._time else None
        return record

    def _turns(self, found: Cells, cells: Cells, labels: dict[str, str], place: str) -> tuple[Turn, ...]:
        text = text_of(found.get("text"), place)
        if "parent_id" in found and text in _DELETED:
            text = ""
        if "reply" not in found:
            turn = Turn(text, labels, clean_text(found.get("speaker")))
            return (_with_confidences(turn, cells, place),) if text else ()
        # A chat model is steered by the answer's attributes, and a tagger learns those of the message.
        text_labels, reply_labels = ({}, labels) if self._context.shape == "dialogs" else (labels, {})
        message = Turn(text, text_labels, attribute_name(self.roles.get("text", "text")))
        reply = Turn(text_of(found["reply"], place), reply_labels, attribute_name(self.roles["reply"]))
        return tuple(turn for turn in (message, reply) if turn.text)

    def _position(self, cell: Any, place: str) -> Position | None:
        position = self.ordering.position(cell)
        if position is None and not self._order_is_optional:
            raise InputError(
                f"{place}: the order {clean_text(cell)[:40]!r} is neither a number nor a time such as "
                "2024-05-31 14:30. To take turns in the order of the rows, add --column order="
            )
        return position


def split_of(cell: Any, place: str) -> str:
    """The split that a cell names, or "" for a blank cell."""
    if not cell or not (name := clean_text(cell).lower()):
        return ""
    if name not in SPLIT_OF_CELL:
        raise InputError(
            f"{place}: the split {name[:40]!r} is none of train, validation and test. "
            "To ignore that column, add --column split="
        )
    return SPLIT_OF_CELL[name]


def _first(columns: Columns, role: str) -> str | None:
    return next(iter(columns.candidates(role)), None)


def _speakers_change(columns: Columns, speaker: str) -> bool:
    """Whether a dialog among the first rows has several speakers, rather than one who asks."""
    dialog_id = _first(columns, "dialog_id") or ""
    speakers = defaultdict(set)
    for cells in columns.samples:
        speakers[clean_text(cells.get(dialog_id))].add(clean_text(cells.get(speaker)))
    return any(len(names) > 1 for names in speakers.values())


def _with_confidences(turn: Turn, cells: Cells, place: str) -> Turn:
    """`turn` with the confidences that `annotate` wrote beside it: an object, or its JSON in a sheet."""
    if not (cell := cells.get(MODEL_LABELLED)):
        return turn
    try:
        confidences = msgspec.json.decode(as_text(cell), type=dict[str, float], strict=False)
    except msgspec.DecodeError:
        raise InputError(
            f'{place}: {MODEL_LABELLED} must be blank, or confidences such as {{"act": 0.9}}.'
        ) from None
    return with_labels(msgspec.structs.replace(turn, model_labelled=confidences), turn.labels)
