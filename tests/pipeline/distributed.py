"""Fits real kinds for a few steps, and publishes a toy, on whatever devices and workers there are.

As a script: `distributed.py CORPUS OUT DEVICES KIND...`.
"""

import contextlib
import sys
from pathlib import Path
from unittest import mock

import tensorflow as tf

from tfdialog import train
from tfdialog.training.cluster import Cluster

# 22 rows in batches of 7 end in a batch of one, so a replica also gets uneven and empty shares.
SHARED = {
    "fit.epochs": 2,
    "fit.batch_size": 7,
    "data.max_train": 22,
    "model.units": 8,
    "model.embedding_dim": 8,
}
SHARED |= {"model.dropout": 0, "fit.learning_rate": 0.01}
SETTINGS = {
    "chat": {"model.condition_dropout": 0},
    "intent": {"model.word_dropout": 0},
}


class Fitted(Exception):
    pass


def fit(kinds, corpus, out):
    """Stops each run after supervised training: the later steps are the chief's alone."""
    for kind in kinds:
        with (
            mock.patch("tfdialog.pipeline.training._leaving_together", side_effect=Fitted),
            contextlib.suppress(Fitted),
        ):
            train(kind, corpus, out / kind, set=SHARED | SETTINGS[kind])


if __name__ == "__main__":
    corpus, out, devices = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    tf.config.set_visible_devices([], "GPU")
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * devices)
    Cluster.current().meet()
    fit(sys.argv[4:], corpus, out)

    from tests.pipeline import toy

    toy.install()
    train("toy", corpus, out / "toy")
