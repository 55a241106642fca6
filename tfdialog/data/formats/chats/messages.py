"""From a chat's messages to a table with a turn in each row.

Notices, attachments and deleted messages are skipped and counted.
"""

from collections.abc import Iterator, Sequence

import msgspec

from tfdialog.data.records import MAX_TURNS
from tfdialog.data.tables.table import Cells, ReadContext, Table, clean_text

PAUSE = 6 * 3600
"""A silence of more seconds than this ends a dialog."""


class Message(msgspec.Struct):
    number: int
    seconds: float
    speaker: str
    text: str
    """Blank for a notice, an attachment or a deleted message."""
    fields: Cells = {}
    """The export's own keys, which become columns only where a flag names them."""


def chat_table(
    name: str, chats: Sequence[Sequence[Message]], split: str, unit: str, context: ReadContext
) -> Table:
    """Each chat is in order. It has no end of its own, so it is cut at pauses and at `MAX_TURNS`."""
    named = context.options.named_columns()
    keys = {key for chat in chats for message in chat for key in message.fields} if named else set()
    own = ["dialog_id", "speaker", "text"]
    asked_for = sorted(key for key in keys if key.lower() in named and key not in own)

    def rows() -> Iterator[tuple[int, Cells]]:
        dialog = 0
        for chat in chats:
            length, last = 0, None
            for message in chat:
                if not clean_text(message.text):
                    context.notes.count(
                        "Notices, attachments and deleted messages, skipped",
                        f"{name}, {unit} {message.number}",
                    )
                    continue
                if last is None or message.seconds - last > PAUSE or length == MAX_TURNS:
                    dialog, length = dialog + 1, 0
                length, last = length + 1, message.seconds
                cells = {"dialog_id": str(dialog), "speaker": message.speaker, "text": message.text}
                yield message.number, cells | {key: message.fields.get(key) for key in asked_for}

    return Table(name, own + asked_for, rows(), split, unit)
