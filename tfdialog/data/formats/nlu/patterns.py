"""`intents.json`: a list of intents, each with its `tag`, its `patterns` and its `responses`."""

import itertools
from typing import Any

from tfdialog.data.formats.json_text import convert
from tfdialog.data.formats.nlu.examples import examples_table
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

# Tutorials, and IBM Watson's export, differ in these keys.
_NAME_KEYS = ("tag", "intent", "name", "label", "tags")
_EXAMPLE_KEYS = ("patterns", "pattern", "examples", "text", "utterances", "samples", "questions", "input")
_RESPONSE_KEYS = ("responses", "response", "answers", "answer")


def read_patterns(document: Any, file: File, context: ReadContext) -> list[Table] | None:
    """For a chat model, patterns and responses are paired in turn until each has been used."""
    match document:
        case {"intents": [dict() as first, *_] as items} if any(
            isinstance(first.get(key), list) for key in _EXAMPLE_KEYS
        ):
            pass
        case [{"patterns": list()}, *_] as items:
            pass
        case {"data": [{"patterns": list()}, *_] as items}:
            pass
        case _:
            return None
    intents = convert(items, list[Cells], file, "a list of intents")
    names = [_first_value(intent, _NAME_KEYS) for intent in intents]
    if None in names:
        raise InputError(f'{file.name}, intent {names.index(None) + 1}: it needs a name, under "tag".')
    patterns = [_texts(intent, _EXAMPLE_KEYS) for intent in intents]
    if context.shape != "dialogs":
        return examples_table(
            file, ((text, name) for name, texts in zip(names, patterns, strict=True) for text in texts)
        )
    rows = []
    for name, texts, intent in zip(names, patterns, intents, strict=True):
        replies = _texts(intent, _RESPONSE_KEYS) or [""]
        pairs = zip(itertools.cycle(texts), itertools.cycle(replies))
        for text, reply in itertools.islice(pairs, max(len(texts), len(replies))):
            rows.append({"text": text, "reply": reply, "label": name})
    return [Table(file.name, ["text", "reply", "label"], enumerate(rows, 1), file.split, "pair")]


def _first_value(intent: Cells, keys: tuple[str, ...]) -> Any:
    return next((intent[key] for key in keys if intent.get(key)), None)


def _texts(intent: Cells, keys: tuple[str, ...]) -> list[Any]:
    found = _first_value(intent, keys) or []
    items = found if isinstance(found, list) else [found]
    return [item.get("text") if isinstance(item, dict) else item for item in items]
