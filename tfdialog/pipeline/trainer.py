"""Trainer and PolicyTuner: supervised training, and then the REINFORCE stage."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdialog.errors import RunFailure
from tfdialog.nn.encoder.files import find_encoder
from tfdialog.nn.fitting import Position, compile_for_fit, fit, op_determinism
from tfdialog.nn.model import TextModel
from tfdialog.nn.summaries import logging_to
from tfdialog.nn.warm_start import starting_encoder
from tfdialog.pipeline.cluster import Cluster, strategy
from tfdialog.pipeline.kind import Data, Steps, Training
from tfdialog.reports.page import Chapter, Findings, Plot, Table, Text
from tfdialog.runs import trained_on
from tfdialog.runs.artifacts import Examples, Features, Store, Trained, Tuned
from tfdialog.runs.folder import Version
from tfdialog.runs.model_files import load_model
from tfdialog.runs.storage import digest
from tfdialog.settings.base import Settings

_ADVICE = "Try a lower rl.learning_rate, or smaller weights on the rewards."


def trainer(
    store: Store,
    steps: Steps,
    examples: Examples,
    features: Features,
    data: Data,
    earlier: Version | None,
    logs: Path,
) -> Trained:
    """Every worker calls this, and only the chief writes. `earlier` is a version to start from."""
    settings, encoder, is_chief = steps.kind.settings, steps.kind.step.encoder, Cluster.current().is_chief
    made_from = {
        "features": features,
        "vectors": data.vectors and digest(data.vectors),
        "encoder": find_encoder(encoder)[1] if encoder else bool(steps.kind.encoder_problem),
        "init_from": earlier and earlier.digest,
        **{name: getattr(settings, name) for name in ("seed", "data", "text", "model", "fit")},
        "kind": steps.kind.fingerprint(Trained),
    }
    target = store.locate(Trained, made_from)
    log_dir = logs / target.name if is_chief else None
    fitter = _Fitter(settings, store.workspace(target) / "state.npz", log_dir)

    @op_determinism(settings.deterministic)
    @logging_to(log_dir)
    def train(folder: Path | None) -> tuple[Any, Findings]:
        previous = load_model(earlier.model, settings.seed) if earlier else None
        return steps.train(
            data, Training(fitter, earlier, previous, starting_encoder(encoder, previous), folder, log_dir)
        )

    def write(draft: Trained) -> None:
        model, found = train(draft.path)
        model.save(draft.model)
        trained_on.write_trained_on(draft.path / trained_on.FILE, examples.splits["train"], earlier)
        draft.write_findings(_findings(fitter.position, model, found))

    if is_chief:
        return store.make(Trained, made_from, write)
    if not target.is_intact():
        train(None)
    return target


@dataclasses.dataclass
class _Fitter:
    """The `Fit` of one run, which remembers how far it came."""

    settings: Settings
    checkpoint: Path
    log_dir: Path | None
    position: Position = dataclasses.field(default_factory=Position)

    def __call__(
        self,
        build: Callable[[], Any],
        batches: Callable[[Any, bool], Any],
        callbacks: Callable[[Any, Path], Sequence[Any]] = lambda model, log_dir: (),
    ) -> Any:
        keras.utils.set_random_seed(self.settings.seed)
        with strategy().scope():
            model = build()
            compile_for_fit(model, self.settings.fit)
        self.position = fit(
            model,
            self.checkpoint,
            lambda: batches(model, True),
            batches(model, False),
            self.settings.fit,
            callbacks(model, self.log_dir) if self.log_dir else (),
            is_chief=self.log_dir is not None,
        )
        keras.utils.set_random_seed(self.settings.seed)  # what follows must not depend on a resume
        return model


def _findings(position: Position, model: TextModel, more: Findings) -> Findings:
    source = model.sentence_encoder and model.sentence_encoder.source
    encoder = (
        {"encoder": source.name, "encoder_revision": source.revision, "encoder_licence": source.licence}
        if source
        else {}
    )
    if not position.history:  # a chat model with no decoder is never given to `fit`
        return Findings({"parameters": int(model.count_params()), **encoder, **more.metrics}, more.chapters)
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
    metrics |= encoder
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


def policy_tuner(store: Store, steps: Steps, trained: Trained, data: Data, logs: Path) -> Tuned:
    settings = steps.kind.settings
    made_from = {"trained": trained, "rl": settings.rl, "kind": steps.kind.fingerprint(Tuned)}
    target = store.locate(Tuned, made_from)

    @op_determinism(settings.deterministic)
    def write(draft: Tuned) -> None:
        model = load_model(trained.model, settings.seed)
        checkpoints = store.workspace(target)
        checkpoints.mkdir(exist_ok=True)
        try:
            findings = steps.tune(
                model, dataclasses.replace(data, trained=trained.path), checkpoints, logs / target.name
            )
        except tf.errors.InvalidArgumentError as error:
            if "CheckNumerics" not in error.message:  # TF-Agents' check of its loss
                raise
            raise RunFailure(f"The policy's loss was not finite, so tuning stopped. {_ADVICE}") from error
        if not all(np.isfinite(weight).all() for weight in model.get_weights()):
            raise RunFailure(f"Policy tuning left weights that are not finite. {_ADVICE}")
        model.save(draft.model)
        draft.write_findings(findings)

    return store.make(Tuned, made_from, write)
