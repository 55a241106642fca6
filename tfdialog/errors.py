"""The one error that blames the input rather than the program."""


class InputError(ValueError):
    """A file, flag or setting cannot be used. The message names the place and the cause.

    The command line prints it without a traceback and exits with status 2.

    Example:
        >>> tfdialog.load("runs/none")
        Traceback (most recent call last):
        tfdialog.errors.InputError: runs/none is not a run: there is no such folder. ...
    """
