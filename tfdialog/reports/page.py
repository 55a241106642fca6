"""report.html: one page that needs no other file, and in which all text is escaped."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from tfdialog.data.storage.atomic import staged
from tfdialog.reports.blocks import Cell, Chapter, Marked, Plot, Table

_LONG_CELL = 16  # characters. A longer cell may break anywhere, so that an address cannot widen its column
_LONG_CELL_WIDTHS = (13, 22)
_PADDING = 1.5
_MOST_LEVEL_HEADINGS = 12
_WIDTH_STEP = 2
_MARKERS = "os^Dv<>P"
# A plot is drawn at about a phone's width, so that its text is legible there, and is enlarged elsewhere.
_PLOT_INCHES = (4.2, 3.0)
_FONT_POINTS = 11
_LEGEND_LINE_INCHES = 0.24
_LABEL_CHARACTERS = 32


class Layout(NamedTuple):
    """`width` is in characters. `turned` headings run upwards, as those of a confusion matrix must."""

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


def layout(table: Table) -> Layout:
    """Widths are rounded up, since the page has a set of rules for each one."""
    turned = len(table.columns) > _MOST_LEVEL_HEADINGS
    width = 0.0
    for place, heading in enumerate(table.columns):
        cells = [cell for row in table.rows for cell in row[place : place + 1]]
        width += _PADDING + max(
            [3 if turned else _longest_word(heading.replace("_", "_ ")), *map(_width, cells)]
        )
    return Layout(_WIDTH_STEP * math.ceil(width / _WIDTH_STEP), turned)


def _width(cell: Cell) -> int:
    if not is_long(cell):
        return _longest_word(shown(cell))
    least, most = _LONG_CELL_WIDTHS
    return min(max(_longest_word(shown(cell).replace("_", "_ ")), least), most)


def _longest_word(text: str) -> int:
    return max(map(len, text.split()), default=0)


def write_page(path: Path, title: str, chapters: Sequence[Chapter]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfdialog.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": shown, "image": _image, "type": lambda value: type(value).__name__}
    environment.filters |= {"is_long": is_long, "layout": layout}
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
        lines = [
            axes.plot(
                [x for x, _ in points],
                [y for _, y in points],
                marker=_MARKERS[index % len(_MARKERS)] if len(points) < 40 or plot.style != "line" else "",
                markersize=4,
                linestyle="-" if plot.style == "line" else "",
            )[0]
            for index, points in enumerate(plot.series.values())
        ]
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
