"""Keeping a CSV cell from running as a formula, in a way that reading undoes.

A spreadsheet that expects another separator does not honour a quote in the middle of a line. It starts a
cell after each of its own separators and after each line break, so a formula could begin at any of those.
"""

import re

_CURLY = "\u2019"
"""The mark inside a text. Reading would take a straight one out of texts such as `f(x, '-v')`."""
_SIGNS = r"=+\-@\uff1d\uff0b\uff0d\uff20"
_PADDING = rf"""(?:(?![\t\r\n])['"{_CURLY}\s\x00-\x1f\x7f-\x9f\u200b-\u200f\u2060\ufeff])*"""
_AT_START = re.compile(rf"{_PADDING}[{_SIGNS}\t\r\n]")
_INSIDE = re.compile(rf"([;,\t\r\n]{_PADDING})(?=[{_SIGNS}])")
_ESCAPED_INSIDE = re.compile(rf"([;,\t\r\n]{_PADDING}){_CURLY}(?=[{_SIGNS}])")
_NUMBERS = re.compile(r"-[0-9]+(\.[0-9]+)?|\[[-+.,0-9e\[\]]*\]")


def escape_formula(text: str) -> str:
    """Puts an apostrophe wherever a formula could begin. A number, or a list of them, stays as it is."""
    if _NUMBERS.fullmatch(text):
        return text
    text = _INSIDE.sub(rf"\1{_CURLY}", text)
    return f"'{text}" if _AT_START.match(text) else text


def unescape_formula(text: str) -> str:
    if text[:1] == "'" and _AT_START.match(text, 1) and not _NUMBERS.fullmatch(text, 1):
        text = text[1:]
    if _CURLY in text and not _NUMBERS.fullmatch(plain := _ESCAPED_INSIDE.sub(r"\1", text)):
        return plain
    return text
