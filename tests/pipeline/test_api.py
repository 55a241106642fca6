"""Python does what the commands do."""

import shutil

import numpy as np
import pandas as pd
import pytest

import tfdialog
from tfdialog import InputError, Run, train
from tfdialog.recipes.runner import run_recipe


def test_a_frame_or_records_train_what_their_file_trains(toy_run, posts, moments, tmp_path):
    frame = pd.read_csv(posts)
    run = train("toy", frame, out=tmp_path / "frame")
    assert (run.version, run.is_new, run.predict(["soup"])) == (1, True, [{"label": "food"}])
    assert run.report["training"]["validation_loss"] == Run(toy_run).report["training"]["validation_loss"]
    assert run.evaluate(frame) == run.evaluate(posts)

    moments.clear()
    assert not train("toy", frame.to_dict("records"), run.folder).is_new
    assert not train("toy", frame.itertuples(index=False), run.folder).is_new
    assert moments == []
    assert run_recipe(run.folder / "recipe.toml", tmp_path / "again", {}).rows[0][-1] == "1"


def test_columns_filters_and_held_out_records(posts, moments, tmp_path):
    frame = pd.read_csv(posts).set_axis(["Summary", "Queue"], axis=1).assign(lang=["en", "en", "de"] * 40)
    frame["Queue"] = frame["Queue"].map({"food": 1, "sport": 2}).mask(frame.index == 0)  # floats, with a NaN
    test = [{"Summary": "soup", "Queue": np.int64(1), "lang": "en", "seen": pd.NA}]
    column = {"text": "Summary", "label": "Queue"}
    run = train("toy", frame, tmp_path / "run", test=test, column=column, where=["lang=en"])
    assert run.description["labels"] == ["1", "2"]
    assert sum(run.report["examples"].values()) == 80 + 1 and run.report["test"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"text": ["a"], "label": ["b"]}, "list of records, not a dict"),
        (None, "not a NoneType"),
        ([], "has no records"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "two columns with the same name"),
        ([{"text": f"word {n}", "label": "a"} for n in range(30)], "only one class"),
    ],
)
def test_bad_records_get_a_message_and_leave_no_run(moments, tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        train("toy", data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_stays_at_its_version(toy_run, posts, tmp_path):
    first = Run(toy_run)
    second = train("toy", posts, toy_run, set={"rl.scale": -1, "bless.compare": False})
    assert [run.predict(["soup"])[0]["label"] for run in (first, second)] == ["food", "sport"]
    with pytest.raises(InputError, match=r"Only the published version .* which is 2"):
        train("toy", posts, tmp_path / "further", init_from=first)
    third = first.export()
    assert (third.version, third.evaluate(posts)["accuracy"]) == (3, 1)
    with pytest.raises(InputError, match=r"no version 4\. Its versions are: 1, 2, 3"):
        Run(toy_run, 4).predict(["soup"])


def test_a_bare_export_predicts_and_says_why_it_has_no_report(toy_run, tmp_path):
    model = tfdialog.load(shutil.copytree(toy_run / "serving/1", tmp_path / "export"))
    assert isinstance(model, Run) and model.predict(["goal"]) == [{"label": "sport"}]
    with pytest.raises(InputError, match="export is not a run"):
        model.evaluate([{"text": "goal", "label": "sport"}])
