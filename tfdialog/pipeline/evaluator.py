"""Evaluator: measures a new model on its held-out data, and a published one on any data."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.records import Dialog, Turn
from tfdialog.errors import InputError
from tfdialog.kinds import part_of
from tfdialog.pipeline.kind import Data, Steps, load_steps
from tfdialog.pipeline.transform import Transform, require_targets
from tfdialog.progress import say
from tfdialog.runs import migrate
from tfdialog.runs.artifacts import Evaluated, Store, Trained, Tuned
from tfdialog.runs.folder import Version
from tfdialog.runs.model_files import load_model
from tfdialog.runs.trained_on import was_trained_on
from tfdialog.settings.base import Settings

HELD_OUT = ("validation", "test")


def evaluator(store: Store, steps: Steps, trained: Trained, tuned: Tuned, data: Data) -> Evaluated:
    steps = type(steps)(steps.kind)  # its own, so that the model and graphs that it caches end with this step
    kind, data = steps.kind, dataclasses.replace(data, trained=trained.path)

    def write(draft: Evaluated) -> None:
        model = load_model(tuned.model, kind.settings.seed)
        migrate.add_missing_parts(model, steps, data)
        draft.write_findings(
            steps.calibrate(model, dataclasses.replace(data, evaluated=draft.path)), "answers"
        )
        model.save(draft.model)
        for split in HELD_OUT:
            if data.splits.get(split):
                say(f"evaluating on the {split} data")
            if data.splits.get(split) or split in data.cross_validated:
                draft.write_findings(steps.evaluate(model, data, split), split)

    answers = msgspec.to_builtins(kind.settings.answers) | (kind.fingerprint(Evaluated) or {})
    return store.make(Evaluated, {"tuned": tuned, "answers": answers}, write)


def evaluate(
    version: Version, source: Any, reading: ReadOptions, split: str | None = None, vectors: Path | None = None
) -> dict[str, Any]:
    """The metrics of `version` on a part of `source`: by default its only one, else `test`.

    `vectors` defaults to the file that training used, if that is still there.
    """
    settings = version.settings
    if vectors and not vectors.is_file():
        raise InputError(f"There is no file of word vectors at {vectors}.")
    if not vectors and Path(version.step.vectors).is_file():
        vectors = Path(version.step.vectors)
    corpus = open_corpus(source, version.reading(reading), settings.shape)
    name = split or next((name for name in ("test", "validation") if name in corpus.splits), "train")
    for note in corpus.notes:
        say(f"warning: {note}")
    if name not in corpus.splits:
        raise InputError(f"{corpus.name} has no {name} part. Its parts are: {', '.join(corpus.splits)}.")
    if len(corpus.splits) > 1:
        say(f"evaluating on the {name} part of {corpus.name}")
    if overlap := was_trained_on(corpus.splits[name], version).sum():
        say(f"warning: the model trained on {overlap:,} of these {len(corpus.splits[name]):,} examples")

    transform = Transform.read(version.file(Transform.FILE))
    dialogs = _transformed(corpus.splits[name], transform, settings)
    require_targets(dialogs, settings, corpus.name)
    splits = {"test": dialogs}
    if out_of_scope := corpus.splits.get(f"out_of_scope_{name}"):
        splits["out_of_scope_test"] = out_of_scope
    data = Data(splits, transform.values, vectors)
    steps = load_steps(part_of(version.kind, "kind").reopen(version, data, {}))
    model = load_model(version.model, settings.seed)
    result: dict[str, Any] = dict(steps.evaluate(model, data, "test").metrics)
    if settings.classifies:
        from tfdialog.inference.breakdown import error_breakdown  # loads TensorFlow

        result |= error_breakdown(version.saved_model, dialogs, model.label_of)
        _warn_of_unknown_labels(result["unknown_labels"], model.labels)
    return result


def _warn_of_unknown_labels(counts: Mapping[str, int], labels: Sequence[str]) -> None:
    if counts:
        say(
            f"warning: {sum(counts.values()):,} examples have a label that the model lacks, and count as "
            "errors. accuracy_on_known leaves them out."
        )
    by_case = {label.casefold(): label for label in labels}
    for name in counts:
        if twin := by_case.get(name.casefold()):
            say(f"warning: the label {name!r} differs only in case from the model's {twin!r}")


def _transformed(dialogs: Sequence[Dialog], transform: Transform, settings: Settings) -> Sequence[Dialog]:
    """The dialogs as training saw its own. A classifier takes the data's only label, under any name."""
    names = {name for dialog in dialogs for turn in dialog.turns for name in turn.labels}
    if settings.classifies and len(names) == len(transform.labels) == 1 and names != set(transform.labels):
        (given,), (learned,) = names, transform.labels
        say(f"warning: the data's label `{given}` is taken for the model's `{learned}`")
        dialogs = [Dialog(tuple(_renamed(turn, learned) for turn in dialog.turns)) for dialog in dialogs]
    return [transform.apply(dialog) for dialog in dialogs]


def _renamed(turn: Turn, name: str) -> Turn:
    return Turn(turn.text, dict(zip([name], turn.labels.values(), strict=False)), turn.speaker)
