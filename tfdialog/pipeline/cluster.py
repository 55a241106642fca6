"""Which devices and machines train, from the visible GPUs and `TF_CONFIG`."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from tfdialog.errors import InputError, RunFailure

if TYPE_CHECKING:
    import tensorflow as tf

_PEER_ERRORS = ("UnavailableError", "AbortedError")
"""What a worker gets when another dies. They are named here, since TensorFlow may not be loaded yet."""


class _Task(msgspec.Struct, frozen=True):
    type: str = "worker"
    index: int = 0


class Cluster(msgspec.Struct, frozen=True):
    """The part of `TF_CONFIG` that says who this process is. Reading it loads no TensorFlow."""

    cluster: dict[str, list[str]] = {}
    task: _Task = _Task()

    @classmethod
    def current(cls) -> Cluster:
        try:
            found = msgspec.json.decode(os.environ.get("TF_CONFIG") or "{}", type=cls)
        except msgspec.DecodeError as error:
            raise InputError(f"TF_CONFIG cannot be read: {error}.") from None
        if others := set(found.cluster) - {"chief", "worker"}:
            raise InputError(
                f"TF_CONFIG may list `chief` and `worker` tasks, not {', '.join(sorted(others))}."
            )
        if found.cluster and not 0 <= found.task.index < len(found.cluster.get(found.task.type, ())):
            raise InputError(f"TF_CONFIG's cluster has no {found.task.type} number {found.task.index}.")
        return found

    @property
    def is_shared(self) -> bool:
        return sum(map(len, self.cluster.values())) > 1

    @property
    def is_chief(self) -> bool:
        """Whether this process writes the run folder."""
        return self.task == _Task("chief" if "chief" in self.cluster else "worker", 0)

    def barrier(self) -> None:
        """Waits until every worker has come here. The first call must precede all other TensorFlow work."""
        if self.is_shared:
            import tensorflow as tf

            shared = strategy()
            shared.reduce("SUM", shared.run(lambda: tf.constant(1.0)), axis=None).numpy()

    @contextlib.contextmanager
    def peer_failure_explained(self) -> Iterator[None]:
        """Turns the error that a worker's death raises in the others into a message."""
        try:
            yield
        except Exception as error:
            if self.is_shared and type(error).__name__ in _PEER_ERRORS:
                raise RunFailure(
                    "Another worker has stopped. Start all again, and they will resume."
                ) from error
            raise


@functools.cache
def strategy() -> tf.distribute.Strategy:
    """All of `TF_CONFIG`'s workers; else all GPUs, or all logical CPU devices if there is no GPU."""
    import tensorflow as tf

    if Cluster.current().is_shared:
        return tf.distribute.MultiWorkerMirroredStrategy()
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()
