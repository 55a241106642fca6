"""The models that cross-validation fits, which judge the training texts in the finished model's place."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfdialog.data.records import Dialog, Turn
from tfdialog.runs.trained_on import text_hashes

_FOLDER = "folds"


class Folds:
    """The weights of each fold's model, and the texts that it did not learn.

    They are kept with the trained model, so that the masks of any later policy can be judged on unseen texts.

    Args:
        trained: The folder of the `Trained` artifact.
    """

    def __init__(self, trained: Path) -> None:
        self._paths = sorted((trained / _FOLDER).glob("*.npz"))
        self._fold_of: dict[int, int] = {}
        for number, path in enumerate(self._paths):
            with np.load(path) as arrays:
                self._fold_of |= dict.fromkeys(arrays["hashes"].tolist(), number)

    def __bool__(self) -> bool:
        return bool(self._paths)

    @staticmethod
    def write(trained: Path, number: int, weights: Mapping[str, Any], held_out: np.ndarray) -> None:
        """Stores a fold's `weights` by name, at half precision, and the hashes of its `held_out` texts."""
        (trained / _FOLDER).mkdir(exist_ok=True)
        arrays = {name: weight.numpy() for name, weight in weights.items()}
        arrays |= {
            name: array.astype(np.float16) for name, array in arrays.items() if array.dtype.kind == "f"
        }
        np.savez_compressed(trained / _FOLDER / f"{number}.npz", hashes=hashes_of(held_out), **arrays)

    def of(self, text: np.ndarray) -> np.ndarray:
        """The fold [N] that held each text out, or -1."""
        return np.array([self._fold_of.get(key, -1) for key in hashes_of(text).tolist()], int)

    def hold_out(self, dialogs: Iterable[Dialog]) -> np.ndarray:
        """Whether some fold held each dialog out."""
        return np.isin(text_hashes(dialogs), np.array(list(self._fold_of), np.uint64))

    @contextlib.contextmanager
    def in_place_of(self, weights: Mapping[str, Any], number: int) -> Iterator[None]:
        """Gives a model's `weights` the values of one fold for a while."""
        with np.load(self._paths[number]) as arrays:
            own = {name: weight.numpy() for name, weight in weights.items() if name in arrays}
            for name in own:
                weights[name].assign(arrays[name].astype(own[name].dtype))
        try:
            yield
        finally:
            for name, value in own.items():
                weights[name].assign(value)


def hashes_of(text: np.ndarray) -> np.ndarray:
    """The hashes [N] by which a run's files know texts [N], which are given as bytes."""
    return text_hashes(Dialog((Turn(each.decode(errors="replace")),)) for each in text)
