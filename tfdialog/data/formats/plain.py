"""Text with one example a line: plain, fastText's, TREC's, SST's trees, and `__eou__` dialogs."""

import re
from collections.abc import Callable, Iterator

from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

END_OF_TURN = "__eou__"
MAX_TURNS = 20
"""Running text, such as subtitles, is cut into dialogs of at most this many turns."""

Markup = tuple[list[str], Callable[[str], list[Cells]]]
"""Columns, and how to make rows of a line."""

_GRADED = ["text", "label", "fine"]
_FASTTEXT = re.compile(r"(?:^|(?<=\s))__label__(\S+)")
_TREC = re.compile(r"\s*(ABBR|DESC|ENTY|HUM|LOC|NUM):([a-z]+) (.*)")
_TREE = re.compile(r"\s*\([0-4] \([0-4] ")
_SENTIMENTS = ("negative", "negative", "neutral", "positive", "positive")
_TREE_SPELLINGS = {"-LRB-": "(", "-RRB-": ")", "\\/": "/", "\\*": "*"}


def numbered_lines(file: File) -> Iterator[tuple[int, str]]:
    return enumerate((line.rstrip("\r\n") for line in file.lines()), 1)


def markup_of(first: str) -> Markup | None:
    """The markup that a file's first line shows."""
    if _FASTTEXT.search(first):
        return ["text", "label"], _fasttext
    if _TREC.match(first):
        return _GRADED, _trec
    if _TREE.match(first):
        return _GRADED, _sentence
    if END_OF_TURN in first:
        return ["turns"], lambda line: [{"turns": split_turns(line)}]
    return None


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


def _fasttext(line: str) -> list[Cells]:
    labels = sorted(set(_FASTTEXT.findall(line)))
    if len(labels) > 1:
        raise ValueError(f"a text can have one label, and this has {len(labels)}: {', '.join(labels[:5])}")
    return [{"text": _FASTTEXT.sub("", line).strip(), "label": "".join(labels)}]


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
    running = not re.search(r"\S\s*?(\n[ \t\r]*\n|\r[ \t]*\r)\s*\S", file.head)
    turns: list[str] = []
    start = 1
    for number, line in numbered_lines(file):
        if line.strip():
            start = start if turns else number
            turns.append(line)
        if turns and (not line.strip() or (running and len(turns) == MAX_TURNS)):
            yield start, {"turns": turns}
            turns = []
    if turns:
        yield start, {"turns": turns}
