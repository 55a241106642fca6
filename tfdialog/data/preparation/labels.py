"""Counting, folding and merging labels."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from tfdialog.data.records import Dialog, Turn, with_labels

OTHER = "other"


def ranked(counts: Mapping[str, int]) -> Counter[str]:
    """The most common first, and equals by name, so that the order of rows has no effect."""
    return Counter(dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))))


def label_values(dialogs: Iterable[Dialog]) -> dict[str, Counter[str]]:
    """How often each value of each attribute occurs, the most common first."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for dialog in dialogs:
        for turn in dialog.turns:
            for name, value in turn.labels.items():
                counts[name][value] += 1
    return {name: ranked(counts[name]) for name in sorted(counts)}


def fold_rare(counts: Mapping[str, int], *, min_count: int = 1, max_values: int = 0) -> dict[str, str]:
    """Maps each value to itself or, if it is too rare or not among the `max_values` commonest, to `other`."""
    common = [value for value, count in ranked(counts).items() if count >= min_count and value != OTHER]
    kept = set(common[: max_values or None])
    return {value: value if value in kept else OTHER for value in ranked(counts)}


def relabel(dialog: Dialog, mappings: Mapping[str, Mapping[str, str]]) -> Dialog:
    """Keeps the attributes in `mappings` and maps their values. A value not found becomes unlabelled."""

    def labels(turn: Turn) -> dict[str, str]:
        return {
            name: mappings[name][value]
            for name, value in turn.labels.items()
            if value in mappings.get(name, ())
        }

    return Dialog(tuple(with_labels(turn, labels(turn)) for turn in dialog.turns), dialog.id)


def merge_speakers(dialog: Dialog) -> Dialog:
    """Joins a speaker's consecutive turns. Each label comes from the last part that has it."""
    turns: list[Turn] = []
    for speaker, run in itertools.groupby(dialog.turns, lambda turn: turn.speaker):
        parts = list(run)
        if speaker:
            givers = {name: part for part in parts for name in part.labels}
            labels = {name: part.labels[name] for name, part in givers.items()}
            marks = {
                name: part.model_labelled[name]
                for name, part in givers.items()
                if name in part.model_labelled
            }
            parts = [Turn(" ".join(part.text for part in parts), labels, speaker, marks)]
        turns += parts
    return Dialog(tuple(turns), dialog.id)
