"""Reading an encoder's settings, and the two reasons to refuse it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec


class Damaged(Exception):
    """A file is missing or does not hold what was written. The message is a clause about the encoder."""


class Unsupported(Exception):
    """The files ask for vectors that tfdialog cannot compute. The message is a clause about the encoder."""


def read_json(folder: Path, name: str | Path, shape: type = dict) -> Any:
    """What a file holds, which is empty if there is no such file."""
    try:
        return msgspec.json.decode((folder / name).read_bytes(), type=shape)
    except FileNotFoundError:
        return shape()
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Damaged(f"its {name} cannot be read ({error})") from None


def require(settings: Mapping[str, Any], file: str | Path, **allowed: Any) -> None:
    """Refuses a setting that is neither empty nor allowed. A list allows each of its values."""
    for key, values in allowed.items():
        if (value := settings.get(key)) and value not in (values if isinstance(values, list) else [values]):
            raise Unsupported(f"its {file} sets {key} to {msgspec.json.encode(value).decode()[:80]}")
