"""All that the pipeline knows of a kind of model. `tfdialog.kinds` lists the implementations.

`Kind` turns a command into settings and data without TensorFlow, so that bad input is refused at once.
`Steps` then trains and measures the model.
"""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar, cast

import msgspec

from tfdialog.data.records import Dialog
from tfdialog.errors import InputError
from tfdialog.kinds import KINDS, part_of
from tfdialog.pipeline.meanings import Meanings
from tfdialog.pipeline.splitting import Parts, hold_out
from tfdialog.progress import say
from tfdialog.reports.page import Findings, Text
from tfdialog.runs.artifacts import Artifact, Candidate, Examples
from tfdialog.runs.folder import Version
from tfdialog.runs.recipe import TrainStep
from tfdialog.settings.base import Settings
from tfdialog.settings.parsing import fields, flatten, resolve, restore
from tfdialog.startup import start_tensorflow

S = TypeVar("S", bound=Settings)
K = TypeVar("K", bound="Kind")
AUTO = "auto"
"""The `--encoder` that `encoder_choice` replaces, once the texts are read."""
_OPTIONAL_SOURCES = ("unlabelled", "teacher", "replies")


@dataclasses.dataclass(frozen=True)
class Data:
    """A corpus after the `data` settings: only the chosen and computed labels, with rare values folded.

    Attributes:
        splits: Dialogs by part. A run has `train`, and `validation` unless it is cross-validated. It may have
            `test`, `out_of_scope_validation`, `out_of_scope_test`, and parts that its kind adds. Held-out
            parts may hold label values that training lacks. `tfdialog evaluate` gives only `test`.
        labels: The values of each label in training, in sorted order. A classifier has exactly one label.
        vectors: A file of word vectors, if there is one.
        cross_validated: The parts in whose place the training texts' out-of-fold predictions stand.
        context_attributes: The labels that the replying speaker does not choose. Each of its turns now has
            the latest value.
        multi_label: Whether a text can have several labels or none, as a value of `join_labels`.
        meanings: The clusters behind the label `meaning`, if that was computed.
        traffic: Labelled rows from `export --validation`, which take the place of `validation` in
            `Steps.calibrate` and `Steps.evaluate`.
        trained: The folder in which `Steps.train` left its files, once it has run.
        evaluated: The folder in which `Steps.calibrate` may leave `.npz` files for the published version.
    """

    splits: Mapping[str, Sequence[Dialog]]
    labels: Mapping[str, Sequence[str]]
    vectors: Path | None = None
    cross_validated: Sequence[str] = ()
    context_attributes: Sequence[str] = ()
    multi_label: bool = False
    meanings: Meanings | None = None
    traffic: Sequence[Dialog] = ()
    trained: Path | None = None
    evaluated: Path | None = None

    @property
    def controls(self) -> list[str]:
        """The labels that the replying speaker chooses."""
        return [name for name in self.labels if name not in self.context_attributes]

    @property
    def train(self) -> Sequence[Dialog]:
        return self.splits["train"]

    @property
    def validation(self) -> Sequence[Dialog]:
        return self.splits.get("validation", ())


@dataclasses.dataclass
class Kind(Generic[S]):
    """One run's command and settings, with the rules that its kind has for them."""

    sources: ClassVar[tuple[str, ...]] = ()
    """Those of `--unlabelled`, `--teacher`, `--replies` and `export --validation` that it takes."""
    inherited: ClassVar[tuple[str, ...]] = ()
    """The `data` settings that `--init-from` passes on, besides all of `text` and `model`."""
    decisions: ClassVar[tuple[str, ...]] = ("bless.at_least", "bless.at_most")
    """The settings that a run keeps from one `train` to the next."""
    default_encoder: ClassVar[str] = ""
    """What `train` without `--encoder` means. A recipe's step without one has none."""
    headline_metric: ClassVar[str] = "accuracy"
    """What a recipe's summary shows by default."""

    step: TrainStep
    settings: S
    encoder_problem: str = ""
    """Why `--encoder auto` found no encoder, and what that costs."""

    @classmethod
    def configure(cls, step: TrainStep, earlier: Version | None) -> Self:
        """Checks a `train` command and resolves its settings. `earlier` is the version to start from."""
        cls.refuse_foreign([name for name in _OPTIONAL_SOURCES if getattr(step, name)])
        defaults = part_of(step.train, "settings")()
        if earlier:
            before = earlier.settings
            inherited = {name: getattr(before.data, name) for name in cls.inherited}
            data = msgspec.structs.replace(defaults.data, **inherited)
            defaults = msgspec.structs.replace(defaults, data=data, text=before.text, model=before.model)
        settings = resolve(defaults, step.settings)
        is_paper = flatten(step.settings).get("preset") == "paper"
        if step.encoder == "none" or (
            step.encoder == AUTO and (earlier or step.teacher or step.vectors or is_paper)
        ):
            step = msgspec.structs.replace(step, encoder="")
        return cls(step, settings)

    @classmethod
    def reopen(cls, version: Version, data: Data, changes: Mapping[str, Any], replies: str = "") -> Self:
        """A published version's command and settings, with the changes that `export` was given."""
        cls.refuse_foreign(["replies"] if replies else [])
        return cls(version.step, cast(S, resolve(version.settings, changes)))

    @property
    def out_of_scope(self) -> str:
        """The label of the rows that belong to no class, if this kind has such rows."""
        return ""

    def fingerprint(self, artifact: type[Artifact]) -> Any:
        """Whatever else `artifact` is made from, as JSON. It is made again when this changes."""
        return None

    def split(self, parts: Parts, draft: Examples) -> tuple[Parts, Findings]:
        """The parts that the run uses, from those that the data came in."""
        return hold_out(parts, self.settings.data, self.step.data), Findings()

    def keep_decisions(self, served: Version | None, data: Data) -> None:
        """Takes over what a person decided about the `served` version, where this command is silent."""
        if served is None:
            return
        try:
            before = served.step
        except InputError as error:
            say(f"warning: {error} Its answer settings and replies cannot be kept.")
            return
        given, defaults = flatten(self.step.settings), type(self.settings)()
        given |= defaults.presets.get(given.get("preset", ""), {})
        kept: dict[str, Any] = {}
        for default, stored in zip(fields(defaults), fields(restore(defaults, before.settings)), strict=True):
            if stored.key in self.decisions and stored.key not in given and stored.default != default.default:
                kept |= flatten({stored.key: stored.default})
        kept = self._still_valid({key: value for key, value in kept.items() if key not in given}, data)
        if kept:
            listed = ", ".join(f"{key}={msgspec.json.encode(v).decode():.300}" for key, v in kept.items())
            say(f"keeping from {served}: {listed}; `--set` changes that")
        self.settings = resolve(self.settings, kept)

    def _still_valid(self, decisions: dict[str, Any], data: Data) -> dict[str, Any]:
        """Those of the served version's decisions that fit the new command and its data."""
        return decisions

    @classmethod
    def refuse_foreign(cls, given: Sequence[str]) -> None:
        for name in given:
            if name not in cls.sources:
                takers = (kind for kind in KINDS if name in part_of(kind, "kind").sources)
                raise InputError(f"--{name} is for {' and '.join(takers)} models.")


class Check(msgspec.Struct, frozen=True):
    """One condition for publishing a model, in words."""

    passed: bool
    text: str


class Fit(Protocol):
    def __call__(
        self,
        build: Callable[[], Any],
        batches: Callable[[Any, bool], Any],
        callbacks: Callable[[Any, Path], Sequence[Any]] = ...,
    ) -> Any:
        """Builds a model on the run's devices, fits it from its last checkpoint, and returns it.

        Args:
            build: Makes the uncompiled model with all its weights.
            batches: Gives the model's training batches, or with `False` its validation batches or None.
            callbacks: Gives further Keras callbacks, which write to the given folder of logs. They must
                keep no state, and draw none of the model's random numbers.
        """


class Training(NamedTuple):
    """What `Steps.train` works with.

    Attributes:
        fit: Runs the supervised training.
        earlier: The version that `--init-from` names.
        previous: Its model.
        encoder: That model's pretrained encoder, or else the one that `--encoder` names.
        folder: Where further files go. It is None on a worker that is not the chief, which stops after `fit`.
        log_dir: The folder to which `nn.summaries` logs while `Steps.train` runs.
    """

    fit: Fit
    earlier: Version | None = None
    previous: Any = None
    encoder: Any = None
    folder: Path | None = None
    log_dir: Path | None = None


class Steps(abc.ABC, Generic[K]):
    """Trains, tunes and measures one kind of model. The methods stand in the order in which they are called.

    Between steps the model is saved as `.keras` and loaded uncompiled, so all that a method decides must end
    in its weights or its config. The global seeds are set before each step.
    """

    metric: str = "accuracy"
    """The name of what `compare` measures."""
    metric_names: ClassVar[Sequence[str]]
    """Every metric that `evaluate` can give, so that a mistyped threshold is refused before training."""

    def __init__(self, kind: K) -> None:
        self.kind = kind

    @abc.abstractmethod
    def train(self, data: Data, training: Training) -> tuple[Any, Findings]:
        """The supervised model. Before it fits, it refuses whatever would make a later step fail."""

    def tune(self, model: Any, data: Data, checkpoint_dir: Path, log_dir: Path) -> Findings:
        """Tunes the policy in place, resuming from `checkpoint_dir`."""
        return Findings()

    def calibrate(self, model: Any, data: Data) -> Findings:
        """Puts the `answers` settings in the model, choosing on validation data whatever they leave open.

        A metric named `refusal` says why the settings cannot be met. The model is then not published.
        """
        return Findings()

    @abc.abstractmethod
    def evaluate(self, model: Any, data: Data, split: str) -> Findings:
        """Measures the model on `data.splits[split]`. Metrics are Python numbers, not numpy's."""

    @abc.abstractmethod
    def compare(self, candidate: Candidate, served: Version) -> Check:
        """Whether the candidate is no worse than the published model. See `blessing.no_worse`."""

    def verdict(self, report: Mapping[str, Any]) -> list[Text]:
        """The sentences that open `report.html`, from the content of `report.json`."""
        return []


def load_steps(kind: Kind) -> Steps:
    """The steps of a run of this kind. This loads TensorFlow."""
    start_tensorflow()
    return part_of(kind.step.train, "steps")(kind)
