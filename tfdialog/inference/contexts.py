"""The `context` input of chat and tagger models: one turn on each line."""

from collections.abc import Sequence


def context_at(turns: Sequence[str], index: int, length: int) -> str:
    """The context of up to `length` turns that ends with turn `index`."""
    return "\n".join(" ".join(turn.splitlines()) for turn in turns[max(index + 1 - length, 0) : index + 1])
