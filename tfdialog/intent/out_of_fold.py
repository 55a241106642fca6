"""A classifier's out-of-fold predictions, kept by the texts' hashes rather than with the texts."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

FILE = "out-of-fold.npz"


def write(path: Path, hashes: np.ndarray, classes: Sequence[str], scores: Mapping[str, np.ndarray]) -> None:
    """Stores the `scores` of N texts, among them `logits` [N, classes]."""
    np.savez(path, hashes=hashes, classes=np.array(classes), **scores)


def read(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)


def answers(path: Path) -> dict[int, str]:
    """The class that each text was given, by the text's hash."""
    stored = read(path)
    return dict(
        zip(stored["hashes"].tolist(), stored["classes"][stored["logits"].argmax(1)].tolist(), strict=True)
    )
