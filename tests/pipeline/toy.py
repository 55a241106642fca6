"""A kind of model that trains and exports in a second: a bag of hashed words, with dropout.

Run as a script, this is the `tfdialog` command with the toy among its kinds. `TOY_DIES_AT` then names a
moment at which the process sends itself SIGKILL.
"""

import operator
import os
import random
import signal
from typing import ClassVar

import keras
import numpy as np
import tensorflow as tf

from tfdialog.data.records import LABEL
from tfdialog.kinds import KINDS
from tfdialog.nn import fitting
from tfdialog.nn.export import describe, signature
from tfdialog.nn.model import Tally, TextModel
from tfdialog.pipeline.blessing import no_worse
from tfdialog.pipeline.kind import Kind, Steps
from tfdialog.reports.page import Findings
from tfdialog.settings.base import FitSettings, Section, Settings
from tfdialog.text.datasets import text_dataset
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.turns import position_in

BUCKETS = 512
TOPICS = {"food": "rice soup bread tea", "sport": "ball goal race team", "rain": "cloud storm wet wind"}
FILLERS = ["the", "a", "some", "my", "your", "that", "so", "very", "now", "then", "here", "we"]


def write_posts(path, rows=120, topics=("food", "sport"), seed=0):
    """Distinct texts, in each of which one word gives the label away."""
    chance, lines = random.Random(seed), {}
    while len(lines) < rows:
        label = topics[len(lines) % len(topics)]
        words = [*chance.sample(FILLERS, 3), chance.choice(TOPICS[label].split())]
        lines[" ".join(words)] = label
    path.write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in lines.items()))
    return path


class Tuning(Section, frozen=True):
    scale: float = 1.0


class Answers(Section, frozen=True):
    note: str = ""


class ToySettings(Settings, frozen=True):
    shape: ClassVar = "texts"
    classifies: ClassVar = True
    fit: FitSettings = FitSettings(epochs=3, batch_size=16, learning_rate=0.2)
    rl: Tuning = Tuning()
    answers: Answers = Answers()


@keras.saving.register_keras_serializable("tests")
class Toy(TextModel):
    kind = "toy"

    def __init__(self, tokenizer, labels, **kwargs):
        super().__init__(tokenizer, **kwargs)
        self.labels, self.seeds = tuple(labels), keras.random.SeedGenerator()
        self.table = self.add_weight(shape=(BUCKETS, len(labels)), initializer="random_normal")
        self.built = True

    def call(self, text, training=False):
        words = tf.compat.v1.string_split(text)
        rows = tf.gather(
            tf.convert_to_tensor(self.table), tf.strings.to_hash_bucket_fast(words.values, BUCKETS)
        )
        if training:
            rows = keras.random.dropout(rows, 0.2, seed=self.seeds)
        return tf.math.unsorted_segment_sum(rows, words.indices[:, 0], tf.size(text))

    def measure(self, batch, training):
        truth = tf.one_hot(position_in(batch[1], self.labels), len(self.labels))
        loss = -tf.reduce_sum(truth * tf.nn.log_softmax(self.call(batch[0], training)))
        return {"loss": Tally(loss, tf.reduce_sum(truth))}

    def get_config(self):
        return super().get_config() | {"labels": list(self.labels)}


class ToyKind(Kind):
    """It has no rules of its own."""


class ToySteps(Steps):
    metric_names = ("accuracy",)
    moments: ClassVar[list] = []
    """What was done, in order."""

    def reach(self, moment):
        self.moments.append(moment)
        if os.environ.get("TOY_DIES_AT") == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    def train(self, data, training):
        def batches(model, shuffled):
            rows, settings = data.train if shuffled else data.validation, self.kind.settings
            return text_dataset(
                rows, batch_size=settings.fit.batch_size, shuffle=shuffled, seed=settings.seed
            )

        return training.fit(lambda: self.build(data, training.previous), batches, self.callbacks), Findings()

    def build(self, data, previous):
        self.reach("build")
        old = list(previous.labels) if previous else []
        model = Toy(Tokenizer(["word"]), list(dict.fromkeys([*old, *data.labels[LABEL]])))
        if previous:
            model.table.assign(
                np.concatenate([previous.table.numpy(), model.table.numpy()[:, len(old) :]], 1)
            )
        return model

    def callbacks(self, model, log_dir):
        def count(batch, logs):
            self.reach(f"step {model.optimizer.iterations.numpy()}")

        return [keras.callbacks.LambdaCallback(on_train_batch_end=count)]

    def tune(self, model, data, checkpoint_dir, log_dir):
        self.reach("tune")
        model.table.assign(model.table * self.kind.settings.rl.scale)
        return Findings({"scale": self.kind.settings.rl.scale})

    def evaluate(self, model, data, split):
        self.reach("evaluate")
        return Findings({"accuracy": self.score(model, data.splits[split])})

    def score(self, model, dialogs):
        turns = [dialog.turns[0] for dialog in dialogs]
        guesses = np.argmax(model.call(tf.constant([turn.text for turn in turns])), 1)
        return float(
            np.mean([model.labels[g] == t.labels[LABEL] for g, t in zip(guesses, turns, strict=True)])
        )

    def compare(self, candidate, served):
        return no_worse(self, candidate, served, self.score)

    def verdict(self, report):
        if report["blessed"]:  # the SavedModel is written by now, but not yet published
            self.reach("export")
        return []


def signatures(model):
    answer = signature("text")(
        lambda text: {"label": tf.gather(model.labels, tf.argmax(model.call(text), 1))}
    )
    described = describe({"kind": "intent", "labels": model.labels, "limits": {}})
    return {"serving_default": answer, "describe": described}


def install(set_item=operator.setitem):
    parts = {"settings": "ToySettings", "kind": "ToyKind", "steps": "ToySteps", "signatures": "signatures"}
    set_item(KINDS, "toy", {part: f"{__name__}:{name}" for part, name in parts.items()})


if __name__ == "__main__":
    install()
    fitting.CHECKPOINT_SECONDS = 0
    from tfdialog.cli.main import main

    main()
