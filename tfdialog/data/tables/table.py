"""What every format is read into: named columns, rows of cells, and notes of what was left out.

A cell is a text, None, or a list or a dict of cells. Numbers stay as they are spelled.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec

from tfdialog.data.options import ReadOptions
from tfdialog.data.records import Shape
from tfdialog.errors import InputError

Cells = dict[str, Any]
NumberedRows = Iterable[tuple[int, Cells]]

MAX_DEPTH = 100
MAX_VALUES = 10_000_000
"""The brackets and commas in one JSON document. A value can cost a hundred times its length in memory."""

_ENCODER = msgspec.json.Encoder(enc_hook=lambda number: number.tolist())  # for NumPy's numbers and arrays
_INVISIBLE = " \0\u200b\u200e\u200f\u2060\ufeff"
_TOO_DEEP = f"JSON is nested deeper than the limit of {MAX_DEPTH} levels"


@dataclass
class Table:
    """Named columns and their rows. `rows` can be read once, and gives each row's number with its cells."""

    name: str
    columns: list[str]
    rows: NumberedRows
    split: str = ""
    unit: str = "line"
    """What the rows' numbers count, for messages."""
    has_header: bool = False
    """Whether the columns were named by a row, which could also have been data."""
    live: bool = False
    """Whether each row must be answered before the next arrives, so that nothing may read ahead."""

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


class Notes:
    """Collects remarks, and counts events of one kind into one sentence."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}
        self._remarks: dict[str, None] = {}

    def count(self, event: str, place: str, times: int = 1) -> None:
        if times:
            self._counts[event] += times
            self._first.setdefault(event, place)

    def add(self, remark: str) -> None:
        self._remarks[remark] = None

    def lines(self) -> list[str]:
        counted = [
            f"{event}: {count:,} ({'first: ' if count > 1 else ''}{self._first[event]})."
            for event, count in self._counts.items()
        ]
        return [*counted, *self._remarks]


def format_names(names: Sequence[str], most: int = 20) -> str:
    """Names for a message, cut short where a whole row of data stands in their place."""
    shown = [repr(name if len(name) <= 40 else f"{name[:37]}...") for name in names[:most]]
    return ", ".join(shown) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@dataclass(frozen=True)
class ReadContext:
    """What a format's reader is told, and where it reports.

    Attributes:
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


def clean_lines(text: str) -> str:
    """As `clean_text`, but line by line, since a line's start tells a quote from a request."""
    lines = map(clean_text, re.split(r"\r*\n|\r", text))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """What is left of a column's name without its case, spaces and separators."""
    return re.sub(r"[\s_.-]+", "", clean_text(name).casefold())


def is_flat(cells: Iterable[Any]) -> bool:
    """Whether none of the cells is a list or an object."""
    return not any(isinstance(cell, list | dict) for cell in cells)


def first_value(cells: Cells, *names: str) -> Any:
    """The first cell that is not blank among those of these names, or None."""
    return next(filter(None, map(cells.get, names)), None)


def as_cell(value: Any) -> Any:
    """A Python, NumPy or pandas value as the readers give cells: text, None, or lists and dicts of those."""
    if value is None or isinstance(value, str):
        return value if value is None else str(value)
    if hasattr(value, "_asdict"):  # a named tuple, whose public methods begin with an underscore
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(name): as_cell(item) for name, item in value.items()}
    if hasattr(value, "tolist"):
        return as_cell(value.tolist())
    if isinstance(value, list | tuple):
        return [as_cell(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if (text := str(value)) in ("nan", "NaT", "<NA>"):
        return None
    # pandas turns whole numbers into floats in a column that has a missing cell.
    return text.removesuffix(".0") if isinstance(value, float) else text


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> Cells:
    cells = dict(pairs)
    if len(cells) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the key {name!r} stands twice in one object")
    return cells


_DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=str,
    parse_constant=lambda _: None,
    object_pairs_hook=_without_repeated_keys,
    strict=False,
)


def parse_json(text: str, name: str, line: int = 0) -> Any:
    """JSON as cells, within the limits. `name` and `line` say where the text stands, for messages."""
    place = f"{name}, line {line}" if line else name
    containers = text.count("[") + text.count("{")
    if containers + text.count(",") > MAX_VALUES:
        raise InputError(f"{place}: over the limit of {MAX_VALUES:,} values in one document. Use JSON Lines.")
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {line or error.lineno}: not valid JSON at column {error.colno} "
            f"({error.msg}; found {text[error.pos : error.pos + 20]!r})."
        ) from None
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from None
    except RecursionError:
        raise InputError(f"{place}: {_TOO_DEEP}.") from None
    if containers > MAX_DEPTH and nesting_depth(value) > MAX_DEPTH:
        raise InputError(f"{place}: {_TOO_DEEP}.")
    return value


def nesting_depth(value: Any) -> int:
    """How many levels of lists and objects a decoded JSON value has."""
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, list | dict)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth
