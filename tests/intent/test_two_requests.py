"""A text with two requests, for a model of single labels."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfdialog
from tests.conftest import INTENTS
from tests.nn.test_export import ALLOWED_OPS
from tfdialog.intent.answers import Scores, decide
from tfdialog.intent.calibration import HeldOut, fit_threshold
from tfdialog.intent.requests import LEAST_EVIDENCE, fit_request_threshold
from tfdialog.intent.settings import Abstention, Calibration
from tfdialog.intent.triage import urgency
from tfdialog.text.outputs import answer_rows


def test_two_requests_abstain_with_both_labels_but_one_subject_and_quoted_history_do_not():
    keras.utils.set_random_seed(0)
    texts, labels = zip(*((text, label) for label in INTENTS for text in INTENTS[label]), strict=True)
    model = tfdialog.IntentClassifier(tfdialog.Tokenizer.from_texts(texts), labels, units=4)
    model.adapt(model.labelled(tfdialog.text_dataset(texts, labels)))
    model.set_gains({"ngrams": 1.0})
    model.calibration = Calibration(request_threshold=LEAST_EVIDENCE)
    answer = tf.function(model.answer, autograph=False).get_concrete_function(
        tf.TensorSpec([None], tf.string)
    )
    asked = [
        "Will it rain? Play some jazz.",
        "Will it rain? What is the weather?",
        "Will it rain?\n\n> Play some jazz.",
        "",
        "play some jazz",
    ]
    two, *others = answers = answer_rows(answer, {"text": asked}, model.labels)
    assert sorted(two["labels"]) == ["music", "weather"] and two["label"] == two["labels"][0]
    assert two["abstain_reason"] == "conflicting evidence" and two["dissonance"] > 0.9
    assert two["belief"]["music"] == pytest.approx(two["belief"]["weather"]) and urgency(two, "", 0)[0] == 1
    assert [other["labels"] for other in others] == [[other["label"]] for other in others]
    alone = [answer_rows(answer, {"text": [text]}, model.labels)[0] for text in asked]
    assert [row["dissonance"] for row in alone] == pytest.approx(
        [row["dissonance"] for row in answers], abs=1e-4
    )
    functions = answer.graph.as_graph_def().library.function
    assert {node.op for function in functions for node in function.node_def} <= ALLOWED_OPS


def test_the_threshold_bounds_the_false_alarms_on_texts_like_the_users_own():
    rng, evidence = np.random.default_rng(0), stats.expon(scale=3)
    rates = evidence.sf([fit_request_threshold(evidence.rvs(400, rng), 0.03) for _ in range(200)])
    assert np.mean(rates > 0.03) < 0.08 and np.mean(rates) > 0.015
    assert fit_request_threshold(np.zeros(400), 0.03) == LEAST_EVIDENCE
    assert fit_request_threshold(np.zeros(400), 0.03, long_texts=True) > LEAST_EVIDENCE
    assert 9 < fit_request_threshold(np.array([0, 9.0, 5]), 0.03) < 9.1


def test_a_coverage_counts_the_texts_that_are_taken_for_two():
    logits = np.float32(np.linspace(1, 5, 1000)[:, None] * [1, 0])
    requests, ones = np.float32(np.arange(1000)[:, None] / 100 * [1, 1]), np.ones(1000, np.float32)
    scores = Scores(logits, 0 * logits, ones, ones < 0, 0 * logits, 0 * ones, requests)
    held_out, rate = HeldOut(scores, np.zeros(1000, int), ones < 0), np.full(2, 0.5)
    fitted = Calibration(typical_chance=0.5, request_threshold=LEAST_EVIDENCE)
    for coverage, answered in ((0.99, 0.99), (0.8, 0.8), (0, 0.95 * 0.98)):
        calibration = fit_threshold(fitted, held_out, rate, Abstention(coverage)).calibration
        assert 1 - np.mean(decide(scores, rate, calibration)["abstain"]) == pytest.approx(answered, abs=0.002)
