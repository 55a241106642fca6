"""The one error that blames the input rather than the program."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

_NO_ROOM = tuple(os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))

TRAIN_AGAIN = "Restore it from a copy, or repeat the `tfdialog train` command that made it."
"""The advice for a damaged file of a run."""


class InputError(ValueError):
    """A file, flag or setting cannot be used. The message names the place and the cause.

    The command line prints it without a traceback and exits with status 2.

    Example:
        >>> tfdialog.load("runs/none")
        Traceback (most recent call last):
        tfdialog.errors.InputError: runs/none is not a run: there is no such folder. ...
    """


class RunFailure(RuntimeError):
    """A run stopped for a known reason, such as a non-finite loss or a full disk.

    The command line prints the message without a traceback and exits with status 1.

    Example:
        >>> tfdialog.Run("runs/intent").export(set={"bless.at_least.accuracy": 2})
        Traceback (most recent call last):
        tfdialog.errors.RunFailure: The model was not published: out-of-fold accuracy is ...
    """


@contextlib.contextmanager
def full_disk_explained(folder: Path) -> Iterator[None]:
    """Turns a full disk into a `RunFailure`. Each library has its own error class, so it reads the text."""
    try:
        yield
    except Exception as error:
        message = f"{error} {error.__context__}"
        if cause := next((words for words in _NO_ROOM if words in message), None):
            raise RunFailure(
                f"Writing to {folder} failed: {cause}. What was published is unharmed. "
                "Make room, and the same command will resume."
            ) from error
        raise
