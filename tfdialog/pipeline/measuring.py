"""Measuring a published model on any data."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tfdialog.data import Dialog, ReadOptions, Turn, open_corpus
from tfdialog.errors import InputError
from tfdialog.pipeline.components.transform import Transform, require_targets
from tfdialog.pipeline.kinds.base import Data, load_kind
from tfdialog.progress import say
from tfdialog.runs.folder import RunFolder, reading_for
from tfdialog.runs.trained_on import count_seen
from tfdialog.settings.base import Settings


def measure(
    run: Path,
    source: str,
    reading: ReadOptions,
    split: str | None = None,
    vectors: Path | None = None,
    before_tensorflow: Callable[[], None] = lambda: None,
) -> Mapping[str, Any]:
    """The metrics of `run`'s published version on a part of `source`: by default its only one, else `test`.

    `vectors` defaults to the file that training used, if that is still there.
    """
    version = RunFolder.open(run).published()
    settings = without_lost_taggers(version.settings)
    if vectors and not vectors.is_file():
        raise InputError(f"There is no file of word vectors at {vectors}.")
    if not vectors and Path(version.step.vectors).is_file():
        vectors = Path(version.step.vectors)
    corpus = open_corpus(source, reading_for(run, reading), settings.shape)
    name = split or next((name for name in ("test", "validation") if name in corpus.splits), "train")
    for note in corpus.notes:
        say(f"warning: {note}")
    if name not in corpus.splits:
        raise InputError(f"{source} has no {name} part. Its parts are: {', '.join(corpus.splits)}.")
    if len(corpus.splits) > 1:
        say(f"evaluating on the {name} part of {source}")
    if seen := count_seen(corpus.splits[name], version):
        say(f"warning: the model trained on {seen:,} of these {len(corpus.splits[name]):,} examples")

    fitted = Transform.read(version.file(Transform.FILE))
    dialogs = _as_trained(corpus.splits[name], fitted, settings)
    require_targets(dialogs, settings, source)
    splits = {"test": dialogs}
    if outside := corpus.splits.get(f"out_of_scope_{name}"):
        splits["out_of_scope_test"] = outside
    before_tensorflow()
    from tfdialog.runs.model_files import load_model  # loads TensorFlow

    kind = load_kind(version.kind, settings)
    return kind.evaluate(
        load_model(version.model, settings.seed), Data(splits, fitted.values, vectors), "test"
    ).metrics


def _as_trained(dialogs: Sequence[Dialog], fitted: Transform, settings: Settings) -> Sequence[Dialog]:
    """A classifier takes the data's only label for its own, whatever the label is called there."""
    names = {name for dialog in dialogs for turn in dialog.turns for name in turn.labels}
    if settings.classifies and len(names) == len(fitted.labels) == 1 and names != set(fitted.labels):
        (theirs,), (ours,) = names, fitted.labels
        say(f"warning: the data's label `{theirs}` is taken for the model's `{ours}`")
        dialogs = [Dialog(tuple(_renamed(turn, ours) for turn in dialog.turns)) for dialog in dialogs]
    return [fitted.apply(dialog) for dialog in dialogs]


def _renamed(turn: Turn, name: str) -> Turn:
    return Turn(turn.text, dict(zip([name], turn.labels.values(), strict=False)), turn.speaker)


def without_lost_taggers(settings: Settings) -> Settings:
    """A run may have been moved away from the taggers that judged it."""
    taggers = getattr(settings.answers, "taggers", {})
    if not (lost := [name for name, run in taggers.items() if not Path(run).exists()]):
        return settings
    say(f"warning: the taggers for {', '.join(lost)} are gone, so their control accuracy is left out")
    left = {name: run for name, run in taggers.items() if name not in lost}
    return msgspec.structs.replace(settings, answers=msgspec.structs.replace(settings.answers, taggers=left))
