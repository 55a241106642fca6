"""The page in headless Chromium, at a phone's width and a desktop's."""

import base64
import re

import numpy as np
import pytest

from tests.server.test_playground import BROKEN_WORDS, LONG_LABELS, browser, pytestmark  # noqa: F401
from tfdialog.reports.classification import classes_chapter
from tfdialog.reports.page import Chapter, Marked, Plot, Table, write_page

LABELS = [f"card_payment_wrong_exchange_rate_{number}" for number in range(20)]
SCORES = [
    "reward",
    "length",
    "fluency",
    "embedding_average",
    "embedding_extrema",
    "action_share",
    "distinct_1",
]
BLOCKS = [
    Table(["metric", "validation", "test"], [["accuracy_deleting_random", 0.8123, 0.7987]]),
    Table(
        ["step", *SCORES, "refused for"], [[50, *[-1.2345] * 7, "shorter replies, collapsed to one action"]]
    ),
    Table(
        ["context", "served model", "true replies"], [["https://example.com/" + "x" * 200, *["so " * 20] * 2]]
    ),
    Table(["", *LABELS], [[label, *[Marked([(" 10 ", 0.5)])] * 20] for label in LABELS]),
    Plot({"model": [(0, 0), (1, 1)], "perfectly calibrated": [(0, 1), (1, 0)]}, "confidence", "accuracy"),
]


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):  # noqa: F811
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_page(path, "Report", [Chapter("Results", BLOCKS)])
    page = browser.new_page()
    page.goto(path.as_uri())
    return page


@pytest.fixture(scope="module")
def classes(browser, tmp_path_factory):  # noqa: F811
    """Thirty classes of ten examples. Each direction of the two worst pairs is rarer than twelve others."""
    labels = [*(f"class_{number}" for number in range(24)), *LONG_LABELS]
    errors = {(number, number + 1): 4 for number in range(0, 24, 2)}
    errors |= {(24, 25): 3, (25, 24): 3, (26, 29): 3, (29, 26): 2, (24, 27): 1, (24, 28): 1}
    truth = np.repeat(range(30), 10)
    guess = truth.copy()
    for (true, taken), count in errors.items():
        guess[np.flatnonzero((truth == true) & (guess == true))[:count]] = taken
    path = tmp_path_factory.mktemp("classes") / "report.html"
    mistakes = Table(["text", "label", "taken for"], [["so " * 90, label, label] for label in LONG_LABELS])
    write_page(path, "Report", [classes_chapter(truth, guess, labels), Chapter("Errors", [mistakes])])
    page = browser.new_page()
    page.goto(path.as_uri())
    return page


def test_the_matrix_holds_the_worst_pairs_and_its_rows_add_up(classes):
    classes.set_viewport_size({"width": 1200, "height": 800})
    matrix = classes.locator("figure", has_text="Confusion matrix")
    texts = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    (_, *columns), *rows = matrix.locator("tr").evaluate_all(texts)
    counts = {name: dict(zip(columns, (int(n or 0) for n in cells), strict=True)) for name, *cells in rows}
    first, second, third, _, _, fourth = LONG_LABELS
    assert [counts[first][second], counts[second][first], counts[first]["(all others)"]] == [3, 3, 2]
    assert [counts[third][fourth], counts[fourth][third]] == [3, 2]
    assert [sum(row.values()) for row in counts.values()] == [10] * 20
    assert matrix.locator("thead").is_visible()


@pytest.mark.parametrize("width", [320, 390, 600, 768, 1200])
def test_long_labels_break_only_between_words(classes, width):
    classes.set_viewport_size({"width": width, "height": 800})
    assert classes.locator("td, th").evaluate_all(BROKEN_WORDS) == []
    assert classes.locator(".rows").evaluate_all("all => all.every(r => r.scrollWidth <= r.clientWidth)")


def test_a_label_that_names_a_cells_column_breaks_only_between_words(classes):
    classes.set_viewport_size({"width": 320, "height": 800})
    cell = classes.locator('td[data-column^="balance"]:not(:empty)').first
    # No range can hold generated text, so an element with the same text is measured.
    name = cell.evaluate_handle("cell => cell.appendChild(document.createElement('b'))")
    name.evaluate("name => { name.textContent = getComputedStyle(name.parentNode, '::before').content; }")
    assert "deposit" in name.text_content() and cell.evaluate_all(BROKEN_WORDS) == []
    name.evaluate("name => name.remove()")


@pytest.mark.parametrize("width", [320, 375, 600, 768, 1000, 1200])
def test_no_cell_is_off_screen(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    edges = page.locator("td").evaluate_all("cells => cells.map(c => c.getBoundingClientRect().right)")
    assert 0 < min(edges) <= max(edges) <= width


@pytest.mark.parametrize(("width", "headed"), [(375, [True, False, False, False]), (1200, [True] * 4)])
def test_only_a_table_that_lacks_room_names_the_column_in_each_cell(page, width, headed):
    page.set_viewport_size({"width": width, "height": 800})
    assert [head.is_visible() for head in page.locator("thead").all()] == headed
    cell = page.get_by_text("shorter replies")
    name = cell.evaluate("cell => getComputedStyle(cell, '::before').content")
    assert ("refused for" in name) != headed[1]


def test_plot_text_is_legible_on_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 800})
    image = page.locator("img")
    svg = base64.b64decode(image.get_attribute("src").partition(",")[2]).decode()
    scale = image.bounding_box()["width"] / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
    assert scale * min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", svg))) >= 12
