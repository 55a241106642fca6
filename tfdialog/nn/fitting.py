"""Training that can be killed at any step, and then resumes bit for bit."""

import contextlib
import io
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import keras
import msgspec
import numpy as np
import tensorflow as tf
from tensorflow.python.framework import config  # only this module can turn determinism off again

from tfdialog.data.atomic import staged
from tfdialog.errors import RunFailure
from tfdialog.nn.optimizer import AdamWithSparseAdagrad
from tfdialog.nn.summaries import log_epoch, log_scalars
from tfdialog.progress import Progress, say
from tfdialog.settings.base import FitSettings

P = TypeVar("P")

CHECKPOINT_SECONDS = 60.0
"""The time between checkpoints. One is also written after each epoch."""
_STEPS_BETWEEN_SUMMARIES = 50


class Checkpoint(Generic[P]):
    """One file that holds variables, how far the work has come, and the best weights so far.

    Making one restores all three if the file exists. Keras's own formats will not do, since they leave out
    the state of dropout's random numbers.

    Args:
        path: The file. With None, nothing is restored or saved.
        variables: All that a step changes: weights, the optimizer's slots and the seed generators.
        position_type: A type that msgspec can decode, and that gives the starting position when called.

    Attributes:
        position: How far the work has come. The caller changes it in place.
        best_weights: The caller's copy of the best weights so far, if it keeps one.
    """

    def __init__(self, path: Path | None, variables: Sequence[Any], position_type: type[P]) -> None:
        self._path, self._variables = path, variables
        self.position = position_type()
        self.best_weights: list[np.ndarray] = []
        if path and path.exists():
            with np.load(path) as arrays:
                self.position = msgspec.json.decode(arrays["position"].tobytes(), type=position_type)
                self.best_weights = [arrays[name] for name in arrays.files if name.startswith("best_")]
                for i, variable in enumerate(variables):
                    variable.assign(arrays[f"variable_{i}"])

    def save(self) -> None:
        """Replaces the file in one step, so that a kill leaves the old state or the new one."""
        if not self._path:
            return
        arrays = {f"variable_{i}": variable.numpy() for i, variable in enumerate(self._variables)}
        arrays |= {f"best_{i}": weight for i, weight in enumerate(self.best_weights)}
        archive = io.BytesIO()  # a zip file that meets a full disk prints a traceback when it is collected
        np.savez(archive, position=np.frombuffer(msgspec.json.encode(self.position), np.uint8), **arrays)
        with staged(self._path) as draft:
            draft.write_bytes(archive.getvalue())


class Position(msgspec.Struct):
    """How far training has come. `history` holds the logs of each finished epoch."""

    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = []
    best_epoch: int = 0
    stopped_by: str = ""


def compile_for_fit(model: keras.Model, settings: FitSettings) -> None:
    """Compiles a model with the optimizer of `settings`, whose state then exists before the first step."""
    model.compile(AdamWithSparseAdagrad(settings.learning_rate, global_clipnorm=settings.clip_norm or None))
    model.optimizer.build(model.trainable_weights)


def fit(
    model: keras.Model,
    checkpoint_file: Path | None,
    batches: Callable[[], tf.data.Dataset],
    validation: tf.data.Dataset | None,
    settings: FitSettings,
    callbacks: Sequence[keras.callbacks.Callback],
    is_chief: bool,
) -> Position:
    """Trains a model from where its checkpoint stands, and leaves it with the best epoch's weights.

    Args:
        model: As `compile_for_fit` leaves it.
        checkpoint_file: Training resumes from it, if it exists. A fold's model has none.
        batches: Makes the training data anew, with the same passes in the same order each time.
        validation: Batches for the validation loss. Without any, the last epoch is kept.
        settings: When to stop.
        callbacks: Further callbacks.
        is_chief: Whether to write checkpoints and say each epoch's figures.
    """
    checkpoint = Checkpoint(checkpoint_file, [*model.variables, *model.optimizer.variables], Position)
    position = checkpoint.position
    if checkpoint_file:
        say(f"training on {describe_devices(model.distribute_strategy.num_replicas_in_sync)}")
    if position.step:
        say(f"resuming training at step {position.step:,}")
    while not position.stopped_by:
        dataset = batches()
        epoch_steps = len(dataset)
        epoch, done = divmod(position.step, epoch_steps)
        control = _TrainingControl(checkpoint, settings, epoch_steps, is_chief)
        with contextlib.closing(control):
            # `fit` cannot start within an epoch, so the rest of a broken one gets a call of its own.
            model.fit(
                dataset.repeat().skip(position.step),
                validation_data=validation,
                initial_epoch=epoch,
                epochs=epoch + 1 if done else settings.epochs,
                steps_per_epoch=epoch_steps - done,
                shuffle=False,
                callbacks=[control, *callbacks],
                verbose=0,
            )
    model.set_weights(checkpoint.best_weights)
    return position


def scheduled_rate(settings: FitSettings, position: Position, epoch_steps: int) -> float:
    """The learning rate at this position: `learning_rate * min(1, share of the budget left / decay)`."""
    spent = position.step / _planned_steps(settings, epoch_steps)
    if settings.max_minutes:
        spent = max(spent, position.seconds / (60 * settings.max_minutes))
    decayed = min(max(1 - spent, 0) / settings.decay, 1) if settings.decay else 1
    return settings.learning_rate * decayed


def _planned_steps(settings: FitSettings, epoch_steps: int) -> int:
    steps = settings.epochs * epoch_steps
    return min(steps, settings.max_steps or steps)


class _TrainingControl(keras.callbacks.Callback):
    """Decides when to stop, keeps the best epoch and writes checkpoints.

    Keras's EarlyStopping and BackupAndRestore forget their counts and the best weights when the process dies,
    so a resumed run would end elsewhere. Here all of that is in the checkpoint.
    """

    def __init__(
        self, checkpoint: Checkpoint[Position], settings: FitSettings, epoch_steps: int, is_chief: bool
    ) -> None:
        super().__init__()
        self._checkpoint, self._position, self._settings = checkpoint, checkpoint.position, settings
        self._epoch_steps, self._chief = epoch_steps, is_chief
        self._progress: Progress | None = None
        self._rate = math.nan
        self._saved = time.monotonic()
        self._started = self._saved - self._position.seconds

    def on_train_batch_begin(self, batch: int, logs: dict[str, float] | None = None) -> None:
        if (rate := scheduled_rate(self._settings, self._position, self._epoch_steps)) != self._rate:
            self.model.optimizer.learning_rate = self._rate = rate

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        position, loss = self._position, float(logs["loss"])
        position.step += 1
        self._require_finite("loss", loss)
        if self._progress:
            self._progress.advance(note=f"epoch {len(position.history) + 1}, loss {loss:.3f}")
        else:  # the first step builds the graph, and says nothing of the time left
            total = _planned_steps(self._settings, self._epoch_steps)
            self._progress = Progress("training", total, position.step)
        if position.step % _STEPS_BETWEEN_SUMMARIES == 0:
            log_scalars("", position.step, {"running_loss": loss})
        position.seconds = time.monotonic() - self._started
        if 0 < self._settings.max_steps <= position.step:
            position.stopped_by = "fit.max_steps"
        elif 0 < self._settings.max_minutes * 60 <= position.seconds:
            position.stopped_by = "fit.max_minutes"
        self.model.stop_training = bool(position.stopped_by)
        validation_follows = position.stopped_by or position.step % self._epoch_steps == 0
        if not validation_follows and time.monotonic() - self._saved >= CHECKPOINT_SECONDS:
            self._save()

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        position, settings = self._position, self._settings
        log_epoch(epoch, logs | {"learning_rate": self._rate})
        self._require_finite("validation loss", logs.get("val_loss", 0.0))
        position.history.append({key: float(value) for key, value in logs.items() if math.isfinite(value)})
        lowest = position.history[position.best_epoch].get("val_loss")
        if epoch == 0 or lowest is None or logs["val_loss"] < lowest:
            position.best_epoch, self._checkpoint.best_weights = epoch, self.model.get_weights()
        if epoch + 1 >= settings.epochs:
            position.stopped_by = position.stopped_by or "fit.epochs"
        elif epoch - position.best_epoch >= settings.patience:
            position.stopped_by = position.stopped_by or "fit.patience"
        self.model.stop_training = bool(position.stopped_by)
        if self._chief:
            say(f"epoch {epoch + 1}: " + ", ".join(f"{key} {value:.4g}" for key, value in logs.items()))
        self._save()

    def close(self) -> None:
        if self._progress:
            self._progress.close()

    def _save(self) -> None:
        if self._chief:
            self._position.seconds = time.monotonic() - self._started
            self._checkpoint.save()
        self._saved = time.monotonic()

    def _require_finite(self, name: str, value: float) -> None:
        if not math.isfinite(value):
            raise RunFailure(
                f"The {name} became {value} at step {self._position.step}, so training stopped. "
                f"Try a lower fit.learning_rate than {self._settings.learning_rate}."
            )


@contextlib.contextmanager
def op_determinism(setting: bool | Literal["auto"]) -> Iterator[None]:
    """Applies the setting `deterministic`, and then gives the process back as it was.

    `auto` turns determinism on only without a GPU, where it costs nothing, and never turns it off.
    """
    switch = {True: config.enable_op_determinism, False: config.disable_op_determinism}
    before = config.is_op_determinism_enabled()
    switch[(before or not tf.config.get_visible_devices("GPU")) if setting == "auto" else setting]()
    try:
        yield
    finally:
        switch[before]()


def describe_devices(replicas: int) -> str:
    """Words such as `2 GPUs (Tesla T4)`, for a user to see whether TensorFlow has found theirs."""
    gpus = tf.config.get_visible_devices("GPU")
    names = {tf.config.experimental.get_device_details(gpu).get("device_name", "unnamed") for gpu in gpus}
    if gpus:
        here = f"{len(gpus)} GPU{'s' * (len(gpus) > 1)} ({', '.join(sorted(names))})"
    else:
        here = "the CPU (TensorFlow sees no GPU)"
    return f"{here}, with {replicas} replicas in all" if replicas > max(len(gpus), 1) else here
