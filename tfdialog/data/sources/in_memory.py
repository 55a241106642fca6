"""Data that a program holds: a pandas DataFrame, or a list of records."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tfdialog.data.tables.table import as_json
from tfdialog.errors import InputError

Data = str | os.PathLike[str] | Iterable[Any]
"""A path, the name of a data set, a DataFrame, or records."""


def as_json_lines(data: Any) -> bytes:
    """Spells data in memory as the JSON Lines that read as the same table would from a CSV file.

    Args:
        data: A DataFrame, a mapping of columns, or records. A record is a mapping of column names to
            cells, a text, or a list of turns. Of a DataFrame's index, only the named levels are columns.

    Returns:
        One line of UTF-8 for each record.

    >>> as_json_lines([{"text": "hi", "label": 1.0}, {"text": "bye", "label": float("nan")}])
    b'{"text":"hi","label":"1"}\\n{"text":"bye","label":null}\\n'
    """
    lines = []
    for record in map(as_cell, _records(data)):
        if not isinstance(record, dict):
            record = {"turns" if isinstance(record, list) else "text": record}
        lines.append(as_json(record) + b"\n")
    return b"".join(lines)


def _records(data: Any) -> Iterable[Any]:
    if hasattr(data, "itertuples"):  # a DataFrame, told without importing pandas
        if len(repeated := data.columns[data.columns.duplicated()]):
            raise InputError(f"The DataFrame has two columns named {repeated[0]!r}.")
        levels = [name for name in data.index.names if name is not None and name not in data.columns]
        return (data.reset_index(levels) if levels else data).to_dict("records")
    if isinstance(data, Mapping):
        columns = {name: as_cell(cells) for name, cells in data.items()}
        lengths = {len(cells) if isinstance(cells, list) else None for cells in columns.values()}
        if len(lengths) != 1 or None in lengths:
            raise InputError("A mapping of data must hold one list for each column, all of one length.")
        return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    if isinstance(data, bytes) or not isinstance(data, Iterable):
        raise InputError(f"Data must be a path, a DataFrame or a list of records, not {type(data).__name__}.")
    return data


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
