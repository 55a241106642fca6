"""The blocks of a report, and the page that shows them.

Blocks hold plain text and numbers. The page needs no other file, and escapes all text.
"""

import base64
import io
import itertools
import math
import re
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import msgspec

from tfdialog.data.atomic import staged

_LONG_CELL = 16  # characters. A longer cell may break between the words of a name
_LONG_CELL_WIDTH = 13
_LONGEST_WORD = 30  # A longer one may break anywhere, so that an address cannot widen its column.
_CAPITAL_WIDTH = 1.2
_SEAMS = re.compile(r"(?<=_)(?=[^_])|(?<=[./:])(?=[^\W\d])|(?<=[a-z]{2})(?=[A-Z][a-z])")
_PADDING = 1.5
_MOST_LEVEL_HEADINGS = 12
_WIDTH_STEP = 2
_MARKERS = "os^Dv<>P"
_MOST_MARKED_POINTS = 39
# A plot is drawn at about a phone's width, so that its text can be read there, and is enlarged elsewhere.
_PLOT_INCHES = (4.2, 3.0)
_FONT_POINTS = 11
_LEGEND_LINE_INCHES = 0.24
_LABEL_CHARACTERS = 32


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
    show_zero: bool = False
    """Whether the y axis reaches zero, so that a small change looks small."""


class Chapter(msgspec.Struct, frozen=True):
    """Blocks under a heading."""

    title: str
    blocks: Sequence[Text | Table | Plot]


class Findings(msgspec.Struct, frozen=True):
    """What a step measured: metrics for report.json, chapters for report.html, confusions for TensorBoard."""

    metrics: Mapping[str, float | int | bool | str | None] = {}
    chapters: Sequence[Chapter] = ()
    confusions: Sequence[tuple[str, str, int]] = ()


def distinct_parts(metrics: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """The held-out parts to show, by their headings. Those that cross-validation stood in for show once."""
    return {part_name(part, found): part for part, found in metrics.items()}


def part_name(part: str, metrics: Mapping[str, Any]) -> str:
    """What a held-out part's figures really came from."""
    return "traffic" if metrics.get("on_traffic") else "out of fold" if metrics.get("out_of_fold") else part


class Layout(NamedTuple):
    """The width that a table needs in characters, and whether its headings are `turned` to run upwards."""

    width: int
    turned: bool


def shown(value: Cell) -> str:
    """A cell as people read it: four significant digits, and thousands apart."""
    if value is None:
        return "–"
    if isinstance(value, Marked):
        return "".join(text for text, _ in value.pieces)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and abs(value) < 1000:
        return f"{value:.4g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)


def is_long(value: Cell) -> bool:
    return len(shown(value)) > _LONG_CELL


def pieces(text: str) -> list[str]:
    """A name cut between its words, as in `a_b`, `a.b` and `oneTwo`. A phrase is cut only after `_`."""
    return re.split("(?<=_)", text) if " " in text else _SEAMS.split(text)


def breaks_anywhere(cell: Cell) -> bool:
    return any(len(word) > _LONGEST_WORD for word in _words(cell))


def layout(table: Table) -> Layout:
    """The layout of a table. Its width is rounded up, since the page has a set of rules for each width."""
    turned = len(table.columns) > _MOST_LEVEL_HEADINGS
    width = 0.0
    for place, heading in enumerate(table.columns):
        cells = [cell for row in table.rows for cell in row[place : place + 1]]
        heading_width = 3 if turned else _widest(" ".join(pieces(heading)).split())
        width += _PADDING + max([heading_width, *map(_width, cells)])
    return Layout(_WIDTH_STEP * math.ceil(width / _WIDTH_STEP), turned)


def _width(cell: Cell) -> float:
    width = _LONGEST_WORD if breaks_anywhere(cell) else _widest(_words(cell))
    return max(width, _LONG_CELL_WIDTH) if is_long(cell) else width


def _words(cell: Cell) -> list[str]:
    """The parts of a cell between which a line may end."""
    is_cut = is_long(cell) and not isinstance(cell, Marked)
    return (" ".join(pieces(shown(cell))) if is_cut else shown(cell)).split()


def _widest(words: Sequence[str]) -> float:
    return max((sum(_CAPITAL_WIDTH if c.isupper() else 1 for c in word) for word in words), default=0)


def write_page(path: Path, title: str, chapters: Sequence[Chapter]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfdialog.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": shown, "image": _image, "type": lambda value: type(value).__name__}
    environment.filters |= {each.__name__: each for each in (is_long, pieces, breaks_anywhere, layout)}
    tables = [block for chapter in chapters for block in chapter.blocks if isinstance(block, Table)]
    widths = sorted({layout(table).width for table in tables})
    page = environment.get_template("report.html").render(title=title, chapters=chapters, widths=widths)
    with staged(path) as draft:
        draft.write_text(page, "utf-8", errors="replace")


def _image(plot: Plot) -> str:
    """The plot as the address of an SVG image, which a browser draws without running anything in it."""
    import matplotlib  # slow to load, and only pages with plots need it
    from matplotlib.figure import Figure

    svg = io.BytesIO()
    style = {"svg.fonttype": "none", "svg.hashsalt": "tfdialog", "text.parse_math": False}
    names = [_wrapped(name) for name in plot.series] if len(plot.series) > 1 else []
    width, height = _PLOT_INCHES
    height += _LEGEND_LINE_INCHES * sum(name.count("\n") + 1 for name in names)
    with matplotlib.rc_context({**style, "font.size": _FONT_POINTS}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        figure = Figure(figsize=(width, height), layout="constrained")
        axes = figure.subplots()
        for points, marker in zip(plot.series.values(), itertools.cycle(_MARKERS)):
            x, y = [x for x, _ in points], [y for _, y in points]
            axes.plot(x, y, marker=marker if len(points) <= _MOST_MARKED_POINTS else "", markersize=4)
        lines = list(axes.lines)
        axes.set(xlabel=_wrapped(plot.x_label), ylabel=_wrapped(plot.y_label))
        if plot.show_zero:
            axes.axhline(0, color="grey", linewidth=0.5)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if names:
            figure.legend(lines, names, frameon=False, loc="outside lower center")
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _wrapped(label: str) -> str:
    return textwrap.fill(label, _LABEL_CHARACTERS)
