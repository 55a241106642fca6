"""The state of supervised training, complete enough to go on bit for bit."""

import dataclasses
import io
from pathlib import Path

import keras
import msgspec
import numpy as np

from tfdialog.data.storage.atomic import staged


class Position(msgspec.Struct):
    """How far training has come. `history` holds the logs of each finished epoch."""

    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = []
    best_epoch: int = 0
    stopped_by: str = ""


@dataclasses.dataclass
class Checkpoint:
    """One file of every variable of a compiled model and its optimizer, and the best epoch's weights.

    Keras's own formats leave out dropout's seeds, so training would go on with other masks.
    """

    path: Path
    model: keras.Model
    position: Position = dataclasses.field(default_factory=Position)
    best_weights: list[np.ndarray] = dataclasses.field(default_factory=list)

    def save(self) -> None:
        arrays = {f"variable_{i}": variable.numpy() for i, variable in enumerate(self._variables)}
        arrays |= {f"best_{i}": weight for i, weight in enumerate(self.best_weights)}
        archive = io.BytesIO()  # a zip file that meets a full disk prints a traceback when it is collected
        np.savez(archive, position=np.frombuffer(msgspec.json.encode(self.position), np.uint8), **arrays)
        with staged(self.path) as draft:
            draft.write_bytes(archive.getvalue())

    def restore(self) -> bool:
        """Loads the file, and says whether there was one."""
        if not self.path.exists():
            return False
        with np.load(self.path) as arrays:
            self.position = msgspec.json.decode(arrays["position"].tobytes(), type=Position)
            for i, variable in enumerate(self._variables):
                variable.assign(arrays[f"variable_{i}"])
            if self.position.history:
                self.best_weights = [arrays[f"best_{i}"] for i in range(len(self.model.weights))]
        return True

    @property
    def _variables(self) -> list[keras.Variable]:
        return [*self.model.variables, *self.model.optimizer.variables]
