"""A classifier's labels, and how common each is."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfdialog.errors import InputError
from tfdialog.text.outputs import cell_text


def count_labels(labels: Iterable[Any] | Mapping[Any, int]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The labels as text, sorted, and their counts. A missing label is none, as in `text_dataset`."""
    counts: Counter[str] = Counter()
    for label, count in Counter(labels if isinstance(labels, Mapping) else list(labels)).items():
        if text := cell_text(label):
            counts[text] += max(int(count), 1)
    if len(counts) < 2:
        raise InputError(f"A classifier needs two labels or more, but got {sorted(counts) or 'none'}.")
    return tuple(sorted(counts)), tuple(counts[label] for label in sorted(counts))


def label_shares(labels: Iterable[str], counts: Sequence[int]) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct labels of classes with these counts, sorted, and each one's share of the texts."""
    totals: Counter[str] = Counter()
    for label, count in zip(labels, counts, strict=True):
        totals[label] += count
    names, merged = count_labels(totals)
    return names, np.array(merged, np.float32) / np.float32(sum(merged))


def checked_labels(classes: Sequence[str], changes: Iterable[Sequence[str]]) -> dict[str, str]:
    """The label of each class, after the changes: (class, label) pairs, with a blank label to drop one."""
    label_of = {name: name for name in classes}
    for name, label in changes:
        if name not in label_of:
            raise InputError(f"answers.relabel names {name!r}, which is not one of the model's classes.")
        label_of[name] = label
    for name, label in label_of.items():
        if label_of.get(label, label) != label:
            raise InputError(
                f"{name!r} cannot be called {label!r}: another class had that name in training, so labelled "
                "data would be ambiguous. Choose another name, or train again."
            )
    return label_of
