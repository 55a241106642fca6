"""What a tuning run keeps as it goes: its validations, a checkpoint at each, and TensorBoard's logs."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec
import tensorflow as tf

T = TypeVar("T")

Folder = str | os.PathLike[str] | None


class Journal(Generic[T]):
    """The validations so far. With a `folder`, it restores the `variables` and entries saved there."""

    def __init__(self, entry: type[T], folder: Folder, **variables: Any) -> None:
        self._record = tf.Variable("[]")
        checkpoint = tf.train.Checkpoint(history=self._record, **variables)
        self._manager = folder and tf.train.CheckpointManager(checkpoint, os.fspath(folder), 1)
        if self._manager:
            self._manager.restore_or_initialize()
        self.entries: list[T] = msgspec.json.decode(self._record.numpy(), type=list[entry])  # type: ignore[valid-type]

    def add(self, entry: T) -> None:
        self.entries.append(entry)
        self._record.assign(msgspec.json.encode(self.entries))
        if self._manager:
            self._manager.save()


@contextlib.contextmanager
def logging_to(folder: Folder) -> Iterator[None]:
    """Sends `tf.summary` calls to `folder`, or nowhere."""
    writer = tf.summary.create_file_writer(os.fspath(folder)) if folder else tf.summary.create_noop_writer()
    with contextlib.closing(writer), writer.as_default():
        yield
