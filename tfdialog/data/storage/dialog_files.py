"""Dialogs on disk, read one at a time."""

import os
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, overload

import msgspec

from tfdialog.data.records import Dialog
from tfdialog.data.storage.atomic import replacing

_ENCODER = msgspec.json.Encoder()
_DECODER = msgspec.json.Decoder(Dialog)


def write_dialogs(path: str | Path, dialogs: Iterable[Dialog]) -> int:
    """Writes a file for `DialogFile`, whole or not at all, and returns the number of dialogs."""
    count = 0
    with replacing(Path(path)) as stream:
        for dialog in dialogs:
            stream.write(_ENCODER.encode(dialog) + b"\n")
            count += 1
    return count


class _Lazy(Sequence[Dialog]):
    def _at(self, index: int) -> Dialog:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> Dialog: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Dialog]: ...
    def __getitem__(self, index: int | slice) -> Dialog | Sequence[Dialog]:
        if isinstance(index, slice):
            return Selection(self, range(len(self))[index])
        return self._at(range(len(self))[index])

    def __iter__(self) -> Iterator[Dialog]:
        return map(self._at, range(len(self)))


class Selection(_Lazy):
    """Some of the dialogs of another sequence."""

    def __init__(self, dialogs: Sequence[Dialog], indices: Sequence[int]) -> None:
        self._dialogs, self._indices = dialogs, indices

    def __len__(self) -> int:
        return len(self._indices)

    def _at(self, index: int) -> Dialog:
        return self._dialogs[self._indices[index]]


class _OnDisk(_Lazy):
    """Holds eight bytes a dialog in memory. Threads can read at once."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._offsets = array("q", [0])
        weakref.finalize(self, stream.close)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _at(self, index: int) -> Dialog:
        start, end = self._offsets[index : index + 2]
        return _DECODER.decode(os.pread(self._stream.fileno(), end - start, start))


class DialogFile(_OnDisk):
    """The file that `write_dialogs` wrote, as a sequence that decodes a dialog when it is asked for."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        super().__init__(self.path.open("rb"))
        for line in self._stream:
            self._offsets.append(self._offsets[-1] + len(line))

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return DialogFile, (self.path,)


class Spool(_OnDisk):
    """Dialogs in a temporary file that has no name, so that even a killed process leaves nothing behind."""

    def __init__(self, dialogs: Iterable[Dialog] = ()) -> None:
        super().__init__(tempfile.TemporaryFile())  # noqa: SIM115
        for dialog in dialogs:
            self.append(dialog)

    def append(self, dialog: Dialog) -> None:
        self._offsets.append(self._offsets[-1] + self._stream.write(_ENCODER.encode(dialog)))

    def _at(self, index: int) -> Dialog:
        self._stream.flush()
        return super()._at(index)
