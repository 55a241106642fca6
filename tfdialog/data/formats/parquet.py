"""Parquet, read in batches."""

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
    return [file.table(columns, _rows(file, columns, _class_names(schema)), "row")]


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    import pyarrow.parquet  # slow to import, and seldom needed

    with file.open() as stream:
        try:
            yield pyarrow.parquet.ParquetFile(stream)
        except pyarrow.ArrowException as error:
            raise InputError(f"{file.name} cannot be read as Parquet: {error}") from None


def _class_names(schema: Any) -> dict[str, dict[str, str]]:
    """Hugging Face's `datasets` stores labels as numbers, and their names beside the schema."""
    with suppress(KeyError, TypeError, AttributeError, msgspec.DecodeError):
        features = msgspec.json.decode(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: {"-1": ""} | {str(number): name for number, name in enumerate(feature["names"])}
            for column, feature in features.items()
            if "names" in feature
        }
    return {}


def _rows(file: File, columns: list[str], class_names: dict[str, dict[str, str]]) -> NumberedRows:
    with _opened(file) as parquet:
        batches = parquet.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)
        for number, cells in enumerate((as_cell(row) for batch in batches for row in batch.to_pylist()), 1):
            for column in class_names.keys() & cells.keys():
                cells[column] = class_names[column].get(str(cells[column]), cells[column])
            yield number, cells
