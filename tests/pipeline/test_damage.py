"""A file that is damaged after it was written is made again, or else named. It is never used."""

import gc
import json
import os
import resource
from unittest import mock

import keras
import pytest
from click.testing import CliRunner

import tfdialog
from tests.pipeline.toy import ToySteps
from tfdialog import InputError, Run, train
from tfdialog.cli.main import cli


def cut_short(path):
    """Changes the file in place, and so also every hard link to it."""
    os.truncate(path, path.stat().st_size // 2)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def without_checksums(run):
    """As 0.2.0 stored it."""
    for path in list(run.rglob("checksums.json")):
        path.unlink()


def label(run):
    return tfdialog.load(run).predict(["soup"])[0]["label"]


@pytest.mark.parametrize("harm", [cut_short, flip_a_bit, os.unlink])
@pytest.mark.parametrize("command", ["train", "export"])
def test_damaged_weights_are_named_and_then_published_again(toy_run, posts, moments, harm, command):
    (weights,) = toy_run.glob("serving/1/variables/variables.data*")
    harm(weights)
    with pytest.raises(InputError, match=rf"{weights.name} is (damaged|missing).*tfdialog export RUN"):
        tfdialog.load(toy_run)
    run = train("toy", posts, toy_run) if command == "train" else Run(toy_run).export()
    assert (run.version, moments, label(toy_run)) == (2, ["export"], "food")


@pytest.mark.parametrize("step", ["examples", "features"])
def test_cached_data_cut_at_the_end_of_a_line_is_made_again(toy_run, posts, contents, capsys, step):
    before, (path,) = contents(toy_run), toy_run.glob(f"artifacts/{step}-*/train.jsonl")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:20]))
    with pytest.raises(InputError, match=r"train\.jsonl is damaged: it has .* bytes.*`tfdialog train`"):
        Run(toy_run).export()
    assert not train("toy", posts, toy_run).is_new
    assert contents(toy_run) == before and "It is made again" in capsys.readouterr().err


def test_a_damaged_tuned_model_is_tuned_again_but_not_trained_again(toy_run, posts, moments):
    cut_short(*toy_run.glob("artifacts/tuned-*/model.keras"))
    assert train("toy", posts, toy_run, set={"answers.note": "x"}).version == 2
    assert moments[0] == "tune" and label(toy_run) == "food"


@pytest.mark.parametrize(
    "name", ["model.keras", "report.json", "recipe.toml", "transform.json", "trained-on.npy"]
)
def test_a_versions_file_is_named_and_then_restored_from_a_copy(toy_run, posts, moments, contents, name):
    before = contents(toy_run)
    flip_a_bit(toy_run / "versions/1" / name)
    with pytest.raises(InputError, match=rf"versions/1/{name} is damaged.*`tfdialog train`"):
        Run(toy_run).report and Run(toy_run).evaluate(posts)
    assert not train("toy", posts, toy_run).is_new
    assert (moments, contents(toy_run)) == ([], before)


def test_with_every_copy_damaged_the_advice_still_works(toy_run, posts):
    for path in [*toy_run.rglob("model.keras"), *toy_run.rglob("report.json")]:
        cut_short(path)
    with pytest.raises(InputError, match=r"model\.keras is damaged.*bless\.compare=false"):
        train("toy", posts, toy_run)
    assert train("toy", posts, toy_run, set={"bless.compare": False}).version == 2
    assert Run(toy_run).evaluate(posts)["accuracy"] == 1


@pytest.mark.parametrize("folder", ["artifacts/features-*", "versions/1", "serving/1"])
def test_damaged_checksums_are_made_again(toy_run, posts, folder):
    cut_short(*toy_run.glob(f"{folder}/checksums.json"))
    assert train("toy", posts, toy_run).evaluate(posts)["accuracy"] == 1
    assert label(toy_run) == "food"


@pytest.mark.parametrize("size", [0, 0.5])
@pytest.mark.parametrize(
    "pattern",
    [
        *("serving/1/saved_model.pb", "serving/1/variables/variables.data*", "serving/1/variables/*.index"),
        *("versions/1/trained-on.npy", "versions/1/model.keras", "versions/1/transform.json"),
    ],
)
def test_without_checksums_an_unreadable_file_still_gets_a_message(toy_run, posts, pattern, size):
    without_checksums(toy_run)
    (path,) = toy_run.glob(pattern)
    os.truncate(path, int(path.stat().st_size * size))
    with pytest.raises(InputError, match=r"/1(/[\w.-]+)? is damaged"):
        tfdialog.load(toy_run).evaluate(posts)


@pytest.mark.parametrize("layer", [keras.layers.Lambda(lambda x: x + 1), keras.layers.Identity()])
def test_another_keras_model_is_refused_without_advice_to_trust_it(toy_run, posts, layer):
    without_checksums(toy_run)
    keras.Sequential([keras.Input([1]), layer]).save(toy_run / "versions/1/model.keras")
    with pytest.raises(InputError, match="not a tfdialog model") as refusal:
        Run(toy_run).evaluate(posts)
    assert "safe_mode" not in str(refusal.value)


@pytest.mark.parametrize("harm", [cut_short, flip_a_bit])
def test_a_damaged_checkpoint_is_not_resumed_from(toy_run, posts, moments, tmp_path, harm, capsys):
    def stop(self, moment):
        if moment == "step 9":
            raise KeyboardInterrupt

    with mock.patch.object(ToySteps, "reach", stop), pytest.raises(KeyboardInterrupt):
        train("toy", posts, tmp_path / "stopped")
    harm(*tmp_path.glob("stopped/artifacts/*.checkpoints/*"))
    resumed = train("toy", posts, tmp_path / "stopped").report["training"]
    assert resumed["validation_loss"] == Run(toy_run).report["training"]["validation_loss"]
    assert "step 1" in moments and "starts from its beginning" in capsys.readouterr().err


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("room", "rows"), [(100, 3), (2000, 3), (2000, 5000), (50_000, 5000)])
def test_a_workbook_on_a_full_disk_is_one_message(toy_run, tmp_path, room, rows):
    (tmp_path / "in.txt").write_text("soup\n" * rows)
    command = ["predict", str(toy_run), str(tmp_path / "in.txt"), "--out", str(tmp_path / "out.xlsx")]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        result = CliRunner().invoke(cli, command, catch_exceptions=False)
        status, message = result.exit_code, result.stderr
        del result
        gc.collect()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "File too large" in message and not list(tmp_path.glob("*out.xlsx*"))


def test_another_release_makes_every_artifact_anew(toy_run, posts, moments, monkeypatch):
    before = json.loads((toy_run / "report.json").read_text())["artifacts"]
    monkeypatch.setattr("importlib.metadata.version", lambda _: "99.0")
    after = train("toy", posts, toy_run).report["artifacts"]
    assert "build" in moments and all(after[step]["name"] != before[step]["name"] for step in before)
    assert after["trained"]["release"] == "99.0"
