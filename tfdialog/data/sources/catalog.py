"""The named data sets, and the step from any DATA argument to its files."""

import difflib
import importlib.util
import io
import os
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path, PurePosixPath

import msgspec

from tfdialog.data.options import NO_OPTIONS, ReadOptions
from tfdialog.data.sources.files import File, is_run, open_files, paths_under
from tfdialog.data.sources.in_memory import Data, as_json_lines
from tfdialog.errors import InputError
from tfdialog.progress import say


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One table of catalog.toml."""

    credit: str
    terms: str
    about: str
    """Its size as train / validation / test, its labels and its quirks."""
    files: dict[str, str]
    """The SHA-256 of each file; blank for one that has no download."""
    folder: str = ""
    """Where it differs from the set's name."""
    url: str = ""
    """Of the folder that holds the files."""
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

    def files(self, encoding: str) -> list[File]:
        if self.content is None:
            return open_files(self.root, self.paths, encoding)
        content, path = self.content, PurePosixPath("records.jsonl")
        return [
            File(
                str(self.root),
                path,
                lambda: io.BufferedReader(io.BytesIO(content)),
                len(content),
                True,
                "utf-8",
            )
        ]


@cache
def catalog() -> dict[str, Entry]:
    text = resources.files(__package__).joinpath("catalog.toml").read_text("utf-8")
    return msgspec.convert(tomllib.loads(text), dict[str, Entry])


def locate(source: Data) -> Source:
    """A path that exists wins over a name in the catalog, unless it is a folder that holds a run."""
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
    if close := difflib.get_close_matches(
        str(path), [*catalog(), *beside], n=1, cutoff=0.8 if not path.suffix else 0.95
    ):
        return f"Did you mean {close[0]}?"
    return f"The named sets are {', '.join(catalog())}."


def _named(name: str, entry: Entry) -> Source:
    folder = entry.folder or name
    roots = [Path(base).expanduser() / folder for base in [os.environ.get("TFDIALOG_DATA")] if base]
    if entry.package and (spec := importlib.util.find_spec(entry.package)) and spec.origin:
        roots.append(Path(spec.origin).parent)
    for root in roots:
        paths = [root / file for file in entry.files]
        if all(path.is_file() for path in paths):
            return Source(root, paths, entry)
    return _downloaded(name, entry, folder, roots[0] if roots else None)


def _downloaded(name: str, entry: Entry, folder: str, wanted: Path | None) -> Source:
    import pooch  # slow to import, and seldom needed

    root = wanted or Path(pooch.os_cache("tfdialog")) / folder
    for file, checksum in entry.files.items():
        if not checksum and not (root / file).is_file():
            raise InputError(f"{name} needs {root / file}, which has no download. {entry.obtain}")
    for file, checksum in entry.files.items():
        if checksum and not (root / file).is_file():
            url = f"{entry.url}/{entry.renamed.get(file, file)}"
            say(f"Downloading {name} ({entry.credit}; {entry.terms}): {file}")
            try:
                (root / file).parent.mkdir(parents=True, exist_ok=True)
                pooch.get_logger().setLevel("WARNING")
                pooch.retrieve(url, f"sha256:{checksum}", Path(file).name, (root / file).parent)
            except (OSError, ValueError) as error:
                cause = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
                raise InputError(
                    f"{url} could not be downloaded ({cause}). Save it as {root / file}."
                ) from None
    return Source(root, [root / file for file in entry.files], entry)
