"""Which column plays which role."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from tfdialog.data.notes import format_names
from tfdialog.data.options import ReadOptions
from tfdialog.data.sources.split_names import SPLIT_OF_CELL
from tfdialog.data.tables.table import Cells, clean_text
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
    """How many of `cells` name a column that is looked for; 0 unless one names the text."""
    given, recalled = options.roles(), options.recalled()
    keys = {name_key(cell) for cell in cells if len(cell) < 200} - {""}
    texts = given.get("text") or set(recalled.get("text", ())).union(*_RANKS["text"])
    if keys.isdisjoint(map(name_key, texts)):
        return 0
    return len(
        keys & _ALL_NAMES.union(name_key(name) for names in (given | recalled).values() for name in names)
    )


class Columns:
    """The columns of one table, or the keys of one turn.

    `samples` are its first rows, where a name alone is not proof of a role. `has_header` is whether the
    names were read from a row, which may have been data.
    """

    def __init__(
        self,
        names: Sequence[str],
        options: ReadOptions,
        place: str,
        samples: Sequence[Cells] = (),
        has_header: bool = False,
    ) -> None:
        self.names, self.samples = list(names), samples
        self._options, self._place, self._has_header = options, place, has_header
        recalled = {role: names for role, names in options.recalled().items() if self.named(names[0])}
        self._given = recalled | options.roles()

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

    def find(self, role: str) -> str | None:
        """The column that has `role`, if there is one. Two that fit equally well are an error."""
        if len(found := self.candidates(role)) > 1:
            raise InputError(
                f"{self._place}: {format_names(found)} could each be the {role} column. "
                f"Choose with --column {role}=NAME."
            )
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
        found = f"{self._place}: found no {role} column among {format_names(self.names)}."
        return InputError(f"{found} {self._advice(role)}")

    def _advice(self, role: str) -> str:
        first = self.samples[0] if self.samples else {}
        scalars = {name for name in self.names if not isinstance(first.get(name), list | dict)}
        if role == "label" and not scalars.difference(
            *map(self.candidates, ("text", "dialog_id", "speaker", "order"))
        ):
            if any("\t" in cell for cell in first.values() if isinstance(cell, str)):
                return "Its lines have tabs: add --no-header --column text=NUMBER --column label=NUMBER."
            return "It has no labels. Give each text one, in a table with the columns text and label."
        if role == "text" and not scalars:
            return "They hold lists or objects. Convert it to a table that has one text in each row."
        advice = f"Name it with --column {role}={'NUMBER' if self._options.no_header else 'NAME'}."
        if role == "text" and self._has_header:
            advice += " If the first row is data, add --no-header and give columns by number."
            if len(self.names) == 1 and not self._options.separator:
                advice += " If it has several columns, give --separator."
        return advice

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


def turns_column(cells: Cells, place: str, options: ReadOptions) -> str | None:
    """The key under which a row holds a list of turns, if it does."""
    lists = [name for name, value in cells.items() if isinstance(value, list)]
    return Columns(lists, options, place).find("turns") if lists else None
