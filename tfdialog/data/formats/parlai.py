"""ParlAI's dialog format: `text:...`, `labels:...` and `episode_done:True`, separated by tabs."""

import re
from collections.abc import Iterator

from tfdialog.data.formats.plain import head_lines, numbered_lines
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

_FIELDS = re.compile(r"\s*+(?=.*\t(eval_)?labels:)(.*\t)?text:")
_ESCAPES = {"\\n": " ", "\\t": " ", "__PIPE__": "|"}


def is_parlai(file: File) -> bool:
    return any(map(_FIELDS.match, head_lines(file)[:10]))


def read_parlai(file: File, context: ReadContext) -> list[Table]:
    return [Table(file.name, ["dialog_id", "text", "reply"], _exchanges(file), file.split)]


def _exchanges(file: File) -> Iterator[tuple[int, Cells]]:
    """Of several right replies, which bars separate, the first is taken."""
    episode = 1
    for number, line in numbered_lines(file):
        if not line.strip():
            continue
        pairs = [field.partition(":") for field in line.strip().split("\t")]
        if not all(colon for _, colon, _ in pairs):
            raise InputError(f"{file.name}, line {number}: ParlAI's fields are written `name:value`.")
        fields = {name: value for name, _, value in pairs}
        text, reply = (
            fields.get("text", ""),
            fields.get("labels", fields.get("eval_labels", "")).split("|")[0],
        )
        for written, meant in _ESCAPES.items():
            text, reply = text.replace(written, meant), reply.replace(written, meant)
        yield number, {"dialog_id": str(episode), "text": text, "reply": reply}
        episode += fields.get("episode_done", "").strip().lower() in ("true", "1")
