"""Snips NLU's JSON datasets, and the files of its benchmark."""

from typing import Any

import msgspec

from tfdialog.data.formats.json_text import convert
from tfdialog.data.formats.nlu.examples import Chunk, examples_table, joined
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import ReadContext, Table


class _Utterance(msgspec.Struct):
    data: list[Chunk]


class _Intent(msgspec.Struct):
    utterances: list[_Utterance]


def read_snips(document: Any, file: File, context: ReadContext) -> list[Table] | None:
    if not isinstance(document, dict):
        return None
    match document, list(document.values())[:1]:
        case {"intents": dict(), "entities": _}, _:
            intents = convert(document["intents"], dict[str, _Intent], file, "a Snips dataset")
        case _, [[{"data": [{"text": _}, *_]} as first, *_]] if len(first) == 1:
            lists = convert(document, dict[str, list[_Utterance]], file, "the Snips benchmark")
            intents = {name: _Intent(utterances) for name, utterances in lists.items()}
        case _:
            return None
    return examples_table(
        file,
        ((joined(example.data), name) for name, intent in intents.items() for example in intent.utterances),
    )
