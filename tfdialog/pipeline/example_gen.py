"""ExampleGen: reads a corpus and splits it into train, validation and test."""

import hashlib
import itertools
import random
from collections.abc import Mapping, Sequence

import msgspec

from tfdialog.data import Corpus, Dialog, open_corpus, split, write_dialogs
from tfdialog.errors import InputError
from tfdialog.intent.teacher import new_texts, read_backlog, taught_parts
from tfdialog.progress import say
from tfdialog.reports.blocks import Chapter, Findings, Text
from tfdialog.runs.artifacts import Examples, Records, Store
from tfdialog.runs.folder import RunFolder
from tfdialog.runs.recipe import TrainStep
from tfdialog.runs.storage import write_json
from tfdialog.settings.base import DataSettings, Settings

_SETTINGS = (
    "validation_fraction",
    "test_fraction",
    "split_seed",
    "max_train",
    "max_held_out",
    "cross_validate_below",
)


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


def example_gen(store: Store, step: TrainStep, settings: Settings) -> Examples:
    """The key holds the files' content, so renaming or moving them redoes nothing."""
    corpora = {
        field: open_corpus(source, step.reading, settings.shape)
        for field in ("data", "validation", "test")
        if (source := getattr(step, field))
    }
    made_from: dict[str, object] = {
        "files": {field: corpus.fingerprint() for field, corpus in corpora.items()},
        **{name: getattr(settings.data, name, 0) for name in _SETTINGS},
    }
    backlog = read_backlog(step) if step.unlabelled else []
    teacher = RunFolder.open(step.teacher, "intent").published() if step.teacher else None
    if backlog:
        made_from["unlabelled"] = hashlib.sha256(msgspec.json.encode(backlog)).hexdigest()
        made_from["teacher"] = teacher and teacher.digest

    def write(draft: Examples) -> None:
        parts, folded = _parts(corpora, settings.data, step.data, taught=teacher is not None)
        found = Findings()
        if backlog:
            parts["unlabelled"] = new_texts(backlog, parts, step.unlabelled)
        if teacher:
            parts, found = taught_parts(parts, teacher, settings.data)
            if teacher.report["training"].get("encoder"):
                from tfdialog.intent.teacher_vectors import write_teacher_vectors

                texts = (dialog.turns[-1].text for dialog in parts["train"])
                write_teacher_vectors(teacher, texts, draft.teacher_vectors)
        notes = [note for corpus in corpora.values() for note in corpus.notes]
        for note in notes:
            say(f"warning: {note}")
        counts = {name: write_dialogs(draft.path / f"{name}.jsonl", part) for name, part in parts.items()}
        say("examples: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()))
        chapters = [Chapter("Reading", [Text(note, warning=True) for note in notes])] if notes else []
        metrics = {**counts, **found.metrics, **({"cross_validated": ",".join(folded)} if folded else {})}
        if settings.classifies and (blank := sum(not dialog.turns[-1].labels for dialog in parts["train"])):
            metrics["train_without_label"] = blank
        write_json(draft.path / "findings.json", Findings(metrics, [*found.chapters, *chapters]))

    return store.make(Examples, made_from, write)


def subset(dialogs: Sequence[Dialog], limit: int, seed: int) -> Sequence[Dialog]:
    """At most `limit` of the dialogs, in their order; 0 is all. A larger subset holds every smaller one."""
    if not 0 < limit < len(dialogs):
        return dialogs
    order = list(range(len(dialogs)))
    random.Random(seed).shuffle(order)
    return [dialogs[index] for index in sorted(order[:limit])]


def _parts(
    corpora: dict[str, Corpus], settings: DataSettings, source: str, taught: bool
) -> tuple[dict[str, Sequence[Dialog]], list[str]]:
    """The parts, and the names of those that are cross-validated.

    A student holds none of its labelled texts out, since its teacher has probably learned them.
    """
    parts = dict(corpora["data"].splits)
    if "train" not in parts:
        raise InputError(f"{source} has nothing to train on: its parts are {', '.join(parts)}.")
    fractions = {"validation": settings.validation_fraction, "test": settings.test_fraction}
    for name in fractions.keys() & corpora.keys():
        parts[name] = corpora[name].splits.get(name) or corpora[name].evaluation_split()
    wanted = {name: share for name, share in fractions.items() if share and name not in parts and not taught}
    few = getattr(settings, "cross_validate_below", 0)
    turns = list(itertools.islice((d.turns[-1] for d in parts["train"] if d.turns[-1].labels), few))
    # If each class has only one text, no fold's model knows the class of a text that it is to judge.
    repeats_a_class = len({turn.text.casefold() for turn in turns}) > len(
        {str(turn.labels) for turn in turns}
    )
    folded = list(wanted) if len(turns) < few and repeats_a_class else []
    if wanted and not folded:
        parts |= split(parts["train"], wanted, seed=settings.split_seed)
    if not ((parts.get("validation") or folded or taught) and parts["train"]):
        raise InputError(
            f"{source} has too few distinct labelled examples to hold some out for validation. "
            "Add data, raise data.validation_fraction, or give a file with --validation."
        )
    limits = {"train": settings.max_train, "validation": settings.max_held_out, "test": settings.max_held_out}
    return {
        name: subset(parts[name], limits.get(name, 0), settings.split_seed)
        for name in limits | parts
        if parts.get(name)
    }, folded
