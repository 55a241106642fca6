"""Leaving out the notes that staff write for each other, which no customer was meant to read."""

from collections.abc import Sequence

from tfdialog.data.tables.columns import name_key
from tfdialog.data.tables.table import ReadContext, Table
from tfdialog.data.tables.turns import TurnRecord
from tfdialog.errors import InputError


class InternalNotes:
    """Takes the notes out of one corpus, and tells a mark on a message from a mark on a whole conversation.

    Attributes:
        columns: Those that have marked a note.
    """

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self.columns: set[str] = set()
        given = context.options.recalled() | context.options.roles()
        self._marking_some_turns = {name_key(name) for name in given.get("private", ())}
        self._marking_all_turns: dict[str, str] = {}

    def leaves_out(self, marks: Sequence[str], place: str) -> bool:
        """Whether a record with these marks is a note. If so, it is counted."""
        if marks:
            self.columns.update(marks)
            self._context.notes.count(
                f"Internal notes, marked as private by {marks[0]!r}, left out (--column private= keeps them)",
                place,
            )
        return bool(marks)

    def blank_out(self, records: Sequence[TurnRecord], table: Table) -> None:
        """Empties the notes among one dialog's records. In a thread they still link parents and answers."""
        spoken = [record for record in records if record.turns]
        if not (marks := {mark for record in spoken for mark in record.marks}):
            return
        on_all = marks.intersection(*(record.marks for record in spoken))
        self._marking_some_turns.update(map(name_key, marks - on_all))
        for mark in sorted(on_all) if len(spoken) > 1 else ():
            self._marking_all_turns.setdefault(mark, table.place(spoken[0].number))
        kept = on_all if self._context.row_by_row else set()  # a private conversation gets its answer too
        for record in spoken:
            if self.leaves_out(
                [mark for mark in record.marks if mark not in kept], table.place(record.number)
            ):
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
