"""What the commands ask of an exported model: answers to the rows of a file, or a conversation."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from tfdialog.data.rows import Row, Rows
from tfdialog.data.sheets import fresh_names, write_output
from tfdialog.errors import InputError
from tfdialog.inference.batches import Engine
from tfdialog.inference.predictor import cached_predictor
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
        inputs = {"attributes": join_pairs(attributes), "options": join_pairs(options)}
        signature = "suggest" if suggest or best_only else "generate"
        request = cls(request.saved_model, signature, inputs, best_only)
        if error := request.ask([""])[0]["error"]:
            raise InputError(error)
        return request

    @property
    def description(self) -> dict[str, Any]:
        return cached_predictor(self.saved_model).description

    def context(self, turns: Sequence[str]) -> str:
        """The turns that any signature reads, and one more, which shows that the dialog began earlier."""
        limits = self.description["limits"]
        length = max(limits.get("context_turns", 0), limits.get("suggest_turns", 0))
        return "\n".join(turns[-length - 1 :])

    def ask(self, texts: list[str]) -> list[dict[str, Any]]:
        answers = cached_predictor(self.saved_model).predict(texts, self.signature, **self.inputs)
        return list(map(best_suggestion, answers)) if self.best_only else answers

    def answer_rows(self, rows: Iterable[Row], engine: Engine) -> Iterator[Answered]:
        asked = ({"text": self.context(r.context) if r.context else r.text, "cells": r.cells} for r in rows)
        return engine(self._answer_batch, asked)

    def _answer_batch(self, rows: list[Answered]) -> list[Answered]:
        answers = self.ask([row["text"] for row in rows])
        # Of `label` and `labels`, the one that comes first is the answer, and is what reads back.
        first = (
            ["labels", "label"] if self.description.get("multi_label") else ["label", "reply", "suggestions"]
        )
        keys = (
            sorted(answers[0], key=lambda key: _column_order(key, answers[0][key], first)) if answers else []
        )
        ordered = ({key: answer[key] for key in keys} for answer in answers)
        return [row | {"answer": answer} for row, answer in zip(rows, ordered, strict=True)]


def _column_order(key: str, value: Any, first: list[str]) -> tuple[int, bool, bool]:
    """The answer itself comes first, and the long lists and tables last."""
    return (
        first.index(key) if key in first else len(first),
        key not in ("confidence", "attributes"),
        isinstance(value, list | dict),
    )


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


class ChatSession:
    """A conversation with a chat model: the turns so far, the forced attributes and the decoding options."""

    def __init__(self, saved_model: Path, attributes: Mapping[str, str], options: Mapping[str, str]) -> None:
        self.description = Request.checked(saved_model, {}, {}).description
        if (kind := self.description["kind"]) != "chat":
            raise InputError(f"This model's kind is {kind}, so it cannot chat. Use `tfdialog predict`.")
        self.turns: list[str] = []
        self._saved_model = saved_model
        self._set_request(dict(attributes), dict(options))

    def steer(self, changes: Mapping[str, str]) -> None:
        """Sets attributes and options by name. A blank value unsets one. If any is refused, none changes."""
        attributes, options = dict(self._attributes), dict(self._options)
        known = {"seed", *self.description["defaults"]} - set(self.description["attributes"])
        for name, value in changes.items():
            (options if name in known else attributes)[name] = value
        self._set_request(attributes, options)

    def reply(self, text: str) -> dict[str, Any]:
        """The answer to the conversation with `text` as its next turn, if that is not blank."""
        if text.strip():
            self.turns.append(" ".join(text.splitlines()))
        (answer,) = self._request.ask([self._request.context(self.turns)])
        if answer["reply"]:
            self.turns.append(answer["reply"])
        return answer

    def _set_request(self, attributes: dict[str, str], options: dict[str, str]) -> None:
        options = {name: value for name, value in options.items() if value}
        # A blank seed selects `generate`, which unlike the default signature samples anew in each turn.
        asked = options if keeps_to_list(self.description, options) else {"seed": ""} | options
        self._request = Request.checked(self._saved_model, attributes, asked)
        self._attributes, self._options = attributes, options
