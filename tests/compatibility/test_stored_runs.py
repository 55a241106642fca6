"""Runs that earlier releases stored must open and answer alike. Never write them again to make this pass."""

import json
import shutil
import tarfile

import pytest
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfdialog
from tests.compatibility.store_runs import RELEASES
from tfdialog import Run
from tfdialog.errors import InputError
from tfdialog.kinds import KINDS
from tfdialog.pipeline.transform import Transform
from tfdialog.runs.folder import FORMAT, RunFolder
from tfdialog.runs.model_files import load_model

STORED = sorted(RELEASES.glob("*/*.tar.xz"))


@pytest.fixture(
    scope="module", params=STORED, ids=lambda path: f"{path.parent.name}-{path.name.split('.')[0]}"
)
def stored(request, tmp_path_factory):
    """A run, and what it answered."""
    archive, run = request.param, tmp_path_factory.mktemp("stored")
    with tarfile.open(archive) as files:
        files.extractall(run, filter="data")
    expected = json.loads(archive.with_name(archive.name.replace(".tar.xz", ".json")).read_text("utf-8"))
    return run, expected


def alike(expected):
    """Processors round differently."""
    if isinstance(expected, dict):
        return {key: alike(value) for key, value in expected.items()}
    if isinstance(expected, list):
        return list(map(alike, expected))
    return pytest.approx(expected, rel=1e-3, abs=1e-4) if isinstance(expected, float) else expected


def test_each_kind_is_stored():
    assert {path.name for path in STORED} >= {f"{kind}.tar.xz" for kind in KINDS}


def assert_answers_alike(model, expected):
    """A later release may add to an answer, but may not drop or change any of it."""
    pairs = [(model.description, expected["description"])]
    for request in expected["requests"]:
        answers = model.predict(expected["texts"], request["signature"], **request["inputs"])
        pairs += zip(answers, request["answers"], strict=True)
    for now, then in pairs:
        assert without_additions(now, then) == alike(then)


def without_additions(now, then):
    return {key: without_additions(now[key], then[key]) for key in then} if isinstance(then, dict) else now


def signature_types(saved_model):
    """By signature, the type and shape of each input and of each output."""
    (graph,) = SavedModel.FromString((saved_model / "saved_model.pb").read_bytes()).meta_graphs
    return {
        name: [
            {key: (info.dtype, [dim.size for dim in info.tensor_shape.dim]) for key, info in tensors.items()}
            for tensors in (signature.inputs, signature.outputs)
        ]
        for name, signature in graph.signature_def.items()
        if not name.startswith("__")
    }


def test_the_stored_export_answers_as_it_did(stored):
    run, expected = stored
    assert_answers_alike(tfdialog.load(run), expected)


def test_the_stored_keras_model_answers_alike_through_todays_code(stored, tmp_path):
    run, expected = stored
    version = RunFolder.open(run).published()
    tfdialog.export(load_model(version.model, version.settings.seed), tmp_path / "1")
    assert_answers_alike(tfdialog.load(tmp_path), expected)
    stored_signatures, signatures = map(signature_types, (version.saved_model, tmp_path / "1"))
    for name, (inputs, outputs) in stored_signatures.items():
        assert signatures[name][0] == inputs, "REST has no optional inputs, so none may be added"
        assert outputs.items() <= signatures[name][1].items()


def test_the_stored_settings_and_label_rules_open(stored):
    run, expected = stored
    version, described = RunFolder.open(run).published(), expected["description"]
    assert (version.kind, version.settings.model.units) == (described["kind"], 16)
    values = Transform.read(version.file(Transform.FILE)).values
    assert list(values.values()) == list(described.get("attributes", {"": described.get("labels")}).values())


def test_the_stored_run_takes_new_answer_settings_and_keeps_the_rest(stored, tmp_path):
    run, expected = shutil.copytree(stored[0], tmp_path / "run"), stored[1]
    changes = {"chat": {"answers.measured_replies": 4}, "intent": {"bless.tolerance": 0.5}, "tagger": {}}
    # A run of today's release has nothing to change, so its export is made again by taking a file away.
    (run / "serving/1/saved_model.pb").unlink()
    outcome = Run(run).export(set=changes[expected["description"]["kind"]])
    assert_answers_alike(tfdialog.load(run), expected)
    version = RunFolder.open(run).published()
    assert version.settings.model == load_model(version.model, 0).settings
    assert (outcome.is_new, version.number) == (True, 2)
    assert json.loads((run / "run.json").read_text())["format"] == FORMAT


def test_a_stored_chat_run_can_be_given_replies_to_suggest(tmp_path):
    with tarfile.open(RELEASES / "0.2.0/chat.tar.xz") as files:
        files.extractall(tmp_path / "run", filter="data")
    (tmp_path / "replies.txt").write_text("That is tea.\n")
    run = Run(tmp_path / "run").export(replies=tmp_path / "replies.txt", set={"answers.measured_replies": 4})
    assert run.predict(["Tell me about tea."], suggest=True)[0]["suggestions"] == ["That is tea."]
    expected = json.loads((RELEASES / "0.2.0/chat.json").read_text("utf-8"))
    written = [request for request in expected["requests"] if request["signature"] == "generate"]
    assert_answers_alike(run, expected | {"requests": written})
    assert {row["reply"] for row in run.predict(expected["texts"])} == {"That is tea.", ""}


def test_a_run_from_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": FORMAT + 1, "kind": "chat"}))
    with pytest.raises(InputError, match=r"written by a newer tfdialog.*Upgrade"):
        tfdialog.load(tmp_path)
