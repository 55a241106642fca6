"""The whole pipeline of one run: read, validate, transform, fit, tune, evaluate, publish."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tfdialog.data import ReadOptions
from tfdialog.data.storage.atomic import remove
from tfdialog.errors import InputError
from tfdialog.kinds import settings_class
from tfdialog.pipeline.components.example_gen import example_gen
from tfdialog.pipeline.components.transform import model_data, transform
from tfdialog.pipeline.components.validator import validator
from tfdialog.pipeline.kinds.base import load_kind
from tfdialog.pipeline.measuring import without_lost_taggers
from tfdialog.runs.artifacts import (
    Evaluated,
    Examples,
    Features,
    Prepared,
    Statistics,
    Store,
    Trained,
    Tuned,
)
from tfdialog.runs.failure import full_disk_explained
from tfdialog.runs.folder import RunFolder, Version
from tfdialog.runs.steps import TrainStep
from tfdialog.runs.storage import locked
from tfdialog.settings.base import Settings
from tfdialog.settings.parsing import as_table, flatten, resolve
from tfdialog.training.cluster import Cluster

__all__ = ["Outcome", "train"]

PathLike = str | os.PathLike[str]

_INHERITED_DATA = ("attributes", "computed", "clusters", "merge_speakers", "reply_as")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The published model of a run. `is_new` is false if nothing had changed."""

    folder: Path
    version: int
    report: dict[str, Any]
    is_new: bool


def train(
    kind: str,
    data: PathLike,
    out: PathLike,
    *,
    settings: Mapping[str, Any] | None = None,
    validation: PathLike | None = None,
    test: PathLike | None = None,
    vectors: PathLike | None = None,
    init_from: PathLike | None = None,
    reading: ReadOptions | None = None,
) -> Outcome | None:
    """Does what `tfdialog train` does: trains a model and publishes it as the run's next version.

    Called again, it resumes or skips unchanged work.

    Args:
        kind: `chat`, `intent` or `tagger`.
        data: A file, a folder, a zip or the name of a data set.
        out: The run's folder.
        settings: Changes to the defaults, by dotted key.
        validation: Validation data, in place of the corpus's own part or a share of it.
        test: The same for test data.
        vectors: A file of word vectors to start from.
        init_from: A run whose published model is trained further.
        reading: Which columns and rows to read.

    Returns:
        The published version and its report. A worker that is not the chief gets None.

    Raises:
        InputError: The data or settings cannot be used. The run is left as it was.
        RunFailure: The loss was not finite, the model was not blessed, or the run is in use.

    Example:
        >>> train("intent", "posts.csv", "runs/intent", settings={"fit.epochs": 3}).report["test"]["accuracy"]
    """
    step = TrainStep(
        kind,
        os.fspath(data),
        validation=os.fspath(validation or ""),
        test=os.fspath(test or ""),
        vectors=os.fspath(vectors or ""),
        init_from=os.fspath(init_from or ""),
        reading=reading or ReadOptions(),
        settings=dict(settings or {}),
    )
    return run_step(step, Path(out))


def run_step(
    step: TrainStep,
    out: Path,
    others: Sequence[Path] = (),
    before_tensorflow: Callable[[], None] = lambda: None,
) -> Outcome | None:
    """Trains one run.

    Args:
        step: What to train, with no grid and no references.
        out: The run's folder.
        others: Artifact folders of other runs, whose work need not be done again.
        before_tensorflow: Called when all that can be checked without TensorFlow is in order.
    """
    settings, earlier = _checked(step)
    step = msgspec.structs.replace(step, settings=as_table(settings))
    cluster = Cluster.current()
    with contextlib.ExitStack() as stack:
        stack.enter_context(full_disk_explained(out))
        stack.enter_context(cluster.loss_explained())
        if cluster.is_chief:
            run = stack.enter_context(RunFolder.claim(out, step.train))
        else:
            before_tensorflow()
            cluster.meet()
            run = RunFolder.open(out, step.train)
        store = Store(run.artifacts, others, read_only=not cluster.is_chief)
        with _undone_on_bad_input(store):
            prepared = _prepare(store, step, settings, earlier)
            data = model_data(prepared.features, step.vectors)
            if cluster.is_chief:
                before_tensorflow()
                cluster.meet()
            from tfdialog.pipeline import publishing  # loads TensorFlow

            kind, before = load_kind(step.train, settings), run.versions
            trained = publishing.check_and_fit(run, store, kind, prepared, data, earlier)
        stack.callback(cluster.meet)  # a worker that left early would take the chief down
        if not cluster.is_chief:
            return None
        version = publishing.publish(run, store, kind, step, prepared, data, trained)
        return Outcome(run.path, version.number, version.report, version not in before)


def export_again(
    path: Path, changes: Mapping[str, Any], before_tensorflow: Callable[[], None] = lambda: None
) -> Outcome:
    """Publishes the published model's weights again, with other `answers` settings."""
    run = RunFolder.open(path)
    with full_disk_explained(path), locked(path):
        served = run.published()
        settings = resolve(without_lost_taggers(served.settings), changes)
        if fixed := [key for key in flatten(changes) if not key.startswith(("answers.", "bless."))]:
            raise InputError(f"{fixed[0]} needs `tfdialog train`. Export changes only `answers` and `bless`.")
        made = {name: run.artifacts / found["name"] for name, found in served.report["artifacts"].items()}
        if lost := [
            folder for name, folder in made.items() if name != Evaluated.step and not folder.exists()
        ]:
            raise InputError(
                f"Export needs {lost[0]}, which is gone. Use `tfdialog train` with these settings."
            )
        step = msgspec.structs.replace(served.step, settings=as_table(settings))
        prepared = Prepared(
            Examples(made["examples"]), Statistics(made["statistics"]), Features(made["features"])
        )
        data = model_data(prepared.features, step.vectors if Path(step.vectors).is_file() else "")
        before_tensorflow()
        from tfdialog.pipeline import publishing  # loads TensorFlow

        kind = load_kind(run.kind, settings)
        publishing.check_thresholds(kind)
        trained, tuned = Trained(made["trained"]), Tuned(made["tuned"])
        version = publishing.publish(run, Store(run.artifacts), kind, step, prepared, data, trained, tuned)
        return Outcome(run.path, version.number, version.report, version != served)


def check_step(step: TrainStep, out: Path) -> None:
    """Reads and checks a step's data, without TensorFlow. `run_step` then finds that work done."""
    settings, earlier = _checked(step)
    with full_disk_explained(out), RunFolder.claim(out, step.train) as run:
        store = Store(run.artifacts)
        with _undone_on_bad_input(store):
            _prepare(store, step, settings, earlier)


def _checked(step: TrainStep) -> tuple[Settings, Version | None]:
    """The step's settings, and the version that it starts from, whose shape becomes the default."""
    defaults = settings_class(step.train)()
    earlier = RunFolder.open(step.init_from, step.train).published() if step.init_from else None
    if earlier:
        before = earlier.settings
        labels = {name: getattr(before.data, name) for name in _INHERITED_DATA if hasattr(before.data, name)}
        data = msgspec.structs.replace(defaults.data, **labels)
        defaults = msgspec.structs.replace(defaults, data=data, text=before.text, model=before.model)
    settings = resolve(defaults, step.settings)
    if step.vectors and not Path(step.vectors).is_file():
        raise InputError(f"There is no file of word vectors at {step.vectors}.")
    for tagger in getattr(settings.answers, "taggers", {}).values():
        if not tagger.startswith("@"):  # a recipe's step that has yet to run
            RunFolder.open(tagger, "tagger").published()
    if settings.fit.max_minutes and Cluster.current().is_shared:
        raise InputError("Workers' clocks would stop them at different steps. Set fit.max_minutes=0.")
    return settings, earlier


def _prepare(store: Store, step: TrainStep, settings: Settings, earlier: Version | None) -> Prepared:
    examples = example_gen(store, step, settings)
    features = transform(store, examples, settings, earlier, step.data)
    return Prepared(examples, validator(store, examples), features)


@contextlib.contextmanager
def _undone_on_bad_input(store: Store) -> Iterator[None]:
    try:
        yield
    except InputError:
        for artifact in store.added:
            remove(artifact.path)
        raise
