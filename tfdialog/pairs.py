"""The chat signatures as their callers see them: `name=value;name=value` strings, and approved replies."""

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


def keeps_to_list(description: Mapping[str, Any], options: Mapping[str, Any]) -> bool:
    """Whether a request for a reply gets an approved one. Only a decoding option asks for free writing."""
    return description.get("default_reply") == "approved" and not options


def best_suggestion(row: Mapping[str, Any]) -> dict[str, Any]:
    """An unpadded row of `suggest` as `serving_default` gives it, which takes no attributes or options."""
    silent = row["abstain"]
    return {
        "reply": "" if silent else row["suggestions"][0],
        "attributes": {} if silent else row["attributes"][0],
        "log_prob": 0.0 if silent else row["scores"][0],
        "reply_cut": False,
        **{key: row[key] for key in ("abstain", "abstain_reason", "error", "truncated")},
    }
