"""Writes that either happen whole or leave things as they were, through a kill or a full disk."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def staged(path: Path, beside: Path | None = None, *, shared: bool = False) -> Iterator[Path]:
    """Yields a free path at which to write a file or folder, which then becomes `path` in one step.

    Args:
        path: Where the result goes. A file or an empty folder there is replaced.
        beside: The folder of the draft, if `path`'s own is watched by others.
        shared: Whether other processes may write `path` at the same time, so that the draft needs a name
            of its own. If not, the draft that a killed writer left is removed.
    """
    name = f"{path.name[:100]}-{secrets.token_hex(4)}" if shared else path.name
    draft = (beside or path.parent) / f".partial-{name}"
    remove(draft)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        commit(draft, path)
    finally:
        remove(draft)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A stream whose content takes the place of a user's file, with that file's links and permissions."""
    with staged(path.resolve(), shared=True) as draft, draft.open("xb") as stream:
        if path.exists():
            draft.chmod(path.stat().st_mode)
        yield stream


def commit(draft: Path, path: Path) -> None:
    """Renames `draft` to `path` once all of it is on the disk."""
    for part in (*draft.rglob("*"), draft):
        _sync(part)
    draft.replace(path)
    with contextlib.suppress(PermissionError):  # a folder may allow writing but not listing
        _sync(path.parent)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # a network share may not sync folders
            raise
    finally:
        os.close(descriptor)
