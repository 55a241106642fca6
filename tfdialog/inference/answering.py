"""What the commands ask of an exported model: answers to the rows of a file, or a conversation."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from tfdialog.data.rows import Row, Rows
from tfdialog.data.sheets import fresh_names, write_output
from tfdialog.errors import InputError
from tfdialog.inference.batches import Engine
from tfdialog.inference.predictor import cached_predictor, load_published
from tfdialog.pairs import best_suggestion, join_pairs, keeps_to_list
from tfdialog.progress import say, track
from tfdialog.work import Workload

Answered = dict[str, Any]
"""A row's `text`, its `cells` and the model's `answer`."""

_FOR_PEOPLE = {
    "label",
    "labels",
    "confidence",
    "reply",
    "attributes",
    "suggestions",
    "abstain",
    "abstain_reason",
    "error",
}


@dataclasses.dataclass(frozen=True)
class Request:
    """What is asked of a model for each row. It pickles, so that Beam's workers can ask the same.

    With `best_only`, the answer of `suggest` is reduced to one reply. With `brief`, a classifier gives
    none of its numbers for each label, which take longer to write than to compute.
    """

    saved_model: str
    signature: str = "serving_default"
    inputs: Mapping[str, str] = dataclasses.field(default_factory=dict)
    best_only: bool = False
    brief: bool = False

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
        only = {*_FOR_PEOPLE, "truncated"} if self.brief and self.description["kind"] != "chat" else ()
        answers = cached_predictor(self.saved_model).predict(texts, self.signature, only=only, **self.inputs)
        return list(map(best_suggestion, answers)) if self.best_only else answers

    def answer_rows(self, rows: Iterable[Row], engine: Engine) -> Iterator[Answered]:
        asked = ({"text": self.context(r.context) if r.context else r.text, "cells": r.cells} for r in rows)
        return engine(self._answer_batch, asked, self._row_work)

    @functools.cached_property
    def _workload(self) -> Workload:
        return Workload.of(self.description, self.signature)

    def _row_work(self, row: Answered) -> float:
        return self._workload.row(row["text"], self.inputs.get("options", ""))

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


def write_answers(path: Path, request: Request, rows: Rows, engine: Engine, force: bool) -> int:
    """Writes each row's own cells and then its answer, under names that the input has not taken.

    For a `brief` request, those are only the outputs that a person reads. Ctrl-C keeps the finished rows.
    """
    stream = request.answer_rows(track(rows, "rows"), engine)
    first = list(itertools.islice(stream, 1))
    shown = _FOR_PEOPLE - {"error"} if request.description["kind"] == "intent" else _FOR_PEOPLE  # it has none
    keys = [key for row in first for key in row["answer"] if key in shown or not request.brief]
    names, cut = fresh_names(keys, rows.columns), 0

    def merged() -> Iterator[dict[str, Any]]:
        nonlocal cut
        for row in itertools.chain(first, stream):
            cut += row["answer"].get("truncated", False)
            yield row["cells"] | {name: row["answer"][key] for key, name in names.items()}

    count = write_output(path, [*rows.columns, *names.values()], merged(), force, keep_unfinished=True)
    if cut and request.brief:
        say(f"warning: {cut:,} rows were too long to read in full. --all-columns marks them as `truncated`.")
    return count


class ChatSession:
    """A conversation with a chat model: the turns so far, the forced attributes and the decoding options."""

    def __init__(self, run: Path, attributes: Mapping[str, str], options: Mapping[str, str]) -> None:
        self._saved_model = load_published(run)
        self.description = cached_predictor(str(self._saved_model)).description
        if (kind := self.description["kind"]) != "chat":
            raise InputError(f"This model's kind is {kind}, so it cannot chat. Use `tfdialog predict`.")
        self.turns: list[str] = []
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
