"""Which devices train, and whether their ops must be deterministic."""

import contextlib
from collections.abc import Iterator
from typing import Literal

import tensorflow as tf
from tensorflow.python.framework import config  # only this module can turn determinism off again


def describe_devices(replicas: int) -> str:
    """Words such as `2 GPUs (Tesla T4)`, for a user to see whether TensorFlow has found theirs."""
    gpus = tf.config.get_visible_devices("GPU")
    names = {tf.config.experimental.get_device_details(gpu).get("device_name", "unnamed") for gpu in gpus}
    if gpus:
        here = f"{len(gpus)} GPU{'s' * (len(gpus) > 1)} ({', '.join(sorted(names))})"
    else:
        here = "the CPU (TensorFlow sees no GPU)"
    return f"{here}, with {replicas} replicas in all" if replicas > max(len(gpus), 1) else here


@contextlib.contextmanager
def op_determinism(setting: bool | Literal["auto"]) -> Iterator[None]:
    """Applies the setting `deterministic`, and then gives the process back as it was.

    `auto` turns determinism on only without a GPU, where it costs nothing, and never turns it off.
    """
    before = config.is_op_determinism_enabled()
    _set((before or not tf.config.get_visible_devices("GPU")) if setting == "auto" else setting)
    try:
        yield
    finally:
        _set(before)


def _set(enabled: bool) -> None:
    (config.enable_op_determinism if enabled else config.disable_op_determinism)()
