"""Dialogs and their turns, the records behind every command, and the changes made to their labels."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import msgspec

LABEL = "label"
"""The key of a classification row's class in `Turn.labels`."""

LABEL_JOINER = "\x1f"
"""What stands between a text's labels, where it has several. It is white space, so no label holds it."""

NO_LABEL = LABEL_JOINER
"""The value of a text to which no label applies. A text that lacks a value is unlabelled instead."""

RATING = "rating"
"""The label that holds a score for the whole dialog, as a decimal number."""

MEANING = "meaning"
"""The attribute that is computed from a turn's sentence vector."""

MODEL_LABELLED = "model_labelled"
"""The key or column that holds `Turn.model_labelled` in a file."""

OTHER = "other"
"""The value that stands for all the rare values of a label."""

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

    def with_labels(self, labels: Mapping[str, str]) -> "Turn":
        """This turn with other labels. Those that stay keep the confidence that a model gave them."""
        confidences = {name: value for name, value in self.model_labelled.items() if name in labels}
        return Turn(self.text, labels, self.speaker, confidences)


class Dialog(msgspec.Struct, frozen=True, omit_defaults=True):
    """Turns in order. A classification row is a dialog of one turn.

    `id` is its name in the source, or "". The branches of one thread share it.

    >>> len(Dialog((Turn("Tea?"), Turn("Yes."))).turns)
    2
    """

    turns: tuple[Turn, ...]
    id: str = ""


def join_labels(names: Iterable[str]) -> str:
    """The one value that stands for a text's labels. A single label stands for itself.

    >>> [split_labels(join_labels(names)) for names in (["tea", "milk"], ["tea"], [])]
    [['milk', 'tea'], ['tea'], []]
    """
    return LABEL_JOINER.join(sorted(set(names) - {""})) or NO_LABEL


def split_labels(value: str) -> list[str]:
    """The labels that a value of `join_labels` stands for.

    >>> split_labels("tea"), split_labels(NO_LABEL)
    (['tea'], [])
    """
    return [name for name in value.split(LABEL_JOINER) if name]


def label_cell(value: str) -> str | list[str]:
    """A value as users write it: a label, or a list of several or none.

    >>> label_cell("tea"), label_cell(NO_LABEL)
    ('tea', [])
    """
    return split_labels(value) if LABEL_JOINER in value else value


def dialog_json(dialog: Dialog) -> dict[str, Any]:
    """A dialog as users write it: its id and its turns, with each turn's attributes beside its text.

    >>> dialog_json(Dialog((Turn("Tea?", {"act": "question"}),), "7"))
    {'id': '7', 'turns': [{'text': 'Tea?', 'act': 'question'}]}
    """
    turns = [
        {"text": turn.text, **({"speaker": turn.speaker} if turn.speaker else {})}
        | {name: label_cell(value) for name, value in turn.labels.items()}
        | ({MODEL_LABELLED: dict(turn.model_labelled)} if turn.model_labelled else {})
        for turn in dialog.turns
    ]
    return {"id": dialog.id, "turns": turns}


def ranked(counts: Mapping[str, int]) -> Counter[str]:
    """The counts from the highest down, with ties by name so that the order of rows has no effect."""
    return Counter(dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))))


def fold_rare(counts: Mapping[str, int], *, min_count: int = 1, max_values: int = 0) -> dict[str, str]:
    """What each value of a label becomes: itself, or `other` if it is rare.

    A value is rare if it occurs less than `min_count` times, or is not among the `max_values` commonest.
    A `max_values` of 0 sets no limit.

    >>> fold_rare({"joy": 9, "awe": 1}, min_count=2)
    {'joy': 'joy', 'awe': 'other'}
    """
    common = [value for value, count in ranked(counts).items() if count >= min_count and value != OTHER]
    kept = set(common[: max_values or None])
    return {value: value if value in kept else OTHER for value in ranked(counts)}


def merge_speakers(dialog: Dialog) -> Dialog:
    """Joins a named speaker's consecutive turns. Each label comes from the last of them that has it.

    >>> merge_speakers(Dialog((Turn("Hi.", speaker="A"), Turn("Tea?", speaker="A")))).turns[0].text
    'Hi. Tea?'
    """
    turns: list[Turn] = []
    for turn in dialog.turns:
        if turns and turn.speaker and turn.speaker == turns[-1].speaker:
            earlier = turns.pop()
            kept = {name: value for name, value in earlier.model_labelled.items() if name not in turn.labels}
            labels, confidences = {**earlier.labels, **turn.labels}, {**kept, **turn.model_labelled}
            turn = Turn(f"{earlier.text} {turn.text}", labels, turn.speaker, confidences)
        turns.append(turn)
    return Dialog(tuple(turns), dialog.id)
