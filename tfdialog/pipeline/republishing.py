"""Publishing a version's weights again, by running only the last steps of the pipeline."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from tfdialog.chat.settings import SUGGESTION_DEFAULTS, ChatSettings
from tfdialog.chat.suggestions.reply_lists import NO_REPLIES, mined, published_replies, with_replies
from tfdialog.errors import InputError, full_disk_explained
from tfdialog.pipeline.blessing import bless, check_thresholds
from tfdialog.pipeline.decisions import with_precision_reset
from tfdialog.pipeline.evaluator import evaluator, without_lost_taggers
from tfdialog.pipeline.kind import load_kind
from tfdialog.pipeline.pusher import Outcome, pusher
from tfdialog.pipeline.transform import model_data
from tfdialog.progress import say
from tfdialog.runs.artifacts import A, Candidate, Examples, Features, Statistics, Store, Trained, Tuned
from tfdialog.runs.folder import RunFolder, Version
from tfdialog.runs.storage import find_damage
from tfdialog.settings.base import Settings
from tfdialog.settings.parsing import as_table, flatten, resolve


def republish(version: Version, changes: Mapping[str, Any], replies: str = "") -> Outcome:
    """Evaluates, blesses and publishes `version`'s tuned model with other `answers` or `bless` settings.

    A chat model keeps its approved replies, unless `replies` names others or is `none`.
    """
    with full_disk_explained(version.run), RunFolder.claim(version.run, version.kind) as run:
        settings = without_lost_taggers(version.settings)
        if replies == NO_REPLIES and isinstance(settings, ChatSettings):
            settings = resolve(settings, SUGGESTION_DEFAULTS)
        settings = resolve(settings, with_precision_reset(settings, changes))
        if fixed := [key for key in flatten(changes) if not key.startswith(("answers.", "bless."))]:
            raise InputError(f"{fixed[0]} needs `tfdialog train`. Export changes only `answers` and `bless`.")
        source = "" if replies == NO_REPLIES else replies or version.step.replies
        step = msgspec.structs.replace(version.step, settings=as_table(settings), replies=source)
        examples, statistics = _stored(run, version, Examples), _stored(run, version, Statistics)
        features, trained = _stored(run, version, Features), _stored(run, version, Trained)
        tuned = _stored(run, version, Tuned)
        data = model_data(examples, features, step.vectors if Path(step.vectors).is_file() else "")
        if source and not replies:
            data = dataclasses.replace(data, replies=published_replies(version))
        data = with_replies(data, settings, replies)
        _check_stored_words(version, settings)

        kind = load_kind(run.kind, settings)
        check_thresholds(kind)
        evaluated = evaluator(Store(run.artifacts), kind, trained, tuned, data)
        candidate = Candidate(examples, statistics, features, trained, tuned, evaluated)
        return pusher(run, kind, step, candidate, bless(run, kind, candidate))


def common_replies(version: Version) -> list[dict[str, Any]]:
    """The rows of the sheet that `tfdialog replies` writes."""
    if not isinstance(settings := version.settings, ChatSettings):
        raise InputError(f"Only a chat model has replies, and this one's kind is {version.kind}.")
    run = RunFolder.open(version.run)
    data = model_data(_stored(run, version, Examples), _stored(run, version, Features), "")
    return [
        {"text": reply.text, "count": reply.count}
        | {name: reply.attributes.get(name, "") for name in data.controls if name != "count"}
        for reply in mined(data, settings)
    ]


def _check_stored_words(version: Version, settings: Settings) -> None:
    """A vocabulary is fixed in training. Only an intent model can do without its own."""
    if version.is_unscreened and version.kind != "intent":
        say(
            "warning: this model was trained before release 0.3.1, so its files hold every word of its data, "
            "customers' details too. `tfdialog train` makes one that does not."
        )
    elif len({getattr(each.answers, "allow_private", False) for each in (version.settings, settings)}) > 1:
        raise InputError(
            "answers.allow_private decides which words the model has, so it needs `tfdialog train`."
        )


def _stored(run: RunFolder, version: Version, kind: type[A]) -> A:
    """One of the artifacts that `version` was made from."""
    path = run.artifacts / version.report["artifacts"][kind.step]["name"]
    if not path.exists():
        raise InputError(f"Export needs {path}, which is gone. Use `tfdialog train` with these settings.")
    if damage := find_damage(path):
        raise InputError(f"{damage}. The `tfdialog train` command that made it will make it again.")
    return kind(path)
