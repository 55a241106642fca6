"""ExampleGen: reads a corpus and splits it into train, validation and test."""

import hashlib
from collections.abc import Mapping

import msgspec

from tfdialog.data.corpus import open_corpus
from tfdialog.data.dialog_files import write_dialogs
from tfdialog.errors import InputError
from tfdialog.pipeline.kind import Kind
from tfdialog.pipeline.splitting import count_learned, hold_out_unlearned, learned_warnings
from tfdialog.progress import say
from tfdialog.reports.page import Chapter, Findings, Text
from tfdialog.runs.artifacts import Examples, Records, Store
from tfdialog.runs.folder import RunFolder
from tfdialog.runs.recipe import TrainStep

_SPLIT_SETTINGS = ("validation_fraction", "test_fraction", "split_seed", "max_train", "max_held_out")


def store_records(store: Store, step: TrainStep, records: Mapping[str, bytes]) -> TrainStep:
    """Saves data that was given in memory, so that the run's recipe can name it. Returns the step with it."""
    if not records:
        return step

    def write(draft: Records) -> None:
        for field, lines in records.items():
            draft.file(field).write_bytes(lines)

    made_from = {field: hashlib.sha256(lines).hexdigest() for field, lines in records.items()}
    stored = store.make(Records, made_from, write)
    return msgspec.structs.replace(step, **{field: str(stored.file(field)) for field in records})


def example_gen(store: Store, kind: Kind) -> Examples:
    """The key holds the files' content, so renaming or moving them redoes nothing."""
    step, settings = kind.step, kind.settings
    earlier = RunFolder.open(step.init_from).published() if step.init_from else None
    corpora = {
        field: open_corpus(source, step.reading, settings.shape)
        for field in ("data", "validation", "test")
        if (source := getattr(step, field))
    }
    made_from = {
        "files": {field: corpus.fingerprint() for field, corpus in corpora.items()},
        **{name: getattr(settings.data, name) for name in _SPLIT_SETTINGS},
        **({"init_from": earlier.digest} if earlier else {}),
        "kind": kind.fingerprint(Examples),
    }

    def write(draft: Examples) -> None:
        parts = dict(corpora["data"].splits)
        if "train" not in parts:
            raise InputError(f"{step.data} has nothing to train on: its parts are {', '.join(parts)}.")
        for name in corpora.keys() - {"data"}:
            parts[name] = corpora[name].splits.get(name) or corpora[name].evaluation_split()
        if earlier and not step.teacher:  # a student holds none of its data out
            parts = hold_out_unlearned(parts, settings.data, earlier)
        parts, found = kind.split(parts, draft)
        notes = [note for corpus in corpora.values() for note in corpus.notes]
        for note in notes:
            say(f"warning: {note}")
        counts = {name: write_dialogs(draft.path / f"{name}.jsonl", part) for name, part in parts.items()}
        say("examples: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()))
        chapters = [Chapter("Reading", [Text(note, warning=True) for note in notes])] if notes else []
        metrics = {**counts, **found.metrics, **(count_learned(parts, earlier) if earlier else {})}
        if settings.classifies and (blank := sum(not dialog.turns[-1].labels for dialog in parts["train"])):
            metrics["train_without_label"] = blank
        draft.write_findings(Findings(metrics, [*found.chapters, *chapters]))

    examples = store.make(Examples, made_from, write)
    for warning in learned_warnings(examples.findings().metrics):
        say(f"warning: {warning}")
    return examples
