import json
import re
import statistics
import tarfile
from pathlib import Path

import pytest

from tests.compatibility.store_runs import RELEASES
from tfdialog.errors import InputError
from tfdialog.recipes import plan, run_recipe
from tfdialog.runs.recipe import Job, Summary, TrainStep, read_recipe
from tfdialog.settings.parsing import flatten
from tfdialog.summary import summarize

CHAIN = """
[settings]
fit.epochs = 2
[steps.acts]
train = "tagger"
data = "acts.csv"
[steps.moods]
train = "tagger"
data = "sst"
[steps.labelled]
annotate = { act = "@acts" }
data = "$CORPORA/chats.jsonl"
[steps.chat]
train = "chat"
data = "@labelled"
settings = { answers.taggers.act = "@acts" }
variants = { plain = { data.attributes = [] }, steered = { fit.epochs = 4 } }
grid = { seed = [0, 1] }
"""


def planned(tmp_path, text, changes=None, only=()):
    (tmp_path / "recipe.toml").write_text(text)
    return {
        str(job.folder): job.step for job in plan(read_recipe(tmp_path / "recipe.toml"), changes or {}, only)
    }


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("pipelines/*.toml")), ids=lambda p: p.stem
)
def test_every_shipped_recipe_has_sound_settings_and_references(path):
    recipe = read_recipe(path)
    assert {job.name for job in plan(recipe, {})} == set(recipe.steps)


def test_variants_cross_the_grid_and_the_nearest_choice_wins(tmp_path):
    steps = planned(tmp_path, CHAIN, {"moods.fit.epochs": "7"})
    assert {name: getattr(step, "settings", {}).get("fit.epochs") for name, step in steps.items()} == {
        "acts": 2,
        "moods": "7",
        "labelled": None,
        "chat/plain,seed=0": 2,
        "chat/plain,seed=1": 2,
        "chat/steered,seed=0": 4,
        "chat/steered,seed=1": 4,
    }


def test_only_keeps_what_a_step_uses_and_a_flag_narrows_the_grid(tmp_path):
    steps = planned(tmp_path, CHAIN, {"seed": "5", "vectors": "glove.txt"}, only=["chat"])
    assert list(steps) == ["acts", "labelled", "chat/plain,seed=5", "chat/steered,seed=5"]
    assert steps["acts"].vectors == "glove.txt"


def test_paths_start_from_the_recipe_and_variables_expand(tmp_path, monkeypatch):
    (tmp_path / "acts.csv").touch()
    monkeypatch.setenv("CORPORA", "/corpora")
    steps = planned(tmp_path, CHAIN)
    assert [steps[name].data for name in ("acts", "moods", "labelled")] == [
        str(tmp_path / "acts.csv"),
        "sst",
        "/corpora/chats.jsonl",
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fit.epochs = 2", "fit.epocs = 2", "Did you mean fit.epochs"),
        ("fit.epochs = 4", "fit.epochs = 0", "Step chat: fit.epochs must be"),
        ('data = "@labelled"', 'data = "@later"', "@later is not the name of an earlier step"),
        ('data = "@labelled"', 'data = "@acts"', "cannot be used as `data`"),
        ('taggers.act = "@acts"', 'taggers.act = "@labelled"', "@labelled does not train a tagger"),
        ('data = "sst"', 'dat = "sst"', "step moods: Object contains unknown field `dat`. The fields are"),
        ('train = "chat"', 'train = "bot"', "no kind of model called 'bot'"),
        ("[0, 1]", "3", "grid.seed must be a list"),
        ("[0, 1]", "[1, 1]", "Two runs would share the folder"),
        ("[steps.moods]", '[steps."../up"]', "a step's name is made of"),
        ("[settings]", "[settings", "is not TOML"),
    ],
)
def test_a_fault_anywhere_is_found_before_any_work(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        planned(tmp_path, CHAIN.replace(old, new))


def test_bad_data_in_the_last_step_stops_the_first_from_training(tmp_path, posts, moments):
    steps = f'[steps.a]\ntrain = "toy"\ndata = "{posts}"\n[steps.b]\ntrain = "toy"\ndata = "gone.csv"\n'
    (tmp_path / "recipe.toml").write_text(steps)
    with pytest.raises(InputError, match=r"gone\.csv"):
        run_recipe(tmp_path / "recipe.toml", tmp_path / "out", {})
    assert moments == []


def test_an_experiment_shares_its_training_and_averages_over_seeds(tmp_path, posts, moments):
    (tmp_path / "recipe.toml").write_text(f"""
        title = "<b>Scales</b>"
        [steps.toys]
        train = "toy"
        data = "{posts}"
        grid = {{ "rl.scale" = [1, -1], seed = [0, 1] }}
        [summary]
        metrics = ["test.accuracy", "training.validation_loss"]
        plot = {{ x = "rl.scale", y = "test.accuracy" }}
    """)
    (table,) = run_recipe(tmp_path / "recipe.toml", tmp_path / "out", {})
    assert (moments.count("build"), moments.count("tune")) == (2, 4)
    assert [row[:4] for row in table.rows] == [["toys", "1", 2, "1 ± 0"], ["toys", "-1", 2, "0 ± 0"]]
    losses = [
        json.loads(path.read_text())["training"]["validation_loss"]
        for path in sorted(tmp_path.glob("out/toys/rl.scale=1,*/report.json"))
    ]
    summed = json.loads((tmp_path / "out/summary.json").read_text())["rows"][0]["metrics"]
    assert summed["training.validation_loss"] == {
        "mean": statistics.fmean(losses),
        "sd": statistics.stdev(losses),
        "margin": pytest.approx(12.706 * statistics.stdev(losses) / 2**0.5, rel=1e-4),
        "values": losses,
    }
    page = (tmp_path / "out/summary.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;Scales" in page and "data:image/svg+xml" in page


PAPER = """
[steps.search]
train = "toy"
data = "posts.csv"
grid = { "rl.scale" = [-1, 2] }
maximize = "validation.accuracy"
[steps.final]
train = "toy"
data = "posts.csv"
variants = { best = { rl.scale = "@search" }, flipped = { rl.scale = -1 } }
grid = { seed = [0, 1] }
[steps.aside]
train = "toy"
data = "posts.csv"
[[summary]]
title = "Table 1"
steps = ["final"]
metrics = ["test.accuracy", "rl.scale"]
published = { "final best" = { test.accuracy = 0.9 } }
differences = [["final best", "final flipped"]]
[[summary]]
steps = ["aside"]
"""


def test_a_recipe_chooses_on_validation_data_and_gives_a_papers_tables(tmp_path, posts, moments):
    (tmp_path / "recipe.toml").write_text(PAPER.replace("posts.csv", str(posts)))
    means, differences = run_recipe(tmp_path / "recipe.toml", tmp_path / "out", {}, only=["final"])
    assert (means.caption, means.rows[0]) == ("Table 1", ["final best", 2, "1 ± 0 (paper: 0.9)", "2 ± 0"])
    assert differences.rows == [["final best − final flipped", 2, "1 ± 0", "3 ± 0"]]
    assert moments.count("build") == 2  # once for each seed, across the steps too
    (stored,) = json.loads((tmp_path / "out/summary.json").read_text())["tables"]
    assert stored["rows"][0]["published"] == {"test.accuracy": 0.9}
    assert stored["differences"][0]["metrics"]["rl.scale"]["values"] == [3, 3]

    (tmp_path / "recipe.toml").write_text(PAPER.replace("posts.csv", str(posts)).replace('"valid', '"-valid'))
    means, _ = run_recipe(tmp_path / "recipe.toml", tmp_path / "out", {}, only=["final"])
    assert means.rows[0][-1] == "-1 ± 0"


def test_differences_are_paired_by_seed_and_a_single_run_pairs_with_all(tmp_path):
    step = TrainStep("intent", "data")
    scores = {"a": {0: 11, 1: 22, 2: 33}, "b": {2: 30, 1: 20, 0: 10, 3: 99}}
    results = {
        Job(name, step, point={"seed": seed}): {"score": score}
        for name, by_seed in scores.items()
        for seed, score in by_seed.items()
    } | {Job("c", step): {"score": 2}}
    wanted = Summary(metrics=("score",), differences=(("a", "b"), ("a", "c")))
    _, differences = summarize(results, [wanted], "title", tmp_path)
    assert differences.rows == [["a − b", 3, "2 ± 2.5"], ["a − c", 3, "20 ± 27"]]  # t is 4.303


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"validation.accuracy"', '"test.accuracy"', "a figure that is not of the test data"),
        ('maximize = "validation.accuracy"', "", "To choose rl.scale, @search needs"),
        ("maximize", "variants.one = {}\nmaximize", "and 'best' is none of them"),
        ('"final flipped"]', '"aside"]', "no row 'aside'. Its rows are: final best; final flipped."),
        ("{ test.accuracy", "{ test.macro_f1", "test.macro_f1 of final best must be a number, and among"),
        ('steps = ["aside"]', 'steps = ["beside"]', "no such step trains a model"),
    ],
)
def test_a_fault_in_a_choice_or_a_table_is_found_before_any_work(tmp_path, moments, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        planned(tmp_path, PAPER.replace(old, new))


def test_the_manuals_recipe_makes_the_runs_that_it_says(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/pipelines.md").read_text("utf-8")
    steps = planned(tmp_path, manual.split("```toml\n")[1].split("```")[0])
    assert len(steps) == 2 + 6 and "chat/plain,seed=0" in steps


@pytest.mark.parametrize(
    ("kind", "metric"), [("chat", "perplexity"), ("intent", "accuracy"), ("tagger", "accuracy")]
)
def test_without_a_summary_table_each_kind_shows_a_figure_from_its_report(tmp_path, kind, metric):
    with tarfile.open(RELEASES / f"0.2.0/{kind}.tar.xz") as run:
        report = json.load(run.extractfile("./report.json"))
    (table,) = summarize(
        {Job("one", TrainStep(kind, "data")): flatten(report)}, [Summary()], "title", tmp_path
    )
    assert table.columns[2:] == [f"validation.{metric}", f"test.{metric}"]
    assert float(table.rows[0][-1]) == pytest.approx(report["test"][metric], rel=1e-3)
