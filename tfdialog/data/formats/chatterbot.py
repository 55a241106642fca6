"""ChatterBot's corpus files: YAML with a list of conversations, each a list of texts."""

from collections.abc import Iterator

import yaml

from tfdialog.data.formats.yaml_text import Document, line_of, list_items
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, Table
from tfdialog.errors import InputError


def read_chatterbot(document: Document, file: File) -> list[Table]:
    if not (conversations := list_items(document, "conversations")):
        return []
    return [Table(file.name, ["turns"], _dialogs(conversations, file), file.strict_split)]


def _dialogs(conversations: list[yaml.Node], file: File) -> Iterator[tuple[int, Cells]]:
    seen: set[int] = set()
    for conversation in conversations:
        turns = conversation.value if isinstance(conversation, yaml.SequenceNode) else [conversation]
        for turn in turns:
            if (
                not isinstance(turn, yaml.ScalarNode) or id(turn) in seen
            ):  # an alias could repeat without bound
                raise InputError(
                    f"{file.name}, line {line_of(turn)}: a turn must be a plain text. "
                    "If it has a colon, put it in quotes."
                )
            seen.add(id(turn))
        yield line_of(conversation), {"turns": [turn.value for turn in turns]}
