"""Parquet, read in batches."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from tfdialog.data.files import File, check_expansion
from tfdialog.data.tables.table import NumberedRows, ReadContext, Table, as_cell
from tfdialog.errors import InputError

_BATCH_ROWS = 1_000


def read_parquet(file: File, context: ReadContext) -> list[Table]:
    with _opened(file) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        check_expansion(file.name, sum(group.total_byte_size for group in groups), file.stored_size)
        schema = parquet.schema_arrow
    columns = [name for name in schema.names if not name.startswith("__index_level_")]  # pandas' row numbers
    return [file.table(columns, _rows(file, columns, _features(schema)), "row")]


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    import pyarrow.parquet  # slow to import, and seldom needed

    with file.open() as stream:
        try:
            yield pyarrow.parquet.ParquetFile(stream)
        except (pyarrow.ArrowException, OverflowError) as error:  # Python's dates end in the year 9999
            raise InputError(f"{file.name} cannot be read as Parquet: {error}") from None


def _features(schema: Any) -> Any:
    """Hugging Face's `datasets` stores labels as numbers, and their names beside the schema."""
    with suppress(KeyError, TypeError, msgspec.DecodeError):
        return msgspec.json.decode(schema.metadata[b"huggingface"])["info"]["features"]
    return None


def _named(cell: Any, feature: Any) -> Any:
    """A cell with a name in place of each class's number, however deep it lies. The number -1 is no class."""
    match cell, feature:
        case str(), {"names": list() as names} if cell.removeprefix("-").isdecimal():
            return "" if cell == "-1" else str(names[int(cell)]) if 0 <= int(cell) < len(names) else cell
        case list(), [inner] | {"feature": inner}:
            return [_named(item, inner) for item in cell]
        case dict(), {"feature": inner, "_type": _}:  # a sequence of objects is stored as an object of lists
            items = itertools.zip_longest(*(values or () for values in cell.values()))
            return [_named(dict(zip(cell, item, strict=True)), inner) for item in items]
        case dict(), dict():
            return {name: _named(value, feature.get(name)) for name, value in cell.items()}
    return cell


def _in_microseconds(kind: Any) -> Any:
    """An Arrow type without nanoseconds, which Python's own times cannot hold."""
    import pyarrow

    if getattr(kind, "unit", "") == "ns":
        if pyarrow.types.is_timestamp(kind):
            return pyarrow.timestamp("us", kind.tz)
        return pyarrow.time64("us") if pyarrow.types.is_time(kind) else pyarrow.duration("us")
    if "[ns" not in str(kind):
        return kind
    fields = [
        field.with_type(_in_microseconds(field.type)) for field in map(kind.field, range(kind.num_fields))
    ]
    return pyarrow.struct(fields) if pyarrow.types.is_struct(kind) else pyarrow.large_list(fields[0])


def _rows(file: File, columns: list[str], features: Any) -> NumberedRows:
    with _opened(file) as parquet:
        batches = parquet.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)
        arrays = (batch.to_struct_array() for batch in batches)
        rows = (
            row
            for array in arrays
            for row in array.cast(_in_microseconds(array.type), safe=False).to_pylist()
        )
        yield from enumerate((_named(as_cell(row), features) for row in rows), 1)
