"""Parsing JSON and JSON Lines within the limits. Numbers stay as they are spelled."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from tfdialog.data.sources.files import HEAD_SIZE, File
from tfdialog.data.tables.table import Cells
from tfdialog.errors import InputError

T = TypeVar("T")

MAX_DEPTH = 100
MAX_VALUES = 10_000_000
"""In one document, counted by its brackets and commas. Each can cost a hundred times its length in memory."""

_NOT_TEXT = re.compile(r'null|true|false|[\s,.:"{}\[\]+-]+')
_ROW_ON_EACH_LINE = re.compile(r"\s*[{\[][^\r\n]*[}\]][ \t]*[\r\n]\s*[{\[]")
_TOO_DEEP = f"JSON is nested deeper than the limit of {MAX_DEPTH} levels"


def require_text(file: File) -> None:
    """Refuses a long file that begins with nothing but punctuation or numbers, without parsing all of it."""
    if len(file.head) > HEAD_SIZE / 2:
        content = _NOT_TEXT.sub("", file.head)
        if len(content) < 100 or content.isdecimal():
            raise InputError(f"{file.name} has no texts in its first {len(file.head):,} characters.")


def is_json_lines(file: File) -> bool:
    one_line = len(file.head.strip().splitlines()) == 1 and not file.head.lstrip().startswith("[")
    return bool(_ROW_ON_EACH_LINE.match(file.head)) or (file.suffix in (".jsonl", ".ndjson") and one_line)


def json_lines(file: File) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            yield number, parse_json(line.rstrip(), file.name, number)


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


def convert(value: Any, form: type[T], file: File, format_name: str) -> T:
    """Parsed JSON as the type `form`, or an error that says where it departs from it."""
    try:
        return msgspec.convert(value, form)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{file.name} is not in the form of {format_name}: {error}.") from None
