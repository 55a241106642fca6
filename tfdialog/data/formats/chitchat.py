"""BYU's Chit-Chat Challenge conversations."""

import re
import statistics

import msgspec

from tfdialog.data.records import RATING
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError


class _Message(msgspec.Struct):
    text: str
    sender: str


class _Conversation(msgspec.Struct):
    messages: list[list[_Message]]
    ratings: dict[str, float] = {}


def is_chitchat(file: File) -> bool:
    return bool(re.search(r'"messages":\s*\[\s*\[\s*\{', file.head)) and '"sender"' in file.head


def read_chitchat(file: File, context: ReadContext) -> list[Table]:
    """A run of messages from one sender is a turn. The mean of a conversation's ratings is on each turn."""
    try:
        conversations = msgspec.json.decode(file.document(), type=dict[str, _Conversation], strict=False)
    except msgspec.DecodeError as error:
        raise InputError(f"{file.name} is not in the form of Chit-Chat: {error}.") from None
    rows = ({"id": name, "turns": _turns(conversation)} for name, conversation in conversations.items())
    return [Table(file.name, ["id", "turns"], enumerate(rows, 1), file.split, "item")]


def _turns(conversation: _Conversation) -> list[Cells]:
    rating = f"{statistics.fmean(conversation.ratings.values()):.2f}" if conversation.ratings else ""
    runs = [run for run in conversation.messages if run]
    return [
        {
            "text": " ".join(message.text for message in run),
            "speaker": "A" if run[0].sender == runs[0][0].sender else "B",
            RATING: rating,
        }
        for run in runs
    ]
