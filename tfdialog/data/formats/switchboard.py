"""The Switchboard Dialog Act corpus, in Potts's CSV form."""

import csv
import re
from collections.abc import Iterator
from functools import cache

from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

# The 42 clusters of the SWBD-DAMSL coders' manual (Jurafsky et al. 1997), and the tags in each.
_ACTS = {
    "statement": "sd", "backchannel": "b", "opinion": "sv fx", "agree": "aa", "abandoned": "%",
    "appreciation": "ba fe", "yes_no_question": "qy qr", "non_verbal": "x", "yes": "ny", "closing": "fc",
    "wh_question": "qw", "no": "nn", "acknowledgement": "bk", "hedge": "h", "declarative_question": "qy^d",
    "other_function": 'fo o fw " by bc', "backchannel_question": "bh", "quotation": "^q", "summary": "bf",
    "affirmative_answer": "na ny^e", "directive": "ad", "completion": "^2", "repeat": "b^m",
    "open_question": "qo", "rhetorical_question": "qh", "hold": "^h", "reject": "ar",
    "negative_answer": "ng nn^e", "not_understood": "br", "other_answer": "no", "opening": "fp",
    "or_clause": "qrr", "dispreferred_answer": "arp nd", "third_party": "t3", "offer": "oo co cc",
    "self_talk": "t1", "downplayer": "bd", "maybe": "aap am", "tag_question": "^g",
    "declarative_wh_question": "qw^d", "apology": "fa", "thanks": "ft", "+": "+",
}  # fmt: skip
_ACT_OF_TAG = {tag: act for act, tags in _ACTS.items() for tag in tags.split()}
_COLUMNS = ("conversation_no", "act_tag", "caller", "text")
# A transcriber's *comment and <<remark>>, then the marks of fillers, repairs, overlap and slash units.
_MARKUP = re.compile(r"\*.*|<<[^>]*>>|\{[A-Z]\b|[{}\[\]+#()]|-?/|--|(?<!\w)-(?!\w)")


def read_switchboard(files: list[File], context: ReadContext) -> list[Table]:
    transcripts = [file for file in files if file.path.name.endswith(".utt.csv")]
    lists = [file for file in files if transcripts and file.path.name.endswith("_split.txt")]
    splits = {number: file.split for file in lists for number in re.findall(r"\d+", file.document())}
    return [
        Table(file.name, ["id", "split", "turns"], _conversation(file, splits, context))
        for file in transcripts
    ]


@cache
def act_of(tag: str) -> str:
    """The cluster of a raw tag such as `sd(^q)^t`. Of two tags, the first counts."""
    tag = re.split("[,;]", tag)[0].strip()
    return _ACT_OF_TAG.get(tag) or _ACT_OF_TAG.get(re.sub(r"(?<=.)\^.*|[()@*]", "", tag), "")


def _conversation(file: File, splits: dict[str, str], context: ReadContext) -> Iterator[tuple[int, Cells]]:
    turns: list[Cells] = []
    latest: dict[str, Cells] = {}
    conversation_id = ""
    rows = csv.DictReader(file.lines(), restval="")
    if not set(_COLUMNS) <= set(rows.fieldnames or ()):
        raise InputError(f"{file.name}: a Switchboard file has the columns {', '.join(_COLUMNS)}.")
    for number, row in enumerate(rows, 2):
        conversation_id, tag, speaker, text = (row[column] for column in _COLUMNS)
        act = act_of(tag)
        if act == "+" and speaker in latest:
            latest[speaker]["text"] += f" {_without_markup(text)}"
            context.notes.count(
                "Continuations, joined to the speaker's earlier turn", f"{file.name}, row {number}"
            )
        else:
            latest[speaker] = {"text": _without_markup(text), "speaker": speaker, "act": act.strip("+")}
            turns.append(latest[speaker])
    for turn in turns:
        turn["text"] = _without_noises(turn["text"])
    yield 2, {"id": conversation_id, "split": splits.get(conversation_id, ""), "turns": turns}


def _without_markup(text: str) -> str:
    return _MARKUP.sub(" ", text)


def _without_noises(text: str) -> str:
    """Drops `<laughter>` and its like from among words. A turn with no word keeps them, or is `...`."""
    words = re.sub(r"<[^>]*>", " ", text)
    text = words if re.search(r"\w", words) else text
    return re.sub(r"\s+(?=[,.?!])", "", text).strip() or "..."
