"""Finding a pretrained sentence encoder's files on the model hub or in a folder, without TensorFlow."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from tfdialog.encoders.files import Damaged, Unsupported
from tfdialog.encoders.modules import list_modules
from tfdialog.errors import InputError

ALIASES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}

# The hub's repositories also hold the same weights in other formats, which are not read.
_NEEDED = ["*.json", "*.txt", "*.model", "model*.safetensors", "*.weights.h5", "assets/*", "README.md"]
_DENSE_WEIGHTS = "*Dense*/model.safetensors"
_NOT_NEEDED = ["onnx/*", "openvino/*"]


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

    def continues(self, stored: "EncoderSource") -> bool:
        """Whether these are the files of a stored encoder, whose revision may lack the modules' checksum."""
        return stored.revision in (self.revision, self.revision.partition("-")[0])


def find_encoder(name: str | os.PathLike[str]) -> tuple[Path, EncoderSource]:
    """The folder of an encoder's files, downloaded unless the hub's cache holds them, and their source."""
    name = ALIASES.get(os.fspath(name), os.fspath(name))
    if (folder := Path(name)).is_dir():
        name = folder.resolve().name
        with refusing(name, folder):
            revision = _revision(folder)
    else:
        folder = _download(name)
        revision = folder.name
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} is not an encoder: it has no config.json.")
    card = folder / "README.md"
    licence = card.is_file() and re.search(r"(?m)^license: *(\S+)", card.read_text("utf-8", "replace"))
    return folder, EncoderSource(name, revision, licence[1] if licence else "not stated")


@contextlib.contextmanager
def refusing(name: str, folder: Path) -> Iterator[None]:
    """Turns whatever goes wrong while an encoder's files are read into an `InputError` that names it."""
    try:
        yield
    except Damaged as error:
        remedy = f"Copy or save the files in {folder} again."
        if folder.parent.name == "snapshots":
            # Its files link into the folder two above, and from there perhaps to files that models share.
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
            checksum = _digest(path)
        else:
            checksum = hashlib.sha1(b"blob %d\0%b" % (path.stat().st_size, path.read_bytes())).digest()
        if checksum.hex() != blob.name:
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


def _revision(folder: Path) -> str:
    modules = [folder / path for _, path in list_modules(folder) if path.parts]
    return "-".join(filter(None, [_checksum([folder])[:40], _checksum(modules)[:12]]))


def _checksum(folders: Iterable[Path]) -> str:
    """Of the files that are read from these folders. It is empty if there are none."""
    paths = {path for folder in folders for pattern in _NEEDED for path in folder.glob(pattern)}
    digests = b"".join(_digest(path) for path in sorted(paths) if path.is_file())
    return hashlib.sha256(digests).hexdigest() if digests else ""


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
