"""Which split each dialog goes to, where its own cells do not say."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from tfdialog.data.notes import Notes
from tfdialog.data.records import LABEL, Dialog
from tfdialog.data.sources.split_names import SPLITS, split_in_name, split_named
from tfdialog.data.storage.dialog_files import Spool
from tfdialog.data.tables.table import Table


class SplitCollector:
    """Keeps dialogs by split.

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
