"""Reading an encoder's weights, and finding those that cannot be what training left."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import safetensors

from tfdialog.encoders.files import Damaged, Unsupported, read_json

_LARGEST = 1e4  # trained weights stay far below this, and random bytes do not
_ZEROS_IN_A_ROW = 64


def check_weight(name: str, weight: np.ndarray) -> None:
    """Refuses a weight that is not finite, is huge, or holds a stretch of zeros.

    A sound matrix may have one row of zeros, as for the padding piece, and a sound bias may be all zeros.
    """
    if not -_LARGEST < weight.min() <= weight.max() < _LARGEST:
        raise Damaged(f"{name} holds values that are NaN, infinite or huge")
    zero = weight == 0
    if not zero.any() or (name.endswith(("bias", "beta")) and zero.all()):
        return
    if zero.ndim == 2:
        zero[np.flatnonzero(zero.all(1))[:1]] = False
    step = min(_ZEROS_IN_A_ROW, zero.size)
    if zero.ravel()[zero.size % step :].reshape(-1, step).all(1).any():
        raise Damaged(f"{name} holds a stretch of zeros")


@contextlib.contextmanager
def open_weights(folder: Path, module: Path = Path()) -> Iterator[Callable[..., np.ndarray]]:
    """Gives a function from the end of a weight's name, and the shape that it must have, to its values.

    The function checks the `used` rows of the weight, which are all unless it is told otherwise.
    """
    shards = read_json(folder, module / "model.safetensors.index.json").get("weight_map", {}).values()
    if (folder / module / "model.safetensors").is_file():
        shards = ["model.safetensors"]
    if not shards:
        raise Unsupported(f"it has no {module / 'model.safetensors'}")
    with contextlib.ExitStack() as stack:
        places = {}
        for path in sorted({module / shard for shard in shards}):
            try:
                file = stack.enter_context(safetensors.safe_open(folder / path, "np"))
            except (safetensors.SafetensorError, FileNotFoundError) as error:
                raise Damaged(f"its {path} cannot be read ({error})") from None
            for key in file.keys():  # noqa: SIM118 (it is no dict)
                # Early files call a layer norm's weights gamma and beta.
                places["." + key.replace(".gamma", ".weight").replace(".beta", ".bias")] = path, file, key

        def read(name: str, *shape: int, used: slice = slice(None)) -> np.ndarray:
            # A model with a head puts a prefix such as `bert.` before the names.
            if not (found := [key for key in places if key.endswith("." + name)]):
                raise Damaged(f"its {module / 'model.safetensors'} lacks {name}")
            path, file, key = places[min(found, key=len)]
            if "F" not in (dtype := file.get_slice(key).get_dtype()):
                raise Unsupported(f"its {path} holds {key} as {dtype}")
            weight = file.get_tensor(key).astype(np.float32, copy=False)
            if weight.shape != shape:
                raise Damaged(f"its {path} holds {key} in the shape {weight.shape}, but {shape} is needed")
            check_weight(f"in its {path}, {key}", weight[used])
            return weight

        yield read
