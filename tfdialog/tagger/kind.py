"""The rules for a tagger's `train` command."""

from typing import Self

from tfdialog.errors import InputError
from tfdialog.pipeline.kind import Kind
from tfdialog.runs.folder import Version
from tfdialog.runs.recipe import TrainStep
from tfdialog.tagger.settings import TaggerSettings


class TaggerKind(Kind[TaggerSettings]):
    inherited = ("attributes", "computed", "clusters", "merge_speakers")

    @classmethod
    def configure(cls, step: TrainStep, earlier: Version | None) -> Self:
        kind = super().configure(step, earlier)
        if kind.step.encoder and kind.settings.model.form == "history":
            raise InputError("--encoder has no effect with model.form=history, which reads no text.")
        return kind
