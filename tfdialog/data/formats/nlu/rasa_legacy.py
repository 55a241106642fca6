"""The JSON and Markdown in which Rasa kept NLU data before version 2."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from tfdialog.data.formats.json_text import convert
from tfdialog.data.formats.nlu.examples import examples_table
from tfdialog.data.formats.nlu.rasa import OTHER_SECTIONS, without_entities
from tfdialog.data.sources.files import MAX_LINE, File
from tfdialog.data.tables.table import Cells, ReadContext, Table

_SECTION = re.compile(r"\s*##\s*(intent|synonym|regex|lookup)\s*:(.+)")
_EXAMPLE = re.compile(r"\s*[-*+](.*)")
_COMMENT = re.compile(r"<!--.*?(-->|\Z)", re.DOTALL)


class _Example(msgspec.Struct):
    text: str
    intent: str | None = None


class _Data(msgspec.Struct):
    common_examples: list[_Example] = []
    intent_examples: list[_Example] = []


def read_rasa_json(document: Any, file: File, context: ReadContext) -> list[Table] | None:
    if not isinstance(document, dict) or "rasa_nlu_data" not in document:
        return None
    data = convert(document["rasa_nlu_data"], _Data, file, "Rasa's NLU data")
    examples = (*data.common_examples, *data.intent_examples)
    return examples_table(file, ((example.text, example.intent or "") for example in examples))


def is_rasa_markdown(file: File) -> bool:
    return any(map(_SECTION.match, file.head.splitlines()))


def read_rasa_markdown(file: File, context: ReadContext) -> list[Table]:
    return [Table(file.name, ["text", "label"], _examples(file, context), file.split)]


def _examples(file: File, context: ReadContext) -> Iterator[tuple[int, Cells]]:
    text = re.sub(r"\r\n?", "\n", file.document(MAX_LINE))
    intent = None
    for number, line in enumerate(
        _COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text).split("\n"), 1
    ):
        if line.lstrip().startswith("##"):
            section = _SECTION.match(line)
            intent = section[2] if section and section[1] == "intent" else None
            context.notes.count(OTHER_SECTIONS, f"{file.name}, line {number}", intent is None)
        elif intent and (example := _EXAMPLE.match(line)):
            yield number, {"text": without_entities(example[1]), "label": intent}
