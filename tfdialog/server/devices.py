"""Asks one export the same questions in two places, such as a CPU and a GPU, and compares the answers.

Exports are float32 and pin no device. TensorFlow 2.21 has no GPU kernels for the ops that split, fold, look
up, parse and join strings, for an encoder's tokenizer, or for the ragged ops, so those stay on the CPU.
"""

import itertools
import statistics
import timeit
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfdialog.server.servable import Signature, Tensors

NO_GPU = "TensorFlow sees no GPU. An NVIDIA GPU needs its driver and tfdialog's `gpu` extra."

_TEXTS = (
    "Hi! How are you doing today?",
    "i lost my card",
    "Third time this week that my parcel is late. Awful service",
    "Can I book a table for 4 at 7:30 tonight?",
    "Hello.\nHi, what can I do for you?\nI'd like to change my address.",
    "Dear team, I hope you are well. We were charged twice in March. Could you refund one payment? Thanks",
    "Où est ma commande ? 👍",
    "注文を取り消したいです",
    "qwvzx plomtr",
    "thanks, that's all",
    "and then " * 200,
    "",
)


class Agreement(NamedTuple):
    rows: int
    same_rows: int
    """The rows whose texts, flags and whole numbers are all equal."""
    largest_difference: float
    """The largest difference between the floats of those rows. It is NaN if one of them is."""


def gpu_name() -> str | None:
    """The GPU on which sessions place their ops, which is the first that TensorFlow sees."""
    gpu = next(iter(tf.config.list_physical_devices("GPU")), None)
    return gpu and tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name)


def sample_inputs(signature: Signature, rows: int = len(_TEXTS)) -> Tensors:
    """Varied texts, with a fixed seed where the signature takes options."""
    texts = [text.encode() for text in itertools.islice(itertools.cycle(_TEXTS), rows)]
    columns = {"text": texts, "context": texts, "options": [b"seed=0"] * rows}
    return {name: np.array(columns.get(name, [b""] * rows), object) for name in signature.dtypes}


def agreement(first: Tensors, second: Tensors) -> Agreement:
    rows = len(next(iter(first.values())))
    same, difference = np.ones(rows, bool), np.zeros(rows)
    for name, values in first.items():
        ours, theirs = values.reshape(rows, -1), second[name].reshape(rows, -1)
        if ours.shape != theirs.shape:
            same[:] = False
        elif values.dtype.kind == "f":
            difference = np.maximum(difference, np.abs(ours - theirs).max(1, initial=0))
        else:
            same &= (ours == theirs).all(1)
    return Agreement(rows, int(same.sum()), float(difference[same].max(initial=0)))


def milliseconds(signature: Signature, rows: int) -> float:
    """The median time of a call with this many rows. The first call, which tunes kernels, is left out."""
    inputs = sample_inputs(signature, rows)
    return 1000 * statistics.median(timeit.repeat(lambda: signature.run(inputs), number=1, repeat=8)[1:])
