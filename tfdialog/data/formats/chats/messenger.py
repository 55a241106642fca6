"""The JSON that Meta exports of a Messenger or Instagram chat."""

import re
from contextlib import suppress
from typing import Any

from tfdialog.data.formats.chats.messages import Message, chat_table
from tfdialog.data.formats.json_text import convert
from tfdialog.data.sources.files import File
from tfdialog.data.tables.ordering import number_or_iso_time
from tfdialog.data.tables.table import Cells, ReadContext, Table, as_text

_CHAT_PATH = re.compile(r"(.*/)?(inbox|archived_threads|e2ee_cutover)/[^/]+/message_\d+\.json")
_NOTICE_TYPES = ("Call", "Subscribe", "Unsubscribe", "placeholder")
_NOTICE = re.compile(r"(.* )?([Rr]eacted \S+ to your message|[Ll]iked a message|sent an attachment\.) ?")


def messenger_files(files: list[File]) -> list[File]:
    """The chats within a whole account's export."""
    return [file for file in files if _CHAT_PATH.fullmatch(str(file.path))]


def read_messenger(document: Any, file: File, context: ReadContext) -> list[Table] | None:
    match document:
        case {"messages": [{"sender_name": _, "timestamp_ms": _} | {"senderName": _, "timestamp": _}, *_]}:
            items = convert(document["messages"], list[Cells], file, "a Messenger export")
        case _:
            return None
    messages = [_message(number, fields) for number, fields in enumerate(items, 1)]
    if messages[0].seconds > messages[-1].seconds:  # newest first, which also orders equal times
        messages.reverse()
    messages.sort(key=lambda message: message.seconds)
    return [chat_table(file.name, [messages], file.strict_split, "message", context)]


def _message(number: int, item: Cells) -> Message:
    """The export of encrypted chats spells its keys in another way."""
    fields = {name: _repaired(value) for name, value in item.items()}
    text = as_text(fields.get("content", fields.get("text")))
    is_notice = fields.get("type") in _NOTICE_TYPES or "call_duration" in fields or _NOTICE.fullmatch(text)
    if is_notice or fields.get("is_unsent") or fields.get("isUnsent"):
        text = ""
    milliseconds = number_or_iso_time(fields.get("timestamp_ms", fields.get("timestamp"))) or 0
    speaker = as_text(fields.get("sender_name", fields.get("senderName")))
    return Message(number, milliseconds / 1000, speaker, text, fields)


def _repaired(value: Any) -> Any:
    """Meta writes each byte of UTF-8 as a character of its own, so that `é` stands as `Ã©`."""
    with suppress(UnicodeError):
        return value.encode("latin-1").decode() if isinstance(value, str) else value
    return value
