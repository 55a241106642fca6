"""What is in a corpus, and what in it would mislead a measurement."""

import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from tfdialog.data.keys import dialog_key, pair_key, words_of
from tfdialog.data.records import LABEL, LABEL_JOINER, NO_LABEL, Dialog, label_cell, ranked, split_labels
from tfdialog.data.tables.table import format_names

_CONFLICTS_SHOWN = 5
_MIN_CLASS_ROWS = 5
_MAX_IMBALANCE = 20


class SplitProfile(msgspec.Struct, frozen=True):
    """The counts of one split, and how much of it also stands in train.

    >>> from tfdialog.data.records import Turn
    >>> part = profile({"train": [Dialog((Turn("Hi there"),))] * 2}).splits["train"]
    >>> part.dialogs, part.duplicates, part.words["max"]
    (2, 1, 2.0)
    """

    dialogs: int
    turns: int
    words: dict[str, float]
    """The mean, median, p95 and max of a turn's length in words, counted at spaces."""
    labels: dict[str, dict[str, int]]
    unlabelled: dict[str, int]
    duplicates: int
    """Dialogs that repeat an earlier one, apart from case, spacing and punctuation."""
    conflicts: int
    """Texts that stand with more than one class."""
    conflict_examples: list[str]
    several_labels: int = 0
    """Texts that have more than one label."""
    no_label: int = 0
    """Texts to which no label applies. They are not unlabelled."""
    overlap: float = 0.0
    """The fraction of its texts, or of its pairs of a turn and the reply, that also stand in train."""
    near_overlap: float = 0.0
    """The same, apart from case, spacing and punctuation, as `pair_key` compares."""
    unknown_words: float = 0.0
    """The fraction of its running words that train lacks."""


class Profile(msgspec.Struct, frozen=True):
    """The counts of each split, and sentences that warn of duplicates, conflicts, overlap and small classes.

    >>> profile({})
    Profile(splits={}, warnings=[])
    """

    splits: dict[str, SplitProfile]
    warnings: list[str]


class _Hashes(NamedTuple):
    """What splits are compared by: hashes of their texts or reply pairs, and their words."""

    exact: np.ndarray
    near: np.ndarray
    words: Counter[str]


def profile(splits: Mapping[str, Iterable[Dialog]]) -> Profile:
    """Counts what is in each split, and compares the others with "train".

    It goes through each split once, and keeps hashes rather than texts.

    >>> from tfdialog.data.records import Turn
    >>> splits = {"train": [Dialog((Turn("Hi"),))], "test": [Dialog((Turn("hi!"),))]}
    >>> profile(splits).splits["test"].near_overlap
    1.0
    """
    measured = {name: _measure(dialogs) for name, dialogs in splits.items()}
    profiles = {name: part for name, (part, _) in measured.items()}
    for name, (part, hashes) in measured.items():
        if name != "train" and "train" in measured and part.dialogs:
            _, train = measured["train"]
            unknown = sum(count for word, count in hashes.words.items() if word not in train.words)
            profiles[name] = msgspec.structs.replace(
                part,
                overlap=float(np.isin(hashes.exact, train.exact).mean()),
                near_overlap=float(np.isin(hashes.near, train.near).mean()),
                unknown_words=unknown / max(hashes.words.total(), 1),
            )
    return Profile(profiles, _warnings(profiles))


def _measure(dialogs: Iterable[Dialog]) -> tuple[SplitProfile, _Hashes]:
    lengths, keys, pairs, single_texts = array("q"), array("q"), array("q"), array("q")
    labels: defaultdict[str, Counter[str]] = defaultdict(Counter)
    vocabulary, labelled = Counter[str](), Counter[str]()
    several_labels = no_label = 0
    classes: dict[int, str] = {}
    conflicts: dict[int, str] = {}
    for dialog in dialogs:
        keys.append(dialog_key(dialog))
        vocabulary.update(words_of(" ".join(turn.text for turn in dialog.turns)))
        for turn in dialog.turns:
            lengths.append(len(turn.text.split()))
            for name, value in turn.labels.items():
                labels[name].update(split_labels(value))
                labelled[name] += 1
                no_label += value == NO_LABEL
                several_labels += value != NO_LABEL and LABEL_JOINER in value
        for pair in itertools.pairwise(turn.text for turn in dialog.turns):
            pairs.extend((hash(pair), pair_key(*pair)))
        if len(dialog.turns) == 1:
            (turn,) = dialog.turns
            single_texts.extend((hash(turn.text), keys[-1]))
            if (label := turn.labels.get(LABEL)) and (first := classes.setdefault(keys[-1], label)) != label:
                conflicts.setdefault(
                    keys[-1], f"{turn.text[:80]!r} is {label_cell(first)} and {label_cell(label)}"
                )
    sizes = np.asarray(lengths or [0])
    median, p95 = np.percentile(sizes, [50, 95])
    words = {"mean": sizes.mean(), "median": median, "p95": p95, "max": sizes.max()}
    part = SplitProfile(
        dialogs=len(keys),
        turns=len(lengths),
        words={name: round(float(value), 1) for name, value in words.items()},
        labels={name: dict(ranked(labels[name])) for name in sorted(labels)},
        unlabelled={name: len(lengths) - labelled[name] for name in sorted(labels)},
        duplicates=len(keys) - len(np.unique(keys)),
        conflicts=len(conflicts),
        conflict_examples=list(conflicts.values())[:_CONFLICTS_SHOWN],
        several_labels=several_labels,
        no_label=no_label,
    )
    exact, near = np.asarray(pairs or single_texts).reshape(-1, 2).T
    return part, _Hashes(exact, near, vocabulary)


def _warnings(parts: dict[str, SplitProfile]) -> list[str]:
    warnings = []
    train = parts.get("train")
    for name, part in parts.items():
        unit, units = ("texts", "texts") if part.turns == part.dialogs else ("reply pairs", "dialogs")
        if part.near_overlap >= 0.02:
            warnings.append(
                f"{part.overlap:.0%} of the {unit} in {name} also stand in train "
                f"({part.near_overlap:.0%} apart from case and punctuation), which flatters results."
            )
        if part.duplicates > part.dialogs / 100:
            warnings.append(f"{name} repeats {part.duplicates:,} of its {part.dialogs:,} {units}.")
        if part.conflicts:
            example = part.conflict_examples[0]
            warnings.append(f"Texts with conflicting labels in {name}: {part.conflicts:,} ({example}).")
        for attribute, counts in part.labels.items():
            unseen = [value for value in counts if train and value not in train.labels.get(attribute, ())]
            if listed := format_names(unseen, 5):
                warnings.append(f"{name} has values of {attribute} that train lacks: {listed}.")
    if train and (counts := train.labels.get(LABEL, {})):
        if few := format_names([value for value, count in counts.items() if count < _MIN_CLASS_ROWS], 5):
            warnings.append(f"Classes with fewer than {_MIN_CLASS_ROWS} training rows: {few}.")
        (most, high), (least, low) = next(iter(counts.items())), next(reversed(counts.items()))
        if high > _MAX_IMBALANCE * low:
            warnings.append(
                f"The classes are unbalanced: {most!r} has {high:,} training rows, {least!r} {low:,}."
            )
    return warnings
