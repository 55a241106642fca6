"""The usual ways of keeping a table, or dialogs, in JSON and JSON Lines."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import msgspec

from tfdialog.data.files import HEAD_SIZE, File
from tfdialog.data.formats.delimited import MAX_COLUMNS
from tfdialog.data.tables.columns import Columns, header_score, nested_names, turns_column
from tfdialog.data.tables.nested import fields_at
from tfdialog.data.tables.splits import SPLIT_NAMES
from tfdialog.data.tables.table import (
    Cells,
    ReadContext,
    Table,
    as_text,
    clean_text,
    format_names,
    is_flat,
    parse_json,
)
from tfdialog.errors import InputError

T = TypeVar("T")

_WRAPPERS = {"data", "dialogs", "dialogues", "rows", "records", "examples", "items"}
_NOT_TEXT = re.compile(r'null|true|false|[\s,.:"{}\[\]+-]+')
_ROW_ON_EACH_LINE = re.compile(r"\s*[{\[][^\r\n]*[}\]][ \t]*[\r\n]\s*[{\[]")


def require_text(file: File) -> None:
    """Refuses a long file that begins with nothing but punctuation or numbers, without parsing all of it."""
    if len(file.head) > HEAD_SIZE / 2:
        content = _NOT_TEXT.sub("", file.head)
        if len(content) < 100 or content.isdecimal():
            raise InputError(f"{file.name} has no texts in its first {len(file.head):,} characters.")


def json_lines(file: File) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            yield number, parse_json(line.rstrip(), file.name, number)


def convert(value: Any, form: type[T], file: File, format_name: str) -> T:
    """Parsed JSON as the type `form`, or an error that says where it departs from it."""
    try:
        return msgspec.convert(value, form)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{file.name} is not in the form of {format_name}: {error}.") from None


def read_json_lines(file: File, context: ReadContext) -> list[Table]:
    one_line = len(file.head.strip().splitlines()) == 1 and not file.head.lstrip().startswith("[")
    if _ROW_ON_EACH_LINE.match(file.head) or (file.suffix in (".jsonl", ".ndjson") and one_line):
        return [items_table(file.name, partial(json_lines, file), file.split, "line")]
    return []


def read_json_document(document: Any, file: File, context: ReadContext) -> list[Table]:
    if isinstance(document, list):
        return tables_by_split({file.split: document}, file)
    if not isinstance(document, dict):
        raise InputError(f"{file.name} holds a single value, where a list or an object is expected.")
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    if not (lists and lists.keys() <= SPLIT_NAMES.keys()):
        return tables_by_split({file.split: _rows(document, lists, file, context)}, file)
    parts: dict[str, list[Any]] = {}
    for name, items in lists.items():
        parts.setdefault(SPLIT_NAMES[name], []).extend(items)
    return tables_by_split(parts, file)


def tables_by_split(parts: dict[str, list[Any]], file: File) -> list[Table]:
    """A table for the items of each split. The split "" leaves the choice open."""
    names = {split: file.name if len(parts) == 1 else f"{file.name}, {split}" for split in parts}
    return [items_table(names[split], partial(enumerate, items, 1), split) for split, items in parts.items()]


def items_table(name: str, items: Callable[[], Iterable[Any]], split: str, unit: str = "item") -> Table:
    """A table of numbered items. It goes through them twice, since any of them may bring a new column."""
    columns: Cells = {}
    for _, item in items():
        columns.update(cells_of(item))
        if len(columns) > MAX_COLUMNS:
            raise InputError(f"{name} is over the limit of {MAX_COLUMNS:,} columns.")
    return Table(name, list(columns), ((number, cells_of(item)) for number, item in items()), split, unit)


def cells_of(item: Any) -> Cells:
    """An object is a row, a list is a dialog's turns, and any other value is a text."""
    match item:
        case [str() as text, {"cats": dict()} as annotations]:  # spaCy's training pairs
            return {"text": text, **annotations}
    if isinstance(item, dict):  # a blank key is what becomes of a spreadsheet's unnamed column
        return {name or "column 1": cell for name, cell in item.items()} if "" in item else item
    return {"turns" if isinstance(item, list) else "text": item}


def _rows(document: Cells, lists: dict[str, list[Any]], file: File, context: ReadContext) -> list[Any]:
    """The rows of an object, of which `lists` are the members that are lists."""
    options = context.options
    firsts = {name: items[0] for name, items in lists.items() if items and isinstance(items[0], dict)}
    if len(lists) == 1:
        ((name, items),) = lists.items()
        if name in _WRAPPERS or turns_column(firsts.get(name, {}), file.name, options):
            return items
    if rows := _rows_of_columns(document, file, context):
        return rows
    listed_ids = [set(map(as_text, items)) for items in lists.values() if items and is_flat(items)]
    for by_id in document.values():
        if isinstance(by_id, dict) and set(by_id) in listed_ids and not is_flat(by_id.values()):
            return list(by_id.values())
    heads = {name: _columns_of(first, file, context) for name, first in firsts.items()}
    heads = {name: head for name, head in heads.items() if head.candidates("text") or head.subject}
    own = _columns_of(document, file, context)
    turns = turns_column(own.samples[0], file.name, options)
    if turns in heads and _lists_rows(lists[turns], heads[turns], context):
        return lists[turns]
    texts = [name for name in own.candidates("text") if isinstance(own.samples[0][name], str)]
    if turns or (texts and (own.subject or own.candidates("label") or not heads)):
        return [document]
    # A service lists the tickets that were asked for, and beside them the users and groups that they name.
    tickets = [name for name, head in heads.items() if head.subject and head.candidates("text")]
    if tickets and context.shape != "dialogs":
        for other in sorted(heads.keys() - tickets):
            context.notes.count("Lists beside the tickets, skipped", f"{file.name}, {other}")
        return [item for name in tickets for item in lists[name]]
    others = (value for value in document.values() if isinstance(value, dict))
    if len(heads) == 1 and not any(turns_column(value, file.name, options) for value in others):
        ((name, head),) = heads.items()
        is_spoken = head.candidates("speaker") or (
            context.shape == "dialogs" and not head.candidates("reply")
        )
        is_dialog = name == "comments" or (is_spoken and len(document) == 1 and not head.subject)
        if is_dialog and not _lists_rows(lists[name], head, context):
            return [{"id": name, "turns": lists[name]}]
        return lists[name]
    if context.shape == "texts" and len(lists) == len(document) and all(map(is_flat, lists.values())):
        return [{"text": text, "label": name} for name, items in lists.items() for text in items]
    if len({isinstance(value, list | dict) for value in document.values() if value is not None}) < 2:
        return [{"id": name, **cells_of(item)} for name, item in document.items()]
    raise InputError(
        f"{file.name} is an object with the keys {format_names(list(document))}, which is no known format. "
        'Convert it to a list of rows, such as [{"text": "Hello", "label": "greet"}] '
        'or [{"turns": ["Hello", "Hi"]}].'
    )


def _columns_of(cells: Cells, file: File, context: ReadContext) -> Columns:
    cells = cells | fields_at(cells, nested_names([cells], context.options))
    return Columns(list(cells), context.options, file.name, [cells])


def _lists_rows(items: list[Any], head: Columns, context: ReadContext) -> bool:
    """Whether a list holds tickets, or turns that each name their dialog, rather than one dialog."""
    name = head.first("dialog_id") or ""
    ids = {clean_text(item.get(name)) for item in items if isinstance(item, dict)}
    is_mailbox = head.subject and head.candidates("text") and context.shape != "dialogs"
    return bool(is_mailbox) or (len(ids) > 1 and "" not in ids)


def _rows_of_columns(document: Cells, file: File, context: ReadContext) -> list[Cells]:
    """The rows of an object that holds columns: lists, or objects keyed by row as pandas writes them."""
    columns = {name: dict(enumerate(x)) if isinstance(x, list) else x for name, x in document.items()}
    if not all(isinstance(cells, dict) and is_flat(cells.values()) for cells in columns.values()):
        return []
    # One known name can be that of a class, as in {"question": [...], "greeting": [...]}.
    known = header_score(list(columns), context.options)
    if not (known > 1 or (known and ("text" in columns or "text" in context.options.roles()))):
        return []
    first = next(iter(columns.values()))
    if any(cells.keys() != first.keys() for cells in columns.values()):
        raise InputError(f"{file.name}: the columns {format_names(list(columns))} are not of one length.")
    return [{name: cells[row] for name, cells in columns.items()} for row in first]
