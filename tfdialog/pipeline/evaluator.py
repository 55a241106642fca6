"""Evaluator: puts the `answers` settings in a model, and measures it on the held-out data."""

import dataclasses
import hashlib
from pathlib import Path

import msgspec

from tfdialog.intent import out_of_fold
from tfdialog.pipeline.kind import Data, Kind
from tfdialog.progress import say
from tfdialog.runs.artifacts import Evaluated, Store, Trained, Tuned
from tfdialog.runs.folder import RunFolder
from tfdialog.runs.model_files import load_model
from tfdialog.runs.storage import write_json
from tfdialog.settings.base import Settings

HELD_OUT = ("validation", "test")


def evaluator(store: Store, kind: Kind, trained: Trained, tuned: Tuned, data: Data) -> Evaluated:
    if data.cross_validated:
        data = dataclasses.replace(data, out_of_fold=trained.path / out_of_fold.FILE)

    def write(draft: Evaluated) -> None:
        model = load_model(tuned.model, kind.settings.seed)
        write_json(draft.path / "answers.json", kind.calibrate(model, data))
        model.save(draft.model)
        for split in HELD_OUT:
            if data.splits.get(split):
                say(f"evaluating on the {split} data")
            if data.splits.get(split) or split in data.cross_validated:
                write_json(draft.path / f"{split}.json", kind.evaluate(model, data, split))

    answers = msgspec.to_builtins(kind.settings.answers)
    if taggers := answers.get("taggers"):  # the key holds their content, not their paths
        answers["taggers"] = {
            name: RunFolder.open(run, "tagger").published().digest for name, run in taggers.items()
        }
    if data.replies:
        answers["replies"] = hashlib.sha256(msgspec.json.encode(data.replies, order="sorted")).hexdigest()
    return store.make(Evaluated, {"tuned": tuned, "answers": answers}, write)


def without_lost_taggers(settings: Settings) -> Settings:
    """Drops the taggers that are no longer at their paths, as when the run has moved to another machine."""
    taggers = getattr(settings.answers, "taggers", {})
    if not (lost := [name for name, run in taggers.items() if not Path(run).exists()]):
        return settings
    say(f"warning: the taggers for {', '.join(lost)} are gone, so their control accuracy is left out")
    left = {name: run for name, run in taggers.items() if name not in lost}
    return msgspec.structs.replace(settings, answers=msgspec.structs.replace(settings.answers, taggers=left))
