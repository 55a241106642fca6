import json
import shutil
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfdialog
from tests.events import read_events, side_by_side
from tests.pipeline.toy import ToySteps, write_posts
from tfdialog import Run, train
from tfdialog.errors import InputError, RunFailure
from tfdialog.nn.fitting import Position, scheduled_rate
from tfdialog.pipeline.example_gen import example_gen
from tfdialog.pipeline.training import configure
from tfdialog.recipes import run_recipe
from tfdialog.runs.artifacts import Examples, Store
from tfdialog.runs.folder import RunFolder
from tfdialog.runs.recipe import TrainStep
from tfdialog.runs.storage import locked
from tfdialog.settings.base import FitSettings


def weights(run):
    return keras.saving.load_model(run / "model.keras", compile=False).table.numpy()


def served(run):
    return sorted(entry.name for entry in (run / "serving").iterdir())


def test_a_rejected_model_has_a_row_in_tensorboard_until_one_is_published(toy_run, posts):
    with pytest.raises(RunFailure, match="not published"):
        train("toy", posts, toy_run, set={"bless.at_most.accuracy": 0.5})
    assert "Failed" in read_events(toy_run / "logs/rejected").text("verdict")
    train("toy", posts, toy_run, set={"rl.scale": 2})
    assert read_events(toy_run / "logs/version-2").settings["about.changes"] == "rl.scale=2.0"
    assert not (toy_run / "logs/rejected").exists()


def test_a_run_holds_its_model_logs_and_reports(toy_run):
    report = json.loads((toy_run / "report.json").read_text())
    assert report["test"]["accuracy"] == 1
    assert report["examples"] == {"train": 96, "validation": 12, "test": 12}
    made = report["artifacts"]
    assert made["tuned"]["made_from"]["trained"] == made["trained"]["name"]
    assert made["trained"]["made_from"]["fit"]["epochs"] == 3
    assert all(
        list(part.series["epoch_loss"]) == [0, 1, 2] for part in side_by_side(toy_run, "logs/trained-*")
    )
    result = read_events(toy_run / "logs/version-1")
    assert (result.last("test/accuracy"), result.settings["fit.epochs"]) == (1, 3)
    assert made["trained"]["name"] in result.text("verdict")
    assert "Turns by label" in (toy_run / "report.html").read_text()
    assert not any(name.endswith(".pkl") for name in zipfile.ZipFile(toy_run / "model.keras").namelist())
    assert tfdialog.load(toy_run).predict(["soup", "goal"]) == [{"label": "food"}, {"label": "sport"}]


def test_nothing_is_redone_for_the_same_data_under_another_name(toy_run, posts, moments, contents, tmp_path):
    before = contents(toy_run)
    outcome = train("toy", shutil.copy(posts, tmp_path / "renamed.csv"), toy_run)
    assert (outcome.version, outcome.is_new, moments) == (1, False, [])
    assert contents(toy_run) == before


@pytest.mark.parametrize(
    ("change", "first"), [({"answers.note": "x"}, "evaluate"), ({"rl.scale": 2}, "tune")]
)
def test_a_change_redoes_only_the_steps_that_read_it(toy_run, posts, moments, change, first):
    assert train("toy", posts, toy_run, set=change).version == 2
    assert moments[0] == first
    assert served(toy_run) == ["1", "2"]


def test_a_runs_recipe_repeats_it_and_only_another_seed_differs(toy_run, tmp_path):
    run_recipe(toy_run / "recipe.toml", tmp_path / "again", {})
    np.testing.assert_array_equal(weights(tmp_path / "again/toy"), weights(toy_run))
    run_recipe(toy_run / "recipe.toml", tmp_path / "again", {"seed": "1"})
    assert not np.array_equal(weights(tmp_path / "again/toy"), weights(toy_run))


def test_a_worse_model_is_not_published_unless_asked(toy_run, posts, moments, contents):
    before = contents(toy_run / "serving")
    with pytest.raises(RunFailure, match=r"accuracy is 0 against version 1's 1.*Version 1 stays"):
        train("toy", posts, toy_run, set={"rl.scale": -1})
    assert contents(toy_run / "serving") == before
    assert json.loads((toy_run / "rejected/report.json").read_text())["blessed"] is False
    assert json.loads((toy_run / "report.json").read_text())["version"] == 1

    moments.clear()
    assert train("toy", posts, toy_run, set={"rl.scale": -1, "bless.compare": False}).version == 2
    assert moments == ["export"]
    assert not (toy_run / "rejected").exists()


def test_a_model_below_a_threshold_is_not_published(toy_run, posts):
    settings = {"rl.scale": -1, "bless.compare": False, "bless.at_least.accuracy": 0.5}
    with pytest.raises(RunFailure, match=r"validation accuracy is 0, and must be at least 0\.5"):
        train("toy", posts, toy_run, set=settings)
    assert served(toy_run) == ["1"]


def test_versions_are_compared_on_rows_that_neither_trained_on(toy_run, posts):
    (check,) = train("toy", posts, toy_run, set={"data.split_seed": 1}).report["checks"]
    old, new = (
        {
            line
            for path in toy_run.glob(f"artifacts/{made}/{part}.jsonl")
            for line in path.read_text().splitlines()
        }
        for number, part in ((1, "train"), (2, "validation"))
        for made in [RunFolder.open(toy_run).versions[number - 1].report["artifacts"]["examples"]["name"]]
    )
    assert 0 < len(new - old) < len(new)
    assert f"on {len(new - old)} validation examples" in check["text"]


def test_export_and_rollback(toy_run, moments):
    assert Run(toy_run).export(set={"answers.note": "newer"}).version == 2
    assert "build" not in moments and "tune" not in moments
    assert "newer" in (toy_run / "recipe.toml").read_text()

    withdrawn, published = RunFolder.open(toy_run).rollback()
    assert (withdrawn.number, published.number, served(toy_run)) == (2, 1, ["1"])
    assert "newer" not in (toy_run / "recipe.toml").read_text()
    with pytest.raises(InputError, match="none to go back to"):
        RunFolder.open(toy_run).rollback()
    with pytest.raises(InputError, match=r"fit\.epochs needs `tfdialog train`"):
        Run(toy_run).export(set={"fit.epochs": 9})
    assert Run(toy_run).export(set={"answers.note": "third"}).version == 3


def test_training_goes_on_from_another_run_with_a_new_label(toy_run, tmp_path):
    more = write_posts(tmp_path / "more.csv", topics=("food", "rain"), seed=1)
    train("toy", more, tmp_path / "more", init_from=toy_run)
    answers = tfdialog.load(tmp_path / "more").predict(["storm", "soup", "goal"])
    assert [answer["label"] for answer in answers] == ["rain", "food", "sport"]


def further(data, earlier, folder, changes=None, **sources):
    """The texts of each part of a run that starts from `earlier`, and those of `earlier` itself."""
    kind, version = configure(
        TrainStep("toy", str(data), init_from=str(earlier), settings=changes or {}, **sources)
    )
    new, old = (
        {name: {dialog.turns[0].text for dialog in part} for name, part in examples.splits.items()}
        for examples in (example_gen(Store(folder), kind), version.artifact(Examples))
    )
    return new, old


def test_training_further_on_the_same_data_holds_out_the_same_rows(toy_run, posts, tmp_path, capsys):
    new, old = further(posts, toy_run, tmp_path / "artifacts")
    assert new == old and "too good" not in capsys.readouterr().err


@pytest.mark.parametrize(("rows", "seed"), [(400, 0), (400, 1), (150, 1)])
def test_training_further_holds_out_no_row_that_was_learned(toy_run, tmp_path, capsys, rows, seed):
    more = write_posts(tmp_path / "more.csv", rows)  # it begins with the earlier run's rows
    new, old = further(more, toy_run, tmp_path / "artifacts", {"data.split_seed": seed})
    assert old["train"] <= new["train"] and sum(map(len, new.values())) == rows
    assert min(len(new["validation"]), len(new["test"])) >= 8
    assert len(new["train"] - old["train"]) >= (rows - len(old["train"])) / 2
    assert "too good" not in capsys.readouterr().err


def test_figures_on_rows_that_were_learned_are_called_too_good(toy_run, posts, tmp_path, capsys):
    _, old = further(posts, toy_run, tmp_path / "artifacts", validation=str(posts))
    assert f"trained on {len(old['train'])} of the 120 validation examples" in capsys.readouterr().err

    header, *lines = posts.read_text().splitlines()
    learned = [line for line in lines if line.partition(",")[0] in old["train"]]
    (data := tmp_path / "learned.csv").write_text("\n".join([header, *learned]))
    run = train("toy", data, tmp_path / "further", init_from=toy_run)
    page, examples = (run.folder / "report.html").read_text(), run.report["examples"]
    for part in ("validation", "test"):
        assert examples[f"{part}_learned_before"] == examples[part] > 0
        assert f"The {part} figures are too good" in page


def test_a_non_finite_loss_stops_with_its_step(toy_run, posts):
    with pytest.raises(RunFailure, match=r"loss became (nan|inf) at step \d.*fit\.learning_rate"):
        train("toy", posts, toy_run, set={"fit.learning_rate": 1e38})
    with pytest.raises(RunFailure, match="Policy tuning left weights that are not finite"):
        train("toy", posts, toy_run, set={"rl.scale": 3e38})
    assert served(toy_run) == ["1"]


def test_an_agents_non_finite_loss_is_a_message_too(toy_run, posts, monkeypatch):
    monkeypatch.setattr(
        ToySteps, "tune", lambda *_: tf.debugging.check_numerics(np.nan, "Loss is inf or nan")
    )
    with pytest.raises(RunFailure, match=r"loss was not finite.*rl\.learning_rate"):
        train("toy", posts, toy_run, set={"rl.scale": 2})


def test_the_serving_folder_alone_answers(toy_run, tmp_path):
    shutil.move(toy_run / "serving", tmp_path / "handed-on/serving")
    assert tfdialog.load(tmp_path / "handed-on").predict(["soup"]) == [{"label": "food"}]


def test_a_run_in_use_refuses_every_other_writer(toy_run, posts, contents):
    before = contents(toy_run)
    with locked(toy_run):
        for command in (
            lambda: train("toy", posts, toy_run, set={"seed": 1}),
            lambda: Run(toy_run).export(set={"answers.note": "x"}),
            RunFolder.open(toy_run).rollback,
        ):
            with pytest.raises(RunFailure, match="Another command is changing"):
                command()
        assert tfdialog.load(toy_run).predict(["soup"]) == [{"label": "food"}]
    assert contents(toy_run) == before


def test_a_mistyped_threshold_is_refused_before_training(toy_run, posts, moments, contents):
    before = contents(toy_run)
    with pytest.raises(InputError, match="Did you mean accuracy"):
        train("toy", posts, toy_run, set={"data.split_seed": 3, "bless.at_least.acuracy": 0.5})
    assert (moments, contents(toy_run)) == ([], before)


@pytest.mark.parametrize(
    ("step", "seconds", "expected"),
    [(0, 0, 1), (50, 0, 1), (75, 0, 0.5), (10, 54, 0.2)],
)
def test_the_step_size_fades_with_the_budget(step, seconds, expected):
    settings = FitSettings(epochs=10, learning_rate=1, decay=0.5, max_minutes=1)
    position = Position(step, seconds)
    assert scheduled_rate(settings, position, epoch_steps=10) == pytest.approx(expected)
