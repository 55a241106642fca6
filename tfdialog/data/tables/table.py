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

Cells = dict[str, Any]

_ENCODER = msgspec.json.Encoder(enc_hook=lambda number: number.tolist())  # numpy's
_INVISIBLE = " \0\u200b\u200e\u200f\u2060\ufeff"


@dataclass
class Table:
    """`rows` can be read once, and gives each row's number with its cells."""

    name: str
    columns: list[str]
    rows: Iterable[tuple[int, Cells]]
    split: str = ""
    unit: str = "line"
    """What the numbers count."""
    live: bool = False
    """Whether each row must be answered before the next arrives, so that nothing may read ahead."""

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


@dataclass(frozen=True)
class ReadContext:
    """What a format's reader is told, and where it reports."""

    options: ReadOptions
    shape: Shape | None
    notes: Notes = field(default_factory=Notes)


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
