"""The `name=value;name=value` strings in which the chat signatures take and give attributes and options."""

from collections.abc import Mapping
from typing import Any


def join_pairs(values: Mapping[str, Any]) -> str:
    """Booleans become 0 and 1, since the graph reads every option as a number."""
    return ";".join(f"{name}={int(v) if isinstance(v, bool) else v}" for name, v in values.items())


def split_pairs(text: str) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in text.split(";") if pair)


def unpadded_suggestions(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row of the `suggest` signature without its padding, and with each suggestion's attributes by name."""
    count = sum(map(bool, row["suggestions"]))
    attributes = list(map(split_pairs, row["attributes"][:count]))
    return {
        **row,
        "suggestions": row["suggestions"][:count],
        "scores": row["scores"][:count],
        "attributes": attributes,
    }
