"""Turns that stand as a list within one row, as in dialog JSON."""

from collections.abc import Callable, Iterator
from typing import Any

from tfdialog.data.tables.columns import Columns
from tfdialog.data.tables.ordering import Ordering
from tfdialog.data.tables.table import Cells, ReadContext, clean_text
from tfdialog.data.tables.turns import TurnReader
from tfdialog.errors import InputError

_MESSAGE_KEYS = (("role", "content"), ("from", "value"))  # OpenAI's and ShareGPT's
_UNSPOKEN = ("system", "developer", "tool", "function")
_MAX_READERS = 1_000


class TurnLists:
    """Goes through lists of turns. Items that have the same keys share one `TurnReader`.

    Attributes:
        keys: Every key that an item had.
        roles: Every role that one of those keys played.
    """

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._readers: dict[tuple[str, ...], tuple[TurnReader, Callable[[Cells], bool]]] = {}
        self._first_columns: Columns | None = None
        self._text_key = context.options.roles().get("text", ["text"])[0]
        self.ordering = Ordering()
        self.keys: dict[str, None] = {}
        self.roles: set[str] = set()

    def items(self, items: Any, place: str) -> Iterator[tuple[Cells, TurnReader]]:
        """The cells of each turn that somebody spoke and that --where lets through, with their reader."""
        notes = self._context.notes
        if not isinstance(items, list):
            if clean_text(items):
                raise InputError(f"{place}: the turns must be a list.")
            return
        for item in items:
            if isinstance(item, list):
                raise InputError(
                    f"{place}: a turn must be a string or an object, not a list. "
                    'Write each dialog as {"turns": ["Hello", "Hi"]}.'
                )
            cells = item if isinstance(item, dict) else {self._text_key: item}
            if isinstance(cells.get("labels"), dict):
                cells = {**cells["labels"], **cells}
            if any(body in cells and cells.get(role) in _UNSPOKEN for role, body in _MESSAGE_KEYS):
                notes.count("System and tool messages, skipped", place)
                continue
            reader, passes = self._reader(cells, place)
            if passes(cells):
                yield cells, reader
            else:
                notes.count("Turns left out by --where", place)
        if self._first_columns and "text" not in self.roles:
            raise self._first_columns.missing("text")

    def _reader(self, cells: Cells, place: str) -> tuple[TurnReader, Callable[[Cells], bool]]:
        keys = tuple(cells)
        if keys not in self._readers:
            if len(self._readers) > _MAX_READERS:
                self._readers.clear()
            columns = Columns(keys, self._context.options, place, [cells])
            reader = TurnReader(columns, self._context, self.ordering, nested=True)
            self._readers[keys] = reader, columns.row_filter(strict=False)
            self._first_columns = self._first_columns or columns
            self.keys.update(dict.fromkeys(keys))
            self.roles.update(reader.roles)
        return self._readers[keys]
