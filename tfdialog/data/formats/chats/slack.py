"""Slack's export: a folder for each channel, with a JSON file for each day."""

import html
import re
from collections import defaultdict

import msgspec

from tfdialog.data.formats.chats.messages import Message, chat_table
from tfdialog.data.formats.json_text import convert, parse_json
from tfdialog.data.sources.files import File
from tfdialog.data.tables.ordering import number_or_iso_time
from tfdialog.data.tables.table import Cells, ReadContext, Table, as_text

_DAY = re.compile(r'\s*\[\s*\{(?=.*?"ts"\s*:\s*"\d{9,}\.\d+")(?=.*?"type"\s*:\s*"message")', re.DOTALL)
_SPOKEN_SUBTYPES = (None, "bot_message", "thread_broadcast", "me_message", "file_share")
_UPLOAD_NOTICE = re.compile(r"<@[^<>]+> (uploaded|shared) a file")
_MARKUP = re.compile(
    r"<([@#!]?)([^<>|]+)(?:\|([^<>]*))?>"
)  # <@U1>, <#C1|general>, <!here>, <https://a.b|a.b>


def read_slack(files: list[File], context: ReadContext) -> list[Table]:
    """A table for each channel. Channels are often called `dev` or `testing`, so no name chooses a split."""
    channels = defaultdict(list)
    for file in files:
        if file.suffix == ".json" and _DAY.match(file.head):
            channels[file.name if file.alone else file.name.removesuffix(file.path.name)].append(file)
    users = [user for file in files if channels and file.path.name == "users.json" for user in _items(file)]
    names = {as_text(user.get("id")): as_text(user.get("real_name") or user.get("name")) for user in users}
    return [chat_table(name, _chats(days, names), "", "message", context) for name, days in channels.items()]


def _items(file: File) -> list[Cells]:
    return convert(parse_json(file.document(), file.name), list[Cells], file, "a Slack export")


def _chats(days: list[File], names: dict[str, str]) -> list[list[Message]]:
    """Each thread is a chat, and so are the channel's other messages together."""
    chats = defaultdict(list)
    for number, fields in enumerate((item for day in days for item in _items(day)), 1):
        user, profile = as_text(fields.get("user")), fields.get("user_profile")
        if isinstance(profile, dict) and profile.get("real_name"):
            names.setdefault(user, as_text(profile["real_name"]))
        text = as_text(fields.get("text"))
        if fields.get("subtype") not in _SPOKEN_SUBTYPES or _UPLOAD_NOTICE.match(text):
            text = ""
        speaker = names.get(user) or as_text(fields.get("username") or user or fields.get("bot_id"))
        message = Message(
            number, number_or_iso_time(fields.get("ts")) or 0, speaker, _plain(text, names), fields
        )
        chats[as_text(fields.get("thread_ts"))].append(message)
    for messages in chats.values():
        messages.sort(key=lambda message: message.seconds)
    # A thread stays one dialog, however long its answers took.
    return [
        [msgspec.structs.replace(message, seconds=0) for message in messages] if thread else messages
        for thread, messages in chats.items()
    ]


def _plain(text: str, names: dict[str, str]) -> str:
    def shown(markup: re.Match[str]) -> str:
        sign, target, label = markup.groups()
        return sign.replace("!", "@") + (label or names.get(target) or target).removeprefix(sign and "@")

    return html.unescape(_MARKUP.sub(shown, text))
