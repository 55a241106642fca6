"""Leaving out the notes that staff write for each other, which no customer was meant to read.

Help desks mark a message as such a note by a flag, or by the message's type.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from tfdialog.data.tables.columns import Columns
from tfdialog.data.tables.ordering import TurnRecord
from tfdialog.data.tables.table import Cells, ReadContext, as_text, clean_text, first_value, name_key
from tfdialog.errors import InputError

# Names and values are matched without their case and separators.
_OF_A_MESSAGE = r"((comment|message|article|part|reply|entry|note)s?)?"
_PRIVATE_FLAG = re.compile(
    rf"{_OF_A_MESSAGE}((is)?((private|internal)(note|comment|only)?|confidential|(staff|agent)only)|isnote)"
)
_PUBLIC_FLAG = re.compile(
    rf"{_OF_A_MESSAGE}((is|jsd)?public(comment|reply)?|ispublished|(is)?(visible(to|for)customer|customervisible))"
)
_TYPE = re.compile(
    rf"({_OF_A_MESSAGE}|thread|event|conversationpart)(type|kind|visibility)|element|direction"
)
_ORIGINS = ("channel", "source", "via", "role", "speaker", "author", "sender")
"""Columns that mark a note only by naming it, since a channel can be private and an author internal."""
_NOTE = re.compile(
    r"(internal|private|work|agent|staff)?notes?|(internal|private)comment|note(internal|private|and\w+)"
)
_NOTE_TYPE = re.compile(rf"{_NOTE.pattern}|private|internal(users|only)?")
_NOTICE_TYPE = re.compile(r"system[_ ]?\w+|activity|notice", re.IGNORECASE)
_JIRA_RESTRICTION = re.compile(
    r'"sd\.public\.comment","value":\{"internal":"?true|"type":"(role|group)"', re.I
)
# As programs write them, and as spreadsheets do in their most used languages.
_TRUE = re.compile(r"true|t|yes|y|1(\.0)?|x|wahr|ja|vrai|oui|verdade(ro|iro)|sí|sim|vero|waar|истина")
_FALSE = re.compile(r"false|f|no|n|0(\.0)?|falsch|nein|faux|non|falso|não|onwaar|nee|ложь")
_PUBLIC_OR_BLANK = ("public", "external", "", "null", "none", "nan", "na", "n/a", "#n/a")


@lru_cache(maxsize=4096)
def is_note_flag(column: str) -> bool:
    return bool(_PRIVATE_FLAG.fullmatch(name_key(column)) or _PUBLIC_FLAG.fullmatch(name_key(column)))


def is_system_notice(cells: Cells) -> bool:
    """Whether the service wrote a record itself. A type that is just `system` can mean the agent."""
    kind = first_value(cells, "type", "message_type", "messageType")
    flag = first_value(cells, "system", "is_system")
    return bool(flag and _truth(flag)) or (isinstance(kind, str) and bool(_NOTICE_TYPE.fullmatch(kind)))


class NoteMarks:
    """The columns of one table, in `names`, that can mark a record as an internal note.

    A column that the user filters by, or names as the label, marks nothing: its values are wanted.
    If `strict`, a flag that is neither true nor false is an error, except where every row is to be answered.
    """

    def __init__(self, columns: Columns, context: ReadContext, strict: bool = True) -> None:
        self._context, self._is_given = context, columns.is_given("private")
        self._strict = strict and not context.row_by_row
        given = context.options.all_roles()
        labels = {name_key(name) for name in (*given.get("label", ()), *given.get("attribute", ()))}
        filtered = set(map(name_key, context.options.filters()))
        if self._is_given or columns.is_turned_off("private"):
            self.names = columns.candidates("private")
        else:
            self.names = [
                name
                for name in columns.names
                if (key := name_key(name)) not in filtered
                and (is_note_flag(name) or _TYPE.fullmatch(key) or key in (*_ORIGINS, "properties"))
            ]
        self._internal = columns.named("internal") or "internal"
        self._labels = [name for name in self.names if name_key(name) in labels]

    def of(self, cells: Cells, place: str) -> list[str]:
        """The columns that mark this record as a note."""
        marks = [name for name in self.names if self._marks(name, cells, place)]
        for name in self._labels:
            if name in marks and not self._is_given:
                marks.remove(name)
                self._context.notes.count(
                    f"Rows whose {name!r} may mean an internal note, kept since it is their label "
                    f"(--column private={name} leaves them out)",
                    place,
                )
        return marks

    def _marks(self, column: str, cells: Cells, place: str) -> bool:
        key, cell = name_key(column), cells.get(column)
        if isinstance(cell, list | dict):
            return key in ("properties", "visibility") and bool(_JIRA_RESTRICTION.search(as_text(cell)))
        value = name_key(as_text(cell)[:40])
        if value == "note" and self._internal in self.names and _truth(cells.get(self._internal)) is False:
            return False  # in Zammad, customers see a note unless it is also internal
        if _TYPE.fullmatch(key):
            return bool(_NOTE_TYPE.fullmatch(value))
        if not (self._is_given or is_note_flag(column)):
            return bool(_NOTE.fullmatch(value))
        if (truth := _truth(cell)) is not None:
            return truth != bool(_PUBLIC_FLAG.fullmatch(key))
        if _NOTE_TYPE.fullmatch(value):
            return True
        holds_prose = key.endswith(("note", "comment", "reply")) and not self._is_given
        if value in _PUBLIC_OR_BLANK or holds_prose or not self._strict:
            return False
        raise InputError(
            f"{place}: {column} is {clean_text(cell)[:40]!r}, so it is unclear whether this is an internal "
            f"note. Write true or false, choose the public rows with --where {column}=VALUE, or add "
            "--column private= if no column marks notes."
        )


def _truth(cell: Any) -> bool | None:
    word = clean_text(cell).lower()
    return True if _TRUE.fullmatch(word) else False if _FALSE.fullmatch(word) else None


class InternalNotes:
    """The notes of one corpus. It tells a mark on a message from a mark on a whole conversation.

    Attributes:
        columns: Those that have marked a note.
    """

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self.columns: set[str] = set()
        self._marking_some_turns = set(map(name_key, context.options.all_roles().get("private", ())))
        self._marking_all_turns: dict[str, str] = {}

    def leaves_out(self, marks: Sequence[str], place: str) -> bool:
        """Whether a record with these marks is a note. If so, it is counted."""
        if marks:
            self.columns.update(marks)
            event = f"Internal notes, marked as private by {marks[0]!r}, left out"
            self._context.notes.count(f"{event} (--column private= keeps them)", place)
        return bool(marks)

    def blank_out(self, records: Sequence[TurnRecord]) -> None:
        """Empties the notes among one dialog's records. In a thread they still link parents and answers."""
        spoken = [record for record in records if record.turns]
        if not (marks := {mark for record in spoken for mark in record.marks}):
            return
        on_all = marks.intersection(*(record.marks for record in spoken))
        self._marking_some_turns.update(map(name_key, marks - on_all))
        for mark in sorted(on_all) if len(spoken) > 1 else ():
            self._marking_all_turns.setdefault(mark, spoken[0].place)
        kept = on_all if self._context.row_by_row else set()  # a private conversation gets its answer too
        for record in spoken:
            if self.leaves_out([mark for mark in record.marks if mark not in kept], record.place):
                record.turns = ()

    def check(self) -> None:
        """Raises if a column marked only whole dialogs. Call it after the last row."""
        for column, place in self._marking_all_turns.items():
            if name_key(column) not in self._marking_some_turns:
                raise InputError(
                    f"{place}: {column!r} marks whole conversations as private and never a single turn, so "
                    f"they may be direct messages. To leave them out, add --column private={column}. "
                    "To learn from them, add --column private="
                )
