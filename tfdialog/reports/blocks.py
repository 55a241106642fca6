"""The parts of a report. They hold plain text and numbers, which the page escapes and draws."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec


class Text(msgspec.Struct, frozen=True, tag="text"):
    """A paragraph."""

    text: str
    warning: bool = False


class Marked(msgspec.Struct, frozen=True):
    """A table cell of text pieces, each highlighted with a weight from 0 to 1."""

    pieces: Sequence[tuple[str, float]]


Cell = str | bool | int | float | Marked | None


class Table(msgspec.Struct, frozen=True, tag="table"):
    """Rows under column names. The page rounds floats."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""


class Plot(msgspec.Struct, frozen=True, tag="plot"):
    """Named series of (x, y) points on one pair of axes."""

    series: Mapping[str, Sequence[tuple[float, float]]]
    x_label: str
    y_label: str
    caption: str = ""
    style: Literal["line", "scatter"] = "line"
    show_zero: bool = False
    """Whether the y axis reaches zero, so that a small change looks small."""


class Chapter(msgspec.Struct, frozen=True):
    """Blocks under a heading."""

    title: str
    blocks: Sequence[Text | Table | Plot]


class Findings(msgspec.Struct, frozen=True):
    """What a step measured: flat metrics for report.json, and chapters for report.html."""

    metrics: Mapping[str, float | int | bool | str | None] = {}
    chapters: Sequence[Chapter] = ()


def distinct_parts(metrics: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """The held-out parts to show, by their headings. Those that cross-validation stood in for show once."""
    return {"out of fold" if found.get("out_of_fold") else part: part for part, found in metrics.items()}
