"""Which split each dialog goes to: the one that its file or a cell names, or else one that is drawn."""

import hashlib
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from types import MappingProxyType
from typing import Any

from tfdialog.data.dialog_files import Selection, Spool
from tfdialog.data.keys import dialog_key
from tfdialog.data.records import LABEL, Dialog
from tfdialog.data.tables.table import Notes, Table, clean_text
from tfdialog.errors import InputError

SPLITS = ("train", "validation", "test", "out_of_scope_validation", "out_of_scope_test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SPLIT_OF_CELL = SPLIT_NAMES | {name: name for name in SPLITS}

_FILLER_WORDS = {"data", "dataset", "set", "split", "nlu"}


def split_in_name(name: str) -> str:
    """The split that a name mentions, if it mentions just one: `test` for `book_test_drive.csv`."""
    splits = {SPLIT_NAMES[word] for word in _words(name) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else ""


def split_named(name: str) -> str:
    """The split that a name consists of: `test` for `test_data.csv`, and none for `book_test_drive.csv`."""
    words = [word for word in _words(name.partition(".")[0]) if word not in _FILLER_WORDS]
    return SPLIT_NAMES.get(words[0], "") if len(words) == 1 else ""


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]


def split_of(cell: Any, place: str) -> str:
    """The split that a cell names, or "" for a blank cell."""
    if not cell or not (name := clean_text(cell).lower()):
        return ""
    if name not in SPLIT_OF_CELL:
        raise InputError(
            f"{place}: the split {name[:40]!r} is none of train, validation and test. "
            "To ignore that column, add --column split="
        )
    return SPLIT_OF_CELL[name]


class SplitCollector:
    """The dialogs of a corpus by split, as its tables are read.

    `book_test_drive.csv` may be the test part, or a topic among others. A file with such a name is held
    apart until all are read. It is a topic if it lies beside files that name no split, and shares no class
    with the training data.
    """

    def __init__(self) -> None:
        self._spools: defaultdict[str, Spool] = defaultdict(Spool)
        self._doubtful: list[tuple[Table, Spool]] = []
        self._has_unnamed_file = False

    def add(self, table: Table, dialogs: Iterable[tuple[str, Dialog]]) -> None:
        """`dialogs` come with the splits that their cells name, which win over their file's."""
        file_name, held_apart = PurePath(table.name).name, None
        self._has_unnamed_file |= not table.split
        is_doubtful = table.split != "train" and split_in_name(file_name) and not split_named(file_name)
        for split, dialog in dialogs:
            if split or not (table.split and is_doubtful):
                self._spools[split or table.split or "train"].append(dialog)
                continue
            if held_apart is None:
                self._doubtful.append((table, held_apart := Spool()))
            held_apart.append(dialog)

    def splits(self, name: str, notes: Notes) -> dict[str, Sequence[Dialog]]:
        """Those of `SPLITS` that have dialogs. Call it once, after the last table."""
        check_topics = self._doubtful and self._has_unnamed_file
        trained = _classes(self._spools.get("train", ())) if check_topics else set()
        for table, dialogs in self._doubtful:
            is_topic = trained and (classes := _classes(dialogs)) and trained.isdisjoint(classes)
            if is_topic:
                notes.count(
                    "Files with a split in their name but classes of their own, read as train", table.name
                )
            for dialog in dialogs:
                self._spools["train" if is_topic else table.split].append(dialog)
        splits: dict[str, Sequence[Dialog]] = {
            part: self._spools[part] for part in SPLITS if part in self._spools
        }
        if (first := next(iter(splits), "")) in ("validation", "test"):
            if len(splits) > 1:
                notes.add(f"{name} has no train part, so its {first} part is read as train.")
            splits = {"train": splits.pop(first), **splits}
        return splits


def _classes(dialogs: Iterable[Dialog]) -> set[str]:
    return {turn.labels[LABEL] for dialog in dialogs for turn in dialog.turns if LABEL in turn.labels}


def split(
    dialogs: Sequence[Dialog],
    fractions: Mapping[str, float] = MappingProxyType({"validation": 0.1, "test": 0.1}),
    *,
    seed: int = 0,
) -> dict[str, Sequence[Dialog]]:
    """Holds out parts of a corpus, class by class.

    Each class keeps a row in train, and unlabelled texts all stay there. Duplicates stay together, as do
    dialogs with one id and one opening, which are the branches of a reply tree. The draw goes by a hash of
    the text, so it ignores the order of rows and changes little as rows are added.

    Args:
        dialogs: What to divide.
        fractions: The share to hold out for each part.
        seed: Chooses the draw.

    Returns:
        "train" and each part of `fractions`, all in the given order.

    >>> from tfdialog.data.records import Turn
    >>> parts = split([Dialog((Turn(f"text {number}"),)) for number in range(20)])
    >>> {name: len(part) for name, part in parts.items()}
    {'train': 16, 'validation': 2, 'test': 2}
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
        labels.append(dialog.turns[0].labels.get(LABEL, "") if len(dialog.turns) == 1 else None)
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
