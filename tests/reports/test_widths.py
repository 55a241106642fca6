"""The page in headless Chromium, at a phone's width and a desktop's."""

import base64
import re

import pytest

from tests.server.test_playground import browser, pytestmark  # noqa: F401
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
