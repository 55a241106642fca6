"""A pretrained encoder's files: finding them, reading them, and refusing them. This loads no TensorFlow."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from tfdialog.errors import InputError
from tfdialog.runs.storage import digest

ALIASES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}

# The hub's repositories also hold the same weights in other formats, which are not read.
_NEEDED = ["*.json", "*.txt", "*.model", "model*.safetensors", "*.weights.h5", "assets/*", "README.md"]
_DENSE_WEIGHTS = "*Dense*/model.safetensors"
_NOT_NEEDED = ["onnx/*", "openvino/*"]


class Damaged(Exception):
    """A file is missing or does not hold what was written. The message is a clause about the encoder."""


class Unsupported(Exception):
    """The files ask for vectors that tfdialog cannot compute. The message is a clause about the encoder."""


class EncoderSource(msgspec.Struct, frozen=True):
    """Where an encoder came from.

    Attributes:
        name: Its name on the hub, or its folder's.
        revision: The hub's commit, or a checksum of the folder and, after a hyphen, one of its modules.
        licence: As its model card states it, or `not stated`.
    """

    name: str
    revision: str
    licence: str


def find_encoder(name: str | os.PathLike[str]) -> tuple[Path, EncoderSource]:
    """The folder of an encoder's files, downloaded unless the hub's cache holds them, and their source."""
    name = ALIASES.get(os.fspath(name), os.fspath(name))
    if (folder := Path(name)).is_dir():
        name = folder.resolve().name
        with refusing(name, folder):
            modules = [folder / path for _, path in list_modules(folder) if path.parts]
            revision = "-".join(filter(None, [_checksum([folder])[:40], _checksum(modules)[:12]]))
    else:
        folder = _download(name)
        revision = folder.name
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} is not an encoder: it has no config.json.")
    card = folder / "README.md"
    licence = card.is_file() and re.search(r"(?m)^license: *(\S+)", card.read_text("utf-8", "replace"))
    return folder, EncoderSource(name, revision, licence[1] if licence else "not stated")


def list_modules(folder: Path) -> list[tuple[str, Path]]:
    """The class and the subfolder of each module. Without a list, there is a transformer and its pooling."""
    listed = []
    for module in read_json(folder, "modules.json", list):
        kind, path = module["type"], Path(module["path"])
        listed.append((kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind, path))
    return listed or [("Transformer", Path()), ("Pooling", Path("1_Pooling"))]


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


@contextlib.contextmanager
def refusing(name: str, folder: Path) -> Iterator[None]:
    """Turns whatever goes wrong while an encoder's files are read into an `InputError` that names it."""
    try:
        yield
    except Damaged as error:
        remedy = f"Copy or save the files in {folder} again."
        if folder.parent.name == "snapshots":
            # In the hub's cache, a file is a link into the folder two above, which may link to a shared file.
            cached = folder.parents[1].resolve()
            files = sorted(path.resolve() for path in folder.rglob("*"))
            shared = "".join(f" and the file {path}" for path in files if not path.is_relative_to(cached))
            remedy = f"Delete the folder {cached}{shared}, and the encoder will be downloaded again."
        raise InputError(f"The encoder {name} is damaged: {error}. {remedy}") from None
    except Exception as error:  # keras-hub and SentencePiece have no errors of their own for unusable files
        cause = str(error).strip().partition("\n")[0]
        if not isinstance(error, Unsupported):
            cause = f"its files could not be read ({type(error).__name__}: {cause})"
        raise InputError(
            f"The encoder {name} cannot be used: {cause}. tfdialog reads BERT, DistilBERT, RoBERTa and "
            "XLM-RoBERTa models with safetensors weights, as docs/encoders.md describes."
        ) from None


def check_download(folder: Path) -> bool:
    """Compares each file in the hub's cache with its checksum, which is the name of the file it links to.

    Returns:
        Whether every file has a checksum.
    """
    complete = True
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        blob = path.readlink() if path.is_symlink() else path
        if blob.parent.name != "blobs" or not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", blob.name):
            complete = False
            continue
        # The hub hashes a large file with SHA-256, and a small one as git does.
        if len(blob.name) == 64:
            checksum = digest(path)
        else:
            checksum = hashlib.sha1(b"blob %d\0%b" % (path.stat().st_size, path.read_bytes())).hexdigest()
        if checksum != blob.name:
            raise Damaged(f"its {path.relative_to(folder)} is not the file that the hub holds")
    return complete


def _download(name: str) -> Path:
    import huggingface_hub
    from huggingface_hub import errors, utils

    choices = f"Give {', '.join(ALIASES)}, a name on the Hugging Face hub, or a folder."
    utils.disable_progress_bars()
    try:
        folder = huggingface_hub.snapshot_download(
            name, allow_patterns=[*_NEEDED, _DENSE_WEIGHTS], ignore_patterns=_NOT_NEEDED
        )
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


def _checksum(folders: Iterable[Path]) -> str:
    """The checksum of the files that are read from these folders. It is empty if there are none."""
    paths = {path for folder in folders for pattern in _NEEDED for path in folder.glob(pattern)}
    digests = bytes.fromhex("".join(digest(path) for path in sorted(paths) if path.is_file()))
    return hashlib.sha256(digests).hexdigest() if digests else ""
