"""Pretrained word vectors in use: looked up by word, and as the start of a model's embedding."""

import os
from collections.abc import Sequence
from typing import Self

import keras
import numpy as np

from tfdialog.text.tokenizer import RESERVED, Tokenizer
from tfdialog.text.vectors import along_principal_axes, read_vectors
from tfdialog.text.words import as_tensor, fold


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
