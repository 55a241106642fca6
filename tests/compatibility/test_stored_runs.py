"""Runs that earlier releases stored must open and answer alike. Never write them again to make this pass."""

import copy
import io
import itertools
import json
import shutil
import tarfile
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfdialog
from tests.compatibility.store_runs import RELEASES
from tests.intent.inputs import whole_text_logits
from tfdialog import Run
from tfdialog.errors import InputError
from tfdialog.intent.settings import IntentSettings
from tfdialog.kinds import KINDS, part_of
from tfdialog.pipeline.transform import Transform
from tfdialog.runs.folder import FORMAT, RunFolder
from tfdialog.runs.model_files import load_model
from tfdialog.runs.recipe import read_recipe
from tfdialog.server.config import configure_models
from tfdialog.server.deployment import _descriptions
from tfdialog.settings.parsing import resolve
from tfdialog.text.outputs import answer_rows
from tfdialog.work import Workload

STORED = sorted(RELEASES.glob("*/*.tar.xz"))
QUERIES = ["Do you like tea or rice?", "Try rice!", "qwvzx"]


def unpacked(archive, folder):
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture(
    scope="module", params=STORED, ids=lambda path: f"{path.parent.name}-{path.name.split('.')[0]}"
)
def stored(request, tmp_path_factory):
    """A run, and what it answered."""
    archive, run = request.param, unpacked(request.param, tmp_path_factory.mktemp("stored"))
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


def without_opinions_by_word(expected):
    """Stored weights keep their labels, masks and figures. Only the opinion after each word is today's."""
    requests = copy.deepcopy(expected["requests"])
    for request in requests:
        for answer, name in itertools.product(request["answers"], ("belief", "vacuity", "dissonance")):
            if request["signature"] == "explain":
                del answer[name]
    return expected | {"requests": requests}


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


class Unsaved:
    """A model's signatures, called as an export's are. Saving them is tested with the whole run, below."""

    def __init__(self, model):
        self.signatures, self.labels = part_of(model.kind, "signatures")(model), model.labels
        self.description = json.loads(self.signatures["describe"]([""])["description"].numpy()[0])

    def predict(self, texts, name, **inputs):
        first, *others = (spec.name for spec in self.signatures[name].input_signature)
        columns = {first: texts} | {other: [inputs.get(other, "")] * len(texts) for other in others}
        return answer_rows(self.signatures[name], columns, self.labels)


def test_the_stored_export_answers_as_it_did(stored):
    run, expected = stored
    assert_answers_alike(tfdialog.load(run), expected)


def test_the_stored_keras_model_answers_alike_through_todays_code(stored):
    run, expected = stored
    version = RunFolder.open(run).published()
    model = Unsaved(load_model(version.model, version.settings.seed))
    assert_answers_alike(model, without_opinions_by_word(expected))


def test_the_stored_settings_and_label_rules_open(stored):
    run, expected = stored
    version, described = RunFolder.open(run).published(), expected["description"]
    units = 16 if described.get("decoder", True) else 256
    assert (version.kind, version.settings.model.units) == (described["kind"], units)
    values = Transform.read(version.file(Transform.FILE)).values
    assert list(values.values()) == list(described.get("attributes", {"": described.get("labels")}).values())


def test_the_stored_run_takes_new_answer_settings_and_keeps_the_rest(stored, tmp_path):
    run, expected = shutil.copytree(stored[0], tmp_path / "run"), stored[1]
    changes = {"chat": {"answers.measured_replies": 4}, "intent": {"bless.tolerance": 0.5}, "tagger": {}}
    # A run of today's release has nothing to change, so its export is made again by taking a file away.
    (run / "serving/1/saved_model.pb").unlink()
    outcome = Run(run).export(set=changes[expected["description"]["kind"]])
    assert_answers_alike(tfdialog.load(run), without_opinions_by_word(expected))
    version = RunFolder.open(run).published()
    assert version.settings.model == load_model(version.model, 0).settings
    assert (outcome.is_new, version.number) == (True, 2)
    assert json.loads((run / "run.json").read_text())["format"] == FORMAT
    stored_signatures, signatures = map(signature_types, (stored[0] / "serving/1", version.saved_model))
    for name, (inputs, outputs) in stored_signatures.items():
        assert signatures[name][0] == inputs, "REST has no optional inputs, so none may be added"
        assert outputs.items() <= signatures[name][1].items()


def test_a_stored_chat_run_can_be_given_replies_to_suggest(tmp_path):
    unpacked(RELEASES / "0.2.0/chat.tar.xz", tmp_path / "run")
    (tmp_path / "replies.txt").write_text("That is tea.\n")
    run = Run(tmp_path / "run").export(replies=tmp_path / "replies.txt", set={"answers.measured_replies": 4})
    assert run.predict(["Tell me about tea."], suggest=True)[0]["suggestions"] == ["That is tea."]
    expected = json.loads((RELEASES / "0.2.0/chat.json").read_text("utf-8"))
    written = [request for request in expected["requests"] if request["signature"] == "generate"]
    assert_answers_alike(run, expected | {"requests": written})
    assert {row["reply"] for row in run.predict(expected["texts"])} == {"That is tea.", ""}


def test_approved_replies_up_to_format_7_keep_their_scores_and_a_link_gets_its_new_name(tmp_path):
    """This gives a stored file the five tables that `export --replies` then added to it."""
    path = unpacked(RELEASES / "0.3.0/chat-encoder.tar.xz", tmp_path) / "model.keras"
    plain, texts = load_model(path, 0), ["Try tea!", "Why rice?", "I like rain."]
    counts, contexts = list(map(len, plain.attribute_values)), tf.constant(QUERIES[:2])
    vectors, log_prior = (
        plain.ranker.reply_vectors(plain.ranker.text_features(texts)),
        np.log([0.7, 0.2, 0.1]),
    )
    values = np.array([[n % count for count in counts] for n in range(3)])

    def approve(config, stored):
        config["config"]["approved"] = {"replies": [{"text": text} for text in texts], "value_counts": counts}
        config["config"]["tokenizer"]["config"]["vocabulary"][-1] = "_url_"
        tables = (vectors, log_prior, values, np.zeros((3, sum(counts))), np.zeros((3, 5)))
        stored.update({f"approved/vars/{n}": np.asarray(table) for n, table in enumerate(tables)})

    model = load_model(edited(path, approve), 0)
    model.save(tmp_path / "again.keras")
    fit = plain.ranker.encode_pairs(contexts, contexts)[0] @ np.transpose(vectors)
    expected = tf.nn.log_softmax(fit + log_prior / 2).numpy()
    for each in (model, load_model(tmp_path / "again.keras", 0)):
        rows = Unsaved(each).predict(QUERIES[:2], "suggest")
        assert [row["suggestions"][0] for row in rows] == [texts[n] for n in expected.argmax(1)]
        assert_allclose([row["scores"][0] for row in rows], expected.max(1), atol=1e-3)
        assert_array_equal(each.approved.values, values)
        assert each.tokenizer.vocabulary[-1] == "_link_"


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_compiled_intent_model_opens_with_its_optimizers_state(release, tmp_path):
    """This gives the stored file the state of an optimizer, in its release's order of weights."""
    path = unpacked(RELEASES / release / "intent.tar.xz", tmp_path) / "model.keras"
    plain = keras.saving.load_model(path, compile=False)
    pairs = [plain.pairs.table] if release == "0.2.0" else []
    weights = [
        plain.features.table,
        *pairs,
        *plain.cell.weights,
        *plain.critic.hidden.weights,
        *plain.critic.scores.weights,
    ]
    optimizer = keras.optimizers.Adam(0.01)
    optimizer.build(weights)
    slots = {
        f"optimizer/vars/{n}": np.full(v.shape, n + 1, v.dtype) for n, v in enumerate(optimizer.variables)
    }

    def compile_it(config, stored):
        config["compile_config"] = {"optimizer": keras.saving.serialize_keras_object(optimizer)}
        stored.pop("optimizer", None)
        stored.update(slots)

    model = keras.saving.load_model(edited(path, compile_it))
    assert_array_equal(model(QUERIES), plain(QUERIES))
    loaded = [variable.numpy().max() for variable in model.optimizer.variables]
    assert [value for value in loaded if value] == list(range(1, len(slots) + 1)) and 0 in loaded
    model.save_weights(tmp_path / "again.weights.h5")
    model.load_weights(tmp_path / "again.weights.h5")  # which must load every part
    assert_array_equal(model(QUERIES), plain(QUERIES))


@pytest.mark.parametrize(("release", "share"), [("0.2.0", 0.04), ("0.3.0", 0.6)])
def test_an_intent_model_keeps_the_blend_that_its_file_chose(release, share, tmp_path):
    path = unpacked(RELEASES / release / "intent.tar.xz", tmp_path) / "model.keras"

    file = edited(path, lambda config, _: config["config"]["_saved"].update(network_share=share))
    assert dict(keras.saving.load_model(file, compile=False).classifier.gains) == {
        "lstm": share,
        "ngrams": 1 - share,
    }


def test_an_intent_model_keeps_weights_that_a_new_one_of_its_size_would_lack(tmp_path, monkeypatch):
    path = unpacked(RELEASES / "0.2.0/intent.tar.xz", tmp_path) / "model.keras"
    expected = keras.saving.load_model(path, compile=False)(QUERIES)
    monkeypatch.setattr("tfdialog.intent.model.MOST_CLASSES", 2)
    monkeypatch.setattr("tfdialog.intent.critic.MOST_PAIR_CLASSES", 2)
    keras.saving.load_model(path, compile=False).save(tmp_path / "again.keras")
    assert_array_equal(keras.saving.load_model(tmp_path / "again.keras")(QUERIES), expected)


def edited(path, change):
    """A copy of a `.keras` file, after `change(its config, its HDF5 file of weights)`."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(path.with_name("edited.keras"), "w") as new:
        config, weights = json.loads(old.read("config.json")), io.BytesIO(old.read("model.weights.h5"))
        with h5py.File(weights, "r+") as stored:
            change(config, stored)
        for name in set(old.namelist()) - {"config.json", "model.weights.h5"}:
            new.writestr(name, old.read(name))
        new.writestr("config.json", json.dumps(config))
        new.writestr("model.weights.h5", weights.getvalue())
    return path.with_name("edited.keras")


def test_training_goes_on_from_the_first_releases_intent_run(tmp_path):
    old = unpacked(RELEASES / "0.1.0/intent.tar.xz", tmp_path / "old")
    rows = [{"text": f"word{number}", "label": label} for number, label in enumerate(["inform", "new"] * 10)]
    settings = {"fit.max_steps": 1, "fit.learning_rate": 1e-9, "rl.steps": 0}
    run = tfdialog.train("intent", rows, tmp_path / "new", init_from=old, set=settings)
    before, after = (load_model(folder / "model.keras", 0) for folder in (old, run.folder))
    assert after.labels == ("directive", "inform", "new", "question") and after.settings == before.settings
    after.set_gains(before.classifier.gains)
    assert_allclose(
        whole_text_logits(after, QUERIES)[:, [0, 1, 3]], whole_text_logits(before, QUERIES), atol=1e-4
    )
    assert after.classifier.is_adapted and not before.classifier.is_adapted


def test_a_recipe_with_retired_settings_opens_and_warns_where_a_value_differs(tmp_path, capsys):
    run = unpacked(RELEASES / "0.3.0/intent.tar.xz", tmp_path / "run")
    text = (run / "recipe.toml").read_text("utf-8")
    assert all(f"{name} = " in text for name in ("svm", "distance", "pair_classes", "classifier_rate"))
    (step,) = read_recipe(run / "recipe.toml").steps.values()
    assert resolve(IntentSettings(), step.settings).model.units == 16
    assert capsys.readouterr().err == ""

    (tmp_path / "own.toml").write_text(
        '[settings]\n"model.svm" = false\nmodel.distance = true\n'
        '[steps.a]\ntrain = "intent"\ndata = "trec"\n'
        "settings.rl = {classifier_rate = 0.01, steps = 3}\nvariants.few.model.pair_classes = 0\n"
    )
    recipe = read_recipe(tmp_path / "own.toml")
    for table in (recipe.settings, recipe.steps["a"].variants["few"]):
        assert resolve(IntentSettings(), table) == IntentSettings()
    assert recipe.steps["a"].settings == {"rl": {"steps": 3}}
    assert capsys.readouterr().err.splitlines() == [
        "warning: model.svm is no longer a setting, so True is used, not False",
        "warning: rl.classifier_rate is no longer a setting, so 0.002 is used, not 0.01",
        "warning: model.pair_classes is no longer a setting, so 64 is used, not 0",
    ]


def test_a_run_from_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": FORMAT + 1, "kind": "chat"}))
    with pytest.raises(InputError, match=r"written by a newer tfdialog.*Upgrade"):
        tfdialog.load(tmp_path)


def test_the_work_of_an_earlier_exports_rows_is_known_without_loading_it(stored):
    run, expected = stored
    _, description = _descriptions(configure_models([run], {}))
    assert description == expected["description"]
    workload = Workload.of(description, "serving_default")
    assert (workload.byte_work == Workload().byte_work) == any(
        b"keras_hub" in config for config in configs(run)
    )
    assert (workload.turns is None) == (description["kind"] == "intent")


def configs(run):
    return [zipfile.ZipFile(path).read("config.json") for path in run.glob("versions/*/model.keras")]
