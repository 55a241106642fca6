"""The names by which files, folders, sheets and cells say train, validation or test."""

import re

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
