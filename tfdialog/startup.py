"""The moment at which TensorFlow is first needed.

Importing it takes seconds, so all input is checked before. The command line imports it with its start-up
lines hidden. A library must not redirect its user's stderr, so in Python the next `import` loads it as usual.
"""

from collections.abc import Callable

_importer: Callable[[], None] | None = None


def set_tensorflow_importer(importer: Callable[[], None]) -> None:
    global _importer
    _importer = importer


def start_tensorflow() -> None:
    """Call this before importing any module that imports TensorFlow."""
    if _importer:
        _importer()
