"""Which column plays which role."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tfdialog.data.options import ReadOptions
from tfdialog.data.records import LABEL
from tfdialog.data.tables.nested import names_of
from tfdialog.data.tables.splits import SPLIT_OF_CELL
from tfdialog.data.tables.table import Cells, Notes, clean_text, format_names, name_key
from tfdialog.errors import InputError

_KINDS_OF_TICKET = ("ticket", "issue", "case", "incident", "request", "email", "mail", "message")


def _of_tickets(*names: str) -> str:
    return " ".join(f"{kind}_{name}" for kind in _KINDS_OF_TICKET for name in names)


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
        _of_tickets("description", "body", "content", "text") + " selftext msg",
        "body_text text_body body_plain plain_body body_markdown description_text",
        "body_html html_body description_html",
    ),
    "subject": (
        "subject",
        "title",
        "summary",
        "short_description " + _of_tickets("subject", "title", "summary"),
    ),
    "label": ("label", "intent category class labels", "target tag sentiment emotion act topic", "cats tags"),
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
        "from_user created_by author_name",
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
_ENVELOPE = re.compile(r"(fields|properties|attributes|_?source|node|data|payload|ticket|issue)\.(?=[^.]+$)")
"""The objects in which services wrap a row's own fields."""
_FORM = re.compile(r"^(html|plain|text|raw)(?=.{4})|(?<=.{4})(html|plain(text)?|text|raw)$")
_TAG = re.compile(r"</\w+>|<br\b", re.IGNORECASE)
_PROSE = re.compile(r"(?:[^\W\d]\S{0,30}\s+){4}[^\W\d]|[\u3040-\u30ff\u3400-\u9fff]{10}")
_NO_PROSE = {"from", "to", "cc", "file", "keptwords", "kepttext", "reason"}  # of mail, and of our sheets


@lru_cache(maxsize=4096)
def attribute_name(column: str) -> str:
    """`Dialog Act` as `dialog_act`, which can be written in `act=question;emotion=joy`."""
    return re.sub(r"[\s=;]+", "_", clean_text(column).lower())


_RANKS = {role: [set(map(name_key, rank.split())) for rank in ranks] for role, ranks in _USUAL_NAMES.items()}
_ALL_NAMES = {name for ranks in _RANKS.values() for rank in ranks for name in rank}
_BODY_NAMES = set().union(*_RANKS["text"])
_TEXT_NAMES = _BODY_NAMES.union(*_RANKS["subject"])
# Beside a subject, the description is the body, and a question or a comment is something else.
_TICKET_RANKS = [*_RANKS["text"][:2], *_RANKS["text"][6:], *_RANKS["text"][2:6]]


def header_score(cells: Sequence[str], options: ReadOptions) -> int:
    """How many of `cells` name a column that is looked for. It is 0 unless one names the text."""
    keys = {name_key(cell) for cell in cells if len(cell) < 200} - {""}
    texts = options.roles().get("text") or set(options.recalled().get("text", ())).union(_TEXT_NAMES)
    if keys.isdisjoint(map(name_key, texts)):
        return 0
    named = (name_key(name) for names in options.all_roles().values() for name in names)
    return len(keys & _ALL_NAMES.union(named))


def is_usual_name(column: str) -> bool:
    """Whether a column has one of the names by which a role is found."""
    return name_key(column) in _ALL_NAMES


def has_text(cells: Cells, options: ReadOptions) -> bool:
    """Whether a row has a string under a name for the text."""
    return header_score([name for name, cell in cells.items() if isinstance(cell, str)], options) > 0


def nested_names(rows: Sequence[Cells], options: ReadOptions) -> list[str]:
    """The dotted paths to look for: those in flags, and the usual names inside a wrapper such as `fields`."""
    names = {name for cells in rows for name in cells}
    wrappers = [name for name in sorted(names) if _ENVELOPE.match(f"{name}.x")]
    paths = {name_key(path): path for path in options.paths()}
    for name in wrappers if _BODY_NAMES.isdisjoint(map(name_key, names)) else ():
        keys = {key: None for cells in rows if isinstance(cells.get(name), dict) for key in cells[name]}
        for key in keys if not _TEXT_NAMES.isdisjoint(map(name_key, keys)) else ():
            if name_key(key) in _ALL_NAMES:
                paths.setdefault(name_key(f"{name}.{key}"), f"{name}.{key}")
    return list(paths.values())


@dataclass(eq=False)
class Columns:
    """The columns of one table, or the keys of one turn.

    Attributes:
        place: What messages call the table or the turn.
        samples: The first rows, for where a name alone is no proof of a role.
        has_header: Whether the names were read from a row, which may have been data.
        subject: The column that holds a ticket's subject, unless a flag names the text.
    """

    names: Sequence[str]
    options: ReadOptions
    place: str
    samples: Sequence[Cells] = ()
    has_header: bool = False

    def __post_init__(self) -> None:
        recalled = self.options.recalled().items()
        self._given = {role: names for role, names in recalled if any(map(self.named, names))}
        self._given |= self.options.roles()
        self._keys = {name: name_key(_REPEAT_NUMBER.sub("", name)) for name in self.names}
        if _BODY_NAMES.isdisjoint(key for name, key in self._keys.items() if not _ENVELOPE.match(name)):
            self._keys |= {name: name_key(name.split(".")[1]) for name in self.names if _ENVELOPE.match(name)}
        attributes = list(map(self.named, self._given.get("attribute", ())))
        subjects = [] if "text" in self._given else self._ranked(_RANKS["subject"], "subject")
        self.subject = next((name for name in subjects if name not in attributes), None)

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
            return list(filter(None, (self.named(name) for name in self._given[role] if name)))[:1]
        if role != "text":
            return self._ranked(_RANKS[role], role)
        is_ticket = self.subject and self.options.reads_subjects()
        found = self._ranked(_TICKET_RANKS if is_ticket else _RANKS[role], role)
        plain = [
            name for name in self.twins(found) if not ("html" in self._keys[name] or self._is_html(name))
        ]
        return plain[:1] if plain and any(map(self._is_html, found)) else found

    def _ranked(self, ranks: list[set[str]], role: str) -> list[str]:
        given = (names for other, names in self._given.items() if other != "attribute")
        taken = {name_key(name) for names in given for name in names}
        for rank in ranks:
            fitting = (
                name for name, key in self._keys.items() if key in rank and name_key(name) not in taken
            )
            if plausible := [name for name in fitting if self._cells_fit(name, role)]:
                return plausible
        return []

    def twins(self, columns: Sequence[str]) -> list[str]:
        """These columns, and those that hold the same in another form, as `body_text` does beside `body`."""
        stems = {_FORM.sub("", self._keys[name]) for name in columns}
        stems |= {"html"} if "text" in stems else set()
        return [name for name, key in self._keys.items() if _FORM.sub("", key) in stems]

    def _strings(self, name: str) -> list[str]:
        return [cell for cells in self.samples if isinstance(cell := cells.get(name), str) and cell.strip()]

    def _is_html(self, name: str) -> bool:
        cells = self._strings(name)
        return 2 * sum(bool(_TAG.search(cell)) for cell in cells) > len(cells)

    def texts(self, with_subject: bool = True) -> list[str]:
        """The columns that make up a row's text: those that the user named, or its subject and its body."""
        if self.is_given("text"):
            for name in self.options.roles().get("text", ()):
                if self.named(name) is None:
                    raise self.absent(name, f"--column text={name}")
            return list(dict.fromkeys(filter(None, map(self.named, self._given["text"]))))
        if not (with_subject and self.subject):
            return [self.required("text")]
        if body := self.find("text"):
            return [self.subject, body] if self.options.reads_subjects() else [body]
        if self._prose([self.subject]):  # that may be the body, under a name of its own
            raise self.missing("text")
        return [self.subject]

    def _prose(self, used: Sequence[str]) -> list[str]:
        """The other columns that hold subjects or sentences, rather than a few categories."""
        skipped = {*self.twins(used), *self.candidates("label"), *self.candidates("speaker")}
        names = []
        for name, key in self._keys.items():
            if name not in skipped and key not in _NO_PROSE:
                cells = {cell[:200] for cell in self._strings(name) if cell[0] not in "[{"}
                prose = [
                    cell for cell in cells if _PROSE.search(cell) or (key in _TEXT_NAMES and " " in cell)
                ]
                if 2 * len(prose) >= len(self._strings(name)) > 0:
                    names.append(name)
        return names

    def note_prose(self, used: Sequence[str], notes: Notes) -> None:
        """Names the columns of prose that are left out when only the `used` ones are read."""
        if names := self._prose(list(filter(None, used))):
            advice = " To join several, repeat --column text=NAME." * self.options.reads_subjects()
            notes.add(f"Columns of prose that are left out: {format_names(names)}.{advice}")

    def _cells_fit(self, name: str, role: str) -> bool:
        if role == "subject":
            return not any(isinstance(cells.get(name), list) for cells in self.samples)
        if role == "label" and name == LABEL and "labels" in self.names:
            # The answers of a model of several labels list those first, and `label` is only the best of them.
            listed = "predicted_labels" if "predicted_labels" in self.names else "labels"
            is_answer = "abstain_reason" in self.names and self.names.index(listed) < self.names.index(name)
            return not (is_answer or self.options.label_separator)
        if role == "label" and self._keys[name] == "tags" and not self.options.label_delimiter():
            # A help desk's many tags are seldom what is to be learned, unless a flag says so.
            lists = [cells.get(name) for cells in self.samples]
            return any(lists) and all(isinstance(cell, list) and len(cell) < 2 for cell in lists)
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
        if role == "label" and not scalars.difference(*other_roles, [self.subject]):
            if any("\t" in cell for cell in first.values() if isinstance(cell, str)):
                return "Its lines have tabs: add --no-header --column text=NUMBER --column label=NUMBER."
            if len(scalars) == len(self.names):
                return "It has no labels. Give each text one, in a table with the columns text and label."
        if role == "label" and "file" in self.names and self.subject:
            return "Put the mail of each label in a folder of its own, or add --column label=HEADER."
        if role == "text" and not scalars:
            return "They hold lists or objects. Name a field by its dotted path, as in --column text=a.b."
        advice = f"Name it with --column {role}={'NUMBER' if self.options.no_header else 'NAME'}."
        if any(isinstance(cell, dict) for cell in first.values()):
            advice += " A dotted path reaches a nested field."
        if role == "text" and self.subject:
            advice += f" To read {self.subject!r} before it, first give --column text={self.subject}."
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

        def passes(cell: Any, values: set[str]) -> bool:
            names = names_of(cell, self.place) if isinstance(cell, list | dict) else ()
            return clean_text(cell) in values or not values.isdisjoint(names)

        return lambda cells: all(passes(cells.get(column), values) for column, values in tests)


def turns_column(cells: Cells, place: str, options: ReadOptions) -> str | None:
    """The key under which a row holds a list of turns, if it does."""
    lists = [name for name, value in cells.items() if isinstance(value, list)]
    return Columns(lists, options, place).find("turns") if lists else None
