"""Fits real kinds for a few steps, and publishes a toy, on whatever devices and workers there are.

As a script: `distributed.py CORPUS OUT DEVICES KIND...`.
"""

import contextlib
import json
import sys
from pathlib import Path
from unittest import mock

import keras
import tensorflow as tf

from tfdialog import Tagger, Tokenizer, dialog_dataset, train
from tfdialog.pipeline.cluster import Cluster, strategy

# 22 rows in batches of 7 end in a batch of one, so a replica also gets uneven and empty shares.
SHARED = {
    "fit.epochs": 2,
    "fit.batch_size": 7,
    "data.max_train": 22,
    "model.units": 8,
    "model.embedding_dim": 8,
}
SHARED |= {"model.dropout": 0, "fit.learning_rate": 0.01, "fit.clip_norm": 0.01}
SETTINGS = {
    "chat": {"model.condition_dropout": 0},
    "intent": {"model.word_dropout": 0, "data.cross_validate_below": 0},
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


def keras_script():
    """Clipped, loss-scaled steps, four an execution, with a compiled metric. Gives what must not differ."""
    dialogs = [[{"text": "tea " * n + "rain" * (n % 3), "label": "ab"[n % 2]}] for n in range(13)]
    keras.utils.set_random_seed(0)
    with strategy().scope():
        noiseless = {"dropout": 0, "word_dropout": 0, "punctuation_dropout": 0}
        model = Tagger(
            Tokenizer(["tea", "rain"]), ["a", "b"], form="text", units=4, embedding_dim=4, **noiseless
        )
        optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(5.0, global_clipnorm=0.05))
        model.compile(optimizer, steps_per_execution=4, metrics=["categorical_crossentropy"])
    logs = model.fit(dialog_dataset(dialogs, batch_size=2, shuffle=False), epochs=2, verbose=0).history
    return [
        int(optimizer.iterations.numpy()),
        *logs["categorical_crossentropy"],
        *model.vectors.numpy().ravel().tolist(),
    ]


if __name__ == "__main__":
    corpus, out, devices = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    tf.config.set_visible_devices([], "GPU")
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * devices)
    Cluster.current().barrier()
    fit(sys.argv[4:], corpus, out)
    (out / f"keras-{Cluster.current().task.index}.json").write_text(json.dumps(keras_script()))

    from tests.pipeline import toy

    toy.install()
    train("toy", corpus, out / "toy")
