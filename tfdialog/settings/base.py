"""The sections that every kind of model shares."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import msgspec
from msgspec import Meta

from tfdialog.data.records import LABEL

TopValues = Annotated[
    int, Meta(ge=0, description="Keep this many of a label's commonest values and fold the rest; 0 is all.")
]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A group of settings. Every field has a default and a `Meta` description.

    A rule that spans fields goes in `__post_init__`, and raises `ValueError`.
    """


class Labelling(NamedTuple):
    """Which labels a model learns, and from whose turns. `DialogDataSettings` explains the fields."""

    attributes: tuple[str, ...] | Literal["all"] = (LABEL,)
    computed: tuple[str, ...] = ()
    clusters: int = 0
    merge_speakers: bool = False
    speaker: str = ""


class DataSettings(Section, frozen=True):
    """How a corpus is split, and what becomes of its rare labels."""

    validation_fraction: Annotated[
        float, Meta(gt=0, lt=1, description="Share held out for validation, if the data has no such part.")
    ] = 0.1
    test_fraction: Annotated[
        float, Meta(ge=0, lt=1, description="Share held out for testing, if the data has no such part.")
    ] = 0.1
    split_seed: Annotated[
        int, Meta(ge=0, lt=2**31, description="Seed of splits and subsets, which `seed` leaves as they are.")
    ] = 0
    max_train: Annotated[
        int, Meta(ge=0, description="Train on a random subset of this many dialogs or texts; 0 is all.")
    ] = 0
    max_held_out: Annotated[
        int, Meta(ge=0, description="The same limit for the validation part and the test part.")
    ] = 0
    min_count: Annotated[
        int, Meta(ge=1, description="Label values with fewer training examples fold into `other`.")
    ] = 1
    top_values: TopValues = 0

    def __post_init__(self) -> None:
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("validation_fraction and test_fraction leave nothing to train on")

    @property
    def labelling(self) -> Labelling:
        return Labelling()


class DialogDataSettings(DataSettings, frozen=True):
    """How a corpus of dialogs is split, and which labels of its turns are used."""

    attributes: Annotated[
        tuple[str, ...] | Literal["all"],
        Meta(description="The data's labels to learn, such as `act,emotion` or `speaker`; `all` or `none`."),
    ] = "all"
    computed: Annotated[
        tuple[Literal["question", "length", "specificity", "cluster"], ...],
        Meta(description="Further attributes, computed from each turn's text."),
    ] = ()
    clusters: Annotated[
        int, Meta(ge=2, le=1024, description="Values of `cluster` or `meaning`. `meaning` makes it 64.")
    ] = 8
    merge_speakers: Annotated[bool, Meta(description="Join a speaker's consecutive turns into one.")] = False

    @property
    def labelling(self) -> Labelling:
        return Labelling(self.attributes, self.computed, self.clusters, self.merge_speakers)


class VocabularySettings(Section, frozen=True):
    """The vocabulary."""

    size: Annotated[int, Meta(ge=1, description="Most words in the vocabulary.")] = 10_000
    min_count: Annotated[
        int, Meta(ge=1, description="Rarer words are unknown, as are those of only one dialog.")
    ] = 1
    max_tokens: Annotated[int, Meta(ge=1, le=1024, description="A turn is cut after this many words.")] = 48


class FitSettings(Section, frozen=True):
    """Supervised training. The epoch with the lowest validation loss is kept."""

    epochs: Annotated[int, Meta(ge=1, description="Most passes over the training data.")] = 10
    batch_size: Annotated[int, Meta(ge=1, description="Examples in a step, over all devices together.")] = 32
    learning_rate: Annotated[float, Meta(gt=0, description="Adam's step size.")] = 1e-3
    decay: Annotated[
        float,
        Meta(
            ge=0, le=1, description="The step size falls linearly to zero over this last share of training."
        ),
    ] = 0.0
    clip_norm: Annotated[float, Meta(ge=0, description="Limit on the gradient's global norm; 0 is none.")] = (
        5.0
    )
    patience: Annotated[
        int, Meta(ge=1, description="Stop after this many epochs without a lower validation loss.")
    ] = 3
    max_steps: Annotated[int, Meta(ge=0, description="Stop after this many steps; 0 is no limit.")] = 0
    max_minutes: Annotated[
        float,
        Meta(ge=0, description="Stop after this long, so results vary with the machine; 0 is no limit."),
    ] = 0.0


class BlessSettings(Section, frozen=True):
    """What a model must reach on the validation data to be published."""

    at_least: Annotated[
        dict[str, float], Meta(description="Floors by metric, such as `bless.at_least.accuracy=0.9`.")
    ] = {}
    at_most: Annotated[
        dict[str, float], Meta(description="Ceilings by metric, such as `bless.at_most.perplexity=40`.")
    ] = {}
    compare: Annotated[bool, Meta(description="Refuse a model that is worse than the published one.")] = True
    tolerance: Annotated[
        float, Meta(ge=0, description="How much worse still passes, as a share of the published score.")
    ] = 0.0


class Settings(Section, frozen=True):
    """All that decides a run, besides its data. `tfdialog.kinds` lists the subclasses.

    A kind replaces sections with its own, and changes a shared default by giving another instance:
    `fit: FitSettings = FitSettings(epochs=8)`. A step is redone only when a section that it reads changes:
    supervised training reads `seed`, `data`, `text`, `model` and `fit`; policy tuning also `rl`, and a chat
    model's decoding; and evaluation and export also `answers`.
    """

    shape: ClassVar[Literal["texts", "dialogs"] | None] = None
    """What the data must be; None takes either."""
    classifies: ClassVar[bool] = False
    """Whether the data must have exactly one label, with two values or more."""
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Named groups of settings by dotted key. `preset=NAME` applies one, below all other choices."""

    seed: Annotated[
        int, Meta(ge=0, lt=2**31, description="Seed of initial weights, dropout, batch order and sampling.")
    ] = 0
    deterministic: Annotated[
        bool | Literal["auto"],
        Meta(description="Train with only deterministic ops, which slows a GPU. `auto` is true on a CPU."),
    ] = "auto"
    data: DataSettings = DataSettings()
    text: Section = Section()
    model: Section = Section()
    fit: FitSettings = FitSettings()
    rl: Section = Section()
    answers: Section = Section()
    bless: BlessSettings = BlessSettings()
