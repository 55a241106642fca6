"""Which column plays which role."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from tfdialog.data.notes import format_names
from tfdialog.data.options import ReadOptions
from tfdialog.data.tables.table import Cells, clean_text
from tfdialog.errors import InputError

# A role's names in ranks, best first. Two columns of the best rank that is present are ambiguous.
_COMMON = {
    "text": (
        "text",
        "utterance message content sentence tweet post body tweet_text message_text full_text texts messages",
        "query question prompt input context statement review example phrase",
        "comment value",
        "description",
    ),
    "label": ("label", "intent category class labels", "target tag sentiment emotion act topic"),
    "dialog_id": (
        "dialog_id",
        "dialogue_id conversation_id conv_id chat_id thread_id",
        "session_id dialog dialogue conversation thread chat session",
    ),
    "speaker": ("speaker", "role author sender from", "user username participant"),
    "order": ("order", "turn turn_id turn_index turn_number turn_no", "utterance_id position"),
    "turns": ("turns", "messages", "dialog dialogue conversation conversations utterances context"),
    "reply": ("reply", "response answer completion", "output"),
    "split": ("split",),
}


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """What is left of a column's name without its case, spaces and separators."""
    return re.sub(r"[\s_.-]+", "", clean_text(name).casefold())


@lru_cache(maxsize=4096)
def attribute_name(column: str) -> str:
    """`Dialog Act` as `dialog_act`, which can be written in `act=question;emotion=joy`."""
    return re.sub(r"[\s=;]+", "_", clean_text(column).lower())


_RANKS = {
    role: [{name_key(name) for name in rank.split()} for rank in ranks] for role, ranks in _COMMON.items()
}


def header_score(cells: Sequence[str], options: ReadOptions) -> int:
    """How many of `cells` name a column that is looked for; 0 unless one names the text."""
    given, recalled = options.roles(), options.recalled()
    keys = {name_key(cell) for cell in cells if len(cell) < 200} - {""}
    texts = given.get("text") or set(recalled.get("text", ())).union(*_RANKS["text"])
    if keys.isdisjoint(map(name_key, texts)):
        return 0
    known = {name_key(name) for names in (given | recalled).values() for name in names} | {"id"}
    return len(keys & known.union(*(rank for ranks in _RANKS.values() for rank in ranks)))


class Columns:
    """The columns of one table, or the keys of one turn."""

    def __init__(self, names: Sequence[str], options: ReadOptions, place: str) -> None:
        self.names, self._options, self._place = list(names), options, place
        recalled = {role: names for role, names in options.recalled().items() if self.named(names[0])}
        self._given = recalled | options.roles()

    def named(self, name: str) -> str | None:
        """The column of this name, in any case and spacing."""
        if name in self.names:
            return name
        return next((column for column in self.names if name_key(column) == name_key(name)), None)

    def find(self, role: str) -> str | None:
        """The column that has `role`, if there is one."""
        if role in self._given:
            return self.named(self._given[role][0]) if self._given[role][0] else None
        taken = {name_key(names[0]) for other, names in self._given.items() if other != "attribute"}
        for rank in _RANKS[role]:
            found = [name for name in self.names if name_key(re.sub(r" \(\d+\)$", "", name)) in rank - taken]
            if len(found) > 1:
                raise InputError(
                    f"{self._place}: {format_names(found)} could each be the {role} column. "
                    f"Choose with --column {role}=NAME."
                )
            if found:
                return found[0]
        return None

    def optional(self, role: str) -> str | None:
        """As `find`, but a column that the user named must be there."""
        return self.required(role) if self._given.get(role, [""])[0] else self.find(role)

    def required(self, role: str) -> str:
        if (found := self.find(role)) is None:
            raise self.missing(role)
        return found

    def missing(self, role: str) -> InputError:
        if name := self._given.get(role, [""])[0]:
            return self.absent(name, f"--column {role}={name}")
        advice = f"Name it with --column {role}={'NUMBER' if self._options.no_header else 'NAME'}"
        if role == "text" and not self._options.no_header:
            advice += "; if a table has no header row, add --no-header and give columns by number"
        return InputError(
            f"{self._place}: found no {role} column among {format_names(self.names)}. {advice}."
        )

    def absent(self, name: str, flag: str) -> InputError:
        return InputError(f"{self._place}: {flag} finds no column {name!r} among {format_names(self.names)}.")

    def row_filter(self, strict: bool = True) -> Callable[[Cells], bool]:
        """Whether a row passes --where. Unless `strict`, filters on columns that are absent pass."""
        tests = []
        for name, values in self._options.filters().items():
            if (column := self.named(name)) is not None:
                tests.append((column, set(map(clean_text, values))))
            elif strict:
                raise self.absent(name, "--where")
        return lambda cells: all(clean_text(cells.get(column)) in values for column, values in tests)
