"""How much work a row is for an exported model, so that calls and requests can be sized by it.

A unit of work is about a millisecond of one core, for a model of the default size. The estimate needs only
the row and the export's description, so it is the same on every machine and for exports of every release.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

CALL_WORK = 500.0
"""The most in one call on a CPU, unless one row has more. Nothing stops a call, but small ones cost more."""

_BYTES_A_UNIT, _ENCODED_BYTES_A_UNIT = 500, 12
_WORD_BYTES = 6
_ENCODED_WORDS = 512  # an encoder reads about this far into a turn, even if the rest of the model does not
_SEARCHED_WORDS_A_UNIT, _SAMPLED_WORDS_A_UNIT, _CHOICES_A_UNIT = 20, 10, 1400
_OPTIONS_BYTES = 4096  # the model refuses a longer string of options
_USUAL = {
    "beam": 5.0,
    "temperature": 0.0,
    "samples": 1.0,
    "top_k": 40.0,
    "min_length": 1.0,
    "max_length": 32.0,
}
_HIGHEST = {"beam": 8, "temperature": 10, "samples": 8, "top_k": 500, "min_length": 128, "max_length": 128}


@dataclasses.dataclass(frozen=True)
class Workload:
    """What the rows of one signature cost.

    Attributes:
        byte_work: The work of reading one byte.
        most_bytes: A text or turn is read only this far.
        turns: How many of a context's last turns are read, or None if a row is one text.
        decoding: The default options of a signature that writes replies.
    """

    byte_work: float = 1 / _ENCODED_BYTES_A_UNIT
    most_bytes: int = 2**31
    turns: int | None = None
    decoding: Mapping[str, float] | None = None

    @classmethod
    def of(cls, description: Mapping[str, Any], signature: str) -> Self:
        """The workload of a signature, from what the export's `describe` says."""
        limits, defaults = description.get("limits", {}), description.get("defaults", {})
        is_approved = description.get("default_reply") == "approved"
        writes = signature == "generate" or (signature == "serving_default" and not is_approved)
        writes &= description.get("kind") == "chat" and description.get("decoder", True)
        bytes_a_unit = _ENCODED_BYTES_A_UNIT if "encoder" in description else _BYTES_A_UNIT
        turns = [limits[name] for name in ("context_turns", "suggest_turns") if name in limits]
        return cls(
            (2 if signature == "explain" else 1) / bytes_a_unit,
            _WORD_BYTES * max(limits.get("max_tokens", 0), _ENCODED_WORDS),
            max(turns, default=None),
            {name: defaults.get(name, usual) for name, usual in _USUAL.items()} if writes else None,
        )

    def row(self, text: str | bytes, options: str | bytes = b"") -> float:
        """The work of one row."""
        text = _as_bytes(text)
        if self.turns is None:
            size = min(len(text), self.most_bytes)
        else:
            last = itertools.islice(filter(bytes.strip, reversed(text.splitlines())), self.turns)
            size = sum(min(len(turn), self.most_bytes) for turn in last)
        return size * self.byte_work + (_decoding_work(self.decoding, options) if self.decoding else 0.0)

    def rows(self, columns: Mapping[str, Iterable[Any]]) -> list[float]:
        """The work of each row of a signature's inputs."""
        texts = columns["text"] if "text" in columns else columns["context"]
        return list(map(self.row, texts, columns.get("options", itertools.repeat(b""))))


def assumed_work(columns: Mapping[str, Sequence[Any]]) -> list[float]:
    """The work of each row for a model that is not known: one with an encoder, which reads every string."""
    workload, works = Workload(), []
    for row in zip(*columns.values(), strict=True):
        strings = {name: v for name, v in zip(columns, row, strict=True) if isinstance(v, str | bytes)}
        decoding = _decoding_work(_USUAL, strings["options"]) if "options" in strings else 0.0
        works.append(sum(map(workload.row, strings.values())) + decoding)
    return works


def slices(works: Iterable[float], most_work: float, most_rows: int) -> Iterator[slice]:
    """Divides rows, in order, into runs within both limits. A row above `most_work` stands alone."""
    start, end, total = 0, 0, 0.0
    for work in works:
        if end > start and (total + work > most_work or end - start == most_rows):
            yield slice(start, end)
            start, total = end, 0.0
        end, total = end + 1, total + work
    if end:
        yield slice(start, end)


def _decoding_work(defaults: Mapping[str, float], options: str | bytes) -> float:
    """A beam seldom runs to `max_length`, but a sample at a high temperature does."""
    given = dict(defaults)
    for pair in _as_bytes(options)[:_OPTIONS_BYTES].replace(b"\0", b" ").split(b";") if options else ():
        key, _, value = pair.partition(b"=")
        if (name := key.strip().decode(errors="replace")) in given:
            with contextlib.suppress(ValueError):  # the model reports a bad option in the row's `error`
                if 0 <= (number := float(value)) <= _HIGHEST[name]:
                    given[name] = number
    if given["temperature"]:
        a_word = 1 / _SAMPLED_WORDS_A_UNIT + given["top_k"] / _CHOICES_A_UNIT
        return given["samples"] * given["max_length"] * a_word
    return given["beam"] * (given["min_length"] + given["max_length"]) / 2 / _SEARCHED_WORDS_A_UNIT


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode(errors="replace") if isinstance(text, str) else text
