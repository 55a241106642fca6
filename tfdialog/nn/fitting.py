"""`model.fit`, made to survive a kill at any step."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import msgspec
import tensorflow as tf

from tfdialog.errors import RunFailure
from tfdialog.nn.checkpoints import Checkpoint
from tfdialog.nn.devices import describe_devices
from tfdialog.nn.optimizer import AdamWithSparseAdagrad
from tfdialog.nn.summaries import summaries_to
from tfdialog.progress import Progress, say
from tfdialog.settings.base import FitSettings

CHECKPOINT_SECONDS = 60.0
"""The time between checkpoints. One is also written after each epoch."""
_STEPS_BETWEEN_SUMMARIES = 50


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
    log_dir: Path | None,
) -> Position:
    """Trains a model from where its checkpoint stands, and leaves it with the best epoch's weights.

    Args:
        model: As `compile_for_fit` leaves it.
        checkpoint_file: Training resumes from it, if it exists. A fold's model, which is not kept, has none.
        batches: Makes the training data anew, with the same passes in the same order each time.
        validation: Batches for the validation loss. Without any, the last epoch is kept.
        settings: When to stop.
        callbacks: Further callbacks.
        log_dir: TensorBoard's folder. A worker that is not the chief gives None, and writes nothing.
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
        control = _TrainingControl(checkpoint, settings, epoch_steps, is_chief=log_dir is not None)
        logging = (
            [keras.callbacks.TensorBoard(str(log_dir), write_graph=False), *callbacks] if log_dir else []
        )
        with contextlib.closing(control), summaries_to(log_dir and log_dir / "steps"):
            # `fit` cannot start within an epoch, so the rest of a broken one gets a call of its own.
            model.fit(
                dataset.repeat().skip(position.step),
                validation_data=validation,
                initial_epoch=epoch,
                epochs=epoch + 1 if done else settings.epochs,
                steps_per_epoch=epoch_steps - done,
                shuffle=False,
                callbacks=[control, *logging],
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

    Keras's EarlyStopping and BackupAndRestore forget their counts and the best weights
    when the process dies, so a resumed run would end elsewhere. Here all of that is in the checkpoint.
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
            tf.summary.scalar("running_loss", loss, position.step)
        position.seconds = time.monotonic() - self._started
        position.stopped_by = self._spent_budget()
        self.model.stop_training = bool(position.stopped_by)
        validation_follows = position.stopped_by or position.step % self._epoch_steps == 0
        if not validation_follows and time.monotonic() - self._saved >= CHECKPOINT_SECONDS:
            self._save()

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        position, settings = self._position, self._settings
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

    def _spent_budget(self) -> str:
        if 0 < self._settings.max_steps <= self._position.step:
            return "fit.max_steps"
        return "fit.max_minutes" if 0 < self._settings.max_minutes * 60 <= self._position.seconds else ""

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
