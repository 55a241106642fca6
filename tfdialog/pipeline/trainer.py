"""Trainer: builds the model and fits it."""

from pathlib import Path

import keras
import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.encoders import find_encoder
from tfdialog.errors import RunFailure
from tfdialog.intent import out_of_fold
from tfdialog.nn.devices import op_determinism
from tfdialog.nn.fitting import Position, fit
from tfdialog.nn.optimizer import AdamWithSparseAdagrad
from tfdialog.pipeline.cluster import Cluster, strategy
from tfdialog.pipeline.kind import Data, Kind
from tfdialog.reports.blocks import Chapter, Findings, Plot, Table, Text
from tfdialog.runs import trained_on
from tfdialog.runs.artifacts import Examples, Features, Store, Trained, Tuned
from tfdialog.runs.folder import Version
from tfdialog.runs.model_files import load_model
from tfdialog.runs.storage import digest, write_json

_ADVICE = "Try a lower rl.learning_rate, or smaller weights on the rewards."


def trainer(
    store: Store,
    kind: Kind,
    examples: Examples,
    features: Features,
    data: Data,
    earlier: Version | None,
    logs: Path,
) -> Trained:
    """Every worker calls this, and only the chief writes. `earlier` is a version to start from."""
    settings, cluster = kind.settings, Cluster.current()
    previous = earlier.model if earlier else None
    made_from = {
        "features": features,
        "vectors": data.vectors and digest(data.vectors),
        "encoder": data.encoder and find_encoder(data.encoder)[1],
        "init_from": earlier and earlier.digest,
        "seed": settings.seed,
        "data": settings.data,
        "text": settings.text,
        "allow_private": getattr(settings.answers, "allow_private", False),  # it decides the vocabulary
        "model": settings.model,
        "fit": msgspec.structs.replace(settings.fit, checkpoint_seconds=0.0),
    }
    target = store.locate(Trained, made_from)

    @op_determinism(settings.deterministic)
    def train() -> tuple[keras.Model, Position]:
        kind.load_pretrained(data)
        model, log_dir = _compiled(kind, data, previous), logs / target.name if cluster.is_chief else None
        position = fit(
            model,
            store.workspace(target) / "state.npz",
            lambda: kind.dataset(model, kind.training_dialogs(data), training=True),
            kind.dataset(model, data.validation, training=False) if data.validation else None,
            settings.fit,
            kind.callbacks(model, data, log_dir) if log_dir else [],
            log_dir,
        )
        return model, position

    def write(draft: Trained) -> None:
        model, position = train()
        keras.utils.set_random_seed(settings.seed)
        model, more = kind.complete(model, data, previous, draft.path / out_of_fold.FILE)
        model.save(draft.model)
        trained_on.write_trained_on(draft.path / trained_on.FILE, examples.splits["train"], earlier)
        write_json(draft.path / "findings.json", _findings(position, model, more))

    if cluster.is_chief:
        return store.make(Trained, made_from, write)
    if not target.is_intact():
        train()
    return target


def _compiled(kind: Kind, data: Data, previous: Path | None) -> keras.Model:
    settings = kind.settings
    earlier = load_model(previous, settings.seed) if previous else None
    keras.utils.set_random_seed(settings.seed)
    with strategy().scope():
        model = kind.build(data, earlier)
        model.compile(
            AdamWithSparseAdagrad(settings.fit.learning_rate, global_clipnorm=settings.fit.clip_norm or None)
        )
        model.optimizer.build(model.trainable_weights)
    return model


def _findings(position: Position, model: keras.Model, more: Findings) -> Findings:
    epochs = list(enumerate(position.history, 1))
    names = list(dict.fromkeys(name for logs in position.history for name in logs))
    curves = {
        label: [(epoch, logs[name]) for epoch, logs in epochs]
        for label, name in (("train", "loss"), ("validation", "val_loss"))
        if name in names
    }
    metrics: dict[str, float | str | None] = {
        "parameters": int(model.count_params()),
        "replicas": strategy().num_replicas_in_sync,
        "steps": position.step,
        "epochs": len(epochs),
        "best_epoch": position.best_epoch + 1,
        "validation_loss": position.history[position.best_epoch].get("val_loss"),
        "stopped_by": position.stopped_by,
        "seconds": round(position.seconds, 1),
    }
    summary = Text(
        f"{metrics['parameters']:,} parameters trained for {position.step:,} steps, "
        f"until {position.stopped_by} stopped it. "
        + (
            f"Epoch {metrics['best_epoch']} had the lowest validation loss, and was kept."
            if "val_loss" in names
            else ""
        )
    )
    table = Table(["epoch", *names], [[epoch, *map(logs.get, names)] for epoch, logs in epochs])
    chapter = Chapter("Training", [summary, Plot(curves, "epoch", "loss"), table])
    return Findings({**metrics, **more.metrics}, [chapter, *more.chapters])


def policy_tuner(store: Store, kind: Kind, trained: Trained, data: Data, logs: Path) -> Tuned:
    made_from = {"trained": trained, "rl": kind.settings.rl, "files": list(map(digest, kind.tuning_files()))}
    target = store.locate(Tuned, made_from)

    @op_determinism(kind.settings.deterministic)
    def write(draft: Tuned) -> None:
        model = load_model(trained.model, kind.settings.seed)
        checkpoints = store.workspace(target)
        checkpoints.mkdir(exist_ok=True)
        try:
            findings = kind.tune(model, data, checkpoints, logs / target.name)
        except tf.errors.InvalidArgumentError as error:
            if "CheckNumerics" not in error.message:  # TF-Agents' check of its loss
                raise
            raise RunFailure(f"The policy's loss was not finite, so tuning stopped. {_ADVICE}") from error
        if not all(np.isfinite(weight).all() for weight in model.get_weights()):
            raise RunFailure(f"Policy tuning left weights that are not finite. {_ADVICE}")
        model.save(draft.model)
        write_json(draft.path / "findings.json", findings or Findings())

    return store.make(Tuned, made_from, write)
