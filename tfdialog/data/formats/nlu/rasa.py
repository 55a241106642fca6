"""Rasa's NLU training data in YAML."""

import re
from collections.abc import Iterator

import yaml

from tfdialog.data.formats.yaml_text import Document, fields_of, line_of, list_items
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

OTHER_SECTIONS = "Synonyms, regexes and lookup tables, skipped"

# [Paris](city), [Paris]{"entity": "city"} and [Paris][{"entity": "city"}, ...]
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]*\)|\{[^{}]*\}|\[\{[^\[\]]*\])")


def read_rasa_yaml(document: Document, file: File, context: ReadContext) -> list[Table]:
    if not (entries := list_items(document, "nlu")):
        return []
    return [Table(file.name, ["text", "label"], _examples(entries, file.name, context), file.split)]


def without_entities(text: str) -> str:
    return _ENTITY.sub(r"\1", text).strip()


def _examples(entries: list[yaml.Node], name: str, context: ReadContext) -> Iterator[tuple[int, Cells]]:
    seen: set[int] = set()
    for entry in entries:
        fields, place = fields_of(entry), f"{name}, line {line_of(entry)}"
        intent, examples = fields.get("intent"), fields.get("examples")
        if intent is None:
            context.notes.count(OTHER_SECTIONS, place)
            continue
        if not isinstance(intent, yaml.ScalarNode) or not isinstance(
            examples, yaml.ScalarNode | yaml.SequenceNode
        ):
            raise InputError(f"{place}: an intent needs a name and a list of `examples`.")
        if id(examples) in seen:  # aliases could multiply a small file without bound
            raise InputError(f"{place}: these examples are an alias of another intent's.")
        seen.add(id(examples))
        for number, text in _texts(examples, name):
            yield number, {"text": without_entities(text), "label": intent.value}


def _texts(examples: yaml.Node, name: str) -> Iterator[tuple[int, str]]:
    """`examples` is a block of text that looks like a list, or a list. In a block, YAML keeps comments."""
    if isinstance(examples, yaml.ScalarNode):
        for number, line in enumerate(map(str.strip, examples.value.split("\n")), line_of(examples) + 1):
            if line.startswith("-"):
                yield number, line[1:]
            elif line and not line.startswith("#"):
                raise InputError(f"{name}, line {number}: an example begins with `- `.")
        return
    for item in examples.value:
        text = fields_of(item).get("text", item)
        if not isinstance(text, yaml.ScalarNode):
            raise InputError(f"{name}, line {line_of(item)}: an example needs a `text`.")
        yield line_of(item), text.value
