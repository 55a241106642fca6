"""Text with one example a line: plain, fastText's, TREC's, SST's trees, and `__eou__` dialogs."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from tfdialog.data.records import MAX_TURNS
from tfdialog.data.sources.files import File
from tfdialog.data.tables.attributes import ONE_LABEL_ADVICE
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

END_OF_TURN = "__eou__"

Markup = tuple[list[str], Callable[[str], list[Cells]]]
"""Columns, and how to make rows of a line."""

_HEAD_LINES = 200
_GRADED = ["text", "label", "fine"]
_FASTTEXT = re.compile(r"(?:^|(?<=\s))__label__(\S+)")
_FASTTEXT_CELL = re.compile(r'(?:^|(?<=[\t ]))"?__label__((?:(?!__label__)[^\t"])+)"?')
_FASTTEXT_IN_CSV = re.compile(r'(?:^|(?<=[\s,;]))"?__label__([^\s,;"]+)"?')
_TREC = re.compile(r"\s*(ABBR|DESC|ENTY|HUM|LOC|NUM):([a-z]+)\s(.*)")
_TREE = re.compile(r"\s*\([0-4] \([0-4] ")
_SENTIMENTS = ("negative", "negative", "neutral", "positive", "positive")
_TREE_SPELLINGS = {"-LRB-": "(", "-RRB-": ")", "\\/": "/", "\\*": "*"}


def numbered_lines(file: File) -> Iterator[tuple[int, str]]:
    return enumerate((line.rstrip("\r\n") for line in file.lines()), 1)


def head_lines(file: File) -> list[str]:
    """The first lines that are not blank."""
    return [line for line in re.split(r"[\r\n]+", file.head, maxsplit=2 * _HEAD_LINES) if line.strip()][
        :_HEAD_LINES
    ]


def markup_of(first: str) -> Markup | None:
    """The markup that a file's first line shows."""
    if _FASTTEXT.search(first):
        return FASTTEXT
    if _TREC.match(first):
        return _GRADED, _trec
    if _TREE.match(first):
        return _GRADED, _sentence
    if END_OF_TURN in first:
        return ["turns"], lambda line: [{"turns": split_turns(line)}]
    return None


def fasttext_markup(file: File) -> Markup:
    """fastText's lines are also saved as tables. A label in a cell of its own can have spaces in it."""
    lines = head_lines(file)
    if 2 * sum("\t" in line for line in lines) >= len(lines):
        return FASTTEXT[0], lambda line: _fasttext(
            _FASTTEXT_CELL if "\t" in line.strip() else _FASTTEXT, line
        )
    return (FASTTEXT[0], _fasttext_in_csv) if file.suffix == ".csv" else FASTTEXT


def read_lines(file: File, context: ReadContext) -> list[Table]:
    """Each line is a text or, for dialogs, a turn; a blank line then ends the dialog."""
    if context.shape == "dialogs":
        return [Table(file.name, ["turns"], _paragraphs(file), file.split)]
    return [
        Table(
            file.name,
            ["text"],
            ((number, {"text": line}) for number, line in numbered_lines(file)),
            file.split,
        )
    ]


def read_sst_phrases(files: list[File], context: ReadContext) -> list[Table]:
    """SST with each distinct phrase of its training trees as a row. The other splits keep whole sentences."""
    seen: set[str] = set()

    def new_phrases(line: str) -> list[Cells]:
        phrases = {phrase["text"]: phrase for phrase in _phrases(line) if phrase["text"] not in seen}
        seen.update(phrases)
        return list(phrases.values())

    markups = ((file, (_GRADED, new_phrases if file.split == "train" else _sentence)) for file in files)
    return [table for file, markup in markups for table in read_marked_lines(file, markup)]


def split_turns(line: str) -> list[str]:
    return line.strip().removesuffix(END_OF_TURN).split(END_OF_TURN)


def read_marked_lines(file: File, markup: Markup) -> list[Table]:
    columns, parse = markup

    def rows() -> Iterator[tuple[int, Cells]]:
        for number, line in numbered_lines(file):
            try:
                parsed = parse(line) if line.strip() else [dict.fromkeys(columns, "")]
            except ValueError as error:
                raise InputError(f"{file.name}, line {number}: {error}.") from None
            yield from ((number, cells) for cells in parsed)

    return [Table(file.name, columns, rows(), file.split)]


def _fasttext(label: re.Pattern[str], line: str) -> list[Cells]:
    labels = sorted({name.strip() for name in label.findall(line)})
    if len(labels) > 1:
        raise ValueError(f"it has the labels {', '.join(labels[:5])}. {ONE_LABEL_ADVICE.rstrip('.')}")
    return [{"text": label.sub("", line).strip(), "label": "".join(labels)}]


def _fasttext_in_csv(line: str) -> list[Cells]:
    (cells,) = _fasttext(_FASTTEXT_IN_CSV, line)
    return [cells | {"text": unquoted(cells["text"].strip(",; "))}]


def unquoted(cell: str) -> str:
    """A cell without the double quotes that a spreadsheet put round it."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


FASTTEXT: Markup = ["text", "label"], partial(_fasttext, _FASTTEXT)


def _trec(line: str) -> list[Cells]:
    if not (match := _TREC.match(line)):
        raise ValueError("expected `COARSE:fine question`, as on the first line")
    return [{"text": match[3], "label": match[1], "fine": f"{match[1]}:{match[2]}"}]


def _sentence(line: str) -> list[Cells]:
    return _phrases(line)[-1:]


def _phrases(line: str) -> list[Cells]:
    """Every node of a sentiment tree, the root last."""
    words: list[str] = []
    opened: list[tuple[int, int]] = []
    phrases: list[Cells] = []
    if line.count("(") > 2_000:
        raise ValueError("the tree is over the limit of 2,000 nodes")
    for score, word, closing in re.findall(r"\(([0-4]) |([^ ()]+)|(\))", line.strip()):
        if score:
            opened.append((int(score), len(words)))
        elif word:
            for written, meant in _TREE_SPELLINGS.items():
                word = word.replace(written, meant)
            words.append(word)
        elif closing and opened:
            grade, start = opened.pop()
            phrases.append({"text": " ".join(words[start:]), "label": _SENTIMENTS[grade], "fine": str(grade)})
    if opened or not phrases or len(phrases) != line.count(")"):
        raise ValueError("expected a sentiment tree with matching brackets, as on the first line")
    return phrases


def _paragraphs(file: File) -> Iterator[tuple[int, Cells]]:
    has_no_blank_line = not re.search(r"\S\s*?(\n[ \t\r]*\n|\r[ \t]*\r)\s*\S", file.head)
    turns: list[str] = []
    start = 1
    for number, line in numbered_lines(file):
        if line.strip():
            start = start if turns else number
            turns.append(line)
        if turns and (not line.strip() or (has_no_blank_line and len(turns) == MAX_TURNS)):
            yield start, {"turns": turns}
            turns = []
    if turns:
        yield start, {"turns": turns}
