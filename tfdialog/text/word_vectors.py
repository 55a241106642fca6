"""Pretrained word vectors in use: looked up by word, and as the start of a model's embedding."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import keras
import numpy as np

from tfdialog.data.files import File
from tfdialog.errors import InputError
from tfdialog.progress import say, track
from tfdialog.text.tokenizer import RESERVED, Tokenizer
from tfdialog.text.words import as_tensor, fold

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


class WordVectors:
    """Vectors [words, width], looked up by the tokenizer's keys. Of words with one key, the first counts."""

    def __init__(self, words: Sequence[str], vectors: np.ndarray) -> None:
        self.words, self._vectors = words, vectors
        self._rows = {key: row for row, key in reversed(list(enumerate(_keys(words))))}

    @classmethod
    def read(cls, source: str | os.PathLike[str] | Self) -> Self:
        """The vectors in a file. Those that were read already are passed through."""
        return cls(*read_vectors(source)) if isinstance(source, str | os.PathLike) else source

    def of(self, keys: Sequence[str]) -> np.ndarray:
        """The vectors of those keys that have one."""
        return self._vectors[[self._rows[key] for key in keys if key in self._rows]]

    def initialize(
        self, embedding: keras.Variable, tokenizer: Tokenizer, scale: float, standardize: bool = False
    ) -> int:
        """Gives each of the tokenizer's words its pretrained vector, and returns how many had one.

        Args:
            embedding: [ids, width]. Wider vectors are reduced along their principal axes, and narrower ones
                fill the first columns.
            tokenizer: Gives each word its row.
            scale: The root mean square of the values that are written, whatever the file's own.
            standardize: Whether to make the vectors equally long and to centre them first. An embedding that
                is also the output layer needs that, or long vectors would start as likely words.
        """
        keys = _keys(tokenizer.vocabulary)
        rows = [row for row, key in enumerate(keys, RESERVED) if key in self._rows]
        if len(rows) < (2 if standardize else 1):
            return 0
        table, found = embedding.numpy().copy(), self.of(keys)
        if standardize:
            found = unit_length(found)
            found -= found.mean(0)
        if found.shape[1] > table.shape[1]:
            found = along_principal_axes(found, table.shape[1])
        table[rows, : found.shape[1]] = found * scale / (np.sqrt(np.mean(found**2)) or 1.0)
        embedding.assign(table)
        return len(rows)


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def merged_vocabulary(first: Sequence[str], second: Sequence[str]) -> list[str]:
    """`first`, whose words keep their ids, and then the words of `second` that it has in no spelling."""
    known, added = set(_keys(first)), {}
    for key, word in zip(_keys(second), second, strict=True):
        if key not in known and key not in added:
            added[key] = word
    return [*first, *added.values()]


def _keys(words: Sequence[str]) -> list[str]:
    return [key.decode() for key in fold(as_tensor(words)).numpy()]
