"""Label Studio's JSON export: tasks, each with its `data` and its `annotations`.

Choices and Taxonomy are read.
"""

from collections import Counter
from typing import Any

import msgspec

from tfdialog.data.formats.json_rows import tables_by_split
from tfdialog.data.formats.json_text import convert
from tfdialog.data.notes import Notes
from tfdialog.data.sources.files import File
from tfdialog.data.tables.columns import header_score
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError


class _Value(msgspec.Struct):
    choices: list[str] = []
    taxonomy: list[list[str]] = []
    start: Any = None
    """Only a span has one, and its choices are not about the whole text."""


class _Result(msgspec.Struct):
    from_name: str = "label"
    value: _Value = msgspec.field(default_factory=_Value)


class _Annotation(msgspec.Struct):
    result: list[_Result] | None = None
    was_cancelled: bool = False
    skipped: bool = False
    """The name that `was_cancelled` had before version 1.0."""
    last_action: str | None = None
    ground_truth: bool = False

    @property
    def stands(self) -> bool:
        return not (self.was_cancelled or self.skipped or self.last_action in ("skipped", "rejected"))


class _Task(msgspec.Struct):
    data: Cells
    annotations: list[_Annotation] = []
    completions: list[_Annotation] = []
    """The name that annotations had before version 1.0."""


def read_label_studio(document: Any, file: File, context: ReadContext) -> list[Table] | None:
    """Each question of the project is a column. If there is only one, it is also the label."""
    match tasks := document if isinstance(document, list) else [document]:
        case [{"data": dict(), "annotations": list()} | {"data": dict(), "completions": list()}, *_]:
            tasks = convert(tasks, list[_Task], file, "a Label Studio export")
        case _:
            return None
    answers = [
        _answers(task, f"{file.name}, item {number}", context.notes) for number, task in enumerate(tasks, 1)
    ]
    questions = dict.fromkeys(question for answer in answers for question in answer)
    if not questions and file.alone and context.shape and not context.row_by_row:
        raise InputError(
            f"{file.name} is a Label Studio export in which no whole text has a label. "
            "Only Choices and Taxonomy annotations can be read."
        )
    rows = []
    for task, answer in zip(tasks, answers, strict=True):
        cells = task.data | dict.fromkeys(questions) | answer
        if len(task.data) == 1 and not header_score(list(task.data), context.options):
            cells["text"] = next(iter(task.data.values()))
        if len(questions) == 1:
            cells["label"] = next(iter(answer.values()), None)
        rows.append(cells)
    return tables_by_split({file.split: rows}, file)


def _answers(task: _Task, place: str, notes: Notes) -> dict[str, list[str]]:
    """For each question, the choices of the ground truth or else of most annotators. A tie gives none."""
    made = (*task.annotations, *task.completions)
    annotations = [item for item in made if item.stands]
    notes.count("Annotations that were cancelled or rejected, left out", place, len(made) - len(annotations))
    votes: dict[str, Counter[tuple[str, ...]]] = {}
    for annotation in [item for item in annotations if item.ground_truth] or annotations:
        for result in annotation.result or ():
            choices = (*result.value.choices, *("/".join(path) for path in result.value.taxonomy))
            if choices and result.value.start is None:
                votes.setdefault(result.from_name, Counter())[choices] += 1
    answers = {}
    for question, counts in votes.items():
        (choices, most), *others = counts.most_common(2)
        tied = any(count == most for _, count in others)
        notes.count("Texts whose annotators are evenly divided, read as unlabelled", place, tied)
        answers[question] = [] if tied else list(choices)
    return answers
