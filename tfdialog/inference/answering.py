"""Answering every row of a file with an exported model."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from tfdialog.data import Row, Rows, fresh_names
from tfdialog.data.sheets.edits import write_output
from tfdialog.errors import InputError
from tfdialog.inference.batches import Engine, cached_predictor
from tfdialog.pairs import best_suggestion, join_pairs, keeps_to_list

Answered = dict[str, Any]
"""A row's `text`, its `cells` and the model's `answer`."""


@dataclasses.dataclass(frozen=True)
class Request:
    """What is asked of a model for each row. It pickles, so that Beam's workers can ask the same.

    With `best_only`, the answer of `suggest` is reduced to one reply.
    """

    saved_model: str
    signature: str = "serving_default"
    inputs: Mapping[str, str] = dataclasses.field(default_factory=dict)
    best_only: bool = False

    @classmethod
    def checked(
        cls,
        saved_model: Path,
        attributes: Mapping[str, str],
        options: Mapping[str, str],
        explain: bool = False,
        suggest: bool = False,
    ) -> Self:
        """Loads the model, and refuses what it would refuse in every row."""
        request = cls(str(saved_model.resolve()))
        kind = request.description["kind"]
        if explain and kind != "intent":
            raise InputError(f"--explain is for intent models, and this is a {kind} model.")
        if not (attributes or options or suggest):
            return cls(request.saved_model, "explain") if explain else request
        if kind != "chat":
            flags = "--suggest is" if suggest else "--attribute and --option are"
            raise InputError(f"{flags} for chat models, and this one's kind is {kind}.")
        best_only = not suggest and keeps_to_list(request.description, options)
        request = cls(
            request.saved_model,
            "suggest" if suggest or best_only else "generate",
            {"attributes": join_pairs(attributes), "options": join_pairs(options)},
            best_only,
        )
        if error := request.ask([""])[0]["error"]:
            raise InputError(error)
        return request

    @property
    def description(self) -> dict[str, Any]:
        return cached_predictor(self.saved_model).description

    @property
    def context_turns(self) -> int:
        """The most turns that any signature of the model reads."""
        limits = self.description["limits"]
        return max(limits.get("context_turns", 0), limits.get("suggest_turns", 0))

    def ask(self, texts: list[str]) -> list[dict[str, Any]]:
        answers = cached_predictor(self.saved_model).predict(texts, self.signature, **self.inputs)
        return list(map(best_suggestion, answers)) if self.best_only else answers

    def __call__(self, rows: list[Answered]) -> list[Answered]:
        answers = self.ask([row["text"] for row in rows])
        keys = sorted(answers[0], key=lambda key: _column_order(key, answers[0][key])) if answers else []
        return [
            row | {"answer": {key: answer[key] for key in keys}}
            for row, answer in zip(rows, answers, strict=True)
        ]


def _column_order(key: str, value: Any) -> tuple[bool, bool, bool]:
    """The answer itself first, and the long lists and tables last."""
    return (
        key not in ("label", "reply", "suggestions"),
        key not in ("confidence", "attributes"),
        isinstance(value, list | dict),
    )


def answer_rows(request: Request, rows: Iterable[Row], engine: Engine) -> Iterator[Answered]:
    context_turns = request.context_turns
    asked = (
        # One extra turn tells the model that the dialog began before the turns that it reads.
        {
            "text": "\n".join(row.context[-context_turns - 1 :]) if row.context else row.text,
            "cells": row.cells,
        }
        for row in rows
    )
    return engine(request, asked)


def write_answers(path: Path, rows: Rows, answered: Iterable[Answered], force: bool) -> int:
    """Writes each row's own cells and then its answer, under names that the input has not taken."""
    stream = iter(answered)
    first = list(itertools.islice(stream, 1))
    keys = [key for row in first for key in row["answer"]]
    names = fresh_names(keys, rows.columns)
    merged = (
        row["cells"] | {names[key]: value for key, value in row["answer"].items()}
        for row in itertools.chain(first, stream)
    )
    return write_output(path, [*rows.columns, *names.values()], merged, force)
