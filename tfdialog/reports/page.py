"""report.html: one page that needs no other file, and in which all text is escaped."""

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import jinja2

from tfdialog.data.storage.atomic import staged
from tfdialog.reports.blocks import Cell, Chapter, Plot

_MARKERS = "os^Dv<>P"


def write_page(path: Path, title: str, chapters: Sequence[Chapter]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfdialog.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": shown, "image": _image, "type": lambda value: type(value).__name__}
    page = environment.get_template("report.html").render(title=title, chapters=chapters)
    with staged(path) as draft:
        draft.write_text(page, "utf-8", errors="replace")


def shown(value: Cell) -> str:
    """A cell as people read it: four significant digits, and thousands apart."""
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and abs(value) < 1000:
        return f"{value:.4g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)


def _image(plot: Plot) -> str:
    """The plot as the address of an SVG image, which a browser draws without running anything in it."""
    import matplotlib  # slow to load, and only pages with plots need it
    from matplotlib.figure import Figure

    svg = io.BytesIO()
    style = {"svg.fonttype": "none", "svg.hashsalt": "tfdialog", "text.parse_math": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        figure = Figure(figsize=(6.4, 3.6), layout="constrained")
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
        axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
        if plot.show_zero:
            axes.axhline(0, color="grey", linewidth=0.5)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if len(lines) > 1:
            axes.legend(lines, list(plot.series), frameon=False, fontsize="small")
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
