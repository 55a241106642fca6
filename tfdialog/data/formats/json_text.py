"""JSON and JSON Lines. Numbers stay as they are spelled."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from tfdialog.data.formats.grid import MAX_COLUMNS
from tfdialog.data.notes import format_names
from tfdialog.data.sources.files import SPLIT_NAMES, File
from tfdialog.data.tables.columns import Columns, header_score
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

MAX_DEPTH = 100
MAX_VALUES = 10_000_000
"""In one document, counted by its brackets and commas. Each can cost a hundred times its length in memory."""

_WRAPPERS = {"data", "dialogs", "dialogues", "rows", "records", "examples", "items"}
_CLINC_SPLITS = {"oos_val": "out_of_scope_validation", "oos_test": "out_of_scope_test"}
_SECOND_OBJECT = re.compile(r"\s*[{\[][^\r\n]*[}\]][ \t]*[\r\n]\s*[{\[]")
_TOO_DEEP = f"JSON is nested deeper than the limit of {MAX_DEPTH} levels"


def read_json(file: File, context: ReadContext) -> list[Table]:
    one_line = len(file.head.strip().splitlines()) == 1 and not file.head.lstrip().startswith("[")
    if _SECOND_OBJECT.match(file.head) or (file.suffix in (".jsonl", ".ndjson") and one_line):
        return [_table(file.name, partial(json_lines, file), file.split, "line")]
    document = parse_json(file.document(), file.name)
    parts = {file.split: document} if isinstance(document, list) else _parts(document, file, context)
    return [
        _table(
            file.name if len(parts) == 1 else f"{file.name}, {split}",
            partial(enumerate, items, 1),
            split,
            "item",
        )
        for split, items in parts.items()
    ]


def json_lines(file: File) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            yield number, parse_json(line.rstrip(), file.name, number)


def _unique(pairs: list[tuple[str, Any]]) -> Cells:
    cells = dict(pairs)
    if len(cells) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the key {name!r} stands twice in one object")
    return cells


_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=_unique, strict=False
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
            f"{name}, line {line or error.lineno}: not valid JSON at column {error.colno} ({error.msg})."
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


def _parts(document: Any, file: File, context: ReadContext) -> dict[str, list[Any]]:
    """The rows of each split in a JSON object."""
    if not isinstance(document, dict):
        raise InputError(f"{file.name} holds a single value, where a list or an object is expected.")
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    if "oos_test" in lists:
        return _clinc(lists, file, context)
    if lists and lists.keys() <= SPLIT_NAMES.keys():
        parts: dict[str, list[Any]] = {}
        for name, items in lists.items():
            parts.setdefault(SPLIT_NAMES[name], []).extend(items)
        return parts
    if len(lists) == 1:
        ((name, items),) = lists.items()
        if name in _WRAPPERS or any(
            isinstance(item, dict) and turns_column(item, file.name, context) for item in items[:1]
        ):
            return {file.split: items}
    if rows := _by_column(document, file, context):
        return {file.split: rows}
    scalars = [name for name, value in document.items() if isinstance(value, str)]
    if turns_column(document, file.name, context) or header_score(scalars, context.options):
        return {file.split: [document]}
    if context.shape == "texts" and all(name in lists and _flat(value) for name, value in document.items()):
        return {
            file.split: [{"text": text, "label": name} for name, texts in lists.items() for text in texts]
        }
    return {file.split: [{"id": name, **cells_of(item)} for name, item in document.items()]}


def _flat(values: Iterable[Any]) -> bool:
    return not any(isinstance(value, list | dict) for value in values)


def _by_column(document: Cells, file: File, context: ReadContext) -> list[Cells]:
    """The rows of an object that holds columns: lists, or objects keyed by row as pandas writes them."""
    columns = {
        name: dict(enumerate(cells)) if isinstance(cells, list) else cells for name, cells in document.items()
    }
    if not all(isinstance(cells, dict) and _flat(cells.values()) for cells in columns.values()):
        return []
    # One known name can be that of a class, as in {"question": [...], "greeting": [...]}.
    known = header_score(list(columns), context.options)
    if not (known > 1 or (known and ("text" in columns or "text" in context.options.roles()))):
        return []
    first = next(iter(columns.values()))
    if any(cells.keys() != first.keys() for cells in columns.values()):
        raise InputError(f"{file.name}: the columns {format_names(list(columns))} are not of one length.")
    return [{name: cells[row] for name, cells in columns.items()} for row in first]


def turns_column(cells: Cells, place: str, context: ReadContext) -> str | None:
    """The key under which a row holds a list of turns, if it does."""
    lists = [name for name, value in cells.items() if isinstance(value, list)]
    return Columns(lists, context.options, place).find("turns") if lists else None


def _clinc(lists: dict[str, list[Any]], file: File, context: ReadContext) -> dict[str, list[Any]]:
    """CLINC150 holds [text, intent] pairs. Its out-of-scope rows have no class."""
    parts = {}
    for name, pairs in lists.items():
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise InputError(f"{file.name}, {name}: CLINC150's rows are [text, intent] pairs.")
        if split := SPLIT_NAMES.get(name) or _CLINC_SPLITS.get(name):
            parts[split] = [
                {"text": text, "label": label if name in SPLIT_NAMES else ""} for text, label in pairs
            ]
        else:
            context.notes.count("Out-of-scope training rows, not used", f"{file.name}, {name}", len(pairs))
    return parts


def cells_of(item: Any) -> Cells:
    if isinstance(item, dict):  # a blank key is what becomes of a spreadsheet's unnamed column
        return {name or "column 1": cell for name, cell in item.items()} if "" in item else item
    return {"turns" if isinstance(item, list) else "text": item}


def _table(name: str, items: Callable[[], Iterable[tuple[int, Any]]], split: str, unit: str) -> Table:
    """Goes through the items twice, since any of them may bring a new column."""
    columns: Cells = {}
    for _, item in items():
        columns.update(cells_of(item))
        if len(columns) > MAX_COLUMNS:
            raise InputError(f"{name} is over the limit of {MAX_COLUMNS:,} columns.")
    return Table(name, list(columns), ((number, cells_of(item)) for number, item in items()), split, unit)
