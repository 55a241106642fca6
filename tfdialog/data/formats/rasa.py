"""Rasa's NLU training data in YAML."""

import re
from collections.abc import Iterator

import yaml

from tfdialog.data.formats.json_text import MAX_DEPTH
from tfdialog.data.sources.files import MAX_LINE, File
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

# [Paris](city), [Paris]{"entity": "city"} and [Paris][{"entity": "city"}, ...]
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]*\)|\{[^{}]*\}|\[\{[^\[\]]*\])")
_MAX_VALUES = 1_000_000
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def read_rasa(file: File, context: ReadContext) -> list[Table]:
    """Works on nodes, not values: `yes` and `007` stay text, and each example knows its line."""
    text = file.document(MAX_LINE)
    try:
        _check(text, file.name)
        nlu = _fields(yaml.compose(text, _LOADER)).get("nlu")
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file.name}, line {mark.line + 1}" if mark else file.name
        raise InputError(
            f"{place}: not valid YAML ({getattr(error, 'problem', 'a control character')})."
        ) from None
    if isinstance(nlu, yaml.SequenceNode):
        return [Table(file.name, ["text", "label"], _examples(nlu, file.name, context), file.split)]
    if file.alone:
        raise InputError(f"{file.name} has no `nlu:` list. Of YAML, only Rasa's NLU data can be read.")
    context.notes.count("YAML files without an `nlu:` list, skipped", file.name)
    return []


def _check(text: str, name: str) -> None:
    depth = 0
    for count, event in enumerate(yaml.parse(text, _LOADER)):
        if count > _MAX_VALUES:
            raise InputError(f"{name} is over the limit of {_MAX_VALUES:,} YAML values. Use several files.")
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"{name} is nested deeper than the limit of {MAX_DEPTH} levels.")


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {name.value: value for name, value in pairs if isinstance(name, yaml.ScalarNode)}


def _examples(nlu: yaml.Node, name: str, context: ReadContext) -> Iterator[tuple[int, Cells]]:
    used: set[int] = set()
    for entry in nlu.value:
        fields, place = _fields(entry), f"{name}, line {entry.start_mark.line + 1}"
        intent, examples = fields.get("intent"), fields.get("examples")
        if intent is None:
            context.notes.count("Synonyms, regexes and lookup tables, skipped", place)
            continue
        if not isinstance(intent, yaml.ScalarNode) or not isinstance(
            examples, yaml.ScalarNode | yaml.SequenceNode
        ):
            raise InputError(f"{place}: an intent needs a name and a list of `examples`.")
        if id(examples) in used:  # aliases could multiply a small file without bound
            raise InputError(f"{place}: these examples are an alias of another intent's.")
        used.add(id(examples))
        for number, text in _texts(examples, name):
            yield number, {"text": _ENTITY.sub(r"\1", text).strip(), "label": intent.value}


def _texts(examples: yaml.Node, name: str) -> Iterator[tuple[int, str]]:
    if isinstance(examples, yaml.ScalarNode):
        for number, line in enumerate(examples.value.split("\n"), examples.start_mark.line + 2):
            if line.strip():
                if not line.lstrip().startswith("-"):
                    raise InputError(f"{name}, line {number}: an example begins with `- `.")
                yield number, line.lstrip()[1:]
        return
    for item in examples.value:
        text = _fields(item).get("text", item)
        if not isinstance(text, yaml.ScalarNode):
            raise InputError(f"{name}, line {item.start_mark.line + 1}: an example needs a `text`.")
        yield item.start_mark.line + 1, text.value
