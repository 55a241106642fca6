"""Rasa's projects and its NLU data in YAML or Markdown, and the other YAML format, ChatterBot's."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

import yaml
from yaml import ScalarNode, SequenceNode

from tfdialog.data.files import MAX_LINE, File
from tfdialog.data.tables.table import MAX_DEPTH, Cells, Notes, NumberedRows, ReadContext, Table, format_names
from tfdialog.errors import InputError

_OTHER_SECTIONS = "Synonyms, regexes and lookup tables, skipped"
_PROJECT_ENTRY = re.compile(r"domain|actions(\.py)?|(domain|config|endpoints|credentials)\.yml")
# [Paris](city), [Paris]{"entity": "city"} and [Paris][{"entity": "city"}, ...]
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]*\)|\{[^{}]*\}|\[\{[^\[\]]*\])")
_SECTION = re.compile(r"\s*##\s*(intent|synonym|regex|lookup)\s*:(.+)")
_EXAMPLE = re.compile(r"\s*[-*+](.*)")
_COMMENT = re.compile(r"<!--.*?(-->|\Z)", re.DOTALL)
_MAX_VALUES = 1_000_000
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def rasa_project_files(files: list[File]) -> list[File]:
    """All NLU data under `data/`, which Rasa trains on, and under `tests/`. Only a project has any."""
    roots = {
        PurePosixPath(*file.path.parts[:index])
        for file in files
        for index, part in enumerate(file.path.parts)
        if _PROJECT_ENTRY.fullmatch(part)
    }
    found = []
    for folder, split in (("data", "train"), ("tests", "test")):
        for file in files:
            if any(file.path.is_relative_to(root / folder) for root in roots) and _is_nlu(file):
                # Its own name is a topic's, so it is given a place that says its split.
                place = PurePosixPath(file.strict_split or split, f"nlu{file.suffix}")
                found.append(replace(file, path=place))
        if not found:
            break
    return found


def _is_nlu(file: File) -> bool:
    if file.suffix in (".yml", ".yaml"):
        return any(re.match(r"""["']?nlu["']?\s*:""", line) for line in file.lines())
    if file.suffix == ".json":
        return '"rasa_nlu_data"' in file.head
    return is_rasa_markdown(file)


def is_rasa_markdown(file: File) -> bool:
    return file.suffix == ".md" and _has_sections(file)


def _has_sections(file: File) -> bool:
    return any(map(_SECTION.match, file.head.splitlines()))


def read_rasa_markdown(file: File, context: ReadContext) -> list[Table]:
    """The format in which Rasa kept NLU data before version 2."""
    if not _has_sections(file):
        return []
    text = re.sub(r"\r\n?", "\n", file.document(MAX_LINE))
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    rows, intent = [], None
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip().startswith("##"):
            section = _SECTION.match(line)
            intent = section[2] if section and section[1] == "intent" else None
            context.notes.count(_OTHER_SECTIONS, file.place(number), intent is None)
        elif intent and (example := _EXAMPLE.match(line)):
            rows.append((number, _example(example[1], intent)))
    return [file.table(["text", "label"], rows)]


def _example(text: str, intent: str) -> Cells:
    return {"text": _ENTITY.sub(r"\1", text).strip(), "label": intent}


def read_yaml(file: File, context: ReadContext) -> list[Table]:
    pairs = _top_level(file)
    if entries := _list_items(pairs, "nlu"):
        return [file.table(["text", "label"], _examples(entries, file, context.notes))]
    if conversations := _list_items(pairs, "conversations"):
        return [Table(file.name, ["turns"], _chatterbot_dialogs(conversations, file), file.strict_split)]
    if file.alone:
        keys = f"the keys {format_names(list(dict(pairs)))}" if pairs else "no keys"
        raise InputError(
            f"{file.name} has {keys}. Of YAML, only Rasa's `nlu:` list and ChatterBot's `conversations:` "
            "list can be read. Convert it to a CSV or JSON table."
        )
    context.notes.count("YAML files without an `nlu:` or `conversations:` list, skipped", file.name)
    return []


def _examples(entries: list[yaml.Node], file: File, notes: Notes) -> NumberedRows:
    seen: set[int] = set()
    for entry in entries:
        fields, place = dict(_pairs(entry)), file.place(_line(entry))
        intent, examples = fields.get("intent"), fields.get("examples")
        if intent is None:
            notes.count(_OTHER_SECTIONS, place)
            continue
        if not (isinstance(intent, ScalarNode) and isinstance(examples, ScalarNode | SequenceNode)):
            raise InputError(f"{place}: an intent needs a name and a list of `examples`.")
        if id(examples) in seen:  # aliases could multiply a small file without bound
            raise InputError(f"{place}: these examples are an alias of another intent's.")
        seen.add(id(examples))
        yield from ((number, _example(text, intent.value)) for number, text in _texts(examples, file))


def _texts(examples: yaml.Node, file: File) -> Iterator[tuple[int, str]]:
    """`examples` is a block of text that looks like a list, or a list. In a block, YAML keeps comments."""
    if isinstance(examples, ScalarNode):
        for number, line in enumerate(map(str.strip, examples.value.split("\n")), _line(examples) + 1):
            if line.startswith("-"):
                yield number, line[1:]
            elif line and not line.startswith("#"):
                raise InputError(f"{file.place(number)}: an example begins with `- `.")
        return
    for item in examples.value:
        if not isinstance(text := dict(_pairs(item)).get("text", item), ScalarNode):
            raise InputError(f"{file.place(_line(item))}: an example needs a `text`.")
        yield _line(item), text.value


def _chatterbot_dialogs(conversations: list[yaml.Node], file: File) -> NumberedRows:
    seen: set[int] = set()
    for conversation in conversations:
        turns = conversation.value if isinstance(conversation, SequenceNode) else [conversation]
        for turn in turns:
            if not isinstance(turn, ScalarNode) or id(turn) in seen:  # an alias could repeat without bound
                advice = "a turn must be a plain text. If it has a colon, put it in quotes"
                raise InputError(f"{file.place(_line(turn))}: {advice}.")
            seen.add(id(turn))
        yield _line(conversation), {"turns": [turn.value for turn in turns]}


def _top_level(file: File) -> list[tuple[str, yaml.Node]]:
    """A file's keys, which repeat where files were joined, with their values.

    The values stay nodes, so that `yes` and `007` stay text and each knows its line.
    """
    text = file.document(MAX_LINE)
    try:
        _check_limits(text, file.name)
        return [pair for root in yaml.compose_all(text, _LOADER) for pair in _pairs(root)]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = file.place(mark.line + 1) if mark else file.name
        problem = getattr(error, "problem", "a control character")
        raise InputError(f"{place}: not valid YAML ({problem}).") from None


def _list_items(pairs: list[tuple[str, yaml.Node]], key: str) -> list[yaml.Node]:
    """The items of the list under `key`, if there is one."""
    lists = dict.fromkeys(node for name, node in pairs if name == key and isinstance(node, SequenceNode))
    return [item for node in lists for item in node.value]


def _pairs(node: yaml.Node) -> list[tuple[str, yaml.Node]]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return [(name.value, value) for name, value in pairs if isinstance(name, ScalarNode)]


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def _check_limits(text: str, name: str) -> None:
    depth = 0
    for count, event in enumerate(yaml.parse(text, _LOADER)):
        if count > _MAX_VALUES:
            raise InputError(f"{name} is over the limit of {_MAX_VALUES:,} YAML values. Use several files.")
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"{name} is nested deeper than the limit of {MAX_DEPTH} levels.")
