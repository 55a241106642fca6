"""Finding a pretrained sentence encoder's files on the model hub or in a folder, without TensorFlow."""

import hashlib
import os
import re
from pathlib import Path

import msgspec

from tfdialog.errors import InputError

ALIASES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}

# The hub's repositories also hold the same weights in other formats, which keras-hub does not read.
_NEEDED = ["*.json", "*.txt", "*.model", "model*.safetensors", "*.weights.h5", "assets/*", "README.md"]
_NOT_NEEDED = ["onnx/*", "openvino/*"]


class EncoderSource(msgspec.Struct, frozen=True):
    """Where an encoder came from.

    Attributes:
        name: Its name on the hub, or its folder's.
        revision: The hub's commit, or a checksum of the folder.
        licence: As its model card states it, or `not stated`.
    """

    name: str
    revision: str
    licence: str


def find_encoder(name: str | os.PathLike[str]) -> tuple[Path, EncoderSource]:
    """The folder of an encoder's files, downloaded unless the hub's cache holds them, and their source."""
    name = ALIASES.get(os.fspath(name), os.fspath(name))
    if (folder := Path(name)).is_dir():
        name, revision = folder.resolve().name, _checksum(folder)
    else:
        folder = _download(name)
        revision = folder.name
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} is not an encoder: it has no config.json.")
    card = folder / "README.md"
    licence = card.is_file() and re.search(r"(?m)^license: *(\S+)", card.read_text("utf-8", "replace"))
    return folder, EncoderSource(name, revision, licence[1] if licence else "not stated")


def _download(name: str) -> Path:
    import huggingface_hub
    from huggingface_hub import errors, utils

    choices = f"Give {', '.join(ALIASES)}, a name on the Hugging Face hub, or a folder."
    utils.disable_progress_bars()
    try:
        folder = huggingface_hub.snapshot_download(name, allow_patterns=_NEEDED, ignore_patterns=_NOT_NEEDED)
    except errors.HFValidationError:
        raise InputError(f"There is no encoder {name}. {choices}") from None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise InputError(f"The hub has no encoder {name} that you may download. {choices}") from None
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        raise InputError(
            f"The encoder {name} could not be downloaded ({type(error).__name__}). Check the name and the "
            "connection to the Hugging Face hub, or give a folder that holds the encoder's files."
        ) from None
    return Path(folder)


def _checksum(folder: Path) -> str:
    checksum = hashlib.sha256()
    for path in sorted({path for pattern in _NEEDED for path in folder.glob(pattern) if path.is_file()}):
        with path.open("rb") as file:
            checksum.update(hashlib.file_digest(file, "sha256").digest())
    return checksum.hexdigest()[:40]
