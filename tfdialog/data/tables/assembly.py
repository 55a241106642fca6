"""From tables to dialogs."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from tfdialog.data.formats.json_text import turns_column
from tfdialog.data.formats.plain import MAX_TURNS
from tfdialog.data.records import LABEL, MODEL_LABELLED, Dialog, Shape, Turn, with_labels
from tfdialog.data.sources.files import SPLIT_NAMES
from tfdialog.data.tables.attributes import Attributes, chosen_attributes
from tfdialog.data.tables.columns import Columns, header_score
from tfdialog.data.tables.grouping import TIME_COLUMNS, TurnRow, dialog_name, gather, moment, order_of
from tfdialog.data.tables.table import Cells, ReadContext, Table, as_text, clean_text
from tfdialog.data.tables.turns import TurnLists, text_of
from tfdialog.errors import InputError

Rows = Iterable[tuple[int, Cells]]
Found = Iterator[tuple[str, Dialog]]
"""Dialogs, each with the name of its split."""

_SPLITS = {**SPLIT_NAMES, **{name: name for name in ("out_of_scope_validation", "out_of_scope_test")}}
_NO_TEXT = "Rows without text, skipped"


def peek_turns(table: Table, context: ReadContext) -> tuple[str | None, Rows]:
    """The column that holds lists of turns, if the first row with content has one, and all the rows."""
    rows, head, turns = iter(table.rows), [], None
    for number, cells in itertools.islice(rows, 100):
        head.append((number, cells))
        turns = turns_column(cells, table.place(number), context)
        texts = [name for name, cell in cells.items() if isinstance(cell, str)]
        if turns or header_score(texts, context.options):
            break
    return turns, itertools.chain(head, rows)


def passing(table: Table, rows: Rows, columns: Columns, context: ReadContext, strict: bool) -> Rows:
    """The rows that --where lets through."""
    passes = columns.row_filter(strict)
    for number, cells in rows:
        if passes(cells):
            yield number, cells
        else:
            context.notes.count("Rows left out by --where", table.place(number))


def _marked(turn: Turn, cells: Cells, place: str) -> Turn:
    """`turn` with the confidences that `annotate` wrote beside it: an object, or its JSON in a sheet."""
    if not (cell := cells.get(MODEL_LABELLED)):
        return turn
    try:
        marks = msgspec.json.decode(as_text(cell), type=dict[str, float], strict=False)
    except msgspec.DecodeError:
        raise InputError(
            f'{place}: {MODEL_LABELLED} must be blank, or confidences such as {{"act": 0.9}}.'
        ) from None
    return with_labels(msgspec.structs.replace(turn, model_labelled=marks), turn.labels)


class Assembler:
    """Reads the tables of one corpus in turn. `finish` then reports what only the whole can show."""

    def __init__(self, context: ReadContext) -> None:
        self._context, self._notes, self._options = context, context.notes, context.options
        self._attributes = Attributes(context)
        self._turn_lists = TurnLists(context)
        self._names: dict[str, None] = {}
        self._unlabelled: InputError | None = None
        self._labelled = False
        self.shape: Shape = context.shape or "texts"

    def read(self, table: Table) -> Found:
        turns, rows = peek_turns(table, self._context)
        if not table.columns:
            return iter(())
        self._names.update(dict.fromkeys(table.columns))
        columns = Columns(table.columns, self._options, table.name)
        rows = passing(table, rows, columns, self._context, strict=turns is None)
        if turns:
            self.shape = self._context.shape or "dialogs"
            return self._nested(table, rows, columns, turns)
        text = columns.required("text")
        if self._context.shape != "texts":
            dialog_id = columns.optional("dialog_id")
            if dialog_id or (self._context.shape and self._options.roles().get("dialog_id") == [""]):
                self.shape = "dialogs"
                return gather(self._turn_rows(table, rows, columns, text, dialog_id), table, self._notes)
            classified = self._context.shape is None and (columns.named(LABEL) or columns.named("intent"))
            if (reply := columns.optional("reply")) and not classified:
                self.shape = "dialogs"
                return self._pairs(table, rows, columns, text, reply)
            if self._context.shape == "dialogs":
                raise InputError(
                    f"{columns.missing('dialog_id')} If each row is a message and its answer, "
                    "name the answer with --column reply=NAME. If the rows are one long conversation, "
                    "add --column dialog_id="
                )
        return self._texts(table, rows, columns, text)

    def finish(self, name: str) -> set[str]:
        """The attributes to take out again."""
        seen = Columns([*self._names, *self._turn_lists.keys], self._options, name)
        seen.row_filter()
        for attribute in chosen_attributes(self._options) or ():
            if seen.names and seen.named(attribute) is None:
                raise seen.absent(attribute, "--column")
        if self._unlabelled and not self._labelled:
            if self._context.shape == "texts":
                raise self._unlabelled
            self._notes.add(str(self._unlabelled))
        return self._attributes.rejected()

    def _split(self, table: Table, number: int, cell: Any) -> str:
        if not cell or not (name := clean_text(cell).lower()):
            return table.split or "train"
        if name not in _SPLITS:
            raise InputError(
                f"{table.place(number)}: the split {name[:40]!r} is none of train, validation and test. "
                "To ignore that column, add --column split="
            )
        return _SPLITS[name]

    def _labels(self, cells: Cells, names: dict[str, str], place: str) -> dict[str, str]:
        labels = {}
        for column, name in names.items():
            cell = cells.get(column)
            if isinstance(cell, list) and len(cell) < 2:
                cell = cell[0] if cell else None
            if isinstance(cell, list | dict):
                if name == LABEL or chosen_attributes(self._options):
                    raise InputError(f"{place}: {column} must be one value, not a list or an object.")
            elif value := clean_text(cell):
                labels[name] = value
        self._attributes.see(labels)
        return labels

    def _class_column(self, columns: Columns) -> dict[str, str]:
        if (label := columns.find("label")) is None:
            self._unlabelled = self._unlabelled or columns.missing("label")
            return {}
        self._labelled = True
        return {label: LABEL}

    def _texts(self, table: Table, rows: Rows, columns: Columns, text: str) -> Found:
        if not (names := self._class_column(columns)) and self._context.shape:
            self._notes.count("Files without a label column, read as unlabelled", table.name)
        split, identity = columns.optional("split") or "", columns.named("id") or ""
        for number, cells in rows:
            place = table.place(number)
            if words := text_of(cells.get(text), place):
                turn = Turn(words, self._labels(cells, names, place))
                if names and not turn.labels and not table.split.startswith("out_of_scope"):
                    self._notes.count("Rows with a blank label, read as unlabelled", place)
                yield (
                    self._split(table, number, cells.get(split)),
                    Dialog((turn,), clean_text(cells.get(identity))),
                )
            else:
                self._notes.count(_NO_TEXT, place)

    def _pairs(self, table: Table, rows: Rows, columns: Columns, text: str, reply: str) -> Found:
        """A row is a message and its answer. The attributes are the answer's."""
        split = columns.optional("split") or ""
        names = self._attributes.among(columns, {text, reply, split}, flat=True)
        for number, cells in rows:
            place = table.place(number)
            first, second = text_of(cells.get(text), place), text_of(cells.get(reply), place)
            if first and second:
                turns = Turn(first), Turn(second, self._labels(cells, names, place))
                yield self._split(table, number, cells.get(split)), Dialog(turns)
            else:
                self._notes.count("Rows without text or without a reply, skipped", place)

    def _nested(self, table: Table, rows: Rows, columns: Columns, listed: str) -> Found:
        split = columns.find("split") or ""
        outer = Columns([name for name in columns.names if name != listed], self._options, table.name)
        identity = outer.named("id") or outer.find("dialog_id") or ""
        as_texts = self._context.shape == "texts"
        # A whole dialog's value goes to each of its turns only if the user asks for it.
        shared = self._attributes.among(outer, set(), flat=False) if chosen_attributes(self._options) else {}
        names: dict[Columns, dict[str, str]] = {}
        for number, cells in rows:
            place = table.place(number)
            common = {} if as_texts else self._labels(cells, shared, place)
            turns = []
            for text, speaker, turn, keys in self._turn_lists.read(cells.get(listed), place):
                if keys not in names:
                    names[keys] = self._class_column(keys) if as_texts else self._turn_attributes(keys)
                if text:
                    turns.append(
                        _marked(
                            Turn(text, common | self._labels(turn, names[keys], place), speaker), turn, place
                        )
                    )
                else:
                    self._notes.count("Turns without text, skipped", place)
            part = self._split(table, number, cells.get(split))
            if not turns:
                self._notes.count("Dialogs without turns, skipped", place)
            elif as_texts:
                yield from ((part, Dialog((turn,))) for turn in turns)
            else:
                yield part, Dialog(tuple(turns), clean_text(cells.get(identity)))

    def _turn_attributes(self, keys: Columns) -> dict[str, str]:
        return self._attributes.among(
            keys, {keys.find(role) for role in ("text", "speaker", "order")}, flat=False
        )

    def _turn_rows(
        self, table: Table, rows: Rows, columns: Columns, text: str, dialog_id: str | None
    ) -> Iterator[TurnRow]:
        """A row is a turn. Without a `dialog_id`, the rows are one conversation, which is cut into pieces."""
        speaker, order, split = (columns.optional(role) or "" for role in ("speaker", "order", "split"))
        time = None if order else next(filter(None, map(columns.named, TIME_COLUMNS)), None)
        names = self._attributes.among(columns, {text, dialog_id, speaker, order, split}, flat=True)
        for index, (number, cells) in enumerate(rows):
            place = table.place(number)
            if not (words := text_of(cells.get(text), place)):
                self._notes.count(_NO_TEXT, place)
                continue
            yield TurnRow(
                number,
                dialog_name(cells.get(dialog_id), place, dialog_id) if dialog_id else str(index // MAX_TURNS),
                self._split(table, number, cells[split]) if clean_text(cells.get(split)) else "",
                order_of(cells.get(order), place) if order else number,
                moment(cells.get(time)) if time else None,
                _marked(
                    Turn(words, self._labels(cells, names, place), clean_text(cells.get(speaker))),
                    cells,
                    place,
                ),
            )
