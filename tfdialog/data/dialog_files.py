"""Dialogs on disk, read one at a time."""

import itertools
import os
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, overload

import msgspec

from tfdialog.data.atomic import replacing
from tfdialog.data.records import Dialog

_ENCODER = msgspec.json.Encoder()
_DECODER = msgspec.json.Decoder(Dialog)


def write_dialogs(path: str | Path, dialogs: Iterable[Dialog]) -> int:
    """Streams dialogs into a file for `DialogFile`, whole or not at all, and returns their number.

    >>> from tfdialog.data.records import Turn
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_dialogs(f"{folder}/train.jsonl", [Dialog((Turn("Hi"),))])
    1
    """
    count = 0
    with replacing(Path(path)) as stream:
        for dialog in dialogs:
            stream.write(_ENCODER.encode(dialog) + b"\n")
            count += 1
    return count


class _LazyDialogs(Sequence[Dialog]):
    """A sequence that loads each dialog when it is asked for."""

    def _load(self, index: int) -> Dialog:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> Dialog: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Dialog]: ...
    def __getitem__(self, index: int | slice) -> Dialog | Sequence[Dialog]:
        if isinstance(index, slice):
            return Selection(self, range(len(self))[index])
        return self._load(range(len(self))[index])

    def __iter__(self) -> Iterator[Dialog]:
        return map(self._load, range(len(self)))


class Selection(_LazyDialogs):
    """Some of the dialogs of another sequence."""

    def __init__(self, dialogs: Sequence[Dialog], indices: Sequence[int]) -> None:
        self._dialogs, self._indices = dialogs, indices

    def __len__(self) -> int:
        return len(self._indices)

    def _load(self, index: int) -> Dialog:
        return self._dialogs[self._indices[index]]


class DialogFile(_LazyDialogs):
    """The dialogs of a file that `write_dialogs` wrote. Only offsets are in memory, and threads can share it.

    >>> from tfdialog.data.records import Turn
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = write_dialogs(f"{folder}/train.jsonl", [Dialog((Turn("Hi"),))])
    ...     DialogFile(f"{folder}/train.jsonl")[0].turns[0].text
    'Hi'
    """

    def __init__(self, file: str | Path | IO[bytes]) -> None:
        self._stream = Path(file).open("rb") if isinstance(file, str | Path) else file  # noqa: SIM115
        self._offsets = array("q", itertools.accumulate(map(len, self._stream), initial=0))
        weakref.finalize(self, self._stream.close)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _load(self, index: int) -> Dialog:
        start, end = self._offsets[index : index + 2]
        return _DECODER.decode(os.pread(self._stream.fileno(), end - start, start))


class Spool(DialogFile):
    """Dialogs in a temporary file that has no name, so that even a killed process leaves nothing behind."""

    def __init__(self, dialogs: Iterable[Dialog] = ()) -> None:
        super().__init__(tempfile.TemporaryFile())  # noqa: SIM115
        for dialog in dialogs:
            self.append(dialog)

    def append(self, dialog: Dialog) -> None:
        self._offsets.append(self._offsets[-1] + self._stream.write(_ENCODER.encode(dialog) + b"\n"))

    def _load(self, index: int) -> Dialog:
        self._stream.flush()
        return super()._load(index)
