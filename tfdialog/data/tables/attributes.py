"""Which of a dialog corpus's other columns are attributes."""

import re
import unicodedata
from collections import Counter, defaultdict

from tfdialog.data.notes import format_names
from tfdialog.data.options import ReadOptions
from tfdialog.data.records import MODEL_LABELLED, RATING
from tfdialog.data.tables.columns import Columns, attribute_name, name_key
from tfdialog.data.tables.table import ReadContext

_USUAL = {"act", "dialog_act", "dialogue_act", "emotion", "sentiment", "intent", "label", "topic", RATING}
_BOOKKEEPING = re.compile(
    r"(.*_)?(id|uuid|no\.?|number|index|time|timestamp|date|at|url|name|notes?|comments?|confidence)"
    r"|(start|end)time|model_labelled|labels|text|speaker|split|weight|column_\d+|unnamed:_\d+"
)
_MAX_VALUES = 2_000
_MAX_LENGTH = 64


def chosen_attributes(options: ReadOptions) -> list[str] | None:
    """The columns that the user named as attributes; None leaves the choice to the reader."""
    roles = options.roles()
    names = [*roles.get("attribute", ()), *roles.get("label", ())]
    return list(filter(None, names)) if names else None


class Attributes:
    """Reads every column that may be an attribute, and says afterwards which ones turned out not to be."""

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._chosen = chosen_attributes(context.options)
        recalled = context.options.recalled()
        self._recalled = [*recalled.get("attribute", ()), *recalled.get("label", ())]
        self._values: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._in_tables: set[str] = set()
        self._certain = set(_USUAL)

    def among(self, columns: Columns, used: set[str | None], flat: bool) -> dict[str, str]:
        """The attribute that each column would give. `used` columns have other roles."""
        if self._chosen is not None:
            found = filter(None, map(columns.named, self._chosen))
            return {column: attribute_name(column) for column in found}
        filtered = set(map(name_key, self._context.options.filters()))
        names = {column: attribute_name(column) for column in columns.names if column not in used}
        names = {
            column: name for column, name in names.items() if name in _USUAL or name_key(name) not in filtered
        }
        names = {column: name for column, name in names.items() if not _BOOKKEEPING.fullmatch(name)}
        for column in filter(None, map(columns.named, self._recalled)):
            names[column] = attribute_name(column)
            self._certain.add(names[column])
        if MODEL_LABELLED in columns.names:  # what `annotate` wrote is all labels
            self._certain.update(names.values())
        if flat:
            self._in_tables.update(names.values())
        return names

    def see(self, labels: dict[str, str]) -> None:
        for name, value in labels.items():
            values = self._values[name]
            if len(values) <= _MAX_VALUES:
                values[value[: _MAX_LENGTH + 1]] += 1

    def rejected(self) -> set[str]:
        """Attributes whose values are free text or measurements. Call it after the last row."""
        names = [name for name in self._values if self._chosen is None and not self._categorical(name)]
        if names:
            self._context.notes.add(
                f"Not taken as attributes: {format_names(names)}. "
                "Choose attributes with --column attribute=NAME."
            )
        for name, values in self._values.items():
            if name not in names:
                self._warn_of_case(name, values)
        return set(names)

    def _categorical(self, name: str) -> bool:
        values = self._values[name]
        if name in self._certain:
            return True
        if not 1 < len(values) <= _MAX_VALUES or max(map(len, values)) > _MAX_LENGTH:
            return False
        if name in self._in_tables:  # a spreadsheet has many columns that were never meant for a model
            worded = any(character.isalpha() for value in values for character in value)
            return worded and len(values) <= max(3, values.total() / 2)
        return len(values) <= max(50, values.total() / 2)

    def _warn_of_case(self, name: str, values: Counter[str]) -> None:
        spellings = defaultdict(list)
        for value in values:
            spellings[unicodedata.normalize("NFKC", value).casefold().rstrip(".")].append(value)
        if alike := [format_names(sorted(group)) for group in spellings.values() if len(group) > 1]:
            self._context.notes.add(
                f"Values of {name} that differ only in case, width or a final dot are kept apart: "
                f"{'; '.join(alike[:10])}."
            )
