"""Tables that have a whole dialog in each row, as a list of turns."""

from collections.abc import Iterator

from tfdialog.data.records import Turn
from tfdialog.data.tables.attributes import Attributes, chosen_attributes
from tfdialog.data.tables.columns import Columns, name_key
from tfdialog.data.tables.grouping import arrange
from tfdialog.data.tables.internal_notes import InternalNotes
from tfdialog.data.tables.layout import Layout
from tfdialog.data.tables.note_marks import NoteMarks
from tfdialog.data.tables.table import ReadContext, clean_text
from tfdialog.data.tables.turn_lists import TurnLists
from tfdialog.data.tables.turns import TurnReader, TurnRecord, split_of


def nested_dialogs(
    layout: Layout,
    outer: Columns,
    turn_lists: TurnLists,
    attributes: Attributes,
    context: ReadContext,
    internal: InternalNotes,
) -> Iterator[tuple[str, list[TurnRecord]]]:
    """The id and the ordered records of each dialog. `outer` are the columns beside the list."""
    table, notes, split = layout.table, context.notes, outer.find("split") or ""
    own_id = None if outer.is_given("dialog_id") else outer.named("id")
    dialog_id, closing_columns = own_id or outer.find("dialog_id") or "", _closing_columns(outer)
    # A whole dialog's value goes to each of its turns only if the user asks for it.
    shared = attributes.among(outer, set(), flat=False) if chosen_attributes(context.options) else {}
    names: dict[TurnReader, dict[str, str]] = {}
    marks = NoteMarks(outer, context)
    for number, cells in layout.rows:
        place = table.place(number)
        # A mark beside the list is about the response, if there is one, and else about the whole dialog.
        if (closing_columns or outer.is_given("private")) and internal.leaves_out(
            marks.of(cells, place), place
        ):
            continue
        common, records = attributes.read(cells, shared, place), []
        for item, reader in turn_lists.items(cells.get(layout.turns or ""), place):
            if reader not in names:
                names[reader] = attributes.among(reader.columns, {*reader.roles.values()}, flat=False)
            records.append(
                reader.read(item, common | attributes.read(item, names[reader], place), number, place)
            )
            notes.count("Turns without text, skipped", place, not records[-1].turns)
        internal.blank_out(records, table)
        closing_texts = [
            clean_text(cell) for cell in map(cells.get, closing_columns) if isinstance(cell, str)
        ]
        for path in arrange(records, turn_lists.ordering, table, notes) or [[]]:
            last_texts = {"", *(turn.text for record in path[-2:] for turn in record.turns)}
            closing = tuple(Turn(text, common) for text in closing_texts if text not in last_texts)
            if path or closing:
                yield (
                    clean_text(cells.get(dialog_id)),
                    [*path, TurnRecord(number, closing, split_of(cells.get(split), place))],
                )
            else:
                notes.count("Dialogs without turns, skipped", place)


def _closing_columns(outer: Columns) -> list[str]:
    """A list of earlier turns can have the response beside it, and the message that this answers.

    An `answer` or an `output` is as often about the dialog as in it, so it counts only if the user names it.
    """
    replies = [
        name
        for name in outer.candidates("reply")
        if outer.is_given("reply") or name_key(name) in ("reply", "response")
    ]
    return [*outer.candidates("text")[:1], *replies] if replies else []
