"""Labelling the turns of a corpus with taggers, and marking those labels as a model's."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfdialog.data.corpus import Corpus, open_corpus
from tfdialog.data.records import MODEL_LABELLED, dialog_json, merge_speakers
from tfdialog.data.sheets import write_output
from tfdialog.errors import InputError
from tfdialog.inference.batches import Engine, in_process
from tfdialog.inference.predictor import cached_predictor, context_at
from tfdialog.pipeline.splitting import subset
from tfdialog.progress import say, track
from tfdialog.runs.artifacts import Annotations, Store
from tfdialog.runs.folder import RunFolder, Version
from tfdialog.runs.recipe import AnnotateStep
from tfdialog.startup import start_tensorflow

_RESERVED = ("text", "speaker", "id", "dialog_id", "order", "split", MODEL_LABELLED)


def annotator(store: Store, step: AnnotateStep) -> Annotations:
    """A recipe's annotated corpus, which is made again only when its data or a tagger has changed."""
    corpus, taggers = _open_inputs(step)
    made_from = {
        "files": corpus.fingerprint(),
        "taggers": {name: version.digest for name, version in taggers.items()},
        "max_dialogs": step.max_dialogs,
        "merge_speakers": step.merge_speakers,
    }
    return store.make(Annotations, made_from, lambda draft: annotate(step, draft.corpus, in_process))


def annotate(step: AnnotateStep, out: Path, engine: Engine, force: bool = False) -> int:
    """Writes the corpus with the taggers' labels, and returns the number of dialogs.

    A label that no model gave is kept. JSON Lines get a dialog a line, and a sheet gets a turn a row.
    """
    corpus, taggers = _open_inputs(step)
    parts = {name: subset(dialogs, step.max_dialogs, 0) for name, dialogs in corpus.splits.items()}
    for note in corpus.notes:
        say(f"warning: {note}")
    start_tensorflow()
    split = ["split"] if list(parts) != ["train"] else []  # a corpus of several parts gets this column
    dialogs = (
        dialog_json(merge_speakers(dialog) if step.merge_speakers else dialog) | dict.fromkeys(split, name)
        for name, part in parts.items()
        for dialog in part
    )
    models = {name: str(version.saved_model.resolve()) for name, version in taggers.items()}
    total, kept = sum(map(len, parts.values())), Counter[str]()

    def labelled() -> Iterator[dict[str, Any]]:
        for dialog in engine(functools.partial(_label, models), track(dialogs, "annotating", total)):
            kept.update(name for turn in dialog["turns"] for name in models if _has_given_label(turn, name))
            yield dialog

    if out.suffix.lower() == ".jsonl":
        write_output(out, ["id", *split, "turns"], labelled(), force)
    else:
        own = (name for part in parts.values() for d in part for turn in d.turns for name in turn.labels)
        columns = ["dialog_id", *split, "speaker", "text", *sorted(set(own)), *models, MODEL_LABELLED]
        write_output(out, list(dict.fromkeys(columns)), _rows(labelled()), force)
    for name, count in kept.items():
        say(f"warning: {count:,} turns kept the {name} that they had. To tag them too, choose another name.")
    return total


def check_annotation(step: AnnotateStep) -> None:
    """Checks all that does not wait for an earlier step of a recipe."""
    _check_names(step)
    for run in step.annotate.values():
        if not run.startswith("@"):
            RunFolder.open(run, "tagger").published()
    if not step.data.startswith("@"):
        open_corpus(step.data, step.reading).fingerprint()


def _open_inputs(step: AnnotateStep) -> tuple[Corpus, dict[str, Version]]:
    _check_names(step)
    taggers = {name: RunFolder.open(run, "tagger").published() for name, run in step.annotate.items()}
    return open_corpus(step.data, step.reading), taggers


def _check_names(step: AnnotateStep) -> None:
    for name in step.annotate:
        if not name.isidentifier() or name != name.lower() or name in _RESERVED:
            raise InputError(
                f"{name!r} cannot name an attribute. Use lower-case letters, digits and _, "
                f"and none of {', '.join(_RESERVED)}."
            )


def _label(models: Mapping[str, str], dialogs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The dialogs with each tagger's labels. A turn is read with those before it, as when it is served."""
    for name, path in models.items():
        tagger = cached_predictor(path)
        context_turns = tagger.description["limits"]["context_turns"]
        turns, contexts = [], []
        for dialog in dialogs:
            texts = [turn["text"] for turn in dialog["turns"]]
            for index, turn in enumerate(dialog["turns"]):
                if not _has_given_label(turn, name) and turn["text"].strip():
                    turns.append(turn)
                    contexts.append(context_at(texts, index, context_turns))
        for turn, answer in zip(turns, tagger.predict(contexts), strict=True):
            if not answer["error"]:
                turn[name] = answer["label"]
                turn.setdefault(MODEL_LABELLED, {})[name] = round(answer["confidence"], 4)
    return dialogs


def _has_given_label(turn: Mapping[str, Any], name: str) -> bool:
    """Whether the turn came with this label, and no model gave it."""
    return name in turn and name not in turn.get(MODEL_LABELLED, ())


def _rows(dialogs: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A sheet's row for each turn. Dialogs are numbered anew, since different files may repeat an id."""
    for number, dialog in enumerate(dialogs, 1):
        name = f"{number}:{dialog['id']}" if dialog.get("id") else str(number)
        for turn in dialog["turns"]:
            yield {"dialog_id": name, "split": dialog.get("split"), **turn}
