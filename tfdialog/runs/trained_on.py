"""Which dialogs a version was trained on, kept as hashes rather than as text."""

import hashlib
import itertools
import tokenize
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tfdialog.data.records import Dialog
from tfdialog.errors import TRAIN_AGAIN, InputError
from tfdialog.runs.folder import Version

FILE = "trained-on.npy"


def write_trained_on(path: Path, dialogs: Iterable[Dialog], earlier: Version | None) -> None:
    """Records `dialogs`, and all that `earlier`, from which training started, was trained on."""
    hashes = text_hashes(dialogs)
    np.save(path, np.union1d(hashes, _read(earlier) if earlier else hashes))


def was_trained_on(dialogs: Iterable[Dialog], version: Version) -> np.ndarray:
    """One boolean for each dialog."""
    return np.isin(text_hashes(dialogs), _read(version))


def not_trained_on(dialogs: Sequence[Dialog], version: Version) -> list[Dialog]:
    return list(itertools.compress(dialogs, ~was_trained_on(dialogs, version)))


def _read(version: Version) -> np.ndarray:
    with (path := version.file(FILE)).open("rb") as file:
        try:
            return np.lib.format.read_array(file)
        except (ValueError, SyntaxError, tokenize.TokenError):
            raise InputError(f"{path} is damaged. {TRAIN_AGAIN}") from None


def text_hashes(dialogs: Iterable[Dialog]) -> np.ndarray:
    """A 64-bit hash of each dialog's text, whatever its case and the line breaks within a turn."""
    turns = ((" ".join(turn.text.split()) for turn in dialog.turns) for dialog in dialogs)
    texts = ("\n".join(lines).casefold() for lines in turns)
    digests = (hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")
