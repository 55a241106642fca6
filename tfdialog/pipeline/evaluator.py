"""Evaluator: measures a new model on its held-out data, and a published one on any data."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tfdialog.data.corpus import Corpus, open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.records import Dialog, Turn
from tfdialog.errors import InputError
from tfdialog.kinds import part_of
from tfdialog.pipeline.kind import Data, Kind, Steps, load_steps
from tfdialog.pipeline.transform import Transform, has_several_labels, require_targets
from tfdialog.progress import say
from tfdialog.runs import migrate
from tfdialog.runs.artifacts import Evaluated, Features, Store, Traffic, Trained, Tuned
from tfdialog.runs.folder import Version
from tfdialog.runs.model_files import load_model
from tfdialog.runs.trained_on import was_trained_on

HELD_OUT = ("validation", "test")


def evaluator(
    store: Store,
    steps: Steps,
    features: Features,
    trained: Trained,
    tuned: Tuned,
    data: Data,
    traffic: Traffic | None,
) -> Evaluated:
    steps = type(steps)(steps.kind)  # its own, so that the model and graphs that it caches end with this step
    kind, data = steps.kind, dataclasses.replace(data, trained=trained.path)
    if traffic:
        transform = Transform.read(features.path / Transform.FILE)
        data = dataclasses.replace(data, traffic=as_learned(traffic.rows, transform, kind, traffic.source))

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
    made_from = {"tuned": tuned, "answers": answers} | ({"traffic": traffic} if traffic else {})
    return store.make(Evaluated, made_from, write)


def evaluate(
    version: Version,
    source: Any,
    reading: ReadOptions,
    split: str | None = None,
    vectors: Path | None = None,
    changes: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """The metrics of `version` on a part of `source`: by default its only one, else `test`.

    `vectors` defaults to the file that training used, if that is still there. `changes` are made to the
    `answers` settings for this measurement.
    """
    settings = version.settings
    if vectors and not vectors.is_file():
        raise InputError(f"There is no file of word vectors at {vectors}.")
    if not vectors and Path(version.step.vectors).is_file():
        vectors = Path(version.step.vectors)
    corpus = read_labelled(version, source, reading)
    name = split or next((name for name in ("test", "validation") if name in corpus.splits), "train")
    if name not in corpus.splits:
        raise InputError(f"{corpus.name} has no {name} part. Its parts are: {', '.join(corpus.splits)}.")
    if len(corpus.splits) > 1:
        say(f"evaluating on the {name} part of {corpus.name}")
    if overlap := was_trained_on(corpus.splits[name], version).sum():
        say(f"warning: the model trained on {overlap:,} of these {len(corpus.splits[name]):,} examples")

    transform = Transform.read(version.file(Transform.FILE))
    data = Data({}, transform.values, vectors, multi_label=transform.multi_label)
    kind = part_of(version.kind, "kind").reopen(version, data, changes)
    splits = {"test": as_learned(corpus.splits[name], transform, kind, corpus.name)}
    if out_of_scope := corpus.splits.get(f"out_of_scope_{name}"):
        splits["out_of_scope_test"] = out_of_scope
    steps, model = load_steps(kind), load_model(version.model, settings.seed)
    if transform.meanings:
        splits["test"] = list(transform.meanings.apply(splits["test"], model.turn_vectors.array))
    result: dict[str, Any] = dict(
        steps.evaluate(model, dataclasses.replace(data, splits=splits), "test").metrics
    )
    if settings.classifies:
        from tfdialog.inference.breakdown import error_breakdown  # loads TensorFlow

        result |= error_breakdown(
            version.saved_model, splits["test"], getattr(model, "answered_as", str), kind.out_of_scope
        )
        _warn_of_unknown_labels(result["unknown_labels"], model.labels)
    return result


def read_labelled(version: Version, source: Any, reading: ReadOptions) -> Corpus:
    """Opens labelled data as the version's own was read."""
    corpus = open_corpus(source, version.reading(reading), version.settings.shape)
    for note in corpus.notes:
        say(f"warning: {note}")
    return corpus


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


def as_learned(dialogs: Sequence[Dialog], transform: Transform, kind: Kind, source: str) -> Sequence[Dialog]:
    """The dialogs as training saw its own. A classifier takes the data's only label, under any name."""
    settings = kind.settings
    names = {name for dialog in dialogs for turn in dialog.turns for name in turn.labels}
    if settings.classifies and len(names) == len(transform.labels) == 1 and names != set(transform.labels):
        (given,), (learned,) = names, transform.labels
        say(f"warning: the data's label `{given}` is taken for the model's `{learned}`")
        dialogs = [Dialog(tuple(_renamed(turn, learned) for turn in dialog.turns)) for dialog in dialogs]
    if settings.classifies and not transform.multi_label and has_several_labels(dialogs):
        raise InputError(
            f"{source} has texts with several labels, but the model learned one label a text. "
            "Train it on such data."
        )
    if kind.out_of_scope:  # it is not to be folded into `other`
        labels = {name: [*values, kind.out_of_scope] for name, values in transform.labels.items()}
        folded = {name: values - {kind.out_of_scope} for name, values in transform.folded.items()}
        transform = msgspec.structs.replace(transform, labels=labels, folded=folded)
    dialogs = [transform.apply(dialog) for dialog in dialogs]
    require_targets(dialogs, settings, source)
    return dialogs


def _renamed(turn: Turn, name: str) -> Turn:
    return Turn(turn.text, dict(zip([name], turn.labels.values(), strict=False)), turn.speaker)
