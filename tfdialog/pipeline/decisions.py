"""What a person decided about a run's answers, which `train` keeps until it is told otherwise."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import msgspec

from tfdialog.chat.settings import SUGGESTION_DEFAULTS, ChatSettings, ReplySettings
from tfdialog.chat.suggestions.reply_lists import NO_REPLIES, choices, published_replies, with_replies
from tfdialog.data.preparation.mining import CommonReply
from tfdialog.data.records import LABEL
from tfdialog.errors import InputError
from tfdialog.intent.settings import IntentAnswers
from tfdialog.pipeline.kind import Data
from tfdialog.progress import say
from tfdialog.runs.folder import Version
from tfdialog.runs.recipe import TrainStep
from tfdialog.settings.base import Settings
from tfdialog.settings.parsing import as_table, fields, flatten, resolve, restore

_KEPT = {
    *(f"answers.{name}" for name in (*ReplySettings.__struct_fields__, *IntentAnswers.__struct_fields__)),
    *("bless.at_least", "bless.at_most"),
}


def with_decisions(
    step: TrainStep, settings: Settings, data: Data, served: Version | None
) -> tuple[TrainStep, Settings, Data]:
    """Adds the replies, labels, answer settings and thresholds of `served` on which `step` is silent.

    The returned step names every setting, as the run's recipe does.
    """
    source, replies, kept = step.replies, [], {}
    if served:
        try:
            before = served.step
            kept = _changed_settings(before, settings, step.settings, data)
            if before.replies and not source:
                source = before.replies
                replies = _fitting(published_replies(served), settings, data)
                say(
                    f"keeping from {_name(served)}: {len(replies):,} approved replies; "
                    "`--replies` changes that"
                )
        except InputError as error:
            instead = f"The replies are read from {source} again" if source != step.replies else ""
            say(f"warning: {error} {instead or 'Its answer settings and replies cannot be kept'}.")
    if isinstance(settings, ChatSettings) and source in ("", NO_REPLIES):
        source = ""
        kept = {key: value for key, value in kept.items() if key not in SUGGESTION_DEFAULTS}
    if served and kept:
        listed = ", ".join(f"{key}={msgspec.json.encode(value).decode():.300}" for key, value in kept.items())
        say(f"keeping from {_name(served)}: {listed}; `--set` changes that")
    settings = resolve(settings, kept)
    data = with_replies(dataclasses.replace(data, replies=replies), settings, "" if replies else source)
    return msgspec.structs.replace(step, settings=as_table(settings), replies=source), settings, data


def with_precision_reset(settings: Settings, changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes`, in which a new coverage also ends an earlier precision, which would overrule it."""
    changes = flatten(changes)
    if "answers.coverage" in changes and isinstance(settings.answers, IntentAnswers):
        return {"answers.precision": 0.0} | changes
    return changes


def _changed_settings(
    before: TrainStep, settings: Settings, changes: Mapping[str, Any], data: Data
) -> dict[str, Any]:
    """The settings of `before` that are not the defaults, and that neither `changes` nor its preset name."""
    given = with_precision_reset(settings, changes)
    given |= settings.presets.get(given.get("preset", ""), {})
    defaults = type(settings)()
    kept: dict[str, Any] = {}
    for default, stored in zip(fields(defaults), fields(restore(defaults, before.settings)), strict=True):
        if stored.key in _KEPT and stored.key not in given and stored.default != default.default:
            kept |= {
                key: value for key, value in flatten({stored.key: stored.default}).items() if key not in given
            }
    if relabel := kept.pop("answers.relabel", ()):
        if absent := [name for name, _ in relabel if name not in data.labels[LABEL]]:
            say(f"the data no longer has {', '.join(absent):.300}, so that renaming or dropping ends")
        if present := [pair for pair in relabel if pair[0] not in absent]:
            kept["answers.relabel"] = present
    return kept


def _fitting(replies: list[CommonReply], settings: Settings, data: Data) -> list[CommonReply]:
    """The replies without the attribute values that the new data lacks, which the model then reads."""
    known = choices(data.train, getattr(settings.data, "reply_as", ""), data.controls)
    return [
        msgspec.structs.replace(
            reply,
            attributes={
                name: value for name, value in reply.attributes.items() if value in known.get(name, ())
            },
        )
        for reply in replies
    ]


def _name(version: Version) -> str:
    return f"version {version.number} of {version.run}"
