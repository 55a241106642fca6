"""Users' text, made safe to print."""

import re

_BREAKS = re.compile(r"[\t-\r]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """`text` on one line, with a mark for each control character that a terminal would obey."""
    return _CONTROL.sub("\ufffd", _BREAKS.sub(" ", text))
