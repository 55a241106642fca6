"""Finding the files behind a path, and reading them as text within the stated limits."""

import codecs
import gzip
import io
import itertools
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import chardet

from tfdialog.data.tables.splits import split_in_name, split_named
from tfdialog.data.tables.table import Notes, NumberedRows, Table
from tfdialog.errors import InputError

MIB = 2**20
MAX_LINE = 16 * MIB
"""Characters in a line, or in a quoted cell."""
MAX_DOCUMENT = 256 * MIB
"""Characters in a JSON document, which is parsed whole."""
MAX_EXPANSION = 200
FREE_EXPANSION = 32 * MIB
"""A packed file may unpack to `MAX_EXPANSION` times its size, or to this, whichever is more."""
HEAD_SIZE = 2**18
"""Characters from which a file's format is told."""

_GZIP_MAGIC = b"\x1f\x8b"
_NOT_DATA = re.compile(r"(^|/)(\.|~\$|__MACOSX/|(readme|licen[cs]e)(\.\w+)?$)", re.IGNORECASE)
_PARTITION = re.compile(r"(\w[\w ]*)=(.*)")
# Wide Unicode, and the code pages in which Windows and Excel save text. Rarer encodings need --encoding.
_ENCODINGS = (
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{number}" for number in (*range(1250, 1259), 874, 932, 949)),
    *("gb18030", "big5hkscs", "euc_jis_2004", "koi8-r"),
)
_WESTERN_PRIOR = 0.15  # chosen on tables of 1 to 300 rows in 21 languages
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CELL_END = re.compile(rb'[\0-\x1f,;"]')  # none of these encodings has such a byte inside a longer character
ENCODING_SAMPLE = 100_000
"""Bytes from which an encoding is guessed."""


@dataclass(frozen=True)
class File:
    """A file on disk or in a zip. `name` is for messages; `path` is its place within the source."""

    name: str
    path: PurePosixPath
    opener: Callable[[], Any]
    stored_size: int
    alone: bool = False
    """Whether the user named this very file. Its name then chooses no split."""
    given_encoding: str = ""

    @classmethod
    def at(cls, path: Path, encoding: str = "") -> "File":
        """The file that the user named."""
        size = path.stat().st_size if path.is_file() else 0
        return cls(str(path), PurePosixPath(path.name), partial(path.open, "rb"), size, True, encoding)

    @classmethod
    def in_memory(cls, name: str, content: bytes) -> "File":
        """JSON Lines in UTF-8 that a program holds."""
        path = PurePosixPath("records.jsonl")
        return cls(name, path, lambda: io.BufferedReader(io.BytesIO(content)), len(content), True, "utf-8")

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.path.name.lower().removesuffix(".gz")).suffix

    @property
    def stem(self) -> str:
        return re.sub(r"(?i)\.gz$", "", self.path.name)[: -len(self.suffix) or None]

    @property
    def split(self) -> str:
        """The split that its name mentions, or else the nearest folder's name."""
        return self._split_by(split_in_name)

    @property
    def strict_split(self) -> str:
        """As `split`, for files that are named after a person or a topic: only names such as `test` count."""
        return self._split_by(split_named)

    def _split_by(self, rule: Callable[[str], str]) -> str:
        parts = [part for part in reversed(self.path.parts) if not _PARTITION.fullmatch(part)]
        return next(filter(None, map(rule, () if self.alone else parts)), "")

    @property
    def partitions(self) -> dict[str, str]:
        """The cells that folders such as `label=refund` give to each of its rows."""
        found = filter(None, map(_PARTITION.fullmatch, self.path.parent.parts))
        return {part[1]: unquote(part[2]).replace("__HIVE_DEFAULT_PARTITION__", "") for part in found}

    def place(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def table(self, columns: list[str], rows: NumberedRows, unit: str = "line") -> Table:
        """A table with this file's name and split."""
        return Table(self.name, columns, rows, self.split, unit)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, gunzipped if need be."""
        try:
            with self.opener() as stream:
                gzipped = stream.peek(2).startswith(_GZIP_MAGIC)
                yield gzip.open(stream) if gzipped else stream  # type: ignore[misc]  # noqa: SIM115
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile, NotImplementedError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"{self.name} cannot be read: {cause}.") from None

    def blocks(self) -> Iterator[bytes]:
        """The content in blocks of whole lines. It stops with an error where it unpacks to too much."""
        with self.open() as stream:
            while block := stream.read(MIB):
                check_expansion(self.name, stream.tell(), self.stored_size)
                yield block + stream.readline(MIB)

    @cached_property
    def encoding(self) -> str:
        """The encoding that was given, or else the likeliest."""
        guess = guess_encoding(self.blocks())  # even if one is given, since `blocks` checks the unpacked size
        return self.given_encoding or guess

    @property
    def was_decoded(self) -> bool:
        """Whether any reader has taken it as text."""
        return "encoding" in vars(self)

    @contextmanager
    def _text(self) -> Iterator[IO[str]]:
        with self.open() as stream:
            try:
                yield io.TextIOWrapper(stream, self.encoding, newline="")
            except UnicodeError:
                raise self._decoding_error() from None

    def _decoding_error(self) -> InputError:
        with self.open() as stream:
            lines = io.TextIOWrapper(stream, self.encoding, "replace")
            try:
                number = next(number for number, line in enumerate(lines, 1) if "\ufffd" in line)
            except (UnicodeError, StopIteration):  # UTF-16 refuses a file that lacks its byte order mark
                number = 1
        advice = "Correct that line, or" if number > 1 else "Save it as UTF-8, or"
        cause = f"{self.place(number)}: this is not valid {self.encoding}"
        return InputError(f"{cause}. {advice} name the file's encoding with --encoding.")

    @cached_property
    def head(self) -> str:
        """The start of the text, from which its format is told."""
        with self._text() as stream:
            head = stream.read(HEAD_SIZE).lstrip("\ufeff")
        if head.count("\0") > len(head) // 20:
            raise InputError(f"{self.name} is not text in {self.encoding}. Save it as CSV, xlsx or JSON.")
        return head

    def head_lines(self) -> list[str]:
        """The first 200 lines that are not blank."""
        return [line for line in re.split(r"[\r\n]+", self.head, maxsplit=400) if line.strip()][:200]

    def lines(self) -> Iterator[str]:
        """Lines with their ends."""
        with self._text() as stream:
            for number in itertools.count(1):
                line = stream.readline(MAX_LINE + 1)
                if len(line) > MAX_LINE:
                    raise InputError(f"{self.place(number)}: over the limit of {MAX_LINE:,} characters.")
                if not (line := line.lstrip("\ufeff")):  # files that were joined have a mark each
                    return
                yield line

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        """Lines without their ends, numbered from 1."""
        return enumerate((line.rstrip("\r\n") for line in self.lines()), 1)

    def document(self, limit: int = MAX_DOCUMENT) -> str:
        """The whole text."""
        blocks: list[str] = []
        with self._text() as stream:
            while block := stream.read(MIB):
                blocks.append(block)
                if len(blocks) * MIB > limit:
                    raise InputError(
                        f"{self.name} is over the limit of {limit:,} characters for one document. "
                        "Divide it into several files."
                    )
        return "".join(blocks).lstrip("\ufeff")


def guess_encoding(blocks: Iterable[bytes]) -> str:
    """The likeliest encoding of a text that comes in blocks of whole lines, by its name in Python.

    chardet sees only the cells that are not ASCII, since English headers and labels would outweigh them.
    """
    sample, is_wide = b"", False
    for number, block in enumerate(blocks):
        if not number and (block.startswith(_UTF16_MARKS) or block.count(0) > len(block) // 20):
            sample, is_wide = block, True  # UTF-16 cannot be cut into cells as bytes
        elif len(sample) < ENCODING_SAMPLE and not block.isascii():
            sample += b"".join(cell + b"\n" for cell in _CELL_END.split(block) if not cell.isascii())
    non_ascii = len(sample) - len(sample.decode("ascii", "ignore"))
    not_utf8 = len(sample) - len(sample.decode("utf-8", "ignore").encode())
    if not is_wide and 5 * not_utf8 <= non_ascii:
        return "utf-8"  # a few bad bytes are damage to report, and a code page would garble all the rest
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, compat_names=False, include_encodings=_ENCODINGS
    )
    # A few accents fit any code page, so the commonest has a head start, which shrinks as there are more.
    prior = {"cp1252": _WESTERN_PRIOR / max(non_ascii, 1)}
    best = max(guesses, key=lambda guess: guess["confidence"] + prior.get(guess["encoding"] or "", 0))
    return best["encoding"] or "utf-8"


def note_guess(encoding: str, name: str, notes: Notes) -> None:
    """Tells the user of a guess other than Unicode, since it can be wrong without any error."""
    if not encoding.startswith("utf"):
        known_as = encoding.replace("cp125", "windows-125")
        notes.count(f"Text that is not UTF-8, read as {known_as} (--encoding overrides this guess)", name)


def check_expansion(name: str, unpacked: int, stored: int) -> None:
    if unpacked > max(FREE_EXPANSION, MAX_EXPANSION * stored):
        raise InputError(
            f"{name} unpacks to over {FREE_EXPANSION // MIB} MiB and over {MAX_EXPANSION} times its size, "
            "which is the limit. If it is sound, unpack it first."
        )


def paths_under(source: Path) -> list[Path]:
    """A file itself, or a folder's files in the order of their names, without those of runs kept in it."""
    if not source.is_dir():
        if not source.is_file():
            raise InputError(f"{source} is a pipe or a device. Save its content as a file.")
        return [source]
    paths = []
    for folder, inner, names in os.walk(source):
        inner[:] = [
            name for name in inner if not _NOT_DATA.search(f"{name}/") and not is_run(Path(folder, name))
        ]
        paths += [Path(folder, name) for name in names if not _NOT_DATA.search(name)]
    return sorted(path for path in paths if path.is_file())


def is_run(folder: Path) -> bool:
    return (folder / "run.json").is_file()


def open_files(source: Path, paths: list[Path], encoding: str) -> list[File]:
    """`paths`, which lie under `source`, with each zip replaced by its members."""
    files = []
    for path in paths:
        file = File.at(path, encoding)
        if path != source:
            file = replace(file, path=PurePosixPath(path.relative_to(source).as_posix()), alone=False)
        files += _members(file) if path.suffix.lower() == ".zip" else [file]
    return files


def _members(file: File) -> list[File]:
    try:
        archive = zipfile.ZipFile(file.name)
    except (zipfile.BadZipFile, OSError, NotImplementedError) as error:
        raise InputError(f"{file.name} cannot be read as a zip: {error}.") from None
    check_expansion(file.name, sum(member.file_size for member in archive.infolist()), file.stored_size)
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{file.name} is protected by a password. Unpack it first.")
    folder = PurePosixPath() if file.alone else file.path
    return [
        File(
            f"{file.name}/{member.filename}",
            folder / member.filename,
            partial(archive.open, member),
            member.compress_size,
            given_encoding=file.given_encoding,
        )
        for member in sorted(archive.infolist(), key=lambda member: member.filename)
        if not member.is_dir() and not _NOT_DATA.search(member.filename.removeprefix("./"))
    ]
