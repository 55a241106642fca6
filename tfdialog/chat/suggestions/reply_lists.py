"""The replies that a chat model is to suggest: mined from its training data, or read from a sheet."""

import re
from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec

from tfdialog.chat.settings import SUGGESTION_DEFAULTS, ChatSettings
from tfdialog.data.mining import CommonReply, MinedReply, mine_replies, reply_words
from tfdialog.data.options import NO_OPTIONS
from tfdialog.data.placeholders import FEWEST_DIALOGS, PLACEHOLDER
from tfdialog.data.rows import Row, read_rows
from tfdialog.data.tables.attributes import label_of, loose_spelling
from tfdialog.data.tables.table import name_key
from tfdialog.errors import InputError
from tfdialog.pipeline.encoder_choice import encoder_of
from tfdialog.pipeline.kind import Data
from tfdialog.pipeline.transform import model_data
from tfdialog.progress import say
from tfdialog.runs.artifacts import Examples, Features
from tfdialog.runs.folder import Version
from tfdialog.runs.model_files import stored_config

MINED, NO_REPLIES = "mined", "none"

_TOTAL = re.compile(r"(?i)(?:(?:grand )?totals?|sum):?")


def read_replies(
    source: str, data: Data, settings: ChatSettings, encoder: str, version: Version | None
) -> list[CommonReply]:
    """The replies that `--replies` names: a sheet, `none`, or `mined` with `encoder` or `version`'s own."""
    if source in ("", NO_REPLIES):
        return []
    if source == MINED:
        return [reply for reply, _ in _mined(data, settings, encoder, version)]
    return _read_sheet(source, choices(data, settings.data.reply_as))


def check_replies(replies: Sequence[CommonReply], settings: ChatSettings) -> None:
    """Refuses settings that contradict the replies, or that need some."""
    for reply in replies:
        if word := _blocked_word(reply, settings):
            raise InputError(
                f"answers.block has {word!r}, which the approved reply {reply.text!r} holds. "
                "Give --replies a list without it."
            )
    for key, default in SUGGESTION_DEFAULTS.items():
        if not replies and attrgetter(key)(settings) != default:
            raise InputError(f"{key} has no effect on a chat model without --replies.")


def fitting_replies(replies: list[CommonReply], data: Data, settings: ChatSettings) -> list[CommonReply]:
    """The replies without the attribute values that the new data lacks, which the model then predicts."""
    known = choices(data, settings.data.reply_as)

    def fitted(reply: CommonReply) -> CommonReply:
        values = {name: value for name, value in reply.attributes.items() if value in known.get(name, ())}
        return msgspec.structs.replace(reply, attributes=values)

    return list(map(fitted, replies))


def common_replies(version: Version) -> list[dict[str, Any]]:
    """The rows of the sheet that `tfdialog replies` writes."""
    if not isinstance(settings := version.settings, ChatSettings):
        raise InputError(f"Only a chat model has replies, and this one's kind is {version.kind}.")
    data = model_data(version.artifact(Examples), version.artifact(Features), None)
    found = _mined(data, settings, "", version)
    has_links = any(link for _, link in found)
    return [
        {"text": reply.text, "count": reply.count}
        | ({"link": link} if has_links else {})
        | {name: reply.attributes.get(name, "") for name in data.controls if name not in ("count", "link")}
        for reply, link in found
    ]


def _mined(data: Data, settings: ChatSettings, encoder: str, version: Version | None) -> list[MinedReply]:
    """The common replies of the training data, but for those with a blocked word."""
    found = mine_replies(data.train, settings.data.reply_as, data.controls, encoder_of(encoder, version))
    if replies := [own for own in found if not _blocked_word(own.reply, settings)]:
        return replies
    raise InputError(
        f"No reply stands in {FEWEST_DIALOGS} dialogs of the training data, so there are none to mine. "
        "Write a sheet with the column `text`, and give that to --replies."
    )


def published_replies(version: Version) -> list[CommonReply]:
    approved = stored_config(version.model).get("approved")
    return msgspec.convert(approved["replies"], list[CommonReply]) if approved else []


def choices(data: Data, speaker: str) -> dict[str, list[str]]:
    """The values of each control that `speaker` has in training, or that anyone has if that is blank."""
    spoken = (turn for dialog in data.train for turn in dialog.turns if speaker in ("", turn.speaker))
    pairs = sorted({pair for turn in spoken for pair in turn.labels.items()})
    return {name: [value for own, value in pairs if own == name] for name in data.controls}


def _blocked_word(reply: CommonReply, settings: ChatSettings) -> str:
    words = reply_words(reply.text)
    return next((word for word in settings.answers.block if word.casefold() in words), "")


def _read_sheet(source: str, attributes: Mapping[str, Sequence[str]]) -> list[CommonReply]:
    if not Path(source).is_file():
        raise InputError(
            f"There is no sheet of replies at {source}. --replies takes a file, `mined` or `none`."
        )
    rows = read_rows(source, NO_OPTIONS.recalling(NO_OPTIONS, subjects=False))  # a title is no part of it
    replies: dict[str, CommonReply] = {}
    for row in rows:
        text = row.text.strip()
        if odd := [part for part in re.findall(r"\{[^{}]*\}", text) if not re.fullmatch(PLACEHOLDER, part)]:
            say(f"warning: {row.place}: {odd[0]} is no placeholder, which is a lower-case word in braces.")
        if _TOTAL.fullmatch(text):
            say(f"warning: {row.place}: {text!r} is taken for the sum of the counts, and is left out.")
        elif text:
            replies.setdefault(text, CommonReply(text, _stated_values(row, attributes)))
    for note in rows.notes:
        say(f"warning: {note}")
    if not replies:
        raise InputError(f"{source} holds no reply.")
    return list(replies.values())


def _stated_values(row: Row, attributes: Mapping[str, Sequence[str]]) -> dict[str, str]:
    cells, stated = {name_key(column): label_of(cell) for column, cell in row.cells.items()}, {}
    for name, values in attributes.items():
        if name not in ("count", "link") and (cell := cells.get(name_key(name))):
            matches = [value for value in values if loose_spelling(value) == loose_spelling(cell)]
            if not matches:
                raise InputError(
                    f"{row.place}: {name} has no value {cell!r}. Leave the cell blank, or give one of: "
                    f"{', '.join(values):.600}."
                )
            stated[name] = cell if cell in values else matches[0]
    return stated
