"""The forms in which Python gives what the command line gives as text."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

PathLike = str | os.PathLike[str]
Source = PathLike | Iterable[Any]
"""A path, a data set's name, a pandas DataFrame, or a list of records."""
Pairs = Mapping[str, Any] | Sequence[str]
"""`{"text": "message"}`, or `["text=message"]` as on the command line."""


def as_items(pairs: Pairs) -> tuple[str, ...]:
    if not isinstance(pairs, Mapping):
        return (pairs,) if isinstance(pairs, str) else tuple(pairs)
    listed = {name: value if isinstance(value, list | tuple) else [value] for name, value in pairs.items()}
    return tuple(f"{name}={value}" for name, values in listed.items() for value in values)
