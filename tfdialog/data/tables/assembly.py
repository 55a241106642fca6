"""From tables to dialogs or labelled texts, whichever way their rows hold them."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from tfdialog.data.options import ReadOptions
from tfdialog.data.records import LABEL, Dialog, Shape, Turn
from tfdialog.data.tables.attributes import Attributes, is_formula_error
from tfdialog.data.tables.columns import Columns
from tfdialog.data.tables.internal_notes import NoteMarks
from tfdialog.data.tables.layout import Layout
from tfdialog.data.tables.nested import text_of
from tfdialog.data.tables.ordering import TurnRecord
from tfdialog.data.tables.splits import split_of
from tfdialog.data.tables.table import Cells, ReadContext, Table, clean_lines, clean_text, is_flat, name_key
from tfdialog.data.tables.turns import RecordReader, TurnReader
from tfdialog.errors import InputError

SplitDialogs = Iterator[tuple[str, Dialog]]
"""Dialogs, each with the split that its cells name. That is blank where its file decides."""

_PLURAL = re.compile(r"(?<=[^su])s$")
_NO_DIALOG_ADVICE = (
    "If each row is a message and its answer, name the answer with --column reply=NAME. If a row names the "
    "row that it answers, add --column id=NAME --column parent_id=NAME. If the rows are one long "
    "conversation, add --column dialog_id="
)


class Assembler:
    """Reads the tables of one corpus in turn. `check` then reports what only the whole can show.

    Attributes:
        shape: What the tables turned out to hold.
        speakers: How often each spelling of each speaker occurred.
    """

    def __init__(self, context: ReadContext, single_table: bool) -> None:
        self._context, self._notes, self._options = context, context.notes, context.options
        self._single_table = single_table
        self._column_names: dict[str, None] = {}
        self._used_roles = {"text", "label", "private"}
        self._no_label_error: InputError | None = None
        self._found_label = False
        self.shape: Shape = context.shape or "texts"
        self.attributes = Attributes(context)
        self.records = RecordReader(context)
        self.speakers: Counter[str] = Counter()

    def read(self, table: Table) -> SplitDialogs:
        """Chooses how the table's rows become dialogs."""
        wanted = self._context.shape
        layout = Layout(table, self._context, tickets=wanted == "texts")
        columns = layout.columns
        if not table.columns:
            return iter(())
        self._column_names.update(dict.fromkeys(layout.table.columns))
        if layout.turns:
            self.shape = wanted or "dialogs"
            self._used_roles.add("turns")
            return self._turns_as_texts(layout) if wanted == "texts" else self._nested_dialogs(layout)
        text = columns.texts()
        if wanted == "texts":
            return self._texts(layout, text)
        has_ids = columns.optional("dialog_id")
        asked = any(map(columns.is_given, ("reply", "parent_id")))
        if not (wanted or has_ids or asked) and (columns.named(LABEL) or columns.named("intent")):
            return self._texts(layout, text)
        if not (has_ids or columns.is_given("parent_id")) and (reply := columns.optional("reply")):
            self.shape = "dialogs"
            return self._pairs(layout, text, reply)
        has_parents = columns.candidates("parent_id") and columns.candidates("id")
        is_labelled = columns.candidates("label") and not columns.candidates("speaker")
        subjects = {clean_text(cells.get(columns.subject or "")) for cells in columns.samples} - {""}
        # A ticket that has a parent is no answer to it, and has a subject of its own.
        could_be_texts = not wanted and (is_labelled or 2 * len(subjects) > len(columns.samples))
        if has_ids or asked or ((has_parents or columns.is_turned_off("dialog_id")) and not could_be_texts):
            self.shape = "dialogs"
            return self._flat_dialogs(layout)
        if wanted:
            raise InputError(f"{columns.missing('dialog_id')} {_NO_DIALOG_ADVICE}")
        return self._texts(layout, text)

    def check(self, name: str, given: ReadOptions) -> None:
        """Raises if the tables had no labels, or no use for a flag in `given`. Call it after the last row."""
        seen = Columns([*self._column_names, *self.records.keys], self._options, name)
        if not seen.names:
            return
        seen.row_filter()
        self.records.internal.check()
        used = self._used_roles | (self.records.roles | {"attribute"} if self.shape == "dialogs" else set())
        for role, column in given.named_roles():
            flag = f"--column {role}={column}"
            if seen.named(column) is None:
                raise seen.absent(column, flag)
            if role not in used and self.shape == "dialogs":
                raise InputError(f"{name}: {flag} cannot be honoured, since {self._why_unused(role)}.")
            if role not in used:
                self._notes.add(f"{flag} has no effect on texts that are read one by one.")
        if given.label_separator and self.shape == "dialogs":
            raise InputError(f"{name}: --label-separator is for labelled texts, and these are dialogs.")
        if given.label_separator and not self.attributes.separated:
            self._notes.add(f"--label-separator {given.label_separator!r} stands in no label of {name}.")
        if self._no_label_error and not self._found_label:
            if self._context.shape == "texts":
                raise self._no_label_error
            self._notes.add(str(self._no_label_error))

    def _why_unused(self, role: str) -> str:
        if role == "turns":
            return "that column holds no lists"
        if role == "id":
            return "no column names each row's parent: add --column parent_id=NAME"
        if "turns" in self._used_roles:
            return "that key belongs to a whole dialog, and not to each of its turns"
        if role == "speaker":
            return "each row holds two turns, a message and its answer"
        return "no column says which rows belong together: add --column dialog_id=NAME"

    def _label_column(self, columns: Columns) -> dict[str, str]:
        if (label := columns.find("label")) is None:
            self._no_label_error = self._no_label_error or columns.missing("label")
            return {}
        self._found_label = True
        return {label: LABEL}

    def _texts(self, layout: Layout, text: list[str]) -> SplitDialogs:
        """A row is a text with its label."""
        table, columns = layout.table, layout.columns
        if not (names := self._label_column(columns)) and self._context.shape:
            if self._single_table:
                raise columns.missing("label")
            self._notes.count("Files without a label column, read as unlabelled", table.name)
        split = columns.optional("split") or ""
        identity = (columns.optional("id") if columns.is_given("id") else columns.named("id")) or ""
        self._used_roles |= {"split", "id"}
        columns.note_prose(text, self._notes)
        blank = "Rows with a blank label, read as unlabelled"
        blank += " (write [] where no label applies)" * bool(self._options.label_delimiter())
        for cells, place in self._unmarked_rows(layout, _holds_messages(columns)):
            parts = (clean_lines(text_of(cells, [column], place)) for column in text)
            if not (words := "\n".join(part for part in parts if part and not is_formula_error(part))):
                self._notes.count("Rows without text, skipped", place)
                continue
            turn = Turn(words, self.attributes.read(cells, names, place, several=True))
            if names and not turn.labels and not table.split.startswith("out_of_scope"):
                self._notes.count(blank, place)
            yield split_of(cells.get(split), place), Dialog((turn,), clean_text(cells.get(identity)))

    def _pairs(self, layout: Layout, text: list[str], reply: str) -> SplitDialogs:
        """A row is a dialog of a message and its answer. The attributes are the answer's."""
        split = layout.columns.optional("split") or ""
        names = self.attributes.names_in(
            layout.columns, {*layout.columns.twins(text), reply, split}, flat=True
        )
        layout.columns.note_prose([*text, reply], self._notes)
        self._used_roles |= {"split", "reply"}
        for cells, place in self._unmarked_rows(layout, are_messages=True):
            message, answer = (clean_text(text_of(cells, part, place)) for part in (text, [reply]))
            if message and answer:
                turns = Turn(message), Turn(answer, self.attributes.read(cells, names, place))
                yield split_of(cells.get(split), place), Dialog(turns)
            else:
                self._notes.count("Rows without text or without a reply, skipped", place)

    def _unmarked_rows(self, layout: Layout, are_messages: bool) -> Iterator[tuple[Cells, str]]:
        """The rows that are no internal notes, with their places. A ticket that is private is no note."""
        marks = NoteMarks(layout.columns, self._context, strict=are_messages)
        for _, place, cells in layout.rows:
            found = marks.of(cells, place)
            if are_messages and self.records.internal.leaves_out(found, place):
                continue
            if found:
                event = f"Texts marked as private by {found[0]!r}, kept"
                self._notes.count(f"{event} (--column private={found[0]} leaves them out)", place)
            yield cells, place

    def _flat_dialogs(self, layout: Layout) -> SplitDialogs:
        """A row is a turn of a longer dialog, or two."""
        reader = TurnReader(layout.columns, self._context)
        used = [*reader.used, layout.columns.optional("dialog_id") or ""]
        layout.columns.note_prose(used, self._notes)
        names = self.attributes.names_in(layout.columns, used, flat=True)
        self._used_roles |= {"dialog_id", *reader.roles}

        def label(cells: Cells, _: TurnReader, place: str) -> dict[str, str]:
            return self.attributes.read(cells, names, place)

        for name, records in self.records.grouped(layout, reader, label):
            yield self._dialog(name, records)

    def _nested_dialogs(self, layout: Layout) -> SplitDialogs:
        """A row holds a list of turns, and perhaps the response to them."""
        columns, attributes = layout.columns, self.attributes
        given = filter(columns.is_given, ("split", "reply", "dialog_id"))
        self._used_roles.update(filter(columns.find, given))
        split, closing_columns = columns.find("split") or "", _closing_columns(columns)
        own_id = None if columns.is_given("dialog_id") else columns.named("id")
        dialog_id = own_id or columns.find("dialog_id") or ""
        # A whole dialog's value goes to each of its turns only if the user asks for it.
        shared = attributes.names_in(columns, ()) if attributes.chosen else {}
        names_of = cache(lambda reader: attributes.names_in(reader.columns, reader.used))
        # A mark beside the list is about the response, if there is one, and else about the whole dialog.
        has_marks = closing_columns or columns.is_given("private")
        marks, parallel = NoteMarks(columns, self._context), _parallel_columns(layout)
        columns.note_prose(closing_columns, self._notes)

        def label(common: dict[str, str], item: Cells, reader: TurnReader, place: str) -> dict[str, str]:
            return common | attributes.read(item, names_of(reader), place)

        for number, place, cells in layout.rows:
            if has_marks and self.records.internal.leaves_out(marks.of(cells, place), place):
                continue
            common = attributes.read(cells, shared, place)
            items = self._items(cells, layout.turns, parallel, place)
            records = self.records.listed(items, number, place, partial(label, common))
            beside = [clean_text(cell) for cell in map(cells.get, closing_columns) if isinstance(cell, str)]
            for path in self.records.ordering.arrange(records) or [[]]:
                last_texts = {"", *(turn.text for record in path[-2:] for turn in record.turns)}
                closing = tuple(Turn(text, common) for text in beside if text not in last_texts)
                if path or closing:
                    last = TurnRecord(number, place, closing, split_of(cells.get(split), place))
                    yield self._dialog(clean_text(cells.get(dialog_id)), [*path, last])
                else:
                    self._notes.count("Dialogs without turns, skipped", place)

    def _items(self, cells: Cells, turns: str, parallel: list[str], place: str) -> Any:
        """A row's turns, each with its own value from those lists beside them that are `parallel`."""
        if not (parallel and isinstance(texts := cells.get(turns), list)):
            return cells.get(turns)
        items = [{self.records.text_key: text} for text in texts]
        for name in parallel:
            values = cells.get(name) or []
            if not isinstance(values, list) or len(values) != len(items):
                self._notes.count(f"Dialogs without one {name} for each turn, read with none", place)
                continue
            key = name if name.lower() in self._options.named_columns() else _PLURAL.sub("", name)
            for item, value in zip(items, values, strict=True):
                item.setdefault(key, value)
        return items

    def _turns_as_texts(self, layout: Layout) -> SplitDialogs:
        """Each item of a row's list is a labelled text. Bare strings take the row's label."""
        split = layout.columns.find("split") or ""
        self._used_roles.add("split")
        names_of, parallel = cache(self._label_column), _parallel_columns(layout)

        def label(cells: Cells, item: Cells, reader: TurnReader, place: str) -> dict[str, str]:
            if len(item) == 1 and layout.columns.candidates("label"):
                return self.attributes.read(cells, names_of(layout.columns), place, several=True)
            return self.attributes.read(item, names_of(reader.columns), place, several=True)

        for number, place, cells in layout.rows:
            items = self._items(cells, layout.turns, parallel, place)
            for record in self.records.listed(items, number, place, partial(label, cells)):
                for turn in record.turns[:1]:
                    yield record.split or split_of(cells.get(split), place), Dialog((turn,))

    def _dialog(self, name: str, records: list[TurnRecord]) -> tuple[str, Dialog]:
        split = next((record.split for record in records if record.split), "")
        if other := next((record for record in records if record.split not in ("", split)), None):
            cause = f"dialog {name!r} is in {other.split} here, but began in {split}"
            raise InputError(f"{other.place}: {cause}.")
        turns = tuple(turn for record in records for turn in record.turns)
        self.speakers.update(turn.speaker for turn in turns)
        return split, Dialog(turns, name)


def _holds_messages(columns: Columns) -> bool:
    """Whether texts are the messages of conversations rather than whole tickets, or the user names a mark."""
    dialog_id = columns.first("dialog_id")
    ids = [clean_text(cells.get(dialog_id)) for cells in columns.samples] if dialog_id else []
    return columns.is_given("private") or len(set(ids)) < len(ids)


def _parallel_columns(layout: Layout) -> list[str]:
    """Beside turns that are bare strings, the lists that hold a value for each turn, such as its act."""
    rows = [cells for cells in layout.columns.samples if isinstance(cells.get(layout.turns), list)]

    def fits(cells: Cells, name: str) -> bool:
        values, turns = cells.get(name), cells[layout.turns]
        return isinstance(values, list) and len(values) == len(turns) and is_flat([*values, *turns])

    return [name for name in layout.columns.names if sum(fits(row, name) for row in rows) > 0.8 * len(rows)]


def _closing_columns(columns: Columns) -> list[str]:
    """The columns beside a list of turns that hold the response, and the message that it answers.

    An `answer` or an `output` is as often about the dialog as in it, so it counts only if the user names it.
    """
    replies = columns.candidates("reply")
    if not columns.is_given("reply"):
        replies = [name for name in replies if name_key(name) in ("reply", "response")]
    return [*columns.candidates("text")[:1], *replies] if replies else []
