"""The size and SHA-256 of each file in a folder, so that damage is noticed before the file is used."""

from pathlib import Path

import msgspec

from tfdialog.errors import InputError
from tfdialog.runs.storage import digest, read_json, write_json

FILE = "checksums.json"

# tfdialog never reads these two, and users may replace the warm-up requests or delete the quoted texts.
_UNCHECKED = ("assets.extra", "report.html")


class Checksum(msgspec.Struct, frozen=True):
    size: int
    sha256: str

    def mismatch(self, path: Path) -> str:
        """How the file differs from this checksum, or blank if it does not."""
        if not path.is_file():
            return f"{path} is missing"
        if (size := path.stat().st_size) != self.size:
            return f"{path} is damaged: it has {size:,} bytes, and was written with {self.size:,}"
        return "" if digest(path) == self.sha256 else f"{path} is damaged: its checksum has changed"


def write_checksums(folder: Path) -> None:
    files = {path.relative_to(folder): path for path in sorted(folder.rglob("*")) if path.is_file()}
    checksums = {
        name.as_posix(): Checksum(path.stat().st_size, digest(path))
        for name, path in files.items()
        if name.parts[0] not in (FILE, *_UNCHECKED)
    }
    write_json(folder / FILE, checksums)


def read_checksums(folder: Path) -> dict[str, Checksum]:
    """By file name. It is empty for a folder from 0.2.0 or earlier, which recorded none."""
    return read_json(folder / FILE, dict[str, Checksum]) if (folder / FILE).exists() else {}


def find_damage(folder: Path, only: str = "") -> str:
    """Describes the first damaged file in `folder`, or is blank. With `only`, it checks that one file."""
    try:
        checksums = read_checksums(folder)
    except InputError:
        return f"{folder / FILE} is damaged"
    mismatches = (found.mismatch(folder / name) for name, found in checksums.items() if only in ("", name))
    return next(filter(None, mismatches), "")
