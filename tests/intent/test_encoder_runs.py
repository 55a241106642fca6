"""A team's loop on few texts: an encoder, a backlog, changed labels and a student, as in the guides."""

import json
import shutil

import keras
import numpy as np
import openpyxl
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from tensorflow.core.protobuf import saved_model_pb2

import tfdialog
from tests.conftest import INTENTS
from tests.events import read_events, side_by_side
from tests.guides import Guide, write_csv
from tests.intent.inputs import whole_text_logits
from tests.nn.gpu_kernels import loop_nodes, without_gpu_kernel
from tests.nn.test_export import ALLOWED_OPS
from tests.server.toys import eventually
from tfdialog import InputError, RunFailure
from tfdialog.client import Client
from tfdialog.intent.encoder_training import EncoderTrainer, spread_labels
from tfdialog.intent.kind import IntentKind
from tfdialog.intent.labels import Labelled, assign_folds
from tfdialog.nn.encoder.files import ALIASES
from tfdialog.pipeline import training
from tfdialog.runs.folder import RunFolder
from tfdialog.runs.model_files import load_model
from tfdialog.text.word_keys import word_hashes

SMALL = {"model.units": 8, "model.embedding_dim": 8, "model.critic_units": 8, "fit.epochs": 1}
MAIL = "Dear all,\n\nMy neighbours bought a dog.\nwill it rain today\n\nYours,\nMarta\n> play some jazz"


def rows(*endings):
    return [
        {"text": f"{text}{ending}", "label": label}
        for label, texts in INTENTS.items()
        for text in texts
        for ending in endings
    ]


ROWS = rows("", " now", " it is", " some")
BACKLOG = {row["text"]: row["label"] for row in rows(" a", " is", " it", " the", " on")}


@pytest.fixture(scope="module")
def run(tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoded")
    encoder = shutil.copytree(tiny_encoder, folder / "tiny")
    settings = SMALL | {
        "rl.steps": 60,
        "rl.batch_size": 16,
        "rl.learning_rate": 0.03,
        "model.encoder_rate": 3e-3,
    }
    write_csv(folder / "tickets.csv", ROWS)
    write_csv(folder / "backlog.csv", [{"text": text} for text in BACKLOG])
    guide = Guide("route-tickets", folder)
    assert "16  weather" in guide.do("data show")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ALIASES, "minilm", str(encoder))
        patch.setattr(IntentKind, "default_encoder", "auto")
        guide.do("train", "--unlabelled=backlog.csv", settings=settings)
    shutil.rmtree(encoder)  # the run must not need it again
    return tfdialog.Run(folder / "runs/intent")


@pytest.fixture(scope="module")
def model(run):
    return keras.saving.load_model(run.folder / "model.keras", compile=False)


@pytest.fixture
def copy(run, tmp_path):
    return tfdialog.Run(shutil.copytree(run.folder, tmp_path / "run"))


def test_few_texts_are_all_learned_and_judged_out_of_fold(run):
    report = run.report
    assert report["examples"]["train"] == report["validation"]["examples"] == len(ROWS)
    assert report["validation"]["out_of_fold"] and report["test"] == report["validation"]
    assert report["validation"]["accuracy"] > 0.6
    assert [found["label"] for found in run.predict([row["text"] for row in ROWS])] == [
        r["label"] for r in ROWS
    ]
    page = (run.folder / "report.html").read_text("utf-8")
    assert page.index("each judged by a model that had not seen it") < page.index("accuracy_low")
    assert "model-labelled by label spreading" in page


def test_every_phase_is_logged_with_training_and_validation_side_by_side(run):
    logs = run.folder / "logs"
    for events in side_by_side(logs, "trained-*/first-fold"):
        assert {"epoch_loss", "epoch_accuracy", "encoder/accuracy"} <= set(events.series)
        assert len(set(events.series["encoder/loss"].values())) >= 4
    train, validation = side_by_side(logs, "trained-*")
    assert list(train.series["encoder/loss"]) == [1, 2, 3, 4]
    by_fold = validation.series["cross_validation/accuracy"]
    assert list(by_fold) == list(train.series["cross_validation/accuracy"]) == [1, 2, 3, 4, 5]
    assert np.mean(list(by_fold.values())) == pytest.approx(
        run.report["training"]["all_inputs_accuracy"], 0.03
    )

    train, validation = side_by_side(logs, "tuned-*")
    assert train.last("policy/noise_reward") > 0 and train.last("policy/entropy") > 0
    terms = validation.last("policy/prediction_term") + validation.last("policy/mask_term")
    assert validation.last("policy/reward") == pytest.approx(terms)
    assert "•••" in validation.text("masks_of_mails")

    result = read_events(logs / "version-1")
    assert result.last("headline/accuracy") == pytest.approx(run.report["validation"]["accuracy"])
    assert (result.settings["about.encoder"], result.settings["about.judged_on"]) == ("tiny", "out of fold")
    assert "validation/confusion_matrix" in result.series and "test/accuracy" not in result.series


def test_the_run_says_which_encoder_it_holds_and_has_tuned_it(run, model, tiny_encoder):
    training = run.report["training"]
    source = {"name": "tiny", "revision": training["encoder_revision"], "licence": "mit"}
    assert run.description["encoder"] == source
    assert (training["encoder"], training["encoder_licence"]) == ("tiny", "mit")
    before = type(model.encoder).from_name(tiny_encoder).backbone
    changed = [
        not np.array_equal(*pair) for pair in zip(before.weights, model.encoder.backbone.weights, strict=True)
    ]
    assert not changed[0] and np.mean(changed) > 0.7  # the first is the table of word pieces


def test_noise_is_masked_and_the_encoder_reads_only_the_kept_words(run, model):
    (found,) = run.predict([MAIL])
    assert found["label"] == "weather" and "rain" in found["kept_text"]
    assert not {"Dear", "neighbours", "Marta", "jazz"} & set(found["kept_text"].split())
    vector = model.encoder.encode(tf.constant([found["kept_text"]]))[0]
    assert_allclose(run.predict([MAIL], "embed")[0]["vector"], vector[0], atol=1e-4)
    expected = tf.nn.softmax(whole_text_logits(model, [found["kept_text"]]) / model.calibration.temperature)[
        0
    ]
    assert_allclose(list(found["probabilities"].values()), expected, atol=1e-4)
    assert model.classify([MAIL])[0]["vacuity"] == pytest.approx(found["vacuity"], abs=1e-4)


def test_the_heaviest_word_of_a_query_is_the_one_that_gives_its_label(run):
    for found in run.predict(["it is some jazz now", "it is some rain now"], "explain"):
        assert np.argmax(found["weight"]) == 3


def test_the_report_gives_each_inputs_worth_and_a_baseline_with_the_frozen_encoder(run, model):
    figures = run.report["training"]
    assert (
        {name: figures[f"{name}_gain"] for name in model.classifier.gains}
        == dict(model.classifier.gains)
        != model.classifier.starting_gains(True, False)
    )
    assert figures["all_inputs_accuracy"] == run.report["validation"]["accuracy_keeping_all"]
    assert "a linear SVM on TF-IDF and the frozen encoder" in (run.folder / "report.html").read_text("utf-8")


def test_ruined_tuning_is_left_out_and_if_it_is_forced_the_model_is_refused(
    copy, tiny_encoder, monkeypatch, capsys
):
    ruinous = SMALL | {"model.encoder_rate": 3.0, "model.votes": False, "fit.max_steps": 1, "rl.steps": 0}
    with monkeypatch.context() as patch:
        patch.setattr(EncoderTrainer, "fit", lambda self, data, check=None: self._fit(data, tunes=True))
        with pytest.raises(RunFailure, match=r"out-of-fold accuracy is 0\.[0-5]"):
            tfdialog.train("intent", ROWS, copy.folder, encoder=tiny_encoder, set=ruinous)
    model = tfdialog.IntentClassifier(
        tfdialog.Tokenizer(["jazz"]), list(INTENTS), encoder=tiny_encoder, units=2, encoder_rate=3.0
    )
    before = model.encoder.get_weights()
    model.compile()
    model.fit(tfdialog.text_dataset([row["text"] for row in ROWS], [row["label"] for row in ROWS]), epochs=0)
    assert all(map(np.array_equal, before, model.encoder.get_weights()))
    assert "so it stays frozen" in capsys.readouterr().err


def test_distance_is_vacuity_and_nearness_to_two_classes_is_dissonance(run):
    near, far, blank, torn = run.predict(["play some jazz", "qwvzx plomtr", " ", "jazz rain song weather"])
    assert (near["abstain"], far["abstain_reason"], blank["vacuity"]) == (False, "too little evidence", 1)
    assert near["vacuity"] < 0.05 < 0.5 < far["vacuity"]
    assert torn["dissonance"] > 3 * near["dissonance"]


def test_the_export_has_only_ops_of_stock_serving_and_its_loops_suit_a_gpu(run):
    folder = run.folder / "serving" / "1"
    graph = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]
    nodes = [node for function in graph.graph_def.library.function for node in function.node_def]
    assert {node.op for node in nodes} - ALLOWED_OPS == set()
    assert "BatchMatMulV2" in {node.op for node in loop_nodes(folder)}  # the encoder's attention
    if tf.test.is_built_with_cuda():
        assert without_gpu_kernel(loop_nodes(folder)) == set()


def test_export_merges_labels_and_recalibrates_from_the_stored_folds(run, routed):
    merged = tfdialog.Run(routed[0] / "runs/intent")
    assert merged.description["labels"] == ["a=b, c.d", "weather"]
    assert [found["label"] for found in merged.predict(["hi", "play a song"])] == ["a=b, c.d"] * 2
    found = merged.report["validation"]
    assert (found["examples"], found["out_of_fold"]) == (len(ROWS), True)
    assert found["coverage"] == pytest.approx(0.8, abs=1 / len(ROWS))
    assert found["accuracy"] >= run.report["validation"]["accuracy"]
    result = merged.evaluate(ROWS)  # under the names of training
    assert (result["accuracy"], result["unknown_labels"]) == (1, {})
    for changes, message in [
        ({"rename": {"greet": "x"}}, "has no label 'greet'. Its labels are: a=b, c.d, weather"),
        ({"rename": ["weather"]}, "takes OLD=NEW"),
        ({"rename": ["weather=x"], "drop_label": "weather"}, "two different changes"),
        ({"rename": ["weather=music"]}, "another class had that name"),
        ({"drop_label": "weather"}, "fewer than two"),
    ]:
        with pytest.raises(InputError, match=message):
            merged.export(**changes)
    assert tfdialog.Run(merged.folder).version == 2


def test_a_dropped_class_is_never_the_answer_and_its_texts_become_vacuous(run, copy):
    (before,), (after,) = (
        each.predict(["play some jazz"]) for each in (run, copy.export(drop_label="music"))
    )
    assert list(after["probabilities"]) == ["greet", "weather"]
    assert before["vacuity"] < 0.05 < 0.5 < after["vacuity"] and after["abstain"]


def test_a_worse_retraining_is_refused_by_its_out_of_fold_answers(copy):
    blind = SMALL | {"model.votes": False, "fit.max_steps": 1, "rl.steps": 0}
    with pytest.raises(RunFailure, match=r"out-of-fold accuracy is 0\.[0-5].* against version 1's .* on 48"):
        tfdialog.train("intent", ROWS, copy.folder, set=blind)


@pytest.fixture(scope="module")
def routed(run, tmp_path_factory):
    """The reader's folder after the first guide, whose export also merges two labels, and its output."""
    folder, printed = shutil.copytree(run.folder.parents[1], tmp_path_factory.mktemp("routed") / "work"), []
    write_csv(folder / "new.csv", [{"text": "play some jazz"}, {"text": "qwvzx plomtr"}])
    with Guide("route-tickets", folder, done=2) as guide:
        guide.do("answers.xlsx")
        assert json.loads(guide.do("--explain"))["words"][:2] == ["Hi", "all"]
        guide.do("export", "--rename=greet=a=b, c.d", "--rename=music=a=b, c.d")
        guide.serve(lambda: printed.append(guide.do("Client")))
    return folder, printed


def test_the_guide_routes_what_the_model_knows_and_leaves_the_rest_to_a_person(routed):
    folder, printed = routed
    header, *cells = openpyxl.load_workbook(folder / "answers.xlsx").active.values
    known, unknown = (dict(zip(header, row, strict=True)) for row in cells)
    assert (known["label"], unknown["abstain"]) == ("music", True)
    assert printed == ["a person\n"]  # It asks about a parcel.


def test_the_guide_ships_watches_and_rolls_back(routed, tmp_path):
    with Guide("ship-and-watch", shutil.copytree(routed[0], tmp_path / "work")) as guide:

        def watch():
            assert len(json.loads(guide.do("predict"))["predictions"]) == 2
            assert 'tfdialog_abstentions_total{model_name="intent",version="2"} 2.0' in guide.do("metrics")
            guide.do("rollback")
            with Client(guide.url) as client:
                eventually(lambda: client.describe("intent")["labels"] == sorted(INTENTS))

        guide.serve(watch)
        assert "docker build" in guide.do("deploy")
    assert (guide.folder / "image/models/intent/1/saved_model.pb").is_file()


def test_a_backlog_is_triaged_and_learned_and_teaches_a_student_its_words(
    run, tiny_encoder, tmp_path, monkeypatch
):
    monkeypatch.setitem(ALIASES, "minilm", str(tiny_encoder))
    monkeypatch.setattr(IntentKind, "default_encoder", "auto")
    folder, settings = shutil.copytree(run.folder.parents[1], tmp_path / "work"), SMALL | {"rl.steps": 0}
    test = rows(" what")
    write_csv(folder / "test.csv", test)
    with Guide("use-a-backlog", folder) as guide:
        guide.do("triage")
        book = openpyxl.load_workbook(folder / "to-label.xlsx")
        for text, label, *_ in list(book.active.rows)[1:7]:
            label.value = BACKLOG[text.value]
        book.save(folder / "to-label.xlsx")
        guide.do("mkdir")
        guide.do("cp")
        guide.do("--unlabelled", settings=settings | {"model.encoder_rate": 3e-3})
        teacher = tfdialog.Run(folder / "runs/intent")
        assert (teacher.version, teacher.report["examples"]["unlabelled"]) == (2, len(BACKLOG) - 6)
        assert teacher.report["examples"]["train_without_label"] == len(BACKLOG) - 6
        accuracy = json.loads(guide.do("evaluate", "--json"))["accuracy"]

        # With only three labelled texts, the student must learn most words from the backlog.
        (folder / "labelled/to-label.xlsx").unlink()
        few = [row for row in ROWS if row["text"] in ("hi", "will it rain", "play some jazz")]
        write_csv(folder / "labelled/tickets.csv", few)
        write_csv(folder / "backlog.csv", [{"text": t} for t in (*BACKLOG, "qwvzx plomtr", test[0]["text"])])
        guide.do("--teacher", settings=settings)

        def ask():
            assert json.loads(guide.do("curl"))["predictions"][0]["label"] in INTENTS
            with Client(guide.url) as client:
                assert "encoder" not in client.describe("small")
                assert client.classify("small", ["qwvzx plomtr"])[0].abstain

        guide.serve(ask)
    report = tfdialog.Run(folder / "runs/small").report
    assert report["examples"]["model_labelled"] + report["examples"]["vacuous"] == len(BACKLOG) + 1
    assert report["examples"]["vacuous"] >= 1 and report["examples"]["validation_model_labelled"]
    assert report["examples"]["teacher_test_accuracy"] == pytest.approx(accuracy)
    student = load_model(RunFolder.open(folder / "runs/small").published().model, 0)
    known = load_model(RunFolder.open(folder / "runs/intent").published().model, 0).encoder.pieces
    assert set(word_hashes(list(filter(str.isalpha, known.get_vocabulary())))) <= set(
        student.features.vector_keys
    )
    assert report["test"]["accuracy"] >= accuracy - 0.1 > 0.6
    page = (folder / "runs/small/report.html").read_text("utf-8")
    assert "Its teacher gets" in page and "model-labelled by its teacher" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"unlabelled": ["hi"]}, "Add --encoder or --teacher"),
        ({"teacher": "run"}, "--teacher needs --unlabelled"),
        ({"set": {"model.encoder_epochs": 0}}, "no effect without --encoder"),
    ],
    ids=json.dumps,
)
def test_an_argument_that_could_do_nothing_is_refused(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        tfdialog.train("intent", ROWS, tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


class Planned(Exception):
    pass


@pytest.fixture
def chosen(monkeypatch, tmp_path, tiny_encoder):
    """Runs `train` with its real default until the model would be built, and gives the run's `Kind`."""

    def stop(kind):
        raise Planned(kind)

    def plan(data, **flags):
        with pytest.raises(Planned) as stopped:
            tfdialog.train("intent", data, tmp_path / "run", **flags)
        return stopped.value.args[0]

    monkeypatch.setattr(IntentKind, "default_encoder", "auto")
    monkeypatch.setattr(training, "load_steps", stop)
    for name in ALIASES:
        monkeypatch.setitem(ALIASES, name, str(tiny_encoder))
    return plan


CHINESE = [
    {"text": text + "吗" * n, "label": text} for text in ("我的包裹在哪里", "我要退款") for n in range(5)
]


def test_the_default_encoder_follows_the_language_and_is_announced(chosen, capsys):
    assert [chosen(data).step.encoder for data in (ROWS, CHINESE)] == ["minilm", "multilingual"]
    assert "so the encoder is multilingual (480 MB" in capsys.readouterr().err
    assert chosen(CHINESE, encoder="minilm").step.encoder == "minilm"
    assert "Try --encoder multilingual" in capsys.readouterr().err


def test_a_few_texts_in_another_language_do_not_decide_the_encoder(chosen):
    rows = [{"text": f"Where is the parcel that I ordered {n} days ago?", "label": n % 2} for n in range(190)]
    rows += [
        {"text": f"ご迷惑をおかけしております。配送業者にご確認ください{n}" * 4, "label": 0} for n in range(3)
    ]
    assert chosen(rows).step.encoder == "minilm"
    assert chosen(rows[-12:] + [row | {"label": 1} for row in CHINESE]).step.encoder == "multilingual"


def test_the_default_is_no_encoder_where_something_else_takes_its_place(chosen, run, tmp_path):
    (vectors := tmp_path / "vectors.txt").write_text("jazz 1 0\n")
    for flags in (
        {"encoder": "none"},
        {"set": {"preset": "paper"}},
        {"vectors": vectors},
        {"init_from": run},
    ):
        assert chosen(ROWS, **flags).step.encoder == ""


def test_without_the_hub_the_default_trains_without_and_a_named_encoder_fails(
    chosen, monkeypatch, capsys, tmp_path
):
    def unreachable(name):
        raise InputError("The model hub cannot be reached.")

    monkeypatch.setitem(ALIASES, "minilm", "some/model")
    monkeypatch.setattr("tfdialog.nn.encoder.files._download", unreachable)
    kind = chosen(ROWS)
    assert kind.step.encoder == "" and "points of accuracy" in kind.encoder_problem
    assert kind.encoder_problem in capsys.readouterr().err
    with pytest.raises(InputError, match="cannot be reached"):
        tfdialog.train("intent", ROWS, tmp_path / "named", encoder="minilm")


def test_folds_share_each_class_evenly_and_keep_copies_together():
    text = np.array([b"Same  text", b"same text", *(b"%d" % number for number in range(19))], object)
    truth = np.repeat([0, 1], [11, 10])
    folds = assign_folds(Labelled(text, truth), seed=0)
    assert folds[0] == folds[1]
    assert np.bincount(folds[1:11]).tolist() == np.bincount(folds[11:]).tolist() == [2] * 5


def test_spreading_corrects_a_guess_that_its_neighbours_contradict():
    angles = np.concatenate([[0, 1.5], np.linspace(0, 0.3, 15), np.linspace(1.2, 1.5, 15)])
    vectors, truth = np.stack([np.cos(angles), np.sin(angles)], 1), np.repeat([0, 1], 15)
    guesses = 0.2 + 0.6 * np.eye(2, dtype=np.float32)[truth]
    guesses[5] = [0.4, 0.6]
    kept, labels = spread_labels(vectors[:2], np.array([0, 1]), vectors[2:], guesses)
    assert len(kept) == 27 and labels.tolist() == truth[kept].tolist()
