"""Transcripts in which each turn begins with its speaker: `Agent: How can I help?`"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

from tfdialog.data.formats.plain import head_lines, numbered_lines
from tfdialog.data.records import MAX_TURNS
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, ReadContext, Table

_TIME = r"(?:[\[(][\d/.:, -]{4,24}(?:[AaPp][Mm])?[\])]|\d\d?:\d\d(?::\d\d)?)"
_NAME = r"[^\W\d_][\w.'’#@-]{0,24}(?: [\w.'’#()-]{1,24}){0,3}?"
# A time can stand before or after the name, and Markdown or brackets around it.
_TURN = re.compile(
    rf"\s*(?:{_TIME}[ -]*)?(?:- )?[*#\[<]{{0,2}}(?P<speaker>{_NAME})[*#\]>]{{0,2}}(?: ?{_TIME})?\s?"
    r"(?::(?!//|(?<=\d:)\d)|：)(?:\*\*)?(?P<text>.*)"
)
_DIVIDER = re.compile(
    r"\s*([-=*_#~])\1{2,}.*|\W*(conversation|dialog|dialogue|chat|call) ?#?\d+\W*", re.IGNORECASE
)


def is_transcript(file: File) -> bool:
    """Whether many of the first lines begin with one of a few names."""
    lines = [line for line in head_lines(file) if not _DIVIDER.fullmatch(line)]
    turns = list(filter(None, map(_TURN.match, lines)))
    speakers = Counter(turn["speaker"].lower() for turn in turns)
    if len(turns) == len(lines) and len(speakers) == 2:
        return True
    # A name on a line of its own, as in a play, stands for the lines below it too.
    covered = sum(1 if turn["text"].strip() else 3 for turn in turns if speakers[turn["speaker"].lower()] > 1)
    return len(speakers) > 1 and covered >= 0.4 * len(lines)


def read_transcript(file: File, context: ReadContext) -> list[Table]:
    return [Table(file.name, ["dialog_id", "speaker", "text"], _rows(file, context), file.split)]


def _rows(file: File, context: ReadContext) -> Iterator[tuple[int, Cells]]:
    """A blank line ends a dialog, unless one follows nearly every turn. So does a divider such as `---`."""
    paragraphs = itertools.groupby(file.head.splitlines(), lambda line: bool(line.strip()))
    sizes = [size for _, lines in paragraphs if (size := sum(bool(_TURN.match(line)) for line in lines))]
    blank_ends_dialog = len(sizes) > 1 and sizes.count(1) < 0.8 * len(sizes)
    has_ends = blank_ends_dialog or any(map(_DIVIDER.fullmatch, file.head.strip().splitlines()[3:]))
    not_speakers = _rare_prefixes(file)
    dialog, length = 1, 0
    pending: tuple[int, Cells] | None = None
    for number, line in numbered_lines(file):
        ends = _DIVIDER.fullmatch(line) if line.strip() else blank_ends_dialog
        turn = None if ends else _TURN.match(line)
        if pending and turn and turn["speaker"].lower() in not_speakers:
            turn = None
        if pending and (ends or turn):
            yield pending
            pending = None
        if length and (ends or (turn and length == MAX_TURNS and not has_ends)):
            dialog, length = dialog + 1, 0
        if turn:
            pending, length = (number, {"dialog_id": str(dialog), **turn.groupdict()}), length + 1
        elif pending:  # a turn of several lines
            pending[1]["text"] += f" {line}"
        elif line.strip() and not ends:
            context.notes.count(
                "Lines above a dialog's first speaker, skipped", f"{file.name}, line {number}"
            )
    if pending:
        yield pending


def _rare_prefixes(file: File) -> set[str]:
    """Where turns run over several lines, a prefix that stands only once, such as `Note:`, is no speaker."""
    prefixes: Counter[str] = Counter()
    has_long_turns = in_turn = False
    for _, line in numbered_lines(file):
        if turn := _TURN.match(line):
            prefixes[turn["speaker"].lower()] += 1
        is_text = bool(line.strip()) and not _DIVIDER.fullmatch(line)
        has_long_turns |= in_turn and is_text and not turn
        in_turn = is_text and (in_turn or bool(turn))
    rare = {prefix for prefix, count in prefixes.items() if count == 1}
    return rare if has_long_turns and len(rare) < prefixes.total() / 4 else set()
