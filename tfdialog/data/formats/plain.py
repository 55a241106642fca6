"""Text without markup: a text or a turn on each line, transcripts, and pairs of a message and its answer."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from tfdialog.data.files import File
from tfdialog.data.records import MAX_TURNS
from tfdialog.data.tables.table import Cells, Notes, NumberedRows, ReadContext, Table
from tfdialog.errors import InputError

_TIME = r"(?:[\[(][\d/.:, -]{4,24}(?:[AaPp][Mm])?[\])]|\d\d?:\d\d(?::\d\d)?)"
_NAME = r"[^\W\d_][\w.'’#@-]{0,24}(?: [\w.'’#()-]{1,24}){0,3}?"
# A time can stand before or after the name, and Markdown or brackets around it.
_TURN = re.compile(
    rf"\s*(?:{_TIME}[ -]*)?(?:- )?[*#\[<]{{0,2}}(?P<speaker>{_NAME})[*#\]>]{{0,2}}(?: ?{_TIME})?\s?"
    r"(?::(?!//|(?<=\d:)\d)|：)(?:\*\*)?(?P<text>.*)"
)
_PAIR = re.compile(r"\s*(?P<text>\S.*?)(?P<mark>\s*(?:(?!(?<=\d):\d|://):+|\|+)\s*)(?P<reply>\S.*)")
_DIVIDER = re.compile(
    r"\s*([-=*_#~])\1{2,}.*|\W*(conversation|dialog|dialogue|chat|call) ?#?\d+\W*", re.IGNORECASE
)


def read_lines(file: File, context: ReadContext) -> list[Table]:
    """Each line is a text or, for dialogs, a turn; a blank line then ends the dialog."""
    if context.shape == "dialogs":
        return [file.table(["turns"], _paragraphs(file))]
    return [file.table(["text"], ((number, {"text": line}) for number, line in file.numbered_lines()))]


def _paragraphs(file: File) -> NumberedRows:
    """Each paragraph is a dialog. Where there is only one, it is cut into dialogs of `MAX_TURNS`."""
    has_several = re.search(r"\S\s*?(\n[ \t\r]*\n|\r[ \t]*\r)\s*\S", file.head)
    for is_text, lines in itertools.groupby(file.numbered_lines(), lambda item: bool(item[1].strip())):
        while is_text and (dialog := dict(itertools.islice(lines, None if has_several else MAX_TURNS))):
            yield min(dialog), {"turns": list(dialog.values())}


def read_transcript(file: File, context: ReadContext) -> list[Table]:
    """Turns that each begin with their speaker, as in `Agent: How can I help?`"""
    if context.row_by_row or not _is_transcript(file):
        return []
    return [file.table(["dialog_id", "speaker", "text"], _transcript_rows(file, context.notes))]


def _is_transcript(file: File) -> bool:
    """Whether many of the first lines begin with one of a few names."""
    lines = [line for line in file.head_lines() if not _DIVIDER.fullmatch(line)]
    turns = list(filter(None, map(_TURN.match, lines)))
    speakers = Counter(turn["speaker"].lower() for turn in turns)
    if len(turns) == len(lines) and len(speakers) == 2:
        return True
    # A name on a line of its own, as in a play, stands for the lines below it too.
    covered = sum(1 if turn["text"].strip() else 3 for turn in turns if speakers[turn["speaker"].lower()] > 1)
    return len(speakers) > 1 and covered >= 0.4 * len(lines)


def _transcript_rows(file: File, notes: Notes) -> NumberedRows:
    """A blank line ends a dialog, unless one follows nearly every turn. So does a divider such as `---`."""
    paragraphs = itertools.groupby(file.head.splitlines(), lambda line: bool(line.strip()))
    sizes = [size for _, lines in paragraphs if (size := sum(bool(_TURN.match(line)) for line in lines))]
    blank_ends_dialog = len(sizes) > 1 and sizes.count(1) < 0.8 * len(sizes)
    has_ends = blank_ends_dialog or any(map(_DIVIDER.fullmatch, file.head.strip().splitlines()[3:]))
    not_speakers = _rare_prefixes(file)
    dialog, length = 1, 0
    pending: tuple[int, Cells] | None = None
    for number, line in file.numbered_lines():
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
            notes.count("Lines above a dialog's first speaker, skipped", file.place(number))
    if pending:
        yield pending


def _rare_prefixes(file: File) -> set[str]:
    """Where turns run over several lines, a prefix that stands only once, such as `Note:`, is no speaker."""
    prefixes: Counter[str] = Counter()
    has_long_turns = in_turn = False
    for _, line in file.numbered_lines():
        if turn := _TURN.match(line):
            prefixes[turn["speaker"].lower()] += 1
        is_text = bool(line.strip()) and not _DIVIDER.fullmatch(line)
        has_long_turns |= in_turn and is_text and not turn
        in_turn = is_text and (in_turn or bool(turn))
    rare = {prefix for prefix, count in prefixes.items() if count == 1}
    return rare if has_long_turns and len(rare) < prefixes.total() / 4 else set()


def read_tab_pairs(file: File, context: ReadContext) -> list[Table]:
    """Lines that are each a message, a tab and its answer. They are not read where labels are wanted."""
    rows = [line.strip().split("\t") for line in file.head_lines()]
    if sum(len(row) > 1 for row in rows) < 0.8 * len(rows):
        return []
    pairs = [row for row in rows if len(row) == 2]
    if context.shape != "texts" and len(pairs) >= 0.8 * len(rows):
        columns = list(zip(*pairs, strict=True))
        # Where no model says what it needs, a column of single words is likelier to hold labels.
        has_sentences = all(any(" " in cell or not cell.isascii() for cell in column) for column in columns)
        if not any(map(_holds_categories, columns)) and (context.shape or has_sentences):
            return [file.table(["text", "reply"], _pairs(file))]
    if context.shape == "dialogs":
        raise InputError(
            f"{file.name} has columns separated by tabs, but no header that names them. "
            "Add --no-header, and give columns by number, such as --column text=1 --column reply=2."
        )
    event = "Files with tabs but no known header, read as one text a line (see --column and --no-header)"
    context.notes.count(event, file.name)
    return []


def read_marked_pairs(file: File, context: ReadContext) -> list[Table]:
    """Lines that are each a message, a colon or a bar, and its answer."""
    lines = file.head_lines()
    pairs = list(filter(None, (_PAIR.fullmatch(line[:2_000]) for line in lines)))
    if context.shape == "texts" or len(pairs) < max(2, 0.9 * len(lines)):
        return []
    # A colon with a space only after it may be punctuation, unless it follows the end of a sentence.
    certain = sum(pair["mark"] != ": " or pair["text"][-1] in "?!." for pair in pairs) > len(pairs) / 2
    if certain and not any(_holds_categories([pair[part] for pair in pairs]) for part in ("text", "reply")):
        return [file.table(["text", "reply"], _marked_pairs(file))]
    if context.shape:
        raise InputError(
            f"{file.name} has {pairs[0]['mark'].strip()!r} on each line, and it is unclear what that parts. "
            f"For a message and its answer, add --separator '{pairs[0]['mark'].strip()[0]}' --no-header "
            "--column text=1 --column reply=2. For a speaker and a turn, give a table of them."
        )
    return []


def _marked_pairs(file: File) -> NumberedRows:
    for number, line in file.numbered_lines():
        if line.strip():
            pair = _PAIR.fullmatch(line)
            yield number, {"text": pair["text"] if pair else line, "reply": pair["reply"] if pair else ""}


def _holds_categories(cells: Sequence[str]) -> bool:
    """Whether a column holds numbers, or a few short values such as labels or speakers."""
    repeats = len(set(cells)) <= len(cells) / 2 and all(len(cell.split()) <= 2 for cell in cells)
    return repeats or all(cell.strip().isdecimal() for cell in cells)


def _pairs(file: File) -> NumberedRows:
    for number, line in file.numbered_lines():
        text, _, reply = line.rstrip().partition("\t")
        if "\t" in reply.lstrip():
            raise InputError(f"{file.place(number)}: more than one tab, between a message and its answer.")
        if line.strip():
            yield number, {"text": unquoted(text.strip()), "reply": unquoted(reply.strip())}


def unquoted(cell: str) -> str:
    """A cell without the double quotes that a spreadsheet put round it."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell
