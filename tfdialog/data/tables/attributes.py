"""Reading labels, and choosing which of a dialog corpus's other columns are attributes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from tfdialog.data.records import LABEL, MODEL_LABELLED, RATING, join_labels
from tfdialog.data.tables.columns import Columns, attribute_name
from tfdialog.data.tables.internal_notes import NoteMarks, is_note_flag
from tfdialog.data.tables.nested import labels_of, names_of
from tfdialog.data.tables.ordering import is_time
from tfdialog.data.tables.table import Cells, ReadContext, clean_text, format_names, is_flat, name_key
from tfdialog.errors import InputError

_USUAL_ATTRIBUTES = {
    "act",
    "dialog_act",
    "dialogue_act",
    "emotion",
    "sentiment",
    "intent",
    "label",
    "topic",
    RATING,
}
_BOOKKEEPING = re.compile(
    r"(.*_)?(id|uuid|no\.?|number|index|time|timestamp|date|at|url|name|notes?|comments?|confidence)"
    r"|(.*_)?(ts|ms|unixtime|datetime)|start|end|duration|offset"
    r"|(start|end)time|model_labelled|labels|text|speaker|split|weight|column_\d+|unnamed:_\d+"
)
_MAX_VALUES = 2_000
_MAX_LENGTH = 64
# What a spreadsheet shows for a failed formula, in English and as some other languages save it in CSV.
_FORMULA_ERROR = re.compile(
    r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!|NV|N/D|N/B|Н/Д|WERT!|VALEUR!|¡VALOR!)"
)
_LABEL_JOINER = re.compile(r"\s*[#,;|+]\s*")
_WRITTEN_LIST = re.compile(r"\[.+,.+\]")
_ONE_LABEL_ADVICE = (
    "A turn of a dialog has one label: keep the main one, or give each combination a name of its own, "
    "such as refund_and_delivery."
)
_SEPARATOR_ADVICE = "To read them as several, give --label-separator with the character between them."


def is_formula_error(text: str) -> bool:
    return text[:1] == "#" and bool(_FORMULA_ERROR.fullmatch(text))


def loose_spelling(name: str) -> str:
    """A name without its case, the width of its letters and a final dot."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def alike_spellings(names: Iterable[str]) -> list[list[str]]:
    """The groups of several names that have the same `loose_spelling`."""
    groups = defaultdict(list)
    for name in names:
        groups[loose_spelling(name)].append(name)
    return [group for group in groups.values() if len(group) > 1]


def label_of(cell: Any, separator: str = "") -> str:
    """A label cell as a value of `join_labels`, or blank. A failed formula is no label."""
    try:
        names = labels_of(cell, separator, "")
    except InputError:  # an object without a name does not keep its row from being answered
        return ""
    return "" if names is None or any(map(is_formula_error, names)) else join_labels(names)


class Attributes:
    """The labels of one corpus. It reads each column that may be one, and says at the end which were not.

    Attributes:
        chosen: The columns that the user named as attributes. None leaves the choice to this class.
        separated: Whether some cell has held the label separator.
    """

    def __init__(self, context: ReadContext) -> None:
        self._context, self._notes = context, context.notes
        given = _label_columns(context.options.roles())
        self.chosen = list(filter(None, given)) if given else None
        self._separator, self.separated, self._are_texts = context.options.label_delimiter(), False, False
        self._values: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._in_flat_tables: set[str] = set()
        self._known_attributes = set(_USUAL_ATTRIBUTES)

    def names_in(self, columns: Columns, used: Collection[str | None], flat: bool = False) -> dict[str, str]:
        """The attribute that each column would give. `used` columns have other roles."""
        flags = set(filter(is_note_flag, NoteMarks(columns, self._context).names))
        if self.chosen is not None:
            found = list(filter(None, map(columns.named, self.chosen)))
            if flag := next(filter(flags.__contains__, found), None):
                raise InputError(
                    f"{flag!r} marks internal notes, so it cannot be an attribute. "
                    "If it means something else, add --column private="
                )
            return {column: attribute_name(column) for column in found}
        filtered = set(map(name_key, self._context.options.filters()))
        names = {}
        for column in columns.names:
            name = attribute_name(column)
            is_filter = name_key(name) in filtered and name not in _USUAL_ATTRIBUTES
            if not (column in used or column in flags or is_filter or _BOOKKEEPING.fullmatch(name)):
                names[column] = name
        for column in filter(None, map(columns.named, _label_columns(self._context.options.recalled()))):
            names[column] = attribute_name(column)
            self._known_attributes.add(names[column])
        if MODEL_LABELLED in columns.names:  # what `annotate` wrote is all labels
            self._known_attributes.update(names.values())
        if flat:
            self._in_flat_tables.update(names.values())
        return names

    def read(self, cells: Cells, names: dict[str, str], place: str, several: bool = False) -> dict[str, str]:
        """A row's labels. `names` gives the name under which each column's value is kept.

        With `several`, a cell may hold any number of labels, as that of a labelled text may.
        """
        labels = {}
        for column, name in names.items():
            cell = cells.get(column)
            is_wanted = name == LABEL or self.chosen
            if not (is_wanted or name in self._known_attributes or is_flat([cell]) or _is_one_name(cell)):
                continue
            try:
                found = labels_of(cell, self._separator, place) if several else names_of(cell, place) or None
            except InputError:
                if is_wanted:
                    raise
                continue
            if found is None:
                continue
            self.separated |= several and isinstance(cell, str) and self._separator in cell
            if len(found) > 1 and not several:
                if is_wanted:
                    raise InputError(f"{place}: {column} holds {clean_text(found)[:60]}. {_ONE_LABEL_ADVICE}")
                self._notes.count(f"Cells of {column} that hold several values, read as blank", place)
            elif any(map(is_formula_error, found)):
                self._notes.count("Labels that are a formula's error such as #N/A, read as blank", place)
            else:
                labels[name], self._are_texts = join_labels(found), several
                if len(values := self._values[name]) <= _MAX_VALUES:
                    values.update(value[: _MAX_LENGTH + 1] for value in found)
        return labels

    def rejected(self, note_columns: set[str]) -> set[str]:
        """Attributes that marked notes, or hold free text or measurements. Call it after the last row."""
        marking = {name for name in map(attribute_name, note_columns) if self._values.pop(name, None)}
        names = [name for name in self._values if self.chosen is None and not self._categorical(name)]
        if names:
            advice = "Choose attributes with --column attribute=NAME."
            self._notes.add(f"Not taken as attributes: {format_names(names)}. {advice}")
        for name, values in self._values.items():
            if name not in names:
                self._warn_of_values(name, values)
        return marking.union(names)

    def _categorical(self, name: str) -> bool:
        values = self._values[name]
        if name in self._known_attributes:
            return True
        if not 1 < len(values) <= _MAX_VALUES or max(map(len, values)) > _MAX_LENGTH:
            return False
        if all(map(is_time, values)):
            return False
        if name in self._in_flat_tables:  # a spreadsheet has many columns that were never meant for a model
            has_letters = any(character.isalpha() for value in values for character in value)
            return has_letters and len(values) <= max(3, values.total() / 2)
        return len(values) <= max(50, values.total() / 2)

    def _warn_of_values(self, name: str, values: Counter[str]) -> None:
        """Notes values that are probably one class in two spellings, or several classes in one cell."""

        def is_several(value: str) -> bool:
            parts = [part for part in _LABEL_JOINER.split(value) if part]
            joins_known_labels = len(parts) > 1 and any(part in values for part in parts)
            return joins_known_labels or bool(_WRITTEN_LIST.fullmatch(value))

        if alike := [format_names(sorted(group)) for group in alike_spellings(values)]:
            self._notes.add(
                f"Values of {name} that differ only in case, width or a final dot are kept apart: "
                f"{'; '.join(alike[:10])}."
            )
        if name != "speaker" and (several := list(filter(is_several, values))):
            self._notes.add(
                f"Values of {name} that look like several labels, each read as a class of its own: "
                f"{format_names(several, 5)}. {_SEPARATOR_ADVICE if self._are_texts else _ONE_LABEL_ADVICE}"
            )


def _is_one_name(cell: Any) -> bool:
    return isinstance(cell, list) and len(cell) == 1 and is_flat(cell)


def _label_columns(roles: dict[str, list[str]]) -> list[str]:
    return [*roles.get("attribute", ()), *roles.get("label", ())]
