"""What the formats of bot frameworks share."""

from collections.abc import Iterable

import msgspec

from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Table


class Chunk(msgspec.Struct):
    """A piece of an example. Snips and Dialogflow cut each example at its entities."""

    text: str = ""


def joined(chunks: list[Chunk]) -> str:
    return "".join(chunk.text for chunk in chunks)


def examples_table(file: File, examples: Iterable[tuple[str, str]]) -> list[Table]:
    """A table of (text, intent) pairs."""
    rows = ({"text": text, "label": intent} for text, intent in examples)
    return [Table(file.name, ["text", "label"], enumerate(rows, 1), file.split, "example")]
