"""ExampleGen: reads a corpus and settles its parts."""

import random
from collections.abc import Sequence

from tfdialog.data import Corpus, Dialog, open_corpus, split, write_dialogs
from tfdialog.errors import InputError
from tfdialog.progress import say
from tfdialog.reports.blocks import Chapter, Findings, Text
from tfdialog.runs.artifacts import Examples, Store
from tfdialog.runs.steps import TrainStep
from tfdialog.runs.storage import write_json
from tfdialog.settings.base import DataSettings, Settings

_SETTINGS = ("validation_fraction", "test_fraction", "split_seed", "max_train", "max_held_out")


def example_gen(store: Store, step: TrainStep, settings: Settings) -> Examples:
    """Files are known by their content, so renaming or moving them redoes nothing."""
    corpora = {
        field: open_corpus(source, step.reading, settings.shape)
        for field in ("data", "validation", "test")
        if (source := getattr(step, field))
    }
    made_from = {
        "files": {field: corpus.fingerprint() for field, corpus in corpora.items()},
        **{name: getattr(settings.data, name) for name in _SETTINGS},
    }

    def write(draft: Examples) -> None:
        parts = _parts(corpora, settings.data, step.data)
        notes = [note for corpus in corpora.values() for note in corpus.notes]
        for note in notes:
            say(f"warning: {note}")
        counts = {name: write_dialogs(draft.path / f"{name}.jsonl", part) for name, part in parts.items()}
        say("examples: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()))
        chapters = [Chapter("Reading", [Text(note, warning=True) for note in notes])] if notes else []
        write_json(draft.path / "findings.json", Findings(counts, chapters))

    return store.make(Examples, made_from, write)


def subset(dialogs: Sequence[Dialog], limit: int, seed: int) -> Sequence[Dialog]:
    """At most `limit` of the dialogs, in their order; 0 is all. A larger subset holds every smaller one."""
    if not 0 < limit < len(dialogs):
        return dialogs
    order = list(range(len(dialogs)))
    random.Random(seed).shuffle(order)
    return [dialogs[index] for index in sorted(order[:limit])]


def _parts(corpora: dict[str, Corpus], settings: DataSettings, source: str) -> dict[str, Sequence[Dialog]]:
    parts = dict(corpora["data"].splits)
    if "train" not in parts:
        raise InputError(f"{source} has nothing to train on: its parts are {', '.join(parts)}.")
    fractions = {"validation": settings.validation_fraction, "test": settings.test_fraction}
    for name in fractions.keys() & corpora.keys():
        parts[name] = corpora[name].splits.get(name) or corpora[name].evaluation_split()
    if wanted := {name: share for name, share in fractions.items() if share and name not in parts}:
        parts |= split(parts["train"], wanted, seed=settings.split_seed)
    if not (parts.get("validation") and parts["train"]):
        raise InputError(
            f"{source} has too few distinct labelled examples to hold some out for validation. "
            "Add data, raise data.validation_fraction, or give a file with --validation."
        )
    limits = {"train": settings.max_train, "validation": settings.max_held_out, "test": settings.max_held_out}
    return {
        name: subset(parts[name], limits.get(name, 0), settings.split_seed)
        for name in limits | parts
        if parts.get(name)
    }
