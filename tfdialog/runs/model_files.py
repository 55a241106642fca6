"""How a model passes from one step to the next."""

import json
import zipfile
from pathlib import Path
from typing import Any

from tfdialog.errors import TRAIN_AGAIN, InputError
from tfdialog.kinds import KINDS, part_of
from tfdialog.memory import return_garbage

_LARGE_BYTES = 50 * 2**20


def load_model(path: Path, seed: int) -> Any:
    """Loads a `.keras` file, uncompiled. It sets the seed first, so that a step's result is repeatable."""
    import keras

    for kind in KINDS:
        part_of(kind, "signatures")  # importing a model's class registers it with Keras
    if path.is_file() and path.stat().st_size > _LARGE_BYTES:
        return_garbage()  # else about 200 MB of the last step's copy of the model would stay
    keras.utils.set_random_seed(seed)
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except MemoryError:
        raise
    except Exception as error:  # the zip, JSON and HDF5 readers and Keras each raise their own kinds
        # Keras's further sentences advise turning its safe mode off.
        cause = str(error).partition("\n")[0].partition(". ")[0][:200]
        raise InputError(f"{path} is damaged, or is not a tfdialog model: {cause}. {TRAIN_AGAIN}") from error
    if getattr(model, "kind", None) not in KINDS:
        raise InputError(f"{path} holds a {type(model).__name__}, not a tfdialog model. {TRAIN_AGAIN}")
    return model


def stored_config(path: Path) -> dict[str, Any]:
    """The constructor's arguments in a `.keras` file, read without TensorFlow."""
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("config.json"))["config"]
