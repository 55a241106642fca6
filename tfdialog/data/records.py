"""The one record type behind every command."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

LABEL = "label"
"""The key of a classification row's class in `Turn.labels`."""


RATING = "rating"
"""The label that holds a score for the whole dialog, as a decimal number."""

MODEL_LABELLED = "model_labelled"
"""The key or column that holds `Turn.model_labelled` in a file."""

Shape = Literal["texts", "dialogs"]


class Turn(msgspec.Struct, frozen=True, omit_defaults=True):
    """One message. An attribute that is missing from `labels` is unlabelled."""

    text: str
    labels: Mapping[str, str] = {}
    speaker: str = ""
    model_labelled: Mapping[str, float] = {}
    """The confidence of each of `labels` that a model gave."""


class Dialog(msgspec.Struct, frozen=True, omit_defaults=True):
    """Turns in order. A classification row is a dialog of one turn."""

    turns: tuple[Turn, ...]
    id: str = ""


def with_labels(turn: Turn, labels: Mapping[str, str]) -> Turn:
    """`turn` with other labels. Those that stay keep their mark as a model's."""
    marks = {name: mark for name, mark in turn.model_labelled.items() if name in labels}
    return Turn(turn.text, labels, turn.speaker, marks)


def dialog_json(dialog: Dialog) -> dict[str, Any]:
    """A dialog as users write it, with each turn's attributes beside its text."""
    turns = [
        {"text": turn.text, **({"speaker": turn.speaker} if turn.speaker else {}), **turn.labels}
        | ({MODEL_LABELLED: dict(turn.model_labelled)} if turn.model_labelled else {})
        for turn in dialog.turns
    ]
    return {"id": dialog.id, "turns": turns}
