"""Dividing a corpus that came without splits."""

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from tfdialog.data.preparation.keys import dialog_key
from tfdialog.data.records import LABEL, Dialog
from tfdialog.data.storage.dialog_files import Selection
from tfdialog.errors import InputError


def split(
    dialogs: Sequence[Dialog],
    fractions: Mapping[str, float] = MappingProxyType({"validation": 0.1, "test": 0.1}),
    *,
    seed: int = 0,
) -> dict[str, Sequence[Dialog]]:
    """Holds out `fractions` of the dialogs and calls the rest "train". Each part keeps the given order.

    Each class is divided by itself and keeps a row in train; unlabelled texts all stay there. Duplicates
    stay together, as do dialogs with one id and one opening, which are the branches of a reply tree.
    The draw goes by a hash of the text, so it ignores the order of rows and changes little as rows are added.
    """
    if min(fractions.values(), default=0) < 0 or sum(fractions.values()) >= 1:
        raise InputError("The held-out fractions must not be negative, and must add up to less than 1.")
    strata = _strata(dialogs)
    parts: dict[str, list[int]] = {"train": [], **{name: [] for name in fractions}}
    if len(strata) > 1:
        parts["train"] += [index for group in strata.pop("", {}).values() for index in group]
    # What rounding leaves over in one class is made up in the next, so many small classes still give rows.
    owed = dict.fromkeys(fractions, 0.0)
    for _, groups in sorted(strata.items()):
        size = sum(map(len, groups.values()))
        for name, fraction in fractions.items():
            owed[name] += fraction * size
        drawn = sorted(
            groups, key=lambda key: hashlib.blake2b(f"{seed} {key}".encode(), digest_size=8).digest()
        )
        while len(drawn) > 1:
            group = groups[drawn.pop()]
            name = next((name for name in fractions if owed[name] >= len(group) / 2), "train")
            parts[name] += group
            if name != "train":
                owed[name] -= len(group)
        parts["train"] += groups[drawn[0]]
        owed = {name: min(count, 1.0) for name, count in owed.items()}
    _fill_empty(parts, fractions, strata)
    return {name: Selection(dialogs, array("q", sorted(indices))) for name, indices in parts.items()}


def _strata(dialogs: Sequence[Dialog]) -> dict[str, dict[int, list[int]]]:
    """The indices of each group of dialogs that must stay together, by class."""
    leaders: dict[int, int] = {}

    def leader(key: int) -> int:
        while leaders.setdefault(key, key) != key:
            leaders[key] = leaders[leaders[key]]
            key = leaders[key]
        return key

    keys, labels = array("q"), []
    trees: dict[tuple[str, str], int] = {}
    for dialog in dialogs:
        keys.append(dialog_key(dialog))
        labels.append(dialog.turns[0].labels.get(LABEL, "") if len(dialog.turns) == 1 else None)
        if dialog.id and len(dialog.turns) > 1:
            sibling = trees.setdefault((dialog.id, dialog.turns[0].text), keys[-1])
            low, high = sorted((leader(sibling), leader(keys[-1])))
            leaders[high] = low
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[leader(key) if key in leaders else key].append(index)
    texts = None not in labels
    strata: dict[str, dict[int, list[int]]] = defaultdict(dict)
    for key, group in groups.items():
        strata[max(labels[index] or "" for index in group) if texts else ""][key] = group
    return strata


def _fill_empty(
    parts: dict[str, list[int]], fractions: Mapping[str, float], strata: dict[str, dict[int, list[int]]]
) -> None:
    """In a tiny corpus, gives each part that rounding left empty a group that train can spare."""
    for name in (name for name, fraction in fractions.items() if fraction and not parts[name]):
        train = set(parts["train"])
        left = [
            [group for _, group in sorted(groups.items()) if group[0] in train]
            for _, groups in sorted(strata.items())
        ]
        if len(spare := max(left, key=len, default=[])) > 1:
            parts[name] = min(spare, key=len)
            parts["train"] = list(train.difference(parts[name]))
