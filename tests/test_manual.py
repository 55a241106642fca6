"""The chat manual's code is run, the manual's links are followed, and its generated pages are current."""

import contextlib
import json
import pkgutil
import re
from pathlib import Path

import keras
import pytest

from docs.write_reference import PAGES

ROOT = Path(__file__).parents[1]
REWARDS, SCRIPT = re.findall(r"```python\n(.*?)```", (ROOT / "docs/chat.md").read_text("utf-8"), re.DOTALL)


def test_the_keras_script_goes_from_strings_to_a_steerable_export(dialogs, tmp_path):
    lines = [json.dumps({"turns": dialog}) for dialog in dialogs * 6]
    (tmp_path / "dialogs.jsonl").write_text("\n".join(lines))
    names = {}
    keras.utils.set_random_seed(0)
    with contextlib.chdir(tmp_path):
        exec(SCRIPT, names)
    assert names["answer"]["reply"].endswith("?")
    assert keras.saving.load_model(tmp_path / "best.keras").attributes == names["model"].attributes
    assert {path.name for path in tmp_path.glob("logs/*")} == {"train", "validation", "result-1", "result-2"}


def test_the_rewards_work_alone():
    names = {}
    exec(REWARDS, names)
    assert names["scores"][0] < names["scores"][1] and names["fresh"].tolist() == [0]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name
)
def test_links_lead_to_files_and_headings(page):
    def leads_somewhere(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    assert [link for link in links if not leads_somewhere(*link)] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text("utf-8") == PAGES[name](), "Run: make docs"


def test_the_table_of_equations_names_documented_functions():
    section = (
        (ROOT / "docs/architecture.md").read_text("utf-8").split("## From the papers")[1].split("## ")[0]
    )
    names = re.findall(r"`([\w.]+:[\w.]+)`", section)
    assert names and all(pkgutil.resolve_name(f"tfdialog.{name}").__doc__ for name in names)
