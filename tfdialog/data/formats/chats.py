"""The exports of messaging apps: Telegram, Messenger and Instagram, Discord, Slack, and WhatsApp.

Each is read into messages, and those into a table with a turn in each row. Notices, attachments and deleted
messages are skipped and counted.
"""

import html
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from tfdialog.data.files import File
from tfdialog.data.formats.json_rows import convert
from tfdialog.data.records import MAX_TURNS
from tfdialog.data.tables.nested import names_of
from tfdialog.data.tables.ordering import DATE, number_or_iso_time
from tfdialog.data.tables.table import (
    Cells,
    ReadContext,
    Table,
    as_text,
    clean_text,
    first_value,
    name_key,
    parse_json,
)

_PAUSE = 6 * 3600
"""A silence of more seconds than this ends a dialog."""

_MESSENGER_PATH = re.compile(r"(.*/)?(inbox|archived_threads|e2ee_cutover)/[^/]+/message_\d+\.json")
_MESSENGER_NOTICE_TYPES = ("Call", "Subscribe", "Unsubscribe", "placeholder")
_MESSENGER_NOTICE = re.compile(
    r"You are now connected on Messenger|You can now (call|message and call) each other.*|Liked a message"
    r"|Say hi to your new Facebook friend, .+|The (video |audio )?(call|chat) ended"
    r"|(\S+ ){0,4}[Rr]eacted \S[^A-Za-z\s]* to your message"
)
_MESSENGER_DEED = re.compile(
    r"(?P<who>.{1,80}?) (liked a message|sent an attachment|(un)?pinned a message|unsent a message"
    r"|waved at .+|named the group .+|(left|created) the group|(added .+ to|removed .+ from) the group"
    r"|changed the (group photo|(chat )?theme( to .+)?)|(set|cleared) .{1,20} nickname (for|to) .+"
    r"|set the (emoji|quick reaction) to .+|(started|joined) (an?|the) (video |audio )?(call|chat)"
    r"|missed (a|your) (video )?(call|chat)( (from|with) .+)?)"
)
"""A notice only if `who` is the sender, since people write the same words of themselves and of others."""
_DISCORD_SPOKEN = ("Default", "Reply", "0", "19", "20", "23")  # the last two are bots' answers to commands
_TELEGRAM_KEYS = {"date_unixtime", "from_id", "actor_id"}

_SLACK_DAY = re.compile(r'(?s)\s*\[\s*\{(?=.*?"ts"\s*:\s*"\d{9,}\.\d+")(?=.*?"type"\s*:\s*"message")')
_SLACK_SPOKEN = (None, "bot_message", "thread_broadcast", "me_message", "file_share")
_SLACK_UPLOAD = re.compile(r"<@[^<>]+> (uploaded|shared) a file")
_SLACK_MARKUP = re.compile(r"<([@#!]?)([^<>|]+)(?:\|([^<>]*))?>")  # <@U1>, <#C1|general>, <https://a.b|a.b>

# WhatsApp, from Android or iOS, in any locale's spelling of dates.
_LEFT_TO_RIGHT = "\u200e"
_DIRECTION_MARKS = re.compile("[\u200f\u202a-\u202e\u2066-\u2069]")
_CLOCK = r"(?P<hour>\d\d?)[:.h](?P<minute>\d\d)(?:[:.]\d\d)?(?P<after>[^\d\]:,-]{0,14}?)"
_STAMPS = (
    re.compile(rf"[\s\u200e]*\[?(?P<date>{DATE})(?P<before>\D{{1,14}}?){_CLOCK}(?:\]\s?|\s[-–]\s|:\s)"),
    # As copied from a computer.
    re.compile(rf"[\s\u200e]*\[(?P<before>\D{{0,6}}){_CLOCK},\s(?P<date>{DATE})\]\s"),
)
_SPEAKER = re.compile(r'([^:"“„«]{1,60}): ?')
_AFTERNOON = re.compile(r"p\.?\s?m|nachm|abends|下午|晚上|午後|오후|م", re.IGNORECASE)
_MORNING = re.compile(r"a\.?\s?m|nachts|凌晨|上午|午前|오전|ص", re.IGNORECASE)
# What stands for an attachment or a deleted message. Brackets and file names are alike in all languages.
_PLACEHOLDER = re.compile(
    r"<[^<>]+>|null|(IMG|VID|AUD|PTT|DOC|STK)-\d{8}-WA\d+\S* \(.+\)"
    r"|.+\.\w+ (\(file attached\)|<\u200e?attached>)"
    r"|(.*\u200e)?(image|video|audio|sticker|GIF|document|Contact card) omitted"
    r"|Missed (voice|video) call|\w+: https://maps\.google\.com/\S+|live location shared"
    r"|(This message was deleted|You deleted this message|Waiting for this message"
    r"|Diese Nachricht wurde gelöscht|Du hast diese Nachricht gelöscht|Se eliminó este mensaje"
    r"|Eliminaste este mensaje|Ce message a été supprimé|Vous avez supprimé ce message|Mensagem apagada)\.?"
)
_POLL = re.compile(r"[^\W\d]+ ?:\n(.+\n)*?.+: .*\(\d+ \w+\)(\n|$)")  # POLL:, and OPTION: Monday (2 votes)
_ATTACHED = re.compile(r"(^.+\.\w+ • .*|\u200e)?<[^<>:\d]{1,25}: [^<>]+\.\w+>", re.MULTILINE)
_EDITED = re.compile(
    r"(\u200e<[^<>]+|<(This message was edited|Diese Nachricht wurde bearbeitet|Se editó este mensaje"
    r"|Ce message a été modifié|Mensagem editada|Questo messaggio è stato modificato|Dit bericht is bewerkt)"
    r"\.?)>\s*$"
)


class _Message(msgspec.Struct):
    number: int
    seconds: float
    speaker: str
    text: str
    """Blank for a notice, an attachment or a deleted message."""
    fields: Cells = {}
    """The export's own keys, which become columns only where a flag names them."""


def _table(
    name: str, chats: list[list[_Message]], split: str, context: ReadContext, unit: str = "message"
) -> Table:
    """The turns of chats whose messages are in order. A dialog ends at a pause, or at `MAX_TURNS`."""
    named = {name.partition(".")[0] for name in context.options.named_columns()}
    keys = {key for chat in chats for message in chat for key in message.fields} if named else set()
    own = ["dialog_id", "speaker", "text"]
    asked_for = sorted(key for key in keys if key.lower() in named and key not in own)

    def rows() -> Iterator[tuple[int, Cells]]:
        dialog = 0
        for chat in chats:
            length, last = 0, None
            for message in chat:
                if not clean_text(message.text):
                    place = f"{name}, {unit} {message.number}"
                    context.notes.count("Notices, attachments and deleted messages, skipped", place)
                    continue
                if last is None or message.seconds - last > _PAUSE or length == MAX_TURNS:
                    dialog, length = dialog + 1, 0
                length, last = length + 1, message.seconds
                cells = {"dialog_id": str(dialog), "speaker": message.speaker, "text": message.text}
                yield message.number, cells | {key: message.fields.get(key) for key in asked_for}

    return Table(name, own + asked_for, rows(), split, unit)


class _TelegramChat(msgspec.Struct):
    messages: list[Cells] = []


def read_chat_export(document: Any, file: File, context: ReadContext) -> list[Table]:
    """Telegram Desktop's `result.json`, of one chat or of a whole account, or a chat from Meta or Discord."""
    match document:
        case {"chats": {"list": list() as listed}}:
            chats = _telegram_chats(listed, file)
        case {"messages": [{"type": _, "date": _} | {"date_unixtime": _} as first, *_]} if (
            first.keys() & _TELEGRAM_KEYS
        ):
            chats = _telegram_chats([document], file)
        case {"messages": [{"sender_name": _, "timestamp_ms": _} | {"senderName": _, "timestamp": _}, *_]}:
            chats = [_messenger_chat(convert(document["messages"], list[Cells], file, "a Messenger export"))]
        case {"guild": _, "channel": _, "messages": list() as items} | (
            [{"channel_id": _, "author": dict(), "timestamp": _, "type": _}, *_] as items
        ):
            numbered = enumerate(convert(items, list[Cells], file, "a Discord export"), 1)
            chats = [[_discord_message(number, fields, file) for number, fields in numbered]]
        case _:
            return []
    return [_table(file.name, list(map(_oldest_first, chats)), file.strict_split, context)]


def _oldest_first(messages: list[_Message]) -> list[_Message]:
    if messages and messages[0].seconds > messages[-1].seconds:  # newest first, which also orders equal times
        messages.reverse()
    return sorted(messages, key=lambda message: message.seconds)


def _discord_message(number: int, fields: Cells, file: File) -> _Message:
    """A message as DiscordChatExporter writes it, or as Discord's API gives it."""
    text = as_text(fields.get("content")) if fields.get("type", "0") in _DISCORD_SPOKEN else ""
    speaker = "".join(names_of(fields.get("author"), f"{file.name}, message {number}"))
    return _Message(number, number_or_iso_time(fields.get("timestamp")) or 0, speaker, text, fields)


def _telegram_chats(listed: list[Any], file: File) -> list[list[_Message]]:
    numbers = itertools.count(1)
    chats = convert(listed, list[_TelegramChat], file, "a Telegram export")
    return [[_telegram_message(next(numbers), fields) for fields in chat.messages] for chat in chats]


def _telegram_message(number: int, fields: Cells) -> _Message:
    """A text with links or styles is a list of strings and objects. A `service` message is a notice."""
    text = "" if fields.get("type") == "service" else fields.get("text")
    parts = text if isinstance(text, list) else [text]
    joined = "".join(as_text(part.get("text") if isinstance(part, dict) else part) for part in parts)
    seconds = number_or_iso_time(first_value(fields, "date_unixtime", "date")) or 0
    return _Message(number, seconds, as_text(first_value(fields, "from", "from_id")), joined, fields)


def messenger_files(files: list[File]) -> list[File]:
    """The chats within a whole account's export."""
    return [file for file in files if _MESSENGER_PATH.fullmatch(str(file.path))]


def _messenger_chat(items: list[Cells]) -> list[_Message]:
    """The export of encrypted chats spells its keys in camel case."""
    messages = []
    for number, item in enumerate(items, 1):
        fields = {name: _repaired(value) for name, value in item.items()}
        text = as_text(first_value(fields, "content", "text"))
        speaker = as_text(first_value(fields, "sender_name", "senderName"))
        is_notice = fields.get("type") in _MESSENGER_NOTICE_TYPES or "call_duration" in fields
        if is_notice or _is_messenger_notice(text, speaker) or first_value(fields, "is_unsent", "isUnsent"):
            text = ""
        milliseconds = number_or_iso_time(first_value(fields, "timestamp_ms", "timestamp")) or 0
        messages.append(_Message(number, milliseconds / 1000, speaker, text, fields))
    return messages


def _is_messenger_notice(text: str, sender: str) -> bool:
    """A notice calls its sender `You`, or by the whole name, the first name or an Instagram handle."""
    if deed := _MESSENGER_DEED.fullmatch(text := text.rstrip(". ")):
        names = ("you", sender.lower(), sender.lower().partition(" ")[0], name_key(sender))
        return deed["who"].lower() in names or bool(re.fullmatch(r"\w*[._\d][\w.]*", deed["who"]))
    return bool(_MESSENGER_NOTICE.fullmatch(text))


def _repaired(value: Any) -> Any:
    """Meta writes each byte of UTF-8 as a character of its own, so that `é` stands as `Ã©`."""
    with suppress(UnicodeError):
        return value.encode("latin-1").decode() if isinstance(value, str) else value
    return value


def read_slack(files: list[File], context: ReadContext) -> list[Table]:
    """A table for each channel, which is a folder with a file for each day.

    Channels are often called `dev` or `testing`, so no name chooses a split.
    """
    channels = defaultdict(list)
    for file in files:
        if file.suffix == ".json" and _SLACK_DAY.match(file.head):
            channels[file.name if file.alone else file.name.removesuffix(file.path.name)].append(file)
    users = _slack_items(file for file in files if channels and file.path.name == "users.json")
    names = {as_text(user.get("id")): as_text(first_value(user, "real_name", "name")) for user in users}
    return [_table(name, _slack_chats(days, names), "", context) for name, days in channels.items()]


def _slack_items(files: Iterable[File]) -> Iterator[Cells]:
    for file in files:
        yield from convert(parse_json(file.document(), file.name), list[Cells], file, "a Slack export")


def _slack_chats(days: list[File], names: dict[str, str]) -> list[list[_Message]]:
    """Each thread is a chat, and so are the channel's other messages together."""

    def shown(markup: re.Match[str]) -> str:
        sign, target, label = markup.groups()
        return sign.replace("!", "@") + (label or names.get(target) or target).removeprefix(sign and "@")

    chats = defaultdict(list)
    for number, fields in enumerate(_slack_items(days), 1):
        user, profile = as_text(fields.get("user")), fields.get("user_profile")
        if isinstance(profile, dict) and profile.get("real_name"):
            names.setdefault(user, as_text(profile["real_name"]))
        text = as_text(fields.get("text"))
        is_spoken = fields.get("subtype") in _SLACK_SPOKEN and not _SLACK_UPLOAD.match(text)
        text = html.unescape(_SLACK_MARKUP.sub(shown, text)) if is_spoken else ""
        speaker = names.get(user) or as_text(first_value(fields, "username", "user", "bot_id"))
        seconds = number_or_iso_time(fields.get("ts")) or 0
        chats[as_text(fields.get("thread_ts"))].append(_Message(number, seconds, speaker, text, fields))
    for thread, messages in chats.items():
        messages.sort(key=lambda message: message.seconds)
        for message in messages if thread else ():
            message.seconds = 0  # a thread stays one dialog, however long its answers took
    return list(chats.values())


def read_whatsapp(file: File, context: ReadContext) -> list[Table]:
    stamps = [_stamp(_DIRECTION_MARKS.sub("", line)) for line in file.head_lines()]
    spoken = [stamp for stamp in stamps if stamp and _SPEAKER.match(stamp.string, stamp.end())]
    if not any(stamps[:5]) or len(spoken) < len(stamps) / 10:
        return []
    return [_table(file.name, [_whatsapp_messages(file)], file.strict_split, context, "line")]


def _stamp(line: str) -> re.Match[str] | None:
    return _STAMPS[0].match(line) or _STAMPS[1].match(line)


def _whatsapp_messages(file: File) -> list[_Message]:
    """A chat's messages by time, or as listed if the clock has a word that may mean the afternoon."""
    entries, messages, knows_clock = _whatsapp_entries(file), [], True
    days = _day_numbers(list({stamp["date"]: None for _, stamp, _ in entries if stamp}))
    for number, stamp, lines in entries:
        if not stamp or not (speaker := _SPEAKER.match(lines[0])):
            messages.append(_Message(number, 0, "", ""))
            continue
        day, hour, words = days[stamp["date"]], int(stamp["hour"]), stamp["before"] + stamp["after"]
        if _AFTERNOON.search(words) or _MORNING.search(words):
            hour = hour % 12 + 12 * bool(_AFTERNOON.search(words))
        elif any(map(str.isalpha, words)):
            knows_clock = False
        text = "\n".join([lines[0][speaker.end() :].strip(), *lines[1:]])
        is_poll = _POLL.match(text.replace(_LEFT_TO_RIGHT, "")) and text.partition("\n")[0].isupper()
        first, _, rest = ("" if is_poll else _EDITED.sub("", _ATTACHED.sub("", text))).partition("\n")
        # iOS puts a left-to-right mark before all that the app wrote itself.
        if first.startswith(_LEFT_TO_RIGHT) or _PLACEHOLDER.fullmatch(first.strip()):
            first = ""
        name = speaker[1].replace(_LEFT_TO_RIGHT, "").lstrip("~")  # a tilde marks who is not a contact
        seconds = ((day * 24 + hour) * 60 + int(stamp["minute"])) * 60
        messages.append(_Message(number, seconds, name, f"{first}\n{rest}"))
    return sorted(messages, key=lambda message: message.seconds) if knows_clock else messages


def _day_numbers(dates: list[str]) -> dict[str, int]:
    """A number for each date. Of the orders of day, month and year, the one with the least jumps is taken."""
    fields = (
        [f"{int(x):02}" if x.isdecimal() else x[:3] for x in re.findall(r"\w+", date)] for date in dates
    )
    spelled, readings = list(map(" ".join, fields)), []
    for order, year in itertools.product(("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %b %Y", "%b %d %Y"), "Yy"):
        with suppress(ValueError):
            readings.append(
                [datetime.strptime(date, order.replace("Y", year)).toordinal() for date in spelled]
            )
    apart = list(range(0, 2 * len(dates), 2))  # under months in another language, each date begins a dialog
    best = min(readings, key=lambda days: sum(abs(b - a) for a, b in itertools.pairwise(days)), default=apart)
    return dict(zip(dates, best, strict=True))


def _whatsapp_entries(file: File) -> list[tuple[int, re.Match[str] | None, list[str]]]:
    """Each entry's line number, its date and time, and its lines after those. A title has no date."""
    entries: list[tuple[int, re.Match[str] | None, list[str]]] = []
    for number, written in file.numbered_lines():
        line = _DIRECTION_MARKS.sub("", written)
        if (stamp := _stamp(line)) or (not entries and line.strip()):
            entries.append((number, stamp, [line[stamp.end() if stamp else 0 :]]))
        elif entries:
            entries[-1][2].append(line)
    return entries
