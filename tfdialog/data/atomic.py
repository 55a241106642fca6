"""Writes that either happen whole or leave things as they were, through a kill or a full disk.

Unfinished files hold users' texts, and so must not outlast the process that wrote them.
"""

import contextlib
import errno
import os
import secrets
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import filelock

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_owners: dict[Path, int] = {}
"""The process that is writing each unfinished path. A forked child inherits its parent's entries."""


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
    holder = scratch_folder(parent, path.name) if shared else _unfinished(parent / f".partial-{path.name}")
    with holder as place:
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


@contextlib.contextmanager
def _unfinished(path: Path) -> Iterator[Path]:
    """Removes `path` at the end, and also when SIGTERM or SIGHUP ends the process.

    A signal that the program handles or ignores is left to it.
    """
    _owners[path] = os.getpid()
    _swap_handlers(signal.SIG_DFL, _remove_all_and_die)
    try:
        yield path
    finally:
        remove(path)
        _owners.pop(path, None)
        if not _owners:
            _swap_handlers(_remove_all_and_die, signal.SIG_DFL)


@contextlib.contextmanager
def scratch_folder(parent: Path, name: str) -> Iterator[Path]:
    """A new hidden folder in `parent`, where it first removes those that killed processes left.

    A folder is in use while the lock beside it is held, and the system frees the lock of a killed process.
    """
    parent, prefix = parent.resolve(), f".partial-{name[:50]}"
    parent.mkdir(parents=True, exist_ok=True)
    for left in parent.glob(".partial-*-" + "[0-9a-f]" * 8):
        with contextlib.suppress(OSError):  # it is in use, or another user's
            if left.name.startswith(prefix) or Path(f"{left}.lock").exists():
                with _locked(left):
                    remove(left)
                remove(Path(f"{left}.lock"))
    folder = parent / f"{prefix}-{secrets.token_hex(4)}"
    with _unfinished(Path(f"{folder}.lock")), _locked(folder), _unfinished(folder):
        folder.mkdir(mode=0o700)
        yield folder


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _locked(path: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(f"{path}.lock", timeout=0, thread_local=False)


def _swap_handlers(old: object, new: "signal._HANDLER") -> None:
    with contextlib.suppress(ValueError):  # only the main thread can set a handler
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) == old:
                signal.signal(number, new)


def _remove_all_and_die(number: int, _frame: object) -> None:
    """The signal handler. It raises nothing, since unwinding could wait for other workers, or be caught."""
    for path, owner in reversed(list(_owners.items())):
        if owner == os.getpid():
            with contextlib.suppress(OSError):
                remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # the first process of a container is not ended by its own signal
