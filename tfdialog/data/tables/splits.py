"""The parts that a corpus comes in, as the names of its files and the cells of its rows give them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from tfdialog.data.dialog_files import Spool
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
        self._doubtful: defaultdict[tuple[str, str], Spool] = defaultdict(Spool)  # by table name and split
        self._has_unnamed_file = False

    def add(self, table: Table, dialogs: Iterable[tuple[str, Dialog]]) -> None:
        """`dialogs` come with the splits that their cells name, which win over their file's."""
        file_name = PurePath(table.name).name
        self._has_unnamed_file |= not table.split
        is_doubtful = table.split != "train" and split_in_name(file_name) and not split_named(file_name)
        for split, dialog in dialogs:
            if is_doubtful and table.split and not split:
                self._doubtful[table.name, table.split].append(dialog)
            else:
                self._spools[split or table.split or "train"].append(dialog)

    def splits(self, name: str, notes: Notes) -> dict[str, Spool]:
        """Those of `SPLITS` that have dialogs. Call it once, after the last table."""
        check_topics = self._doubtful and self._has_unnamed_file
        trained = _classes(self._spools.get("train", ())) if check_topics else set()
        for (place, split), dialogs in self._doubtful.items():
            is_topic = trained and (classes := _classes(dialogs)) and trained.isdisjoint(classes)
            if is_topic:
                notes.count("Files with a split in their name but classes of their own, read as train", place)
            for dialog in dialogs:
                self._spools["train" if is_topic else split].append(dialog)
        splits = {part: self._spools[part] for part in SPLITS if part in self._spools}
        if (first := next(iter(splits), "")) in ("validation", "test"):
            if len(splits) > 1:
                notes.add(f"{name} has no train part, so its {first} part is read as train.")
            splits = {"train": splits.pop(first), **splits}
        return splits


def _classes(dialogs: Iterable[Dialog]) -> set[str]:
    return {turn.labels[LABEL] for dialog in dialogs for turn in dialog.turns if LABEL in turn.labels}
