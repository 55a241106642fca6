"""Cells that hold objects: the field at a dotted path, and the name or the text that an object stands for."""

import ast
from contextlib import suppress
from typing import Any

from tfdialog.data.tables.table import Cells, as_cell, as_text, clean_text, is_flat, name_key, parse_json
from tfdialog.errors import InputError

_NAME_KEYS = "name displayname username login nickname title label value role emailaddress email user id"
_TEXT_KEYS = ("text", "content", "body", "value", "rendered")
_ABSENT = object()


def fields_at(cells: Cells, paths: list[str]) -> Cells:
    """The value at each of the dotted paths that a row has. A path through a null leads to a blank.

    >>> fields_at({"a": {"b": [{"c": "x"}, {"c": "y"}]}}, ["a.b.c", "a.b.1.c", "a.z"])
    {'a.b.c': ['x', 'y'], 'a.b.1.c': 'y'}
    """
    found = {path: _field(cells, path.split(".")) for path in paths if path not in cells}
    return {path: value for path, value in found.items() if value is not _ABSENT}


def _field(value: Any, steps: list[str]) -> Any:
    if not steps or value is None:
        return value
    if isinstance(value, dict):
        keys = [steps[0]] if steps[0] in value else [k for k in value if name_key(k) == name_key(steps[0])]
        return _field(value[keys[0]], steps[1:]) if keys else _ABSENT
    if not isinstance(value, list):
        return _ABSENT
    if steps[0].isdecimal():
        return _field(value[int(steps[0])], steps[1:]) if int(steps[0]) < len(value) else None
    found = [field for item in value if (field := _field(item, steps)) is not _ABSENT]
    return found if found or not value else _ABSENT


def unpacked(cell: Any) -> Any:
    """The list or the object that a sheet holds as JSON, or as Python prints it. Other cells stay."""
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        with suppress(InputError):
            return parse_json(cell, "")
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return as_cell(ast.literal_eval(cell))
    return cell


def score_of(cell: Any) -> float | None:
    """A number from 0 to 1, or a truth value as one. A blank is 0, and all else is None."""
    word = clean_text(cell).lower() if is_flat([cell]) else "?"
    with suppress(ValueError):
        if 0 <= (score := float({"true": "1", "false": "0", "": "0"}.get(word, word))) <= 1:
            return score
    return None


def names_of(cell: Any, place: str) -> list[str]:
    """The names that a cell gives a speaker or a label. An object of scores names the classes that hold.

    >>> names_of([{"id": "7", "name": "Bug"}], ""), names_of({"refund": "1.0", "hours": "0.0"}, "")
    (['Bug'], ['refund'])
    """
    if isinstance(cell, str) and cell.startswith(('{"', "{'", "[{")):
        cell = unpacked(cell)
    if isinstance(cell, list):
        return [name for item in cell for name in names_of(item, place)]
    if not isinstance(cell, dict):
        return [name] if (name := clean_text(cell)) else []
    members = {name_key(key): value for key, value in cell.items()}
    known = [members[key] for key in _NAME_KEYS.split() if key in members]
    scores = {key: score_of(value) for key, value in cell.items()}
    is_scored = None not in scores.values() and any(map(clean_text, cell.values()))
    if is_scored and len(known) < len(cell) and "id" not in members:
        return [clean_text(key) for key, score in scores.items() if score and score >= 0.5]
    if cell and not known:
        advice = "Choose one of its fields with a dotted path, such as --column label=category.code"
        raise InputError(f"{place}: the object {clean_text(cell)[:60]} has no name. {advice}.")
    return names_of(next(filter(None, known), None), place)


def labels_of(cell: Any, separator: str, place: str) -> list[str] | None:
    """The labels that a cell gives. It is an empty list if none applies, and None if the cell does not say.

    >>> [labels_of(cell, "|", "") for cell in ("a | b", '["a", "b"]', "[]", {"a": "0"}, "")]
    [['a', 'b'], ['a', 'b'], [], [], None]
    """
    cell = unpacked(cell.strip()) if isinstance(cell, str) and cell.lstrip().startswith("[") else cell
    if isinstance(cell, str) and cell.startswith(('{"', "{'")):
        cell = unpacked(cell)
    if separator and isinstance(cell, str) and separator in cell.strip():
        return names_of(cell.split(separator), place)
    cell = cell.get("choices", cell) if isinstance(cell, dict) else cell  # as in Label Studio's short export
    names = names_of(cell, place)
    if len(names) > 2 and all(score_of(name) in (0, 1) for name in names):
        advice = "List the labels' names, or give each label a column of 0 and 1"
        raise InputError(f"{place}: {clean_text(cell)[:60]} marks labels without naming them. {advice}.")
    scores = list(cell.values()) if isinstance(cell, dict) else []
    denies_all = any(map(clean_text, scores)) and all(score_of(score) == 0 for score in scores)
    return list(dict.fromkeys(names)) if names or cell == [] or denies_all else None


def written_text(cell: Any, place: str) -> str:
    """A text as it was written. It can be a tree of typed parts, as OpenAI's content and Jira's are."""
    if isinstance(cell, list):
        if not all(isinstance(part, dict) and "type" in part for part in cell):
            advice = "If it holds turns, name it with --column turns=NAME"
            raise InputError(f"{place}: the text is a list. {advice}.")
        joiner = " " if any("text" in part for part in cell) else "\n"  # between words, or between blocks
        return joiner.join(filter(None, (written_text(part, place) for part in cell if _is_spoken(part))))
    if not isinstance(cell, dict):
        return as_text(cell)
    if "type" not in cell and cell.keys().isdisjoint(_TEXT_KEYS):
        advice = "Choose one of its fields with a dotted path, such as --column text=message.words"
        raise InputError(f"{place}: the text must be a string, not an object. {advice}.")
    return written_text(next(filter(None, map(cell.get, _TEXT_KEYS)), None), place)


def _is_spoken(part: Cells) -> bool:
    return "tool" not in as_text(part["type"])


def text_of(cells: Cells, columns: list[str], place: str) -> str:
    """A row's text: those of its `columns` that are not blank, with a line break between them."""
    parts = [written_text(cells.get(column), place) for column in columns]
    return "\n".join(filter(str.strip, parts)) if len(parts) > 1 else "".join(parts)
