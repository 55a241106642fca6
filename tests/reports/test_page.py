import base64
import re

from tfdialog.reports.page import Chapter, Marked, Plot, Table, Text, write_page

TEXT = '<script>alert("$x^$")</script>'


def test_users_text_stays_text_in_every_part_of_a_page(tmp_path):
    plot = Plot({TEXT: [(0, 1)], "other": [(1, 0)]}, TEXT, TEXT, TEXT)
    blocks = [Text(TEXT), Table([TEXT, "b"], [[TEXT, Marked([(TEXT, 1.0)])]], TEXT), plot]
    write_page(tmp_path / "page.html", TEXT, [Chapter(TEXT, blocks)])
    page = (tmp_path / "page.html").read_text("utf-8")
    (image,) = re.findall('base64,([^"]+)"', page)
    for text in (page, base64.b64decode(image).decode()):
        assert "<script" not in text and "&lt;script&gt;" in text
