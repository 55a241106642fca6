"""Writing TensorBoard's logs."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf


@contextlib.contextmanager
def summaries_to(folder: str | os.PathLike[str] | None) -> Iterator[None]:
    """Sends the `tf.summary` calls within it to `folder`, or with None nowhere."""
    writer = tf.summary.create_file_writer(os.fspath(folder)) if folder else tf.summary.create_noop_writer()
    with contextlib.closing(writer), writer.as_default():
        yield


def log_scalars(group: str, values: Mapping[str, Any], step: int) -> None:
    """Writes each value under the tag `group/name`."""
    for name, value in values.items():
        tf.summary.scalar(f"{group}/{name}", value, step)
