"""The pipeline of one run: read, transform, validate, train, tune, evaluate, bless, publish."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from tfdialog.chat.settings import NEW_RUN_REWARDS, ONE_SIDED_CONTEXT_TURNS
from tfdialog.data.records import Dialog
from tfdialog.data.storage.atomic import remove
from tfdialog.encoders import find_encoder
from tfdialog.errors import InputError, full_disk_explained
from tfdialog.kinds import settings_class
from tfdialog.pipeline.blessing import bless, check_thresholds
from tfdialog.pipeline.cluster import Cluster
from tfdialog.pipeline.decisions import with_decisions
from tfdialog.pipeline.evaluator import evaluator
from tfdialog.pipeline.example_gen import example_gen, store_records
from tfdialog.pipeline.kind import load_kind
from tfdialog.pipeline.pusher import Outcome, pusher
from tfdialog.pipeline.transform import model_data, transform
from tfdialog.pipeline.validator import validator
from tfdialog.runs.artifacts import Candidate, Features, Store
from tfdialog.runs.folder import RunFolder, Version
from tfdialog.runs.recipe import TrainStep
from tfdialog.settings.base import Settings
from tfdialog.settings.parsing import flatten, resolve
from tfdialog.startup import start_tensorflow

_INHERITED_DATA_SETTINGS = (
    "attributes",
    "computed",
    "clusters",
    "merge_speakers",
    "reply_as",
    "placeholders",
)
_FRACTIONS = ("validation_fraction", "test_fraction")


def run_pipeline(
    step: TrainStep, out: Path, other_stores: Sequence[Path] = (), records: Mapping[str, bytes] = {}
) -> Outcome | None:
    """Trains and publishes one model. A component whose inputs have not changed is skipped.

    Args:
        step: What to train, with no grid and no references.
        out: The run's folder.
        other_stores: Artifact folders of other runs, whose work need not be done again.
        records: JSON Lines that were given in memory, by the field of `step` that they fill.

    Returns:
        The published version. Of several workers, only the chief gets it, and the others get None.
    """
    # Until they are stored, records have no path. The checks need only know that they were given.
    settings, earlier = _resolve_settings(msgspec.structs.replace(step, **dict.fromkeys(records, "records")))
    cluster = Cluster.current()
    with _open_run(out, step.train, other_stores, cluster) as (run, store):
        with _undone_on_bad_input(store):
            step = store_records(store, step, records)
            examples = example_gen(store, step, settings)
            features = transform(store, examples, settings, earlier, step.data)
            statistics = validator(store, examples)
            taught = examples.teacher_vectors.exists() and not earlier  # a warm start keeps its own vectors
            vectors = step.vectors or (str(examples.teacher_vectors) if taught else "")
            data = model_data(examples, features, vectors, step.encoder)
            if earlier and earlier.is_unscreened:
                data = dataclasses.replace(data, unscreened=_training_data(earlier))
            served = run.published() if run.versions else earlier
            step, settings, data = with_decisions(step, settings, data, served)

            # Everything that can be checked without TensorFlow is in order, so it is loaded now.
            start_tensorflow()
            if cluster.is_chief:
                cluster.barrier()  # the other workers have been waiting for the features
            from tfdialog.pipeline.trainer import policy_tuner, trainer

            kind = load_kind(step.train, settings)
            check_thresholds(kind)
            kind.check(data)
            trained = trainer(store, kind, examples, features, data, earlier, run.logs)

        with _leaving_together(cluster):
            if not cluster.is_chief:
                return None
            tuned = policy_tuner(store, kind, trained, data, run.logs)
            evaluated = evaluator(store, kind, trained, tuned, data)
            candidate = Candidate(examples, statistics, features, trained, tuned, evaluated)
            checks = bless(run, kind, candidate)
            return pusher(run, kind, step, candidate, checks)


def check_step(step: TrainStep, out: Path) -> None:
    """Reads and checks a step's data without TensorFlow. `run_pipeline` then finds that work done."""
    settings, earlier = _resolve_settings(step)
    with _open_run(out, step.train, (), Cluster()) as (_, store), _undone_on_bad_input(store):
        transform(store, example_gen(store, step, settings), settings, earlier, step.data)


def _resolve_settings(step: TrainStep) -> tuple[Settings, Version | None]:
    """The step's checked settings, and the version that it starts from, whose settings are the defaults."""
    defaults = settings_class(step.train)()
    earlier = RunFolder.open(step.init_from, step.train).published() if step.init_from else None
    if earlier:
        before = earlier.settings
        names = [name for name in _INHERITED_DATA_SETTINGS if hasattr(before.data, name)]
        data = msgspec.structs.replace(defaults.data, **{name: getattr(before.data, name) for name in names})
        defaults = msgspec.structs.replace(defaults, data=data, text=before.text, model=before.model)
    elif (
        step.train == "chat"
        and (given := flatten(step.settings)).get("data.reply_as")
        and "preset" not in given
    ):
        defaults = resolve(defaults, {"model.context_turns": ONE_SIDED_CONTEXT_TURNS})
    settings = _with_rewards(_with_held_out_parts(resolve(defaults, step.settings), step), step)
    settings = _with_placeholders(settings, step, earlier)
    _check_intent_sources(step, settings, earlier)
    if step.vectors and not Path(step.vectors).is_file():
        raise InputError(f"There is no file of word vectors at {step.vectors}.")
    for tagger in getattr(settings.answers, "taggers", {}).values():
        if not tagger.startswith("@"):  # `@name` is a recipe's step that has yet to run
            RunFolder.open(tagger, "tagger").published()
    if settings.fit.max_minutes and Cluster.current().is_shared:
        raise InputError("Workers' clocks would stop them at different steps. Set fit.max_minutes=0.")
    return settings, earlier


def _with_held_out_parts(settings: Settings, step: TrainStep) -> Settings:
    """Turns cross-validation off for whoever asks for a held-out share, or trains a model further."""
    given = flatten(step.settings)
    asked = any(f"data.{name}" in given and getattr(settings.data, name) for name in _FRACTIONS)
    if not hasattr(settings.data, "cross_validate_below") or "data.cross_validate_below" in given:
        return settings
    return resolve(settings, {"data.cross_validate_below": 0}) if asked or step.init_from else settings


def _with_placeholders(settings: Settings, step: TrainStep, earlier: Version | None) -> Settings:
    """Turns placeholders on for one speaker's replies, unless this run or `earlier` has turned them off."""
    if not getattr(settings.data, "reply_as", "") or "data.placeholders" in flatten(step.settings):
        return settings
    had_speaker = bool(getattr(earlier.settings.data, "reply_as", "")) if earlier else False
    if earlier and had_speaker and not earlier.is_unscreened:
        return settings
    return resolve(settings, {"data.placeholders": True})


def _with_rewards(settings: Settings, step: TrainStep) -> Settings:
    """Gives a chat run the default rewards, unless its settings ask for others.

    A stored recipe always names its rewards, if only as an empty table, so it keeps them.
    """
    chosen = any(key.startswith(("rl.rewards", "rl.dull", "preset")) for key in flatten(step.settings))
    return settings if chosen or step.train != "chat" else resolve(settings, {"rl.rewards": NEW_RUN_REWARDS})


def _check_intent_sources(step: TrainStep, settings: Settings, earlier: Version | None) -> None:
    if step.encoder and getattr(settings.model, "form", "") == "history":
        raise InputError("--encoder has no effect with model.form=history, which reads no text.")
    for name in ("unlabelled", "teacher"):
        if getattr(step, name) and step.train != "intent":
            raise InputError(f"--{name} is for intent models.")
    has_encoder = step.encoder or (earlier and earlier.report["training"].get("encoder"))
    if step.teacher and not step.unlabelled:
        raise InputError("--teacher needs --unlabelled: the texts that the teacher labels for its student.")
    if step.unlabelled and not (has_encoder or step.teacher):
        raise InputError("--unlabelled needs a model that can learn from it. Add --encoder or --teacher.")
    if step.init_from and bool(getattr(settings.data, "cross_validate_below", 0)):
        raise InputError(
            "A model from --init-from cannot be cross-validated. Set data.cross_validate_below=0."
        )
    if step.train == "intent" and not has_encoder:
        for name in ("encoder_epochs", "encoder_rate"):
            if getattr(settings.model, name) != getattr(type(settings.model)(), name):
                raise InputError(f"model.{name} has no effect without --encoder.")
    if step.encoder:
        find_encoder(step.encoder)


def _training_data(version: Version) -> Sequence[Dialog]:
    """What a version was trained on, or nothing if its artifacts are gone."""
    features = Features(version.run / "artifacts" / version.report["artifacts"][Features.step]["name"])
    return features.splits.get("train", ())


@contextlib.contextmanager
def _open_run(
    out: Path, kind: str, other_stores: Sequence[Path], cluster: Cluster
) -> Iterator[tuple[RunFolder, Store]]:
    """The chief locks the run. The other workers wait until it has prepared the data, and only read."""
    with full_disk_explained(out), cluster.peer_failure_explained():
        if cluster.is_chief:
            with RunFolder.claim(out, kind) as run:
                yield run, Store(run.artifacts, other_stores)
        else:
            start_tensorflow()
            cluster.barrier()
            run = RunFolder.open(out, kind)
            yield run, Store(run.artifacts, read_only=True)


@contextlib.contextmanager
def _undone_on_bad_input(store: Store) -> Iterator[None]:
    try:
        yield
    except InputError:
        for artifact in store.added:
            remove(artifact.path)
        raise


@contextlib.contextmanager
def _leaving_together(cluster: Cluster) -> Iterator[None]:
    """Waits for all workers at the end, because TensorFlow stops the chief when one of them exits."""
    try:
        yield
    finally:
        cluster.barrier()
