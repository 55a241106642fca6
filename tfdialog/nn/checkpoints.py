"""The state of supervised training or of policy tuning, complete enough to resume bit for bit."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from tfdialog.data.storage.atomic import staged

P = TypeVar("P")


class Checkpoint(Generic[P]):
    """One file that holds variables, how far the work has come, and the best weights so far.

    Making one restores all three if the file exists. Keras's own formats will not do, since they leave out
    the state of dropout's random numbers.

    Args:
        path: The file. With None, nothing is restored or saved.
        variables: All that a step changes: weights, the optimizer's slots and the seed generators.
        position_type: A type that msgspec can decode, and that gives the starting position when called.

    Attributes:
        position: How far the work has come. The caller changes it in place.
        best_weights: The caller's copy of the best weights so far, if it keeps one.
    """

    def __init__(self, path: Path | None, variables: Sequence[Any], position_type: type[P]) -> None:
        self._path, self._variables = path, variables
        self.position = position_type()
        self.best_weights: list[np.ndarray] = []
        if path and path.exists():
            with np.load(path) as arrays:
                self.position = msgspec.json.decode(arrays["position"].tobytes(), type=position_type)
                self.best_weights = [arrays[name] for name in arrays.files if name.startswith("best_")]
                for i, variable in enumerate(variables):
                    variable.assign(arrays[f"variable_{i}"])

    def save(self) -> None:
        """Replaces the file in one step, so that a kill leaves the old state or the new one."""
        if not self._path:
            return
        arrays = {f"variable_{i}": variable.numpy() for i, variable in enumerate(self._variables)}
        arrays |= {f"best_{i}": weight for i, weight in enumerate(self.best_weights)}
        archive = io.BytesIO()  # a zip file that meets a full disk prints a traceback when it is collected
        np.savez(archive, position=np.frombuffer(msgspec.json.encode(self.position), np.uint8), **arrays)
        with staged(self._path) as draft:
            draft.write_bytes(archive.getvalue())
