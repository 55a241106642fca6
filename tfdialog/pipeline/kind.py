"""What the pipeline asks of a kind of model. `tfdialog.kinds` lists the subclasses."""

from __future__ import annotations

import abc
import dataclasses
import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from tfdialog.data.preparation.mining import CommonReply
from tfdialog.data.records import Dialog
from tfdialog.kinds import KINDS
from tfdialog.reports.blocks import Findings, Text
from tfdialog.settings.base import Settings
from tfdialog.startup import start_tensorflow

if TYPE_CHECKING:
    import keras
    import tensorflow as tf

S = TypeVar("S", bound=Settings)


@dataclasses.dataclass(frozen=True)
class Data:
    """A corpus after the `data` settings: only the chosen and computed labels, with rare values folded.

    Attributes:
        splits: Dialogs by part. A run always has `train`, and `validation` unless it is cross-validated. It
            may have `test`, `out_of_scope_validation`, `out_of_scope_test`, `unlabelled` and `distilled`.
            Held-out parts may hold label values that
            training lacks. When a finished run is evaluated, only the part asked for is certain.
        labels: The values of each label in training, in sorted order. A classifier has exactly one label.
        vectors: A file of word vectors, if one was given.
        encoder: The name or folder of a pretrained encoder, if one was given.
        cross_validated: The parts in whose place the training texts' out-of-fold predictions stand.
        out_of_fold: The file of those, once the model is trained.
        context_attributes: A chat model's labels that only the other speaker had. Each replying turn now has
            the latest value before it.
        replies: What a chat model is to suggest.
        unscreened: If training starts from a model that stores every word, what is left of its training data.
    """

    splits: Mapping[str, Sequence[Dialog]]
    labels: Mapping[str, Sequence[str]]
    vectors: Path | None = None
    encoder: str = ""
    cross_validated: Sequence[str] = ()
    out_of_fold: Path | None = None
    context_attributes: Sequence[str] = ()
    replies: Sequence[CommonReply] = ()
    unscreened: Sequence[Dialog] | None = None

    @property
    def controls(self) -> list[str]:
        """The labels that a chat model picks."""
        return [name for name in self.labels if name not in self.context_attributes]

    @property
    def train(self) -> Sequence[Dialog]:
        return self.splits["train"]

    @property
    def validation(self) -> Sequence[Dialog]:
        return self.splits.get("validation", ())


class Kind(abc.ABC, Generic[S]):
    """Builds, tunes and measures one kind of model. Methods stand in the order in which they are called.

    Between steps the model is saved as `.keras` and loaded uncompiled, so all that a method decides must end
    in its weights or its config. The global seeds are set before each step.
    """

    metric: ClassVar[str]
    """The name of what `score` measures."""
    higher_is_better: ClassVar[bool] = True
    metric_names: ClassVar[Sequence[str]] = ()
    """Every metric that `evaluate` can give, so that a mistyped threshold is refused before training."""

    def __init__(self, settings: S) -> None:
        self.settings = settings

    def check(self, data: Data) -> None:
        """Raises `InputError` for whatever would fail later, in tuning and `answers` too."""

    def load_pretrained(self, data: Data) -> None:
        """Loads what `build` or `complete` will need, outside the strategy's scope and before any fitting."""

    @abc.abstractmethod
    def build(self, data: Data, previous: keras.Model | None) -> keras.Model:
        """An uncompiled model with its vocabulary and all its weights, made in the strategy's scope.

        With `previous`, it starts from that model's weights, and adds the words and labels that are new.
        """

    def training_dialogs(self, data: Data) -> Sequence[Dialog]:
        """What `fit` learns from."""
        return data.train

    @abc.abstractmethod
    def dataset(self, model: keras.Model, dialogs: Sequence[Dialog], training: bool) -> tf.data.Dataset:
        """Batches for `fit`, of known number. For training, each pass is shuffled anew from `seed`."""

    def callbacks(self, model: keras.Model, data: Data, log_dir: Path) -> list[keras.callbacks.Callback]:
        """Further callbacks for `fit`. They keep no state, and draw none of the model's random numbers."""
        return []

    def complete(
        self, model: keras.Model, data: Data, previous: Path | None, out_of_fold: Path
    ) -> tuple[keras.Model, Findings]:
        """The finished model, after whatever follows `fit` on the chief alone.

        `previous` is the file of the model that training started from. A kind that cross-validates writes
        its predictions to `out_of_fold`.
        """
        return model, Findings()

    def tuning_files(self) -> Sequence[Path]:
        """Files that the `rl` settings name. Tuning is redone when their content changes."""
        return ()

    def tune(self, model: keras.Model, data: Data, checkpoint_dir: Path, log_dir: Path) -> Findings | None:
        """Tunes the policy in place, resuming from `checkpoint_dir`. None if there is no tuning."""
        return None

    def calibrate(self, model: keras.Model, data: Data) -> Findings:
        """Puts the `answers` settings in the model, choosing on validation data whatever they leave open."""
        return Findings()

    @abc.abstractmethod
    def evaluate(self, model: keras.Model, data: Data, split: str) -> Findings:
        """Measures the model on `data.splits[split]`. Metrics are Python numbers, not numpy's."""

    @abc.abstractmethod
    def score(self, model: keras.Model, dialogs: Sequence[Dialog]) -> float:
        """The metric on which a new model is compared with the published one.

        It must be fair between models with different vocabularies and labels.
        """

    def verdict(self, report: Mapping[str, Any]) -> list[Text]:
        """The sentences that open `report.html`, from the content of `report.json`."""
        return []

    def export(self, model: keras.Model, path: Path) -> None:
        """Writes the SavedModel into a draft folder, which the pusher then publishes."""
        from tfdialog.nn.export import write_saved_model

        write_saved_model(model, path)


def load_kind(name: str, settings: Settings) -> Kind:
    """The kind called `name`. This loads TensorFlow."""
    start_tensorflow()
    return pkgutil.resolve_name(KINDS[name].pipeline)(settings)
