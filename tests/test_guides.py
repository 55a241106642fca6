"""The guide to the papers. The others are followed beside the tests that share their models."""

import functools
import json
import tarfile
from types import SimpleNamespace

from tests.guides import ROOT, Guide, write_csv
from tfdialog import recipes


@functools.cache
def stored_report(kind):
    with tarfile.open(ROOT / f"tests/compatibility/releases/0.3.0/{kind}.tar.xz") as run:
        return json.load(run.extractfile("./report.json"))


def test_the_papers_recipes_run_with_stored_reports_in_place_of_training(dialogs, tmp_path, monkeypatch):
    """All else is real: the flags, the plan, reading and checking the data, and the summary."""
    steps = []

    def stored_outcome(step, *_):
        steps.append(step)
        return SimpleNamespace(version=SimpleNamespace(report=stored_report(step.train)))

    monkeypatch.setattr(recipes, "run_pipeline", stored_outcome)
    (tmp_path / "pipelines").symlink_to(ROOT / "pipelines")
    (tmp_path / "glove.txt").write_text("tea 1 0\nrain 0 1\n")
    write_csv(tmp_path / "talk.csv", [{"dialog_id": n} | t for n, turns in enumerate(dialogs) for t in turns])
    write_csv(tmp_path / "posts.csv", [{"text": f"post {n}", "label": "ab"[n % 2]} for n in range(20)])
    with Guide("reproduce-the-papers", tmp_path) as guide:
        assert "test.perplexity_summed" in guide.do("chat-dailydialog", settings={"data": "talk.csv"})
        assert "ease-of-answering" in guide.do("chat-rewards", settings={"data": "talk.csv"})
        assert [step.vectors for step in steps] == ["glove.txt"] * 9
        guide.do("chat-paper", settings={"data": "talk.csv"})
        guide.do("intent-variants", settings={"data": "posts.csv"})
    rows = json.loads((tmp_path / "runs/variants/summary.json").read_text())["rows"]
    assert [len(row["metrics"]["test.accuracy"]["values"]) for row in rows] == [3] * 4
