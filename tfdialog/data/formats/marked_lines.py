"""Text with a marked-up example on each line: fastText, TREC, SST's trees, `__eou__` dialogs and ParlAI."""

import re
from collections.abc import Callable, Iterator

from tfdialog.data.files import File
from tfdialog.data.formats.plain import unquoted
from tfdialog.data.options import ReadOptions
from tfdialog.data.tables.table import Cells, NumberedRows, ReadContext, Table
from tfdialog.errors import InputError

_END_OF_TURN = "__eou__"
_GRADED = ["text", "label", "fine"]
_FASTTEXT = re.compile(r"(?:^|(?<=\s))__label__(\S+)")
_FASTTEXT_CELL = re.compile(r'(?:^|(?<=[\t ]))"?__label__((?:(?!__label__)[^\t"])+)"?')
_FASTTEXT_IN_CSV = re.compile(r'(?:^|(?<=[\s,;]))"?__label__([^\s,;"]+)"?')
_TREC = re.compile(r"\s*(ABBR|DESC|ENTY|HUM|LOC|NUM):([a-z]+)\s(.*)")
_TREE = re.compile(r"\s*\([0-4] \([0-4] ")
_SENTIMENTS = ("negative", "negative", "neutral", "positive", "positive")
_TREE_SPELLINGS = {"-LRB-": "(", "-RRB-": ")", "\\/": "/", "\\*": "*"}
_CONLL = re.compile(r"(\S+[ \t]+){1,5}(O|[BIELSU]-[\w./-]+)\s*|\d[\d.-]*(\t[^\t]+){9}")
_PARLAI = re.compile(r"\s*+(?=.*\t(eval_)?labels:)(.*\t)?text:")
_PARLAI_ESCAPES = {"\\n": " ", "\\t": " ", "__PIPE__": "|"}


def has_markup(line: str) -> bool:
    return bool(_FASTTEXT.search(line) or _TREC.match(line) or _TREE.match(line) or _END_OF_TURN in line)


def read_marked_lines(file: File, first: str, is_table: bool, options: ReadOptions) -> list[Table]:
    """The table in the markup that the `first` line shows, if any. Only fastText's is also saved as CSV."""
    if not options.column and _is_conll(file):
        raise InputError(
            f"{file.name} is a CoNLL file, which tags each word. Models learn from whole texts: join each "
            "sentence's words, and give a table with the columns text and label."
        )
    if _FASTTEXT.search(first) and not (options.separator or (is_table and options.no_header)):
        return [_table(file, ["text", "label"], _fasttext_parser(file))]
    if is_table or not has_markup(first):
        return []
    if _TREC.match(first) or _TREE.match(first):
        return [_table(file, _GRADED, _trec if _TREC.match(first) else _sentence)]
    return [_table(file, ["turns"], lambda line: [{"turns": split_turns(line)}])]


def _is_conll(file: File) -> bool:
    """Whether nearly each line is a word with its tags, and blank lines part the sentences."""
    lines = [line for line in file.head_lines() if not line.startswith("#")]
    tags = [found[2] or "" for line in lines if (found := _CONLL.fullmatch(line))]
    has_sentences = re.search(r"\n\s*\n", file.head) or file.suffix.startswith((".conll", ".iob"))
    return bool(has_sentences and len(tags) > 0.9 * len(lines) and ("O" in tags or "" in tags))


def read_sst_phrases(files: list[File]) -> Iterator[Table]:
    """SST with each distinct phrase of its training trees as a row. The other splits keep whole sentences."""
    seen: set[str] = set()

    def new_phrases(line: str) -> list[Cells]:
        phrases = {phrase["text"]: phrase for phrase in _phrases(line) if phrase["text"] not in seen}
        seen.update(phrases)
        return list(phrases.values())

    return (_table(file, _GRADED, new_phrases if file.split == "train" else _sentence) for file in files)


def split_turns(line: str) -> list[str]:
    return line.strip().removesuffix(_END_OF_TURN).split(_END_OF_TURN)


def _table(file: File, columns: list[str], parse: Callable[[str], list[Cells]]) -> Table:
    """The rows that `parse` makes of each line. It raises ValueError to say what is wrong with one."""

    def rows() -> NumberedRows:
        for number, line in file.numbered_lines():
            try:
                parsed = parse(line) if line.strip() else [dict.fromkeys(columns, "")]
            except ValueError as error:
                raise InputError(f"{file.place(number)}: {error}.") from None
            yield from ((number, cells) for cells in parsed)

    return file.table(columns, rows())


def _fasttext_parser(file: File) -> Callable[[str], list[Cells]]:
    """The parser for fastText's lines, which are also saved as tables. A label in a cell can have spaces."""
    lines = file.head_lines()
    has_tabs = 2 * sum("\t" in line for line in lines) >= len(lines)
    is_csv = file.suffix == ".csv" and not has_tabs
    usual = _FASTTEXT_IN_CSV if is_csv else _FASTTEXT

    def parse(line: str) -> list[Cells]:
        label = _FASTTEXT_CELL if has_tabs and "\t" in line.strip() else usual
        labels, text = sorted({name.strip() for name in label.findall(line)}), label.sub("", line).strip()
        text = unquoted(text.strip(",; ")) if is_csv else text
        return [{"text": text, "label": labels if len(labels) > 1 else "".join(labels)}]

    return parse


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
            words.append(_respelled(word, _TREE_SPELLINGS))
        elif closing and opened:
            grade, start = opened.pop()
            phrases.append({"text": " ".join(words[start:]), "label": _SENTIMENTS[grade], "fine": str(grade)})
    if opened or not phrases or len(phrases) != line.count(")"):
        raise ValueError("expected a sentiment tree with matching brackets, as on the first line")
    return phrases


def _respelled(text: str, spellings: dict[str, str]) -> str:
    for written, meant in spellings.items():
        text = text.replace(written, meant)
    return text


def read_parlai(file: File, context: ReadContext) -> list[Table]:
    """Lines of `text:...`, `labels:...` and `episode_done:True`, separated by tabs."""
    is_parlai = any(map(_PARLAI.match, file.head_lines()[:10]))
    return [file.table(["dialog_id", "text", "reply"], _exchanges(file))] if is_parlai else []


def _exchanges(file: File) -> NumberedRows:
    """Each message with its reply. Of several right replies, which bars separate, the first is taken."""
    episode = 1
    for number, line in file.numbered_lines():
        if not line.strip():
            continue
        pairs = [field.partition(":") for field in line.strip().split("\t")]
        if not all(colon for _, colon, _ in pairs):
            raise InputError(f"{file.place(number)}: ParlAI's fields are written `name:value`.")
        fields = {name: value for name, _, value in pairs}
        text = _respelled(fields.get("text", ""), _PARLAI_ESCAPES)
        reply = _respelled(fields.get("labels", fields.get("eval_labels", "")).split("|")[0], _PARLAI_ESCAPES)
        yield number, {"dialog_id": str(episode), "text": text, "reply": reply}
        episode += fields.get("episode_done", "").strip().lower() in ("true", "1")
