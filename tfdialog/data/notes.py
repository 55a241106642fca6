"""What a reader left out or found doubtful."""

from collections import Counter


class Notes:
    """Collects remarks, and counts events of one kind into one sentence."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}
        self._remarks: dict[str, None] = {}

    def count(self, event: str, place: str, times: int = 1) -> None:
        if times:
            self._counts[event] += times
            self._first.setdefault(event, place)

    def add(self, remark: str) -> None:
        self._remarks[remark] = None

    def lines(self) -> list[str]:
        counted = [
            f"{event}: {count:,} ({'first: ' if count > 1 else ''}{self._first[event]})."
            for event, count in self._counts.items()
        ]
        return [*counted, *self._remarks]


def format_names(names: list[str], most: int = 20) -> str:
    """Names for a message, cut short where a whole row of data stands in their place."""
    shown = [repr(name if len(name) <= 40 else f"{name[:37]}...") for name in names[:most]]
    return ", ".join(shown) + (f" and {len(names) - most:,} more" if len(names) > most else "")
