"""Ranking, folding and merging labels."""

import itertools
from collections import Counter
from collections.abc import Mapping

from tfdialog.data.records import Dialog, Turn, with_labels

OTHER = "other"


def ranked(counts: Mapping[str, int]) -> Counter[str]:
    """The most common first, and equals by name, so that the order of rows has no effect."""
    return Counter(dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))))


def fold_rare(counts: Mapping[str, int], *, min_count: int = 1, max_values: int = 0) -> dict[str, str]:
    """Chooses which values of a label become `other`.

    Args:
        counts: How often each value occurs.
        min_count: A value that occurs less often is folded.
        max_values: Only this many of the commonest are kept; 0 is all.

    Returns:
        What each value becomes.

    >>> fold_rare({"joy": 9, "awe": 1}, min_count=2)
    {'joy': 'joy', 'awe': 'other'}
    """
    common = [value for value, count in ranked(counts).items() if count >= min_count and value != OTHER]
    kept = set(common[: max_values or None])
    return {value: value if value in kept else OTHER for value in ranked(counts)}


def relabel(dialog: Dialog, mappings: Mapping[str, Mapping[str, str]]) -> Dialog:
    """Renames the values of a dialog's labels.

    Args:
        dialog: The dialog.
        mappings: For each label to keep, what each value becomes. Any other value becomes unlabelled.

    Returns:
        A new dialog.

    >>> dialog = Dialog((Turn("Wow", {"emotion": "awe", "act": "inform"}),))
    >>> relabel(dialog, {"emotion": {"awe": "other"}}).turns[0].labels
    {'emotion': 'other'}
    """

    def labels(turn: Turn) -> dict[str, str]:
        return {
            name: mappings[name][value]
            for name, value in turn.labels.items()
            if value in mappings.get(name, ())
        }

    return Dialog(tuple(with_labels(turn, labels(turn)) for turn in dialog.turns), dialog.id)


def merge_speakers(dialog: Dialog) -> Dialog:
    """Joins a speaker's consecutive turns. Each label comes from the last of them that has it.

    Args:
        dialog: The dialog. Turns without a speaker are never joined.

    Returns:
        A new dialog.

    >>> merge_speakers(Dialog((Turn("Hi.", speaker="A"), Turn("Tea?", speaker="A")))).turns[0].text
    'Hi. Tea?'
    """
    turns: list[Turn] = []
    for speaker, run in itertools.groupby(dialog.turns, lambda turn: turn.speaker):
        parts = list(run)
        if speaker:
            source_of = {name: part for part in parts for name in part.labels}
            labels = {name: part.labels[name] for name, part in source_of.items()}
            confidences = {
                name: part.model_labelled[name]
                for name, part in source_of.items()
                if name in part.model_labelled
            }
            parts = [Turn(" ".join(part.text for part in parts), labels, speaker, confidences)]
        turns += parts
    return Dialog(tuple(turns), dialog.id)
