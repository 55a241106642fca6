"""Turns that stand as a list within one row, as in dialog JSON."""

from collections.abc import Callable, Iterator
from typing import Any

from tfdialog.data.tables.columns import Columns
from tfdialog.data.tables.table import Cells, ReadContext, clean_text
from tfdialog.errors import InputError

_MESSAGE_KEYS = (("role", "content"), ("from", "value"))  # OpenAI's and ShareGPT's
_UNSPOKEN = ("system", "developer", "tool", "function")


class TurnLists:
    """Gives each turn's cells, with the columns of the first turn that had the same keys."""

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._known: dict[
            tuple[str, ...], tuple[Columns, str | None, str | None, Callable[[Cells], bool]]
        ] = {}
        self._first: Columns | None = None
        self._found_text = False
        self._text_key = context.options.roles().get("text", ["text"])[0]
        self.keys: dict[str, None] = {}

    def read(self, items: Any, place: str) -> Iterator[tuple[str, str, Cells, Columns]]:
        """Each spoken turn's text, speaker, cells and columns."""
        notes = self._context.notes
        if not isinstance(items, list):
            if clean_text(items):
                raise InputError(f"{place}: the turns must be a list.")
            return
        for item in items:
            if isinstance(item, list):
                raise InputError(f"{place}: a turn must be a string or an object, not a list.")
            cells = item if isinstance(item, dict) else {self._text_key: item}
            if isinstance(cells.get("labels"), dict):
                cells = {**cells["labels"], **cells}
            columns, text, speaker, passes = self._roles(cells, place)
            if any(body in cells and cells.get(role) in _UNSPOKEN for role, body in _MESSAGE_KEYS):
                notes.count("System and tool messages, skipped", place)
            elif not passes(cells):
                notes.count("Turns left out by --where", place)
            else:
                content = cells[text] if text else None
                yield (
                    text_of(content, place),
                    clean_text(cells[speaker]) if speaker else "",
                    cells,
                    columns,
                )
        if self._first and not self._found_text:
            raise self._first.missing("text")

    def _roles(
        self, cells: Cells, place: str
    ) -> tuple[Columns, str | None, str | None, Callable[[Cells], bool]]:
        keys = tuple(cells)
        if keys not in self._known:
            if len(self._known) > 1_000:
                self._known.clear()
            columns = Columns(keys, self._context.options, place)
            text = columns.find("text")
            self._known[keys] = columns, text, columns.find("speaker"), columns.row_filter(strict=False)
            self._first = self._first or columns
            self._found_text |= text is not None
            self.keys.update(dict.fromkeys(keys))
        return self._known[keys]


def text_of(content: Any, place: str) -> str:
    """A text cell on one line. OpenAI's content can be a list of parts, of which the text ones count."""
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        return clean_text(" ".join(clean_text(part.get("text")) for part in content))
    if isinstance(content, list | dict):
        raise InputError(f"{place}: the text must be a string, not a list or an object.")
    return clean_text(content)
