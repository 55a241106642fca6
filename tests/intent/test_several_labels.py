"""A model that gives a text any number of labels."""

import itertools
import json
import re
from urllib.request import urlopen

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from sklearn.metrics import f1_score

import tfdialog
from tests.events import read_events, side_by_side
from tests.intent.test_runs import SIZES, invoke
from tests.nn.test_export import ALLOWED_OPS, meta_graph
from tfdialog import InputError, opinions
from tfdialog._tfp import tfp
from tfdialog.client import Client
from tfdialog.data.records import LABEL, NO_LABEL, Dialog, Turn, join_labels, split_labels
from tfdialog.data.rows import read_rows
from tfdialog.intent.gains import OFFSET, fit_gains
from tfdialog.intent.measures import Evaluator, in_order
from tfdialog.intent.settings import IntentSettings
from tfdialog.intent.targets import log_likelihood, truth_of, values_of
from tfdialog.intent.teacher import _draw_label_sets
from tfdialog.intent.training import build
from tfdialog.pipeline.kind import Data
from tfdialog.reports.label_sets import set_figures
from tfdialog.runs.model_files import load_model
from tfdialog.server import Server
from tfdialog.settings.parsing import resolve

WORDS = {"hello": "greet", "rain": "weather", "jazz": "music"}
FILLERS = ("is it", "some", "what is the", "will it", "on a", "next", "put on", "there")
ROWS = [
    {"text": " ".join([filler, *words]), "labels": [WORDS[word] for word in words]}
    for count in range(4)
    for words in itertools.combinations(WORDS, count)
    for filler in FILLERS
]
ASKED = ["some jazz rain", "there hello", "what is the", ""]


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_encoder):
    settings = {**SIZES, "fit.max_steps": 2, "model.encoder_epochs": 1, "rl.steps": 2}
    return tfdialog.train(
        "intent", ROWS, tmp_path_factory.mktemp("several"), encoder=tiny_encoder, set=settings
    )


@pytest.fixture(scope="module")
def model(run):
    return load_model(run.folder / "model.keras", 0)


def test_an_answer_lists_its_labels_best_first_and_having_none_is_no_abstention(run):
    both, one, none, blank = answers = run.predict(ASKED)
    assert [sorted(answer["labels"]) for answer in answers[:3]] == [["music", "weather"], ["greet"], []]
    assert both["labels"] == sorted(both["labels"], key=both["probabilities"].get, reverse=True)
    assert (both["label"], one["label"], none["label"]) == (both["labels"][0], "greet", "")
    assert sum(both["probabilities"].values()) > 1.5 and run.description["multi_label"]
    assert not none["abstain"] and blank["abstain_reason"] == "too little evidence"
    assert both["belief"]["music"] == pytest.approx(
        both["probabilities"]["music"] * (1 - both["vacuity"]), abs=1e-4
    )
    graph = meta_graph(run.folder / "serving/1").graph_def
    assert {node.op for function in graph.library.function for node in function.node_def} <= ALLOWED_OPS


def test_each_labels_weights_favour_its_own_word_and_add_up_to_its_log_odds(run):
    explained, (answer, blank) = run.predict(ASKED[:1], "explain")[0], run.predict([ASKED[0], ""])
    heaviest = {label: explained["words"][np.argmax(w)] for label, w in explained["label_weights"].items()}
    assert heaviest == {"music": "jazz", "weather": "rain"}
    for label, weights in explained["label_weights"].items():
        after, before = (np.log(p := row["probabilities"][label]) - np.log1p(-p) for row in (answer, blank))
        assert sum(weights) == pytest.approx(after - before, abs=0.05)


def test_the_client_gets_the_labels_and_the_server_counts_each(run):
    with Server(run.folder, rest_api_port=0, port=0) as server, Client(server.url) as client:
        assert [answer.labels for answer in client.classify(run.folder.name, ASKED)] == [
            a["labels"] for a in run.predict(ASKED)
        ]
        (explained,) = client.explain(run.folder.name, ASKED[:1])
        assert (
            list(explained.label_weights) == explained.labels and len(explained.label_weights["music"]) == 3
        )
        with urlopen(f"{server.url}/monitoring/prometheus/metrics") as page:
            counted = re.findall(r'tfdialog_answers_total{label="(\w*)"', page.read().decode())
    assert sorted(counted) == ["", "greet", "music", "weather"]


def test_the_report_and_evaluate_measure_each_label(run):
    report = run.report["validation"]
    assert run.report["metric"] == "micro_f1" and report["out_of_fold"]
    assert min(report["micro_f1"], report["tfidf_micro_f1"]) > 0.9 > report["majority_micro_f1"]
    assert "<h2>Each label" in re.sub(r"<h2[^>]*>", "<h2>", (run.folder / "report.html").read_text())
    found = run.evaluate(
        [{"text": ASKED[0], "labels": ["music", "news"]}, {"text": ASKED[1], "labels": ["greet"]}]
    )
    assert (found["micro_f1"], found["exact_match"], found["unknown_labels"]) == (
        pytest.approx(2 / 3),
        0.5,
        {"news": 1},
    )
    assert found["classes"]["weather"] == {"precision": 0, "recall": 0, "f1": 0, "examples": 0}
    assert found["confusions"] == [{"label": "news", "predicted": "weather", "count": 1}]


def test_the_logs_go_by_micro_f1(run):
    assert all(
        "cross_validation/micro_f1" in part.series for part in side_by_side(run.folder, "logs/trained-*")
    )
    assert "policy_f1/music" in read_events(run.folder, "logs/tuned-*/validation").series
    result = read_events(run.folder / "logs/version-1")
    assert result.last("headline/micro_f1") == pytest.approx(run.report["validation"]["micro_f1"])
    assert "validation/confusion_matrix" in result.series


def test_sheets_hold_the_labels_in_one_cell_that_reads_back(run, tmp_path):
    (path := tmp_path / "new.csv").write_text("\n".join(["text", *ASKED[:3]]))
    invoke("predict", run.folder, path, "--out", tmp_path / "answers.xlsx")
    assert [row.label for row in read_rows(tmp_path / "answers.xlsx")] == [
        join_labels(["music", "weather"]),
        "greet",
        NO_LABEL,
    ]
    path.write_text(f"text,label\n{ASKED[0]},music|weather\n{ASKED[1]},greet|music\n")
    rows = list(
        map(json.loads, invoke("triage", run.folder, path, "--label-separator", "|").stdout.splitlines())
    )
    assert (rows[0]["label"], rows[0]["suggestion"], rows[0]["reason"]) == (
        ["greet", "music"],
        ["greet"],
        "model disagrees",
    )
    assert rows[0]["priority"] > 0.5 > rows[1]["priority"]


def test_what_is_only_for_single_labels_is_refused_by_name(run, tmp_path):
    with pytest.raises(InputError, match="--out-of-scope is for single labels"):
        run.export(out_of_scope="greet")
    with pytest.raises(InputError, match="--unlabelled without --teacher"):
        tfdialog.train("intent", ROWS, tmp_path / "run", init_from=run, unlabelled=["next song"])
    single = tfdialog.IntentClassifier(tfdialog.Tokenizer(["rain"]), ["music", "weather"], units=2)
    with pytest.raises(InputError, match="built from single labels"):
        single.fit(tfdialog.text_dataset(ROWS))


def test_a_merged_label_stands_for_either_and_a_dropped_one_for_none(model):
    model.relabel([("weather", "music")])
    dialogs = [Dialog((Turn(row["text"], {LABEL: join_labels(row["labels"])}),)) for row in ROWS]
    assert [model.answered_as(join_labels(names)) for names in (["music", "weather"], [])] == [
        "music",
        NO_LABEL,
    ]
    assert Evaluator(model).predict(in_order(dialogs)).right.mean() > 0.9
    model.relabel([("greet", "")])
    assert [model.answered_as(join_labels(names)) for names in (["greet", "music"], ["greet"])] == [
        "music",
        NO_LABEL,
    ]
    model.relabel(())


def test_a_warm_start_keeps_each_labels_weights_beside_a_new_one(model):
    dialogs = [Dialog((Turn("a song", {LABEL: join_labels(["ask", "music"])}),))]
    grown = build(resolve(IntentSettings(), SIZES), Data({"train": dialogs}, {}, multi_label=True), model)
    assert grown.multi_label and grown.labels == ("ask", *model.labels)
    assert_allclose(grown.critic.linear_bias.numpy()[1:], model.critic.linear_bias.numpy())


def test_a_student_sees_each_label_as_often_as_its_teacher_believes_it():
    rng, answer = np.random.default_rng(0), {"belief": {"a": 1.0, "b": 0.3, "c": 0.0}}
    drawn = [split_labels(value) for _ in range(300) for value in _draw_label_sets(answer, rng)]
    assert [np.mean([name in names for names in drawn]) for name in "abc"] == pytest.approx(
        [1, 0.3, 0], abs=0.04
    )


def test_a_rare_label_borrows_its_threshold_and_a_common_one_gets_its_own():
    rng = np.random.default_rng(0)
    truth = (rng.random((400, 6)) < [0.3, 0.3, 0.3, 0.3, 0.3, 0]).astype(np.int8)
    logits = 4.0 * truth + rng.normal(size=truth.shape) + [3, 0, 0, 0, 0, -4]
    gains = fit_gains({"encoder": logits}, truth)
    thresholds = -np.divide(gains[OFFSET], gains["encoder"])
    assert thresholds[[0, 1, 5]] == pytest.approx([5, 2, 2.5], abs=1)


def test_the_formulas_agree_with_their_libraries():
    rng, names = np.random.default_rng(0), list("abcd")
    truth, guess = (rng.random((2, 50, 4)) < 0.3).astype(np.int8)
    figures = set_figures(values_of(truth, names), values_of(guess, names))
    assert [figures[f"{mean}_f1"] for mean in ("micro", "macro")] == pytest.approx(
        [f1_score(truth, guess, average=mean) for mean in ("micro", "macro")]
    )
    assert truth_of([NO_LABEL, "b", "z"], names[:2], True).tolist() == [[0, 0], [0, 1], [-1, -1]]
    logits = tf.constant(rng.normal(size=truth.shape), tf.float32)
    wanted = tf.nn.sigmoid_cross_entropy_with_logits(np.float32(truth), logits)
    assert_allclose(-log_likelihood(logits, truth), np.sum(wanted, 1), rtol=1e-5)
    opinion = opinions.from_beta(tfp.distributions.Beta(6 + 2 * 0.25, 2 + 2 * 0.75), 0.25)
    assert_allclose([*opinion.belief, opinion.vacuity], [0.6, 0.2, 0.2], rtol=1e-5)
