"""The Frames corpus of El Asri et al. (2017)."""

import msgspec

from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import ReadContext, Table
from tfdialog.errors import InputError


class _Act(msgspec.Struct):
    name: str


class _Labels(msgspec.Struct):
    acts: list[_Act]


class _Turn(msgspec.Struct):
    text: str
    author: str
    labels: _Labels


class _Dialog(msgspec.Struct):
    id: str
    turns: list[_Turn]


def is_frames(file: File) -> bool:
    return '"wizard_id"' in file.head and '"active_frame"' in file.head


def read_frames(file: File, context: ReadContext) -> list[Table]:
    """A turn with several acts takes the first, and a turn with none is unlabelled."""
    try:
        dialogs = msgspec.json.decode(file.document(), type=list[_Dialog])
    except msgspec.DecodeError as error:
        raise InputError(f"{file.name} is not in the form of Frames: {error}.") from None
    rows = []
    for number, dialog in enumerate(dialogs, 1):
        turns = []
        for turn in dialog.turns:
            acts = [act.name for act in turn.labels.acts]
            if len(set(acts)) > 1:
                context.notes.count("Turns with several acts, given the first", f"{file.name}, item {number}")
            turns.append({"text": turn.text, "speaker": turn.author, "act": acts[0] if acts else ""})
        rows.append((number, {"id": dialog.id, "turns": turns}))
    return [Table(file.name, ["id", "turns"], rows, file.split, "item")]
