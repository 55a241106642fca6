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

MAX_TURNS = 20
"""A conversation that runs on without an end, such as a film or a chat, is cut into dialogs this long."""

Shape = Literal["texts", "dialogs"]


class Turn(msgspec.Struct, frozen=True, omit_defaults=True):
    """One message.

    Args:
        text: What was said.
        labels: The value of each attribute. One that is missing is unlabelled.
        speaker: Who said it, or "".
        model_labelled: The confidence of each of `labels` that a model gave.

    >>> Turn("Tea?", {"act": "question"}).labels["act"]
    'question'
    """

    text: str
    labels: Mapping[str, str] = {}
    speaker: str = ""
    model_labelled: Mapping[str, float] = {}


class Dialog(msgspec.Struct, frozen=True, omit_defaults=True):
    """Turns in order. A classification row is a dialog of one turn.

    Args:
        turns: The turns.
        id: Its name in the source, or "". The branches of one thread share it.

    >>> len(Dialog((Turn("Tea?"), Turn("Yes."))).turns)
    2
    """

    turns: tuple[Turn, ...]
    id: str = ""


def with_labels(turn: Turn, labels: Mapping[str, str]) -> Turn:
    """`turn` with other labels. Those that stay keep the confidence that a model gave them."""
    confidences = {name: value for name, value in turn.model_labelled.items() if name in labels}
    return Turn(turn.text, labels, turn.speaker, confidences)


def dialog_json(dialog: Dialog) -> dict[str, Any]:
    """Spells a dialog as users write it.

    Args:
        dialog: The dialog.

    Returns:
        Its id and turns, with each turn's attributes beside its text.

    >>> dialog_json(Dialog((Turn("Tea?", {"act": "question"}),), "7"))
    {'id': '7', 'turns': [{'text': 'Tea?', 'act': 'question'}]}
    """
    turns = [
        {"text": turn.text, **({"speaker": turn.speaker} if turn.speaker else {}), **turn.labels}
        | ({MODEL_LABELLED: dict(turn.model_labelled)} if turn.model_labelled else {})
        for turn in dialog.turns
    ]
    return {"id": dialog.id, "turns": turns}
