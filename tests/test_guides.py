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
    (tmp_path / "labelled.jsonl").write_text("".join(json.dumps({"turns": t}) + "\n" for t in dialogs))
    monkeypatch.setattr(recipes, "annotator", lambda *_: SimpleNamespace(corpus=tmp_path / "labelled.jsonl"))
    stand_ins = {"data": "posts.csv", "frames.data": "posts.csv", "films.data": "talk.csv"}
    with Guide("reproduce-the-papers", tmp_path) as guide:
        printed = guide.do("sankar-ravi-2019", settings=stand_ins)
        assert "tuned ease-of-answering" in printed and "(paper: 0.011)" in printed
        assert {step.vectors for step in steps} == {"glove.txt"}
        guide.do("guo-2023", settings={"data": "posts.csv"})
    rows = json.loads((tmp_path / "runs/guo/summary.json").read_text())["tables"][-1]["rows"]
    assert [len(row["runs"]) for row in rows] == [5] * 6
