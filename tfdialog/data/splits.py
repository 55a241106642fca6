"""Holding parts of a corpus out, so that copies of a dialog stay together and each class is shared out."""

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

from tfdialog.data.dialog_files import Selection
from tfdialog.data.keys import dialog_key
from tfdialog.data.records import LABEL, LABEL_JOINER, Dialog
from tfdialog.errors import InputError


def split(
    dialogs: Sequence[Dialog], fractions: Mapping[str, float], seed: int = 0, pinned: Set[int] = frozenset()
) -> dict[str, Sequence[Dialog]]:
    """Holds out `fractions` of a corpus, class by class. The rest is "train". Each part keeps the order.

    Each class keeps a row in train, and unlabelled texts all stay there. Duplicates stay together, as do
    dialogs with one id and one opening, which are the branches of a reply tree. The draw goes by a hash of
    the text, so it ignores the order of rows and changes little as rows are added. The dialogs whose
    indices are `pinned` go back to train if they are drawn, and no others take their place.

    >>> from tfdialog.data.records import Turn
    >>> parts = split([Dialog((Turn(f"text {number}"),)) for number in range(20)], {"test": 0.1})
    >>> {name: len(part) for name, part in parts.items()}
    {'train': 18, 'test': 2}
    """
    if min(fractions.values(), default=0) < 0 or sum(fractions.values()) >= 1:
        raise InputError("The held-out fractions must not be negative, and must add up to less than 1.")
    strata = _strata(dialogs)
    parts: dict[str, list[int]] = {"train": [], **{name: [] for name in fractions}}
    if len(strata) > 1:
        parts["train"] += [index for group in strata.pop("", {}).values() for index in group]
    # A class's rounding error carries over to the next, so that many small classes still fill each part.
    quota = dict.fromkeys(fractions, 0.0)
    for _, groups in sorted(strata.items()):
        size = sum(map(len, groups.values()))
        for name, fraction in fractions.items():
            quota[name] += fraction * size
        shuffled = sorted(
            groups, key=lambda key: hashlib.blake2b(f"{seed} {key}".encode(), digest_size=8).digest()
        )
        while len(shuffled) > 1:
            group = groups[shuffled.pop()]
            name = next((name for name in fractions if quota[name] >= len(group) / 2), "train")
            parts[name] += group
            if name != "train":
                quota[name] -= len(group)
        parts["train"] += groups[shuffled[0]]
        quota = {name: min(count, 1.0) for name, count in quota.items()}
    _fill_empty(parts, fractions, strata)
    all_groups = (group for groups in strata.values() for group in groups.values())
    staying = {index for group in all_groups if not pinned.isdisjoint(group) for index in group}
    for name in fractions:
        parts["train"] += staying.intersection(parts[name])
        parts[name] = [index for index in parts[name] if index not in staying]
    return {name: Selection(dialogs, array("q", sorted(indices))) for name, indices in parts.items()}


def _strata(dialogs: Sequence[Dialog]) -> dict[str, dict[int, list[int]]]:
    """The indices of each group of dialogs that must stay together, by class."""
    parents: dict[int, int] = {}  # a union-find forest, which joins the branches of one reply tree

    def find_root(key: int) -> int:
        while parents.setdefault(key, key) != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    keys, labels = array("q"), []
    first_branches: dict[tuple[str, str], int] = {}
    for dialog in dialogs:
        keys.append(dialog_key(dialog))
        value = dialog.turns[0].labels.get(LABEL, "")
        # Most combinations of labels are too rare to share out, so a text goes by the first of its labels.
        labels.append(value.partition(LABEL_JOINER)[0] or value if len(dialog.turns) == 1 else None)
        if dialog.id and len(dialog.turns) > 1:
            sibling = first_branches.setdefault((dialog.id, dialog.turns[0].text), keys[-1])
            low, high = sorted((find_root(sibling), find_root(keys[-1])))
            parents[high] = low
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[find_root(key) if key in parents else key].append(index)
    are_texts = None not in labels
    strata: dict[str, dict[int, list[int]]] = defaultdict(dict)
    for key, group in groups.items():
        strata[max(labels[index] or "" for index in group) if are_texts else ""][key] = group
    return strata


def _fill_empty(
    parts: dict[str, list[int]], fractions: Mapping[str, float], strata: dict[str, dict[int, list[int]]]
) -> None:
    """In a tiny corpus, gives each part that rounding left empty a group that train can spare."""
    for name in (name for name, fraction in fractions.items() if fraction and not parts[name]):
        train = set(parts["train"])
        groups_in_train = [
            [group for _, group in sorted(groups.items()) if group[0] in train]
            for _, groups in sorted(strata.items())
        ]
        if len(spare := max(groups_in_train, key=len, default=[])) > 1:
            parts[name] = min(spare, key=len)
            parts["train"] = list(train.difference(parts[name]))
