"""ConvoKit corpora, whose utterances name their conversation and the utterance that they answer.

They are read as threads, or as whole conversations where `reply-to` is null. Reddit's `majority_type` is
`act`.
"""

import re
from collections.abc import Iterator
from functools import partial

from tfdialog.data.formats.json_rows import items_table
from tfdialog.data.formats.json_text import json_lines
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError


def read_convokit(files: list[File], context: ReadContext) -> list[Table]:
    return [
        items_table(file.name, partial(_utterances, file, context), file.split, "line")
        for file in files
        if file.path.name == "utterances.jsonl" and re.match(r'\s*\{.*"reply[-_]to"', file.head, re.DOTALL)
    ]


def _utterances(file: File, context: ReadContext) -> Iterator[tuple[int, Cells]]:
    """`meta` holds much that is no attribute, so its keys count only if the user names a column."""
    named = context.options.named_columns()
    for number, item in json_lines(file):
        if not isinstance(item, dict) or "id" not in item:
            raise InputError(f"{file.name}, line {number}: a ConvoKit utterance needs an id.")
        meta = item["meta"] if isinstance(item.get("meta"), dict) else {}
        cells = {name: value for name, value in (item | meta).items() if name.lower() in named}
        cells |= {
            "id": item["id"],
            "parent_id": item.get("reply-to", item.get("reply_to")),
            "text": item.get("text"),
            "speaker": item.get("speaker", item.get("user")),
        }
        if conversation := item.get("conversation_id", item.get("root")):
            cells["dialog_id"] = conversation
        if "majority_type" in meta:  # the discourse act of the Reddit corpus
            cells["act"] = meta["majority_type"]
        yield number, cells
