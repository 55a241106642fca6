"""Examples of intents as bot frameworks and labelling tools keep them.

These are `intents.json`, IBM Watson, Snips, Rasa's earlier JSON, Dialogflow, LUIS and Label Studio.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import msgspec

from tfdialog.data.files import File
from tfdialog.data.formats.json_rows import cells_of, convert, tables_by_split
from tfdialog.data.tables.columns import header_score
from tfdialog.data.tables.table import Cells, Notes, ReadContext, Table, first_value, parse_json
from tfdialog.errors import InputError

# Tutorials, and IBM Watson's export, differ in these keys.
_NAME_KEYS = ("tag", "intent", "name", "label", "tags")
_EXAMPLE_KEYS = ("patterns", "pattern", "examples", "text", "utterances", "samples", "questions", "input")
_RESPONSE_KEYS = ("responses", "response", "answers", "answer")

_ES_PHRASES = re.compile(r"(?P<intent>.+)_usersays_(?P<language>[\w-]+)\.(?i:json)")
_CX_PHRASES = re.compile(r"(?P<folder>(.*/)?(?P<name>[^/]+))/trainingPhrases/(?P<language>[\w-]+)\.(?i:json)")

_WIT_EXAMPLES = re.compile(r"(utterances|expressions)(-\d+)?\.json")

_LUIS_SECTION = re.compile(r"\s*[#@$]")
_LUIS_INTENT = re.compile(r"\s*#+\s*(?!\s|#|\?)(.+)")  # `# ?` begins a question of QnA Maker
_LUIS_EXAMPLE = re.compile(r"\s*[-*+]\s*(.*)")
_LUIS_ENTITY = re.compile(r"\{[^{}=]*=\s*([^{}]*)\}")  # {@city=Paris}
_LUIS_PATTERN_OR_LINK = re.compile(r"\{|^\[.*\]\(.*\)$")


class _Chunk(msgspec.Struct):
    text: str = ""


class _Phrase(msgspec.Struct):
    """An example as Snips and Dialogflow write it: cut into chunks at its entities."""

    data: list[_Chunk] = []
    parts: list[_Chunk] = []

    @property
    def text(self) -> str:
        return "".join(chunk.text for chunk in self.data or self.parts)


class _SnipsPhrase(_Phrase, kw_only=True):
    data: list[_Chunk]  # Snips always writes it


class _SnipsIntent(msgspec.Struct):
    utterances: list[_SnipsPhrase]


class _DialogflowIntent(msgspec.Struct, rename="camel"):
    """An intent's own file. Its name can differ from the file's, and older exports hold its phrases too."""

    name: str = ""
    display_name: str = ""
    fallback_intent: bool = False
    is_fallback: bool = False
    user_says: list[_Phrase] = []
    training_phrases: list[_Phrase] = []


class _RasaExample(msgspec.Struct):
    text: str
    intent: str | None = None


class _RasaData(msgspec.Struct):
    common_examples: list[_RasaExample] = []
    intent_examples: list[_RasaExample] = []


def read_intents(document: Any, file: File, context: ReadContext) -> list[Table]:
    """The examples in a JSON document that lists them by intent."""
    match document:
        case {"rasa_nlu_data": data}:
            rasa = convert(data, _RasaData, file, "Rasa's NLU data")
            pairs = [(item.text, item.intent or "") for item in rasa.common_examples + rasa.intent_examples]
        case {"utterances": [{"text": _, "traits": _}, *_] as items} if any(
            "intent" in cells_of(x) for x in items
        ):
            pairs = [(item.get("text", ""), item.get("intent", "")) for item in map(cells_of, items)]
        case {"utterances": list() as items} | {"data": list() as items} if _is_wit(items, context):
            raise InputError(
                f"{file.name} looks like a Wit.ai export that labels texts only by entities or traits, "
                "which cannot be read. Export the app again with intents, or give a table of text and label."
            )
        case {"intents": [dict() as first, *_] as items} if list in map(type, map(first.get, _EXAMPLE_KEYS)):
            return [_patterns(items, file, context)]
        case ([{"patterns": list()}, *_] as items) | {"data": [{"patterns": list()}, *_] as items}:
            return [_patterns(items, file, context)]
        case {"intents": dict() as items, "entities": _}:
            snips = convert(items, dict[str, _SnipsIntent], file, "a Snips dataset")
            pairs = [(phrase.text, name) for name, intent in snips.items() for phrase in intent.utterances]
        case dict() if _is_snips_benchmark(next(iter(document.values()), None)):
            lists = convert(document, dict[str, list[_SnipsPhrase]], file, "the Snips benchmark")
            pairs = [(phrase.text, name) for name, phrases in lists.items() for phrase in phrases]
        case _:
            return []
    return [_examples(file, pairs)]


def wit_files(files: list[File]) -> list[File]:
    """The examples within the export of a Wit.ai app."""
    is_app = any(file.path.name == "app.json" for file in files)
    return [file for file in files if is_app and _WIT_EXAMPLES.fullmatch(file.path.name)]


def _is_wit(items: list[Any], context: ReadContext) -> bool:
    keys = {key for item in items[:1_000] for key in cells_of(item)}
    has_only_entities = {"text", "entities"} <= keys <= {"text", "entities", "traits"}
    return has_only_entities and not (context.row_by_row or context.options.column)


def _is_snips_benchmark(first_intent: Any) -> bool:
    match first_intent:
        case [{"data": [{"text": _}, *_], **others}, *_]:
            return not others
    return False


def _examples(file: File, pairs: Iterable[tuple[str, str]]) -> Table:
    rows = ({"text": text, "label": intent} for text, intent in pairs)
    return file.table(["text", "label"], enumerate(rows, 1), "example")


def _patterns(items: list[Any], file: File, context: ReadContext) -> Table:
    """Intents with a tag, patterns and responses. A chat model gets pairs that use each of them."""
    rows = []
    for number, intent in enumerate(convert(items, list[Cells], file, "a list of intents"), 1):
        if not (name := first_value(intent, *_NAME_KEYS)):
            raise InputError(f'{file.name}, intent {number}: it needs a name, under "tag".')
        texts, replies = _texts(intent, _EXAMPLE_KEYS), _texts(intent, _RESPONSE_KEYS) or [""]
        count = max(len(texts), len(replies)) if context.shape == "dialogs" else len(texts)
        pairs = itertools.islice(zip(itertools.cycle(texts), itertools.cycle(replies)), count)
        rows += [{"text": text, "reply": reply, "label": name} for text, reply in pairs]
    if context.shape == "dialogs":
        return file.table(["text", "reply", "label"], enumerate(rows, 1), "pair")
    return _examples(file, ((row["text"], row["label"]) for row in rows))


def _texts(intent: Cells, keys: tuple[str, ...]) -> list[Any]:
    found = first_value(intent, *keys) or []
    items = found if isinstance(found, list) else [found]
    return [item.get("text") if isinstance(item, dict) else item for item in items]


def read_dialogflow(files: list[File], context: ReadContext) -> list[Table]:
    """An agent as ES or CX exports it, or one intent of it. The column `language` lets --where choose one."""

    def parsed(file: File, form: Any = _DialogflowIntent) -> Any:
        return convert(parse_json(file.document(), file.name), form, file, "a Dialogflow export")

    by_path = {str(file.path): file for file in files}
    tables = []
    for path, file in by_path.items():
        if found := _ES_PHRASES.fullmatch(path):
            own_path, phrases = f"{found['intent']}.json", parsed(file, list[_Phrase])
        elif found := _CX_PHRASES.fullmatch(path):
            own_path, phrases = f"{found['folder']}/{found['name']}.json", parsed(file).training_phrases
        else:
            continue
        intent = parsed(by_path[own_path]) if own_path in by_path else _DialogflowIntent()
        name = intent.display_name or intent.name or own_path.rpartition("/")[2].removesuffix(".json")
        if intent.fallback_intent or intent.is_fallback or name == "Default Negative Intent":
            context.notes.count("Phrases of fallback intents, skipped", file.name, len(phrases))
            continue
        rows = [{"text": phrase.text, "label": name, "language": found["language"]} for phrase in phrases]
        tables.append(Table(file.name, ["text", "label", "language"], enumerate(rows, 1), unit="phrase"))
    for file in () if tables else files:
        if file.suffix == ".json" and re.search(r'"userSays"\s*:\s*\[\s*\{', file.head):
            intent = parsed(file)
            table = _examples(file, [(phrase.text, intent.name) for phrase in intent.user_says])
            tables.append(replace(table, split=""))
    return tables


def read_luis(file: File, context: ReadContext) -> list[Table]:
    """LUIS's `.lu` files: `# Intent` headings above lists of examples."""
    rows, intent = [], None
    for number, line in file.numbered_lines():
        if _LUIS_SECTION.match(line):
            intent = heading[1] if (heading := _LUIS_INTENT.match(line)) else None
        elif example := _LUIS_EXAMPLE.match(line):
            text, count = example[1], 1
            while count:  # entities can be nested
                text, count = _LUIS_ENTITY.subn(r"\1", text)
            if intent and not _LUIS_PATTERN_OR_LINK.search(text):
                rows.append((number, {"text": text, "label": intent}))
            else:
                context.notes.count("Patterns, entities, links and questions, skipped", file.place(number))
    return [file.table(["text", "label"], rows)]


class _Value(msgspec.Struct):
    choices: list[str | list[str]] = []
    """A nested choice is its path from the top, as in a taxonomy."""
    taxonomy: list[list[str]] = []
    start: Any = None
    """Where a span begins. A span's choices are not about the whole text."""


class _Result(msgspec.Struct):
    from_name: str = "label"
    value: _Value = msgspec.field(default_factory=_Value)


class _Annotation(msgspec.Struct):
    result: list[_Result] | None = None
    was_cancelled: bool = False
    skipped: bool = False
    """The name that `was_cancelled` had before version 1.0."""
    last_action: str | None = None
    ground_truth: bool = False

    @property
    def stands(self) -> bool:
        return not (self.was_cancelled or self.skipped or self.last_action in ("skipped", "rejected"))


class _Task(msgspec.Struct):
    data: Cells
    annotations: list[_Annotation] = []
    completions: list[_Annotation] = []
    """The name that annotations had before version 1.0."""


def read_label_studio(document: Any, file: File, context: ReadContext) -> list[Table]:
    """Label Studio's tasks. Each question of the project is a column, and a single one is also the label."""
    match tasks := document if isinstance(document, list) else [document]:
        case [{"data": dict(), "annotations": list()} | {"data": dict(), "completions": list()}, *_]:
            tasks = convert(tasks, list[_Task], file, "a Label Studio export")
        case _:
            return []
    votes = [_votes(task, f"{file.name}, item {n}", context.notes) for n, task in enumerate(tasks, 1)]
    several = {question for task in votes for vote in task for question in vote if len(vote[question]) > 1}
    answers = [
        _answers(task, several, f"{file.name}, item {n}", context.notes) for n, task in enumerate(votes, 1)
    ]
    questions = dict.fromkeys(question for answer in answers for question in answer)
    if not questions and file.alone and context.shape and not context.row_by_row:
        raise InputError(
            f"{file.name} is a Label Studio export in which no whole text has a label. "
            "Only Choices and Taxonomy annotations can be read."
        )
    rows = []
    for task, answer in zip(tasks, answers, strict=True):
        cells = task.data | dict.fromkeys(questions) | answer
        if len(task.data) == 1 and not header_score(list(task.data), context.options):
            cells["text"] = next(iter(task.data.values()))
        if len(questions) == 1:
            cells["label"] = next(iter(answer.values()), None)
        rows.append(cells)
    return tables_by_split({file.split: rows}, file)


_Vote = dict[str, tuple[str, ...]]
"""One annotator's choices for each question."""


def _votes(task: _Task, place: str, notes: Notes) -> list[_Vote]:
    """The votes on a task that count: the ground truth, or else all that stand."""
    made = (*task.annotations, *task.completions)
    annotations = [item for item in made if item.stands]
    notes.count("Annotations that were cancelled or rejected, left out", place, len(made) - len(annotations))
    votes: list[_Vote] = []
    for annotation in [item for item in annotations if item.ground_truth] or annotations:
        votes.append({})
        for result in annotation.result or ():
            paths = [
                [x] if isinstance(x, str) else x for x in (*result.value.choices, *result.value.taxonomy)
            ]
            parents = [path[:end] for path in paths for end in range(len(path))]
            choices = tuple(sorted("/".join(path) for path in paths if path not in parents))
            if choices and result.value.start is None:
                votes[-1][result.from_name] = choices
    return votes


def _answers(votes: list[_Vote], several: set[str], place: str, notes: Notes) -> dict[str, list[str] | None]:
    """For each question, the choices of most annotators, or None for a tie.

    Where a question allows `several` choices, to choose nothing says that none applies.
    """
    tallies: dict[str, Counter[tuple[str, ...]]] = {}
    for vote in votes:
        for question, choices in (dict.fromkeys(sorted(several), ()) | vote).items():
            tallies.setdefault(question, Counter())[choices] += 1
    answers = {}
    for question, counts in tallies.items():
        (choices, most), *others = counts.most_common(2)
        tied = any(count == most for _, count in others)
        notes.count("Texts whose annotators are evenly divided, read as unlabelled", place, tied)
        answers[question] = None if tied else list(choices)
    return answers
