"""What every format is read into: named columns, and rows that may hold a list of turns."""

import json
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tfdialog.data.notes import Notes
from tfdialog.data.options import ReadOptions
from tfdialog.data.records import Shape
from tfdialog.errors import InputError

Cells = dict[str, Any]
NumberedRows = Iterable[tuple[int, Cells]]

_ENCODER = msgspec.json.Encoder(enc_hook=lambda number: number.tolist())  # for NumPy's numbers and arrays
_INVISIBLE = " \0\u200b\u200e\u200f\u2060\ufeff"


@dataclass
class Table:
    """`rows` can be read once, and gives each row's number with its cells."""

    name: str
    columns: list[str]
    rows: NumberedRows
    split: str = ""
    unit: str = "line"
    """What the numbers count."""
    has_header: bool = False
    """Whether the columns were named by a row, which could also have been data."""
    live: bool = False
    """Whether each row must be answered before the next arrives, so that nothing may read ahead."""

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


@dataclass(frozen=True)
class ReadContext:
    """What a format's reader is told, and where it reports.

    Attributes:
        options: The user's flags.
        shape: What the caller needs, or None for whichever the data holds.
        row_by_row: Whether each row is to be answered. A line of plain text is then a row as it stands.
        notes: What was left out or looks wrong.
        used_flags: The fields of `options` about tables that some reader has obeyed.
    """

    options: ReadOptions
    shape: Shape | None
    row_by_row: bool = False
    notes: Notes = field(default_factory=Notes)
    used_flags: set[str] = field(default_factory=set)


def as_json(value: Any) -> bytes:
    """One line of JSON, in which a number that is not finite is null."""
    try:
        return _ENCODER.encode(value)
    except UnicodeEncodeError:  # half an emoji, which only an escape can spell
        return json.dumps(value).encode()


def as_text(cell: Any) -> str:
    """A cell as it was written. JSON's numbers are strings already, and its null is blank."""
    if isinstance(cell, str):
        return cell if cell.isascii() else cell.encode(errors="replace").decode()  # lone surrogates
    return "" if cell is None else as_json(cell).decode()


def clean_text(cell: Any) -> str:
    """A cell on one line, with single spaces and composed accents."""
    return unicodedata.normalize("NFC", " ".join(as_text(cell).split())).strip(_INVISIBLE)


def text_of(cell: Any, place: str) -> str:
    """A text cell on one line. OpenAI's content can be a list of parts, of which the text ones count."""
    if isinstance(cell, list) and all(isinstance(part, dict) and "type" in part for part in cell):
        return clean_text(" ".join(clean_text(part.get("text")) for part in cell))
    if isinstance(cell, list):
        raise InputError(f"{place}: the text is a list. If it holds turns, name it with --column turns=NAME.")
    if isinstance(cell, dict):
        raise InputError(f"{place}: the text must be a string, not an object.")
    return clean_text(cell)
