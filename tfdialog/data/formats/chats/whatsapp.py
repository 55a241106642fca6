"""WhatsApp's "Export chat", from Android or iOS, in any locale's spelling of dates.

On Android, "This message was deleted" is known in English, German, Spanish, French and Portuguese.
"""

import re
from collections.abc import Iterator

from tfdialog.data.formats.chats.messages import Message, chat_table
from tfdialog.data.formats.plain import head_lines, numbered_lines
from tfdialog.data.sources.files import File
from tfdialog.data.tables.ordering import DATE
from tfdialog.data.tables.table import ReadContext, Table

_LEFT_TO_RIGHT = "\u200e"
_DIRECTION_MARKS = re.compile("[\u200f\u202a-\u202e\u2066-\u2069]")
_CLOCK = r"(?P<hour>\d\d?)[:.h](?P<minute>\d\d)(?:[:.]\d\d)?(?P<after>[^\d\]:,-]{0,14}?)"
_STAMPS = (
    re.compile(rf"[\s\u200e]*\[?(?P<date>{DATE})(?P<before>\D{{1,14}}?){_CLOCK}(?:\]\s?|\s[-–]\s|:\s)"),
    re.compile(
        rf"[\s\u200e]*\[(?P<before>\D{{0,6}}){_CLOCK},\s(?P<date>{DATE})\]\s"
    ),  # as copied from a computer
)
_SPEAKER = re.compile(r'([^:"“„«]{1,60}): ?')
_AFTERNOON = re.compile(r"p\.?\s?m|nachm|abends|下午|晚上|午後|오후|م", re.IGNORECASE)
_MORNING = re.compile(r"a\.?\s?m|nachts|凌晨|上午|午前|오전|ص", re.IGNORECASE)
# What stands for an attachment or a deleted message. Brackets and file names are alike in all languages.
_PLACEHOLDER = re.compile(
    r"<[^<>]+>|null|(IMG|VID|AUD|PTT|DOC|STK)-\d{8}-WA\d+\S* \(.+\)"
    r"|.+\.\w+ (\(file attached\)|<\u200e?attached>)"
    r"|(.*\u200e)?(image|video|audio|sticker|GIF|document|Contact card) omitted"
    r"|Missed (voice|video) call"
    r"|(This message was deleted|You deleted this message|Waiting for this message"
    r"|Diese Nachricht wurde gelöscht|Du hast diese Nachricht gelöscht|Se eliminó este mensaje"
    r"|Eliminaste este mensaje|Ce message a été supprimé|Vous avez supprimé ce message|Mensagem apagada)\.?"
)
_EDITED = re.compile(r"\s\u200e?<[^<>\d]+\s[^<>\d]+>\s*$")  # <This message was edited>


def is_whatsapp(file: File) -> bool:
    stamps = [_stamp(_DIRECTION_MARKS.sub("", line)) for line in head_lines(file)]
    spoken = [stamp for stamp in stamps if stamp and _SPEAKER.match(stamp.string, stamp.end())]
    return any(stamps[:5]) and len(spoken) >= len(stamps) / 10


def read_whatsapp(file: File, context: ReadContext) -> list[Table]:
    return [chat_table(file.name, [list(_messages(file))], file.strict_split, "line", context)]


def _stamp(line: str) -> re.Match[str] | None:
    return _STAMPS[0].match(line) or _STAMPS[1].match(line)


def _messages(file: File) -> Iterator[Message]:
    """Times only serve to find pauses. So any new date counts as the next day, and 03/02 is not ambiguous."""
    day, date = 0, None
    for number, stamp, lines in _entries(file):
        if not stamp or not (speaker := _SPEAKER.match(lines[0])):
            yield Message(number, 0, "", "")
            continue
        day, date = day + (stamp["date"] != date), stamp["date"]
        hour, words = int(stamp["hour"]), stamp["before"] + stamp["after"]
        if _AFTERNOON.search(words) or _MORNING.search(words):
            hour = hour % 12 + 12 * bool(_AFTERNOON.search(words))
        first = lines[0][speaker.end() :].strip()
        # iOS puts a left-to-right mark before all that the app wrote itself.
        if first.startswith(_LEFT_TO_RIGHT) or _PLACEHOLDER.fullmatch(first):
            first = ""
        text = _EDITED.sub("", "\n".join([first, *lines[1:]]))
        name = speaker[1].replace(_LEFT_TO_RIGHT, "").lstrip("~")  # a tilde marks who is not a contact
        yield Message(number, ((day * 24 + hour) * 60 + int(stamp["minute"])) * 60, name, text)


def _entries(file: File) -> Iterator[tuple[int, re.Match[str] | None, list[str]]]:
    """Each entry's line number, its date and time, and its lines after those. A title has no date."""
    entry = None
    for number, written in numbered_lines(file):
        line = _DIRECTION_MARKS.sub("", written)
        if (stamp := _stamp(line)) or (entry is None and line.strip()):
            if entry:
                yield entry
            entry = number, stamp, [line[stamp.end() if stamp else 0 :]]
        elif entry:
            entry[2].append(line)
    if entry:
        yield entry
