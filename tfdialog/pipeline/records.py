"""Data that is given in memory. It is written as JSON Lines, and then read like any other file."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeGuard

from tfdialog.errors import InputError


def is_path(source: Any) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def as_json_lines(records: Any, name: str) -> bytes:
    """A pandas DataFrame or a list of records, one on each line. Errors call it `name`."""
    if hasattr(records, "convert_dtypes"):
        if not getattr(records, "columns", records.index[:0]).is_unique:
            raise InputError(f"`{name}` has two columns with the same name. Rename or drop one.")
        # A missing value makes pandas hold whole numbers as floats, and the label 1 would become "1.0".
        records = json.loads(records.convert_dtypes().to_json(orient="records", date_format="iso"))
    if isinstance(records, Mapping | bytes) or not isinstance(records, Iterable):
        raise InputError(
            f"`{name}` must be a path, a data set's name, a pandas DataFrame or a list of records, "
            f"not a {type(records).__name__}."
        )
    if not (lines := [json.dumps(_as_row(record), default=_plain) + "\n" for record in records]):
        raise InputError(f"`{name}` has no records.")
    return "".join(lines).encode()


@contextlib.contextmanager
def as_file(source: Any) -> Iterator[str]:
    """The path of `source`, which for records is a temporary file."""
    if is_path(source):
        yield os.fspath(source)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.jsonl")
        path.write_bytes(as_json_lines(source, "data"))
        yield str(path)


def _as_row(record: Any) -> dict[str, Any]:
    if hasattr(record, "_asdict"):  # a named tuple; the underscore only keeps its fields' names free
        return record._asdict()
    if isinstance(record, Mapping):
        return dict(record)
    return {"turns" if isinstance(record, list | tuple) else "text": record}


def _plain(value: Any) -> Any:
    """NumPy's values become Python's, pandas' missing values null, and others, such as dates, text."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)
