import csv
import json

import keras
import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from tests.intent.inputs import input_logits
from tfdialog import InputError, train
from tfdialog.cli.main import cli
from tfdialog.data.corpus import open_corpus
from tfdialog.data.records import LABEL, Dialog, Turn
from tfdialog.intent.settings import IntentSettings
from tfdialog.intent.training import build
from tfdialog.pipeline.kind import Data
from tfdialog.settings.parsing import resolve

SIGNALS = {"rain": "weather", "jazz": "music", "refund": "<b>money</b>"}
NOISE = ["one", "two", "three", "four", "five", "six", "seven", "eight"]
SIZES = {"model.units": 16, "model.embedding_dim": 16, "model.critic_units": 16}


def write(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One word gives the label, but every fifth label is drawn by lot."""
    folder, random = tmp_path_factory.mktemp("intent"), np.random.default_rng(0)
    rows = [["Summary", "Queue"], ["nobody has labelled this", ""]]
    for number, word in enumerate(random.choice(list(SIGNALS), 600, p=[0.5, 0.3, 0.2])):
        text = " ".join(random.permutation([word, *random.choice(NOISE, 4)]))
        rows.append([text, SIGNALS[word if number % 5 else random.choice(list(SIGNALS))]])
    settings = {**SIZES, "fit.epochs": 2, "fit.learning_rate": 0.02, "data.validation_fraction": 0.25}
    settings |= {"rl.steps": 40, "rl.learning_rate": 0.02}
    settings |= {"rl.noise": 0, "rl.mask_weight": 0.5, "rl.min_kept": 0.5, "rl.max_accuracy_loss": 0.05}
    column = {"text": "Summary", "label": "Queue"}
    return train("intent", write(folder / "posts.csv", rows), folder / "run", set=settings, column=column)


def test_later_commands_find_the_columns_that_training_was_told_of(run, tmp_path):
    rows = [["Description", "Summary", "Category", "Queue"], ["jazz", "rain", "music", "weather"]]
    path = write(tmp_path / "new.csv", rows)
    assert json.loads(invoke("predict", run.folder, path).stdout)["label"] == "weather"
    assert json.loads(invoke("evaluate", run.folder, path, "--json").stdout)["accuracy"] == 1
    assert json.loads(invoke("triage", run.folder, path).stdout)["priority"] < 0.5
    assert (
        json.loads(invoke("predict", run.folder, path, "--column=text=Description").stdout)["label"]
        == "music"
    )


def test_the_report_holds_baselines_and_shows_that_the_mask_means_something(run):
    found = run.report["test"]
    assert found["accuracy_low"] < found["accuracy"] < found["accuracy_high"]
    assert min(found["accuracy"], found["tfidf_accuracy"]) > found["majority_accuracy"] + 0.1
    assert found["kept_fraction"] < 0.8
    assert found["accuracy_deleting_kept"] < found["accuracy_deleting_random"] < found["accuracy_keeping_all"]
    page = (run.folder / "report.html").read_text("utf-8")
    for part in (
        "TF-IDF",
        "Confusion matrix",
        "Reliability",
        "Choosing a threshold",
        "Kept words",
        "accuracy without it",
        "Worst errors",
    ):
        assert part in page
    assert "<b>money" not in page


def test_triage_ranks_collapses_and_writes_a_sheet_that_trains(run, tmp_path):
    rows = [
        ["id", "text", "label", "count"],
        ["001", "rain one", "weather", "a"],
        ["002", "jazz two", "weather", "b"],
        ["003", "rain two", "", "c"],
        ["004", "qwvzx plomtr", "", "d"],
        ["005", "RAIN  two", "", "e"],
        ["006", "", "", "f"],
        ["007", "jazz two", "music", "g"],
    ]
    result = invoke("triage", run.folder, write(tmp_path / "new.csv", rows), "--out", tmp_path / "sheet.csv")
    assert "Left out 1 rows" in result.stderr
    sheet = read(tmp_path / "sheet.csv")
    assert [row["id"] for row in sheet if not row["label"]] == ["004", "003"]
    suspect = next(row for row in sheet if row["label"])
    assert (suspect["id"], suspect["suggestion"], suspect["reason"]) == ("002", "music", "model disagrees")
    counts = {row["count"]: row["predicted_count"] for row in sheet}
    assert counts == {"a": "1", "b": "1", "c": "2", "d": "1", "g": "1"}

    filled = [{**row, "label": row["label"] or "new"} for row in sheet]
    write(tmp_path / "sheet.csv", [list(filled[0]), *(row.values() for row in filled)])
    turns = [dialog.turns[0] for dialog in open_corpus(tmp_path / "sheet.csv", shape="texts").splits["train"]]
    assert [turn.labels[LABEL] for turn in turns] == [row["label"] for row in filled]


def test_triage_adds_a_blank_label_column_and_names_numbered_ones(run, tmp_path):
    source = write(tmp_path / "new.csv", [["7", "rain one"], ["8", "qwvzx"]])
    result = invoke("triage", run.folder, source, "--no-header", "--column", "text=2", "--limit", 1)
    row = json.loads(result.stdout)
    assert (row["text"], row["label"], row["reason"]) == ("qwvzx", "", "too little evidence")


def test_triage_refuses_to_overwrite_its_input(run, tmp_path):
    source = write(tmp_path / "new.csv", [["text"], ["rain"]])
    assert invoke("triage", run.folder, source, "--out", source).exit_code == 2
    assert read(source) == [{"text": "rain"}]


def test_a_model_grown_by_words_and_labels_starts_where_the_earlier_one_stood(run, capsys):
    previous = keras.saving.load_model(run.folder / "model.keras", compile=False)
    previous.cell.reset_actor()
    rows = [
        Dialog((Turn(text, {LABEL: label}),)) for text, label in [("hello", "greet"), ("rain", "weather")]
    ]
    data = Data({"train": rows}, {LABEL: ["greet", "weather"]})
    model = build(resolve(IntentSettings(), SIZES), data, previous)
    assert model.labels == ("<b>money</b>", "greet", "music", "weather")
    assert "lacks: <b>money</b>, music. If they were renamed" in capsys.readouterr().err
    assert "hello" in model.tokenizer.vocabulary
    ours, theirs = (input_logits(m, ["jazz one", "two refund"]) for m in (model, previous))
    for name, logits in theirs.items():
        assert_allclose(ours[name][:, [0, 2, 3]], logits, atol=1e-5)
    with pytest.raises(InputError, match=r"model\.units must stay"):
        build(IntentSettings(), data, previous)
