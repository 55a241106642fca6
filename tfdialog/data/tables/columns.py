"""Which column plays which role."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tfdialog.data.options import ReadOptions
from tfdialog.data.tables.splits import SPLIT_OF_CELL
from tfdialog.data.tables.table import Cells, clean_text, format_names
from tfdialog.errors import InputError

# A role's names in ranks, best first. Two columns of the best rank that is present are ambiguous.
_USUAL_NAMES = {
    "text": (
        "text",
        "utterance message content sentence tweet post body tweet_text message_text full_text texts messages",
        "utt query question prompt statement review example phrase",
        "instruction",
        "input context",
        "comment value",
        "description",
    ),
    "label": ("label", "intent category class labels", "target tag sentiment emotion act topic"),
    "dialog_id": (
        "dialog_id",
        "dialogue_id conversation_id conv_id chat_id thread_id",
        "session_id dialog dialogue conversation thread chat session",
    ),
    "speaker": (
        "speaker",
        "role author sender from",
        "user username participant",
        "sender_name",
        "author_id",
    ),
    "order": (
        "order",
        "turn turn_id turn_index turn_number turn_no",
        "utterance_id position",
        "turn_idx utterance_idx",
    ),
    "turns": ("turns", "messages", "dialog dialogue conversation conversations utterances context"),
    "reply": ("reply", "response answer completion", "output"),
    "split": ("split", "partition subset set fold dataset data_split split_name"),
    "id": ("message_id comment_id tweet_id status_id", "id", "post_id utterance_id turn_id id_str"),
    "parent_id": (
        "parent_id",
        "reply_to reply_to_id reply_to_message_id in_reply_to in_reply_to_id in_reply_to_status_id "
        "in_reply_to_tweet_id in_response_to in_response_to_id in_response_to_tweet_id "
        "parent_message_id parent_comment_id parent_post_id",
        "parent",
    ),
}
_REPEAT_NUMBER = re.compile(r" \(\d+\)$")


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """What is left of a column's name without its case, spaces and separators."""
    return re.sub(r"[\s_.-]+", "", clean_text(name).casefold())


@lru_cache(maxsize=4096)
def attribute_name(column: str) -> str:
    """`Dialog Act` as `dialog_act`, which can be written in `act=question;emotion=joy`."""
    return re.sub(r"[\s=;]+", "_", clean_text(column).lower())


_RANKS = {role: [set(map(name_key, rank.split())) for rank in ranks] for role, ranks in _USUAL_NAMES.items()}
_ALL_NAMES = {name for ranks in _RANKS.values() for rank in ranks for name in rank}


def header_score(cells: Sequence[str], options: ReadOptions) -> int:
    """How many of `cells` name a column that is looked for. It is 0 unless one names the text."""
    keys = {name_key(cell) for cell in cells if len(cell) < 200} - {""}
    texts = options.roles().get("text") or set(options.recalled().get("text", ())).union(*_RANKS["text"])
    if keys.isdisjoint(map(name_key, texts)):
        return 0
    named = (name_key(name) for names in options.all_roles().values() for name in names)
    return len(keys & _ALL_NAMES.union(named))


def has_text(cells: Cells, options: ReadOptions) -> bool:
    """Whether a row has a string under a name for the text."""
    return header_score([name for name, cell in cells.items() if isinstance(cell, str)], options) > 0


@dataclass(eq=False)
class Columns:
    """The columns of one table, or the keys of one turn.

    Attributes:
        place: What messages call the table or the turn.
        samples: The first rows, for where a name alone is no proof of a role.
        has_header: Whether the names were read from a row, which may have been data.
    """

    names: Sequence[str]
    options: ReadOptions
    place: str
    samples: Sequence[Cells] = ()
    has_header: bool = False

    def __post_init__(self) -> None:
        recalled = {role: names for role, names in self.options.recalled().items() if self.named(names[0])}
        self._given = recalled | self.options.roles()

    def named(self, name: str) -> str | None:
        """The column of this name, in any case and spacing."""
        if name in self.names:
            return name
        return next((column for column in self.names if name_key(column) == name_key(name)), None)

    def is_given(self, role: str) -> bool:
        """Whether the user named a column for `role`."""
        return bool(self._given.get(role, [""])[0])

    def is_turned_off(self, role: str) -> bool:
        """Whether the user said that no column has `role`."""
        return role in self._given and not self.is_given(role)

    def candidates(self, role: str) -> list[str]:
        """The columns that fit `role` best."""
        if role in self._given:
            found = self.named(self._given[role][0]) if self.is_given(role) else None
            return [] if found is None else [found]
        taken = {name_key(names[0]) for other, names in self._given.items() if other != "attribute"}
        for rank in _RANKS[role]:
            fitting = (name for name in self.names if name_key(_REPEAT_NUMBER.sub("", name)) in rank - taken)
            if plausible := [name for name in fitting if self._cells_fit(name, role)]:
                return plausible
        return []

    def _cells_fit(self, name: str, role: str) -> bool:
        if role == "split" and name_key(name) != "split":  # `partition` and `set` mean many things
            values = {clean_text(cells.get(name)).lower() for cells in self.samples} - {""}
            return bool(values) and values <= SPLIT_OF_CELL.keys()
        if name_key(name) == "instruction" and len(self.samples) > 1 and self.named("input"):
            # One instruction on every row is a system prompt, and the message is the input.
            return len({clean_text(cells.get(name)) for cells in self.samples}) > 1
        return True

    def first(self, role: str) -> str | None:
        """The first of the columns that fit `role` best."""
        return next(iter(self.candidates(role)), None)

    def find(self, role: str) -> str | None:
        """The column that has `role`, if there is one. Two that fit equally well are an error."""
        if len(found := self.candidates(role)) > 1:
            cause = f"{format_names(found)} could each be the {role} column"
            raise InputError(f"{self.place}: {cause}. Choose with --column {role}=NAME.")
        return found[0] if found else None

    def optional(self, role: str) -> str | None:
        """As `find`, but a column that the user named must be there."""
        return self.required(role) if self.is_given(role) else self.find(role)

    def required(self, role: str) -> str:
        if (found := self.find(role)) is None:
            raise self.missing(role)
        return found

    def missing(self, role: str) -> InputError:
        """The error for a role that no column has, with only such advice as can work on this table."""
        if self.is_given(role):
            return self.absent(self._given[role][0], f"--column {role}={self._given[role][0]}")
        found = f"{self.place}: found no {role} column among {format_names(self.names)}."
        return InputError(f"{found} {self._advice(role)}")

    def _advice(self, role: str) -> str:
        first = self.samples[0] if self.samples else {}
        scalars = {name for name in self.names if not isinstance(first.get(name), list | dict)}
        other_roles = map(self.candidates, ("text", "dialog_id", "speaker", "order"))
        if role == "label" and not scalars.difference(*other_roles):
            if any("\t" in cell for cell in first.values() if isinstance(cell, str)):
                return "Its lines have tabs: add --no-header --column text=NUMBER --column label=NUMBER."
            return "It has no labels. Give each text one, in a table with the columns text and label."
        if role == "text" and not scalars:
            return "They hold lists or objects. Convert it to a table that has one text in each row."
        advice = f"Name it with --column {role}={'NUMBER' if self.options.no_header else 'NAME'}."
        if role == "text" and self.has_header:
            advice += " If the first row is data, add --no-header and give columns by number."
            if len(self.names) == 1 and not self.options.separator:
                advice += " If it has several columns, give --separator."
        return advice

    def absent(self, name: str, flag: str) -> InputError:
        return InputError(f"{self.place}: {flag} finds no column {name!r} among {format_names(self.names)}.")

    def row_filter(self, strict: bool = True) -> Callable[[Cells], bool]:
        """Whether a row passes --where. Unless `strict`, filters on columns that are absent pass."""
        tests = []
        for name, values in self.options.filters().items():
            if (column := self.named(name)) is not None:
                tests.append((column, set(map(clean_text, values))))
            elif strict:
                raise self.absent(name, "--where")
        if not tests:
            return lambda _: True
        return lambda cells: all(clean_text(cells.get(column)) in values for column, values in tests)


def turns_column(cells: Cells, place: str, options: ReadOptions) -> str | None:
    """The key under which a row holds a list of turns, if it does."""
    lists = [name for name, value in cells.items() if isinstance(value, list)]
    return Columns(lists, options, place).find("turns") if lists else None
