"""Python does what the commands do."""

import inspect
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import tfdialog
from tfdialog import InputError, Run, train
from tfdialog.cli.main import cli
from tfdialog.inference.breakdown import breakdown
from tfdialog.recipes import run_recipe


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
    assert run_recipe(run.folder / "recipe.toml", tmp_path / "again", {})[0].rows[0][-1] == "1"


def test_columns_filters_and_held_out_records(posts, moments, tmp_path):
    frame = pd.read_csv(posts).set_axis(["Summary", "Queue"], axis=1).assign(lang=["en", "en", "de"] * 40)
    frame["Queue"] = frame["Queue"].map({"food": 1, "sport": 2}).mask(frame.index == 0)  # floats, with a NaN
    test = [{"Summary": "soup", "Queue": np.int64(1), "lang": "en", "seen": pd.NA}]
    column = {"text": "Summary", "label": "Queue"}
    run = train("toy", frame, tmp_path / "run", test=test, column=column, where=["lang=en"])
    assert run.description["labels"] == ["1", "2"]
    assert run.report["examples"] == {"train": 72, "validation": 8, "test": 1, "train_without_label": 1}
    assert run.report["test"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"text": ["a"], "label": []}, "all of one length"),
        (None, "not NoneType"),
        ([], "is empty|no rows"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "two columns named"),
        ([{"text": f"word {n}", "label": "a"} for n in range(30)], "^`data` has only one class"),
    ],
)
def test_bad_records_get_a_message_and_leave_no_run(moments, tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        train("toy", data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_predict_takes_a_column_and_refuses_a_whole_frame(toy_run):
    frame = pd.DataFrame({"text": ["goal", None, "soup"]}, index=[5, 0, 2])
    first, _, last = Run(toy_run).predict(frame["text"])
    assert (first["label"], last["label"]) == ("sport", "food")
    with pytest.raises(InputError, match="one column of a table"):
        Run(toy_run).predict(frame)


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


@pytest.mark.parametrize(
    ("command", "call"), [("train", train), ("evaluate", Run.evaluate), ("export", Run.export)]
)
def test_every_flag_has_an_argument_of_its_name(command, call):
    flags = {flag.opts[0].lstrip("-").replace("-", "_") for flag in cli.get_command(None, command).params}
    assert flags - {"run", "json"} == set(inspect.signature(call).parameters) - {"self"}


def test_evaluate_says_where_the_errors_are(toy_run, tmp_path):
    rows = [("soup", "food"), ("rice", "food"), ("goal", "food"), ("race", "sport"), ("tea", "drink")]
    path = tmp_path / "test.csv"
    path.write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in [*rows, rows[-1]]))
    result = Run(toy_run).evaluate(path)
    assert result == {
        "accuracy": 0.5,
        "accuracy_on_known": 0.75,
        "abstained_on_unknown": None,
        "unknown_labels": {"drink": 2},
        "classes": {
            "food": pytest.approx({"precision": 2 / 4, "recall": 2 / 3, "f1": 4 / 7, "examples": 3}),
            "sport": pytest.approx({"precision": 1 / 2, "recall": 1, "f1": 2 / 3, "examples": 1}),
        },
        "confusions": [
            {"label": "drink", "predicted": "food", "count": 2},
            {"label": "food", "predicted": "sport", "count": 1},
        ],
    }
    command = ["evaluate", str(toy_run), str(path)]
    assert json.loads(CliRunner().invoke(cli, [*command, "--json"]).stdout) == result
    printed = CliRunner().invoke(cli, command)
    lines = [line.split() for line in printed.stdout.splitlines()]
    assert (
        ["accuracy_on_known", "0.75"] in lines and ["drink", "2"] in lines and ["food", "sport", "1"] in lines
    )
    assert ["sport", "0.5", "1", "0.6667", "1"] in lines
    assert "2 examples have a label that the model lacks" in printed.stderr


def test_a_label_that_differs_only_in_case_is_pointed_out(toy_run, capsys):
    assert Run(toy_run).evaluate([{"text": "soup", "label": "Food"}])["unknown_labels"] == {"Food": 1}
    assert "'Food' differs only in case from the model's 'food'" in capsys.readouterr().err


def test_abstentions_are_counted_on_the_unknown_labels_alone():
    result = breakdown(["a", "b"], ["a", "x", "y", "x", "x"], ["a"] * 5, [True, True, False, False, False])
    assert (result["abstained_on_unknown"], result["unknown_labels"]) == (0.25, {"x": 3, "y": 1})
    assert breakdown(["a", "b"], ["x"], ["a"], [True])["accuracy_on_known"] is None
