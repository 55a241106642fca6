"""Research corpora that come in layouts of their own."""

import csv
import itertools
import re
import statistics
from collections.abc import Iterator
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Any

import msgspec
from defusedxml import DefusedXmlException, ElementTree

from tfdialog.data.files import File
from tfdialog.data.formats.json_rows import convert, items_table, json_lines, tables_by_split
from tfdialog.data.formats.marked_lines import split_turns
from tfdialog.data.records import MAX_TURNS, RATING
from tfdialog.data.tables.splits import SPLIT_NAMES
from tfdialog.data.tables.table import MAX_DEPTH, Cells, Notes, NumberedRows, ReadContext, Table
from tfdialog.errors import InputError

_ACTS = ("inform", "question", "directive", "commissive")
_EMOTIONS = ("neutral", "anger", "disgust", "fear", "happiness", "sadness", "surprise")
_DAILYDIALOG = {
    "act": dict(zip("1234", _ACTS, strict=True)),
    "emotion": dict(zip("0123456", _EMOTIONS, strict=True)),
}
_CLINC_OUT_OF_SCOPE = {"oos_val": "out_of_scope_validation", "oos_test": "out_of_scope_test"}
_SUBTITLE_PAUSE = 5.0
"""A silence of more seconds than this ends a dialog."""

# The 42 clusters of the SWBD-DAMSL coders' manual (Jurafsky et al. 1997), and the tags in each.
_SWITCHBOARD_ACTS = {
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
_ACT_OF_TAG = {tag: act for act, tags in _SWITCHBOARD_ACTS.items() for tag in tags.split()}
_SWITCHBOARD_COLUMNS = ("conversation_no", "act_tag", "caller", "text")
# A transcriber's *comment and <<remark>>, then the marks of fillers, repairs, overlap and slash units.
_SWITCHBOARD_MARKUP = re.compile(r"\*.*|<<[^>]*>>|\{[A-Z]\b|[{}\[\]+#()]|-?/|--|(?<!\w)-(?!\w)")


def read_dailydialog(files: list[File], context: ReadContext) -> list[Table]:
    """DailyDialog, whose acts and emotions stand in files of their own, line for line."""
    by_path = {file.path: file for file in files}
    tables = []
    for file in files:
        if match := re.fullmatch(r"dialogues(?:_text|(_train|_validation|_test))\.txt", file.path.name):
            path_of = {
                name: file.path.with_name(f"dialogues_{name}{match[1] or ''}.txt") for name in _DAILYDIALOG
            }
            labels = {name: by_path[path] for name, path in path_of.items() if path in by_path}
            tables.append(file.table(["turns"], _daily_dialogs(file, labels, context.notes)))
    # The full download holds the whole set beside its parts.
    return [table for table in tables if table.split] or tables


def _daily_dialogs(file: File, labels: dict[str, File], notes: Notes) -> NumberedRows:
    for number, (line, *label_lines) in _side_by_side([file, *labels.values()]):
        turns = [{"text": text, "speaker": "AB"[index % 2]} for index, text in enumerate(split_turns(line))]
        for name, codes in zip(labels, map(str.split, label_lines), strict=True):
            place = labels[name].place(number)
            if unknown := set(codes) - _DAILYDIALOG[name].keys():
                raise InputError(f"{place}: {min(unknown)!r} is not one of DailyDialog's {name} numbers.")
            if len(codes) != len(turns):
                notes.count(f"Dialogs without one {name} for each turn, read with none", place)
                continue
            for turn, code in zip(turns, codes, strict=True):
                turn[name] = _DAILYDIALOG[name][code]
        yield number, {"turns": turns}


def read_label_files(files: list[File], context: ReadContext) -> list[Table]:
    """TweetEval's `X_text.txt` with `X_labels.txt` and `mapping.txt`, or SNIPS's `seq.in` with `label`."""
    by_path = {file.path: file for file in files}
    tables, mappings = [], set()
    for file in files:
        name = re.sub(r"text\.txt$", "labels.txt", file.path.name).replace("seq.in", "label")
        if name != file.path.name and (labels := by_path.get(file.path.with_name(name))):
            mapping = by_path.get(file.path.with_name("mapping.txt"))
            mappings.add(mapping.path.parent if mapping else PurePosixPath())
            tables.append(file.table(["text", "label"], _labelled_lines(file, labels, mapping)))
    if len(mappings) > 1:
        folders = ", ".join(sorted(map(str, mappings)))
        raise InputError(f"The folders {folders} each have labels of their own. Give one of them.")
    return tables


def _labelled_lines(file: File, labels: File, mapping: File | None) -> NumberedRows:
    pairs = (line.strip().split(maxsplit=1) for line in mapping.lines()) if mapping else ()
    names = {pair[0]: pair[-1] for pair in pairs if pair}
    for number, (text, label) in _side_by_side([file, labels]):
        yield number, {"text": text, "label": names.get(label, label)}


def _side_by_side(files: list[File]) -> Iterator[tuple[int, list[str]]]:
    for number, lines in enumerate(itertools.zip_longest(*(file.lines() for file in files), fillvalue=""), 1):
        stripped = [line.strip() for line in lines]
        if any(stripped):
            if "" in lines:
                short, long = files[lines.index("")], files[stripped.index(max(stripped))]
                raise InputError(f"{short.name} ends at line {number - 1}, but {long.name} goes on.")
            yield number, stripped


def read_clinc(document: Any, file: File, context: ReadContext) -> list[Table]:
    """CLINC150 (Larson et al. 2019): [text, intent] pairs by split. Its out-of-scope rows have no class."""
    if not isinstance(document, dict) or "oos_test" not in document:
        return []
    parts = {}
    for name, pairs in convert(document, dict[str, list[tuple[str, str]]], file, "CLINC150").items():
        if name in SPLIT_NAMES:
            parts[SPLIT_NAMES[name]] = [{"text": text, "label": label} for text, label in pairs]
        elif name in _CLINC_OUT_OF_SCOPE:
            parts[_CLINC_OUT_OF_SCOPE[name]] = [{"text": text, "label": ""} for text, _ in pairs]
        else:
            context.notes.count("Out-of-scope training rows, not used", f"{file.name}, {name}", len(pairs))
    return tables_by_split(parts, file)


def read_switchboard(files: list[File], context: ReadContext) -> list[Table]:
    """The Switchboard Dialog Act corpus, in Potts's CSV form. Each file is one conversation."""
    transcripts = [file for file in files if file.path.name.endswith(".utt.csv")]
    lists = [file for file in files if transcripts and file.path.name.endswith("_split.txt")]
    splits = {number: file.split for file in lists for number in re.findall(r"\d+", file.document())}
    columns = ["id", "split", "turns"]
    return [Table(file.name, columns, _switchboard_row(file, splits, context)) for file in transcripts]


@cache
def act_of(tag: str) -> str:
    """The cluster of a raw tag such as `sd(^q)^t`. Of two tags, the first counts."""
    tag = re.split("[,;]", tag)[0].strip()
    return _ACT_OF_TAG.get(tag) or _ACT_OF_TAG.get(re.sub(r"(?<=.)\^.*|[()@*]", "", tag), "")


def _switchboard_row(file: File, splits: dict[str, str], context: ReadContext) -> NumberedRows:
    turns: list[Cells] = []
    latest: dict[str, Cells] = {}
    conversation_id = ""
    rows = csv.DictReader(file.lines(), restval="")
    if not set(_SWITCHBOARD_COLUMNS) <= set(rows.fieldnames or ()):
        wanted = ", ".join(_SWITCHBOARD_COLUMNS)
        raise InputError(f"{file.name}: a Switchboard file has the columns {wanted}.")
    for number, row in enumerate(rows, 2):
        conversation_id, tag, speaker, text = (row[column] for column in _SWITCHBOARD_COLUMNS)
        act, text = act_of(tag), _SWITCHBOARD_MARKUP.sub(" ", text)
        if act == "+" and speaker in latest:
            latest[speaker]["text"] += f" {text}"
            place = f"{file.name}, row {number}"
            context.notes.count("Continuations, joined to the speaker's earlier turn", place)
        else:
            latest[speaker] = {"text": text, "speaker": speaker, "act": act.strip("+")}
            turns.append(latest[speaker])
    for turn in turns:
        turn["text"] = _without_noises(turn["text"])
    yield 2, {"id": conversation_id, "split": splits.get(conversation_id, ""), "turns": turns}


def _without_noises(text: str) -> str:
    """Drops `<laughter>` and its like from among words. A turn with no word keeps them, or is `...`."""
    words = re.sub(r"<[^>]*>", " ", text)
    text = words if re.search(r"\w", words) else text
    return re.sub(r"\s+(?=[,.?!])", "", text).strip() or "..."


def read_convokit(files: list[File], context: ReadContext) -> list[Table]:
    """ConvoKit's utterances, which form threads, or whole conversations where `reply-to` is null."""
    return [
        items_table(file.name, partial(_utterances, file, context), file.split, "line")
        for file in files
        if file.path.name == "utterances.jsonl" and re.match(r'\s*\{.*"reply[-_]to"', file.head, re.DOTALL)
    ]


def _utterances(file: File, context: ReadContext) -> Iterator[tuple[int, Cells]]:
    """A row for each utterance. `meta` holds much that is no attribute, so its keys count only if named."""
    named = context.options.named_columns()
    for number, item in json_lines(file):
        if not isinstance(item, dict) or "id" not in item:
            raise InputError(f"{file.place(number)}: a ConvoKit utterance needs an id.")
        meta = item["meta"] if isinstance(item.get("meta"), dict) else {}
        cells = {name: value for name, value in (item | meta).items() if name.lower() in named}
        cells |= {
            "id": item["id"],
            "parent_id": item.get("reply-to", item.get("reply_to")),
            "text": item.get("text"),
            "speaker": item.get("speaker", item.get("user")),
        }
        if conversation := item.get("conversation_id", item.get("root")):
            cells["dialog_id"] = conversation
        if "majority_type" in meta:  # the discourse act of the Reddit corpus
            cells["act"] = meta["majority_type"]
        yield number, cells


class _Act(msgspec.Struct):
    name: str


class _Labels(msgspec.Struct):
    acts: list[_Act]


class _FramesTurn(msgspec.Struct):
    text: str
    author: str
    labels: _Labels


class _FramesDialog(msgspec.Struct):
    id: str
    turns: list[_FramesTurn]


def read_frames(file: File, context: ReadContext) -> list[Table]:
    """Frames (El Asri et al. 2017). A turn with several acts takes the first."""
    if not ('"wizard_id"' in file.head and '"active_frame"' in file.head):
        return []
    rows = []
    for number, dialog in enumerate(_decoded(file, list[_FramesDialog], "Frames"), 1):
        turns = []
        for turn in dialog.turns:
            acts = [act.name for act in turn.labels.acts]
            if len(set(acts)) > 1:
                context.notes.count("Turns with several acts, given the first", f"{file.name}, item {number}")
            turns.append({"text": turn.text, "speaker": turn.author, "act": acts[0] if acts else ""})
        rows.append((number, {"id": dialog.id, "turns": turns}))
    return [file.table(["id", "turns"], rows, "item")]


class _Message(msgspec.Struct):
    text: str
    sender: str


class _Conversation(msgspec.Struct):
    messages: list[list[_Message]]
    ratings: dict[str, float] = {}


def read_chitchat(file: File, context: ReadContext) -> list[Table]:
    """BYU's Chit-Chat Challenge. One sender's run of messages is a turn, and has the dialog's mean rating."""
    if not (re.search(r'"messages":\s*\[\s*\[\s*\{', file.head) and '"sender"' in file.head):
        return []
    conversations = _decoded(file, dict[str, _Conversation], "Chit-Chat")
    rows = ({"id": name, "turns": list(_chitchat_turns(chat))} for name, chat in conversations.items())
    return [file.table(["id", "turns"], enumerate(rows, 1), "item")]


def _chitchat_turns(conversation: _Conversation) -> Iterator[Cells]:
    rating = f"{statistics.fmean(conversation.ratings.values()):.2f}" if conversation.ratings else ""
    runs = [run for run in conversation.messages if run]
    for run in runs:
        speaker = "A" if run[0].sender == runs[0][0].sender else "B"
        yield {"text": " ".join(message.text for message in run), "speaker": speaker, RATING: rating}


def _decoded(file: File, form: Any, corpus: str) -> Any:
    """A large JSON file as the type `form`. Keys that the type lacks take no memory."""
    try:
        return msgspec.json.decode(file.document(), type=form, strict=False)
    except msgspec.DecodeError as error:
        raise InputError(f"{file.name} is not in the form of {corpus}: {error}.") from None


def read_subtitles(file: File, context: ReadContext) -> list[Table]:
    """OpenSubtitles in OPUS XML, raw or tokenised. A sentence is a turn."""
    return [file.table(["turns"], _scenes(file), "sentence")]


def _scenes(file: File) -> NumberedRows:
    turns: list[str] = []
    number, silent_since = 0, None
    for number, sentence in enumerate(_sentences(file), 1):
        starts, ends = _times(sentence, "S"), _times(sentence, "E")
        paused = starts and silent_since is not None and starts[0] - silent_since > _SUBTITLE_PAUSE
        if turns and (paused or len(turns) == MAX_TURNS):
            yield number - len(turns), {"turns": turns}
            turns = []
        turns.append(" ".join(sentence.itertext()).strip().lstrip("-"))  # a dash marks a change of speaker
        silent_since = ends[-1] if ends else None
    if not number:
        raise InputError(f"{file.name} has no <s> elements. Of XML, only OPUS subtitles can be read.")
    yield number + 1 - len(turns), {"turns": turns}


def _times(sentence: Any, edge: str) -> list[float]:
    """The seconds at which a sentence's subtitles start, for the edge S, or end, for E."""
    values = (mark.get("value", "") for mark in sentence.iter("time") if mark.get("id", "").endswith(edge))
    clocks = filter(None, (re.match(r"(\d+):(\d+):(\d+(?:[,.]\d+)?)", value) for value in values))
    return [
        float(clock[1]) * 3600 + float(clock[2]) * 60 + float(clock[3].replace(",", ".")) for clock in clocks
    ]


def _sentences(file: File) -> Iterator[Any]:
    """The <s> elements, each of which is emptied once it has been used."""
    depth = 0
    for _ in file.blocks():  # which stops a file that unpacks to too much
        pass
    with file.open() as stream:
        try:
            for event, element in ElementTree.iterparse(stream, ("start", "end")):
                depth += 1 if event == "start" else -1
                if depth > MAX_DEPTH:
                    raise InputError(f"{file.name} is nested deeper than the limit of {MAX_DEPTH} levels.")
                if event == "end" and element.tag == "s":
                    yield element
                    element.clear()
        except (ElementTree.ParseError, DefusedXmlException, LookupError) as error:
            raise InputError(f"{file.name} cannot be read as XML: {error}.") from None
