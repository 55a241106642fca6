"""Pretrained word vectors, in the text formats of GloVe, word2vec and fastText."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tfdialog.data.sources.files import File
from tfdialog.errors import InputError
from tfdialog.progress import say, track

MOST_WORDS = 200_000
"""Files list the commonest words first, and whole ones take gigabytes."""

_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def read_vectors(path: str | os.PathLike[str], limit: int = MOST_WORDS) -> tuple[list[str], np.ndarray]:
    """The first `limit` words of a file, and their vectors [words, width] in float32.

    Each line is a word and its numbers, separated by spaces. word2vec's first line, which gives the two
    sizes, is passed over. The file may be gzipped. Of a repeated word, the first counts. A word that is
    not UTF-8 is skipped: word2vec cuts long words at a number of bytes, which can fall inside a character.

    Raises:
        InputError: The file is missing, empty, or not in this format.
    """
    rows: dict[str, np.ndarray] = {}
    width = skipped = 0
    for number, line in track(_lines(Path(path)), "Reading word vectors"):
        if not width:
            fields = line.split()
            if len(fields) == 2 and all(map(str.isdecimal, fields)):
                width = int(fields[1])
                continue
            width = len(fields) - 1
        word, *numbers = line.rsplit(" ", max(width, 1))  # a few of GloVe's words hold spaces
        try:
            vector = np.array(numbers, np.float32)
        except ValueError:
            vector = np.empty(0, np.float32)
        if not width or len(vector) != width or not np.isfinite(vector).all() or _ends_in_number(word):
            raise InputError(
                f"{path}, line {number}: expected a word and {width or 'its'} numbers, separated by spaces, "
                f"but found {line[:40]!r}. Word vectors must be in GloVe's or word2vec's text format."
            )
        if _UNDECODED_BYTE.search(word):
            skipped += 1
        else:
            rows.setdefault(word, vector)
        if len(rows) == limit:
            break
    if skipped:
        say(f"warning: Words of {path} that are not UTF-8, skipped: {skipped:,}.")
    if not rows:
        raise InputError(f"{path} holds no word vectors.")
    return list(rows), np.stack(list(rows.values()))


def write_vectors(words: Iterable[str], vectors: Iterable[np.ndarray], path: Path) -> None:
    """Writes GloVe's format, with four decimals."""
    with path.open("w", encoding="utf-8") as file:
        for word, vector in zip(words, vectors, strict=True):
            print(word, *map("{:.4f}".format, vector.tolist()), file=file)


def along_principal_axes(vectors: np.ndarray, width: int) -> np.ndarray:
    """`vectors` in the coordinates of the `width` axes through the origin that hold the most of them."""
    return vectors @ np.linalg.svd(vectors, full_matrices=False)[2][:width].T


def _ends_in_number(word: str) -> bool:
    """Whether a line's surplus numbers were taken for a part of its word."""
    _, space, last = word.rpartition(" ")
    return bool(space) and "." in last and last.lstrip("-").replace(".", "", 1).isdecimal()


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with File.at(path).open() as stream:
        for number, raw in enumerate(stream, 1):
            text = raw.decode("utf-8-sig", "surrogateescape")
            if line := text.replace("\t", " ").rstrip(" \r\n"):
                yield number, line
