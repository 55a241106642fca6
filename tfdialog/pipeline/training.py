"""The pipeline of one run: read, transform, validate, train, tune, evaluate, bless, publish.

`tfdialog export` runs only its last three steps.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tfdialog.data.atomic import remove
from tfdialog.data.options import NO_OPTIONS, ReadOptions
from tfdialog.errors import InputError, full_disk_explained
from tfdialog.kinds import part_of
from tfdialog.nn.encoder.files import find_encoder
from tfdialog.pipeline.blessing import check_thresholds
from tfdialog.pipeline.cluster import Cluster
from tfdialog.pipeline.encoder_choice import choose_encoder
from tfdialog.pipeline.evaluator import evaluator
from tfdialog.pipeline.example_gen import example_gen, store_records
from tfdialog.pipeline.kind import AUTO, Kind, load_steps
from tfdialog.pipeline.pusher import Outcome, pusher
from tfdialog.pipeline.traffic import NO_TRAFFIC, kept_traffic, new_traffic
from tfdialog.pipeline.transform import model_data, transform
from tfdialog.pipeline.validator import validator
from tfdialog.runs import migrate
from tfdialog.runs.artifacts import Candidate, Examples, Features, Statistics, Store, Trained, Tuned
from tfdialog.runs.folder import RunFolder, Version
from tfdialog.runs.recipe import TrainStep
from tfdialog.settings.parsing import flatten, resolve
from tfdialog.startup import start_tensorflow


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
    kind, earlier = configure(msgspec.structs.replace(step, **dict.fromkeys(records, "records")))
    cluster = Cluster.current()
    with _open_run(out, step.train, other_stores, cluster) as (run, store):
        with _undone_on_bad_input(store):
            kind.step = store_records(store, kind.step, records)
            examples = example_gen(store, kind)
            features = transform(store, kind, examples, earlier)
            statistics = validator(store, examples)
            vectors = Path(step.vectors) if step.vectors else None
            if examples.vectors.exists() and not earlier:  # a warm start keeps its own vectors
                vectors = vectors or examples.vectors
            data = model_data(examples, features, vectors)
            served = run.published() if run.versions else earlier
            choose_encoder(kind, data.train)
            kind.keep_decisions(served, data)

            # Everything that can be checked without TensorFlow is in order, so it is loaded now.
            steps = load_steps(kind)
            if cluster.is_chief:
                cluster.barrier()  # the other workers have been waiting for the features
            from tfdialog.pipeline.trainer import policy_tuner, trainer

            check_thresholds(steps)
            trained = trainer(store, steps, examples, features, data, earlier, run.logs)
        with _leaving_together(cluster):
            if not cluster.is_chief:
                return None
            tuned = policy_tuner(store, steps, trained, data, run.logs)
            traffic = kept_traffic(store, served)
            evaluated = evaluator(store, steps, features, trained, tuned, data, traffic)
            return pusher(
                run, steps, Candidate(examples, statistics, features, trained, tuned, evaluated, traffic)
            )


def republish(
    version: Version,
    changes: Mapping[str, Any],
    replies: str = "",
    validation: object = None,
    reading: ReadOptions = NO_OPTIONS,
) -> Outcome:
    """Evaluates, blesses and publishes `version`'s tuned model with other `answers` or `bless` settings.

    `validation` is labelled traffic to judge it by, or `none`. By default it keeps the version's own.
    """
    with full_disk_explained(version.run), RunFolder.claim(version.run, version.kind) as run:
        resolve(version.settings, changes)  # refuses an unknown key, and names the nearest ones
        if fixed := [key for key in flatten(changes) if not key.startswith(("answers.", "bless."))]:
            raise InputError(f"{fixed[0]} needs `tfdialog train`. Export changes only `answers` and `bless`.")
        examples, statistics = version.artifact(Examples), version.artifact(Statistics)
        features, trained = version.artifact(Features), version.artifact(Trained)
        tuned, vectors = version.artifact(Tuned), Path(version.step.vectors)
        data = model_data(examples, features, vectors if vectors.is_file() else None)
        kind = part_of(version.kind, "kind").reopen(version, data, changes, replies)
        migrate.warn_of_stored_words(version.report)
        store, traffic = Store(run.artifacts), None
        with _undone_on_bad_input(store):
            if validation is None:
                traffic = kept_traffic(store, version)
            elif not (isinstance(validation, str) and validation == NO_TRAFFIC):
                traffic = new_traffic(store, version, kind, validation, reading)
            steps = load_steps(kind)
            check_thresholds(steps)
            evaluated = evaluator(store, steps, features, trained, tuned, data, traffic)
            if (
                traffic
                and validation is not None
                and not evaluated.findings("validation").metrics.get("on_traffic")
            ):
                raise InputError(f"The model trained on most of {traffic.source}, so that cannot judge it.")
        return pusher(
            run, steps, Candidate(examples, statistics, features, trained, tuned, evaluated, traffic)
        )


def check_step(step: TrainStep, out: Path) -> None:
    """Reads and checks a step's data without TensorFlow. `run_pipeline` then finds that work done."""
    kind, earlier = configure(step)
    with _open_run(out, step.train, (), Cluster()) as (_, store), _undone_on_bad_input(store):
        transform(store, kind, example_gen(store, kind), earlier)


def configure(step: TrainStep) -> tuple[Kind, Version | None]:
    """The step with its checked settings, and the version that it starts from."""
    kind_class = part_of(step.train, "kind")
    earlier = RunFolder.open(step.init_from, step.train).published() if step.init_from else None
    kind = kind_class.configure(step, earlier)
    if kind.step.encoder not in ("", AUTO):
        find_encoder(step.encoder)
    if step.vectors and not Path(step.vectors).is_file():
        raise InputError(f"There is no file of word vectors at {step.vectors}.")
    if kind.settings.fit.max_minutes and Cluster.current().is_shared:
        raise InputError("Workers' clocks would stop them at different steps. Set fit.max_minutes=0.")
    return kind, earlier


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
