"""Telegram Desktop's `result.json`, of one chat or of a whole account."""

import itertools
from typing import Any

import msgspec

from tfdialog.data.formats.chats.messages import Message, chat_table
from tfdialog.data.formats.json_text import convert
from tfdialog.data.sources.files import File
from tfdialog.data.tables.ordering import number_or_iso_time
from tfdialog.data.tables.table import Cells, ReadContext, Table, as_text


class _Chat(msgspec.Struct):
    messages: list[Cells] = []


class _Chats(msgspec.Struct):
    chats: list[_Chat] = msgspec.field(name="list")


def read_telegram(document: Any, file: File, context: ReadContext) -> list[Table] | None:
    match document:
        case {"chats": {"list": list()} as account}:
            chats = convert(account, _Chats, file, "a Telegram export").chats
        case {"messages": [{"type": _, "date": _} | {"date_unixtime": _} as first, *_]} if first.keys() & {
            "date_unixtime",
            "from_id",
            "actor_id",
        }:
            chats = [convert(document, _Chat, file, "a Telegram export")]
        case _:
            return None
    numbers = itertools.count(1)
    messages = [[_message(next(numbers), fields) for fields in chat.messages] for chat in chats]
    return [chat_table(file.name, messages, file.strict_split, "message", context)]


def _message(number: int, fields: Cells) -> Message:
    """A text with links or styles is a list of strings and objects. A `service` message is a notice."""
    text = "" if fields.get("type") == "service" else fields.get("text")
    parts = text if isinstance(text, list) else [text]
    joined = "".join(as_text(part.get("text") if isinstance(part, dict) else part) for part in parts)
    seconds = number_or_iso_time(fields.get("date_unixtime") or fields.get("date")) or 0
    return Message(number, seconds, as_text(fields.get("from") or fields.get("from_id")), joined, fields)
