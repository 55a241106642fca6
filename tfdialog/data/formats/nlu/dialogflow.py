"""A Dialogflow agent as ES or CX exports it in JSON, or one intent of it.

Fallback intents are skipped.
"""

import re
from typing import Any

import msgspec

from tfdialog.data.formats.json_text import convert, parse_json
from tfdialog.data.formats.nlu.examples import Chunk, examples_table, joined
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import ReadContext, Table

_ES_PHRASES = re.compile(r"(?P<intent>.+)_usersays_(?P<language>[\w-]+)\.(?i:json)")
_CX_PHRASES = re.compile(r"(?P<folder>(.*/)?(?P<name>[^/]+))/trainingPhrases/(?P<language>[\w-]+)\.(?i:json)")
_CX_NEGATIVE_INTENT = "Default Negative Intent"
_FORMAT = "a Dialogflow export"


class _Phrase(msgspec.Struct):
    data: list[Chunk] = []
    parts: list[Chunk] = []


class _Intent(msgspec.Struct, rename="camel"):
    """An intent's own file. Its name can differ from the file's, and older exports hold its phrases too."""

    name: str = ""
    display_name: str = ""
    fallback_intent: bool = False
    is_fallback: bool = False
    user_says: list[_Phrase] = []
    training_phrases: list[_Phrase] = []


def read_dialogflow(files: list[File], context: ReadContext) -> list[Table]:
    """A table for each intent and language. The column `language` lets --where choose one."""
    by_path = {str(file.path): file for file in files}
    tables = []
    for path, file in by_path.items():
        if found := _ES_PHRASES.fullmatch(path):
            own_path, phrases = f"{found['intent']}.json", _parsed(file, list[_Phrase])
        elif found := _CX_PHRASES.fullmatch(path):
            own_path, phrases = (
                f"{found['folder']}/{found['name']}.json",
                _parsed(file, _Intent).training_phrases,
            )
        else:
            continue
        intent = _parsed(by_path[own_path], _Intent) if own_path in by_path else _Intent()
        name = intent.display_name or intent.name or own_path.rpartition("/")[2].removesuffix(".json")
        if intent.fallback_intent or intent.is_fallback or name == _CX_NEGATIVE_INTENT:
            context.notes.count("Phrases of fallback intents, skipped", file.name, len(phrases))
            continue
        rows = [
            {"text": joined(phrase.data or phrase.parts), "label": name, "language": found["language"]}
            for phrase in phrases
        ]
        tables.append(Table(file.name, ["text", "label", "language"], enumerate(rows, 1), unit="phrase"))
    return tables or [table for file in files if _has_phrases(file) for table in _own_phrases(file)]


def _has_phrases(file: File) -> bool:
    return file.suffix == ".json" and bool(re.search(r'"userSays"\s*:\s*\[\s*\{', file.head))


def _own_phrases(file: File) -> list[Table]:
    intent = _parsed(file, _Intent)
    (table,) = examples_table(file, ((joined(phrase.data), intent.name) for phrase in intent.user_says))
    table.split = ""
    return [table]


def _parsed(file: File, form: Any) -> Any:
    return convert(parse_json(file.document(), file.name), form, file, _FORMAT)
