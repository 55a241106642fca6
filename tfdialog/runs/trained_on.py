"""Which dialogs a version was trained on, kept as hashes rather than as text."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tfdialog.data import Dialog
from tfdialog.runs.folder import Version

FILE = "trained-on.npy"


def write_seen(path: Path, dialogs: Iterable[Dialog], earlier: Version | None) -> None:
    """Records `dialogs`, and all that the version from which training started had seen."""
    hashes = _hashes(dialogs)
    np.save(path, np.union1d(hashes, np.load(earlier.file(FILE)) if earlier else hashes))


def unseen(dialogs: Iterable[Dialog], version: Version) -> list[Dialog]:
    dialogs = list(dialogs)
    seen = np.isin(_hashes(dialogs), np.load(version.file(FILE)))
    return [dialog for dialog, known in zip(dialogs, seen, strict=True) if not known]


def count_seen(dialogs: Iterable[Dialog], version: Version) -> int:
    return int(np.isin(_hashes(dialogs), np.load(version.file(FILE))).sum())


def _hashes(dialogs: Iterable[Dialog]) -> np.ndarray:
    texts = ("\n".join(turn.text for turn in dialog.turns).casefold() for dialog in dialogs)
    digests = (hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")
