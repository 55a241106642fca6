"""Prodigy's exports, in which `answer` is a person's verdict on the row's label."""

import ast
import contextlib
from typing import Any

from tfdialog.data.options import ReadOptions
from tfdialog.data.sources.in_memory import as_cell
from tfdialog.data.tables.columns import Columns, name_key
from tfdialog.data.tables.table import Cells, clean_text

_VERDICTS = ("accept", "reject", "ignore")


class Verdicts:
    """Says which of a table's rows a person accepted, and with what label. Most tables have no verdicts.

    Attributes:
        columns: Those that are the tool's own record, and so have no role. Empty if there are no verdicts.
        label_column: Where the label goes that the person chose among options, if the table has such.
    """

    def __init__(self, columns: Columns, options: ReadOptions) -> None:
        answer, choices = columns.named("answer"), columns.named("accept")
        given = {name_key(name) for _, name in options.named_roles()}
        given.update(name_key(names[0]) for names in options.recalled().values())
        answers = [value for cells in columns.samples if (value := _word(cells.get(answer or "")))]
        is_task = choices or columns.candidates("label") or columns.named("_task_hash")
        is_verdict = 2 * sum(value in _VERDICTS for value in answers) > len(answers)
        self._answer = answer if is_task and is_verdict and "answer" not in given else None
        labels = (
            columns.candidates("label") if columns.is_given("label") else [columns.named("label") or "label"]
        )
        is_chosen = self._answer and (labels == [choices] or not columns.is_given("label"))
        self._choices = choices if is_chosen else None
        self.label_column = labels[0] if self._choices else None
        own = [name for name in columns.names if name in (answer, choices, "options") or name.startswith("_")]
        self.columns = [name for name in own if self._answer and name_key(name) not in given]

    def accepts(self, cells: Cells) -> bool:
        return not self._answer or _word(cells.get(self._answer)) == "accept"

    def with_choice(self, cells: Cells) -> Cells:
        """The row with the options that were chosen as its label. A sheet holds their list as text."""
        if not (self._choices and self.label_column) or (chosen := cells.get(self._choices)) in (None, ""):
            return cells
        if isinstance(chosen, str) and chosen.startswith("["):
            with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                chosen = as_cell(ast.literal_eval(chosen))
        return {**cells, self.label_column: chosen}


def _word(cell: Any) -> str:
    return clean_text(cell).lower()
