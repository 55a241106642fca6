"""What a DATA argument stands for: a path, a named data set, or records in memory."""

import difflib
import importlib.util
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from tfdialog.data.files import File, is_run, open_files, paths_under
from tfdialog.data.formats.dispatch import read_tables
from tfdialog.data.formats.json_rows import cells_of
from tfdialog.data.formats.marked_lines import read_sst_phrases
from tfdialog.data.options import NO_OPTIONS, ReadOptions
from tfdialog.data.tables.table import ReadContext, Table, as_cell, as_json
from tfdialog.errors import InputError
from tfdialog.progress import say

Data = str | os.PathLike[str] | Iterable[Any]
"""A path, the name of a data set, a DataFrame, or records."""


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One table of catalog.toml."""

    credit: str
    terms: str
    about: str
    """Its size as train / validation / test, its labels and its quirks."""
    files: dict[str, str]
    """The SHA-256 of each file; blank for one that has no download."""
    folder: str = ""
    """The name of its folder, where that differs from the set's."""
    url: str = ""
    """The address of the folder that holds the files."""
    renamed: dict[str, str] = {}
    """Files whose names differ at that address."""
    obtain: str = ""
    """How to get the files that have no download."""
    package: str = ""
    """A Python package that holds the files."""
    reading: ReadOptions = NO_OPTIONS
    phrases: bool = False
    """Whether to train on every phrase of SST's trees, and not only on whole sentences."""


@dataclass(frozen=True)
class Source:
    """A file or folder, the files in it to be read, and the catalog's entry if it was given by name."""

    root: Path
    paths: list[Path]
    entry: Entry | None = None
    content: bytes | None = None
    """Records that were given in memory, as JSON Lines. There are no paths then."""

    def reading(self, given: ReadOptions) -> ReadOptions:
        """The options that the user gave, over those that a named set needs."""
        return given.over(self.entry.reading) if self.entry else given

    def tables(self, context: ReadContext) -> Iterator[Table]:
        if self.content is not None:
            return read_tables([File.in_memory(str(self.root), self.content)], context)
        files = open_files(self.root, self.paths, context.options.encoding)
        return read_sst_phrases(files) if self.entry and self.entry.phrases else read_tables(files, context)


@cache
def catalog() -> dict[str, Entry]:
    return msgspec.toml.decode(Path(__file__).with_name("catalog.toml").read_bytes(), type=dict[str, Entry])


def locate(source: Data) -> Source:
    """The source behind a DATA argument. An existing path wins over a set's name, unless it holds a run."""
    if not isinstance(source, str | os.PathLike):
        return Source(Path(f"The {type(source).__name__}"), [], content=as_json_lines(source))
    path, name = Path(source).expanduser(), str(source).lower()
    if name in catalog() and (not path.exists() or is_run(path)):
        return _named(name, catalog()[name])
    if not str(source).strip() or not os.path.exists(path):  # noqa: PTH110 (never raises)
        raise InputError(f"{source} is neither a file, a folder nor a named data set. {_suggestion(path)}")
    if not (paths := paths_under(path)):
        raise InputError(f"{source} holds no files.")
    return Source(path, paths)


def _suggestion(path: Path) -> str:
    beside = [str(other) for other in path.parent.glob("*")]
    cutoff = 0.95 if path.suffix else 0.8
    if close := difflib.get_close_matches(str(path), [*catalog(), *beside], n=1, cutoff=cutoff):
        return f"Did you mean {close[0]}?"
    return f"The named sets are {', '.join(catalog())}."


def _named(name: str, entry: Entry) -> Source:
    """A named set from TFDIALOG_DATA or its package, or else downloaded to the first of them or the cache."""
    folder = entry.folder or name
    roots = [Path(base).expanduser() / folder for base in [os.environ.get("TFDIALOG_DATA")] if base]
    if entry.package and (spec := importlib.util.find_spec(entry.package)) and spec.origin:
        roots.append(Path(spec.origin).parent)
    for root in roots:
        paths = [root / file for file in entry.files]
        if all(path.is_file() for path in paths):
            return Source(root, paths, entry)
    import pooch  # slow to import, and seldom needed

    root = roots[0] if roots else Path(pooch.os_cache("tfdialog")) / folder
    missing = [file for file in entry.files if not (root / file).is_file()]
    if by_hand := [file for file in missing if not entry.files[file]]:
        raise InputError(f"{name} needs {root / by_hand[0]}, which has no download. {entry.obtain}")
    for file in missing:
        url, path = f"{entry.url}/{entry.renamed.get(file, file)}", root / file
        say(f"Downloading {name} ({entry.credit}; {entry.terms}): {file}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            pooch.get_logger().setLevel("WARNING")
            pooch.retrieve(url, f"sha256:{entry.files[file]}", path.name, path.parent)
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
            raise InputError(f"{url} could not be downloaded ({cause}). Save it as {path}.") from None
    return Source(root, [root / file for file in entry.files], entry)


def as_json_lines(data: Any) -> bytes:
    """A DataFrame, a mapping of columns or a list of records as JSON Lines that read like the same CSV file.

    A record is a mapping of column names to cells, a text, or a list of turns. Of a DataFrame's index, only
    the named levels are columns.

    >>> as_json_lines([{"text": "hi", "label": 1.0}, {"text": "bye", "label": float("nan")}])
    b'{"text":"hi","label":"1"}\\n{"text":"bye","label":null}\\n'
    """
    return b"".join(as_json(cells_of(as_cell(record))) + b"\n" for record in _records(data))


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
