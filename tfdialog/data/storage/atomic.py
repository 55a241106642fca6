"""Writes that either happen whole or leave things as they were, through a kill or a full disk."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tfdialog.data.storage.scratch import remove, scratch_folder, unfinished

__all__ = ["commit", "remove", "replacing", "staged"]


@contextlib.contextmanager
def staged(path: Path, beside: Path | None = None, *, shared: bool = False) -> Iterator[Path]:
    """Yields a free path at which to write a file or folder, which then becomes `path` in one step.

    Args:
        path: Where the result goes. A file or an empty folder there is replaced.
        beside: The folder of the draft, if `path`'s own is watched by others.
        shared: Whether other processes may write `path` at the same time, so that the draft needs a
            folder of its own. Either way, the draft that a killed writer left is removed.
    """
    parent = beside or path.parent
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        scratch_folder(parent, path.name) if shared else unfinished(parent / f".partial-{path.name}") as place
    ):
        draft = place / path.name if shared else place
        remove(draft)
        yield draft
        commit(draft, path)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A stream whose content takes the place of a user's file, with that file's links and permissions.

    The stream's file lies in a scratch folder, which other unfinished files can share.
    """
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


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # a network share may not sync folders
            raise
    finally:
        os.close(descriptor)
