"""ConvoKit corpora, whose utterances form reply trees."""

from collections.abc import Iterator

from tfdialog.data.formats.json_text import json_lines
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, ReadContext, Table, as_text
from tfdialog.errors import InputError

_COLUMNS = ["id", "turns"]


def read_convokit(files: list[File], context: ReadContext) -> list[Table]:
    return [
        Table(file.name, _COLUMNS, _dialogs(file, context), file.split)
        for file in files
        if file.path.name == "utterances.jsonl" and ('"reply-to"' in file.head or '"reply_to"' in file.head)
    ]


def _dialogs(file: File, context: ReadContext) -> Iterator[tuple[int, Cells]]:
    """Each path from a root to a leaf is a dialog. The paths of a tree share the root's id."""
    turns: dict[str, tuple[int, Cells]] = {}
    parents: dict[str, str] = {}
    chosen = bool(context.options.roles().keys() & {"attribute", "label"} or context.options.where)
    for number, item in json_lines(file):
        if not isinstance(item, dict) or "id" not in item or as_text(item["id"]) in turns:
            raise InputError(f"{file.name}, line {number}: a ConvoKit utterance needs an id of its own.")
        meta = item["meta"] if isinstance(item.get("meta"), dict) else {}
        turn = {
            **(meta if chosen else {}),
            "text": item.get("text"),
            "speaker": item.get("speaker", item.get("user")),
        }
        if "majority_type" in meta:  # the discourse act of the Reddit corpus
            turn["act"] = meta["majority_type"]
        turns[as_text(item["id"])] = number, turn
        parents[as_text(item["id"])] = as_text(item.get("reply-to", item.get("reply_to")))
    answered = set(parents.values())
    reached: set[str] = set()
    for leaf in (name for name in turns if name not in answered):
        path: dict[str, None] = {}
        name = leaf
        while name in turns and name not in path:
            path[name] = None
            name = parents[name]
        if name in path:
            break
        reached.update(path)
        yield (
            turns[leaf][0],
            {"id": next(reversed(path)), "turns": [turns[name][1] for name in reversed(path)]},
        )
    if circular := [number for name, (number, _) in turns.items() if name not in reached]:
        raise InputError(f"{file.name}, line {circular[0]}: the chain of replies runs in a circle.")
