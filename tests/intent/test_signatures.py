"""The manual's script is run once, and what it exports is put to the test."""

import contextlib
import re
import shutil
from importlib import resources
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfdialog
from tests.events import read_events, side_by_side

MANUAL = (Path(__file__).parents[2] / "docs" / "intent.md").read_text("utf-8")
(SCRIPT,) = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
TEXTS = [
    "Does anyone know a good plumber?",
    "",
    "   ",
    "👍",
    "qwvzx plomtr",
    "Ça 👩‍💻 va, &amp; I’m LATE!",
    "so " * 600,
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("script")


@pytest.fixture(scope="module")
def script(folder):
    (folder / "posts.csv").write_bytes((resources.files("tfdialog") / "demo" / "posts.csv").read_bytes())
    names = {}
    keras.utils.set_random_seed(0)
    with contextlib.chdir(folder):
        exec(SCRIPT, names)
    return names


@pytest.fixture(scope="module")
def served(script, folder):
    return tfdialog.load(shutil.move(folder / "served" / "intent", folder / "moved"))


def test_the_script_learns_and_answers_the_share_asked_for(script, served):
    answers = served.predict(script["texts"][:80])
    assert np.mean([found["label"] for found in answers] == np.array(script["labels"][:80])) > 0.7
    assert sum(not found["abstain"] for found in answers) == 76


def test_the_script_leaves_a_checkpoint_and_logs(script, folder):
    assert keras.saving.load_model(folder / "best.keras").labels == script["model"].labels
    for events in side_by_side(folder / "logs"):
        assert {"epoch_loss", "policy/prediction_term", "policy/kept_fraction"} <= set(events.series)
    assert "<strong>" in events.text("masks")
    fitted, tuned = (read_events(folder / "logs" / name) for name in ("result-1", "result-2"))
    assert (fitted.settings["fit.epochs"], tuned.settings["rl.steps"]) == (12, 100)
    guesses = [found["label"] for found in script["model"].classify(script["texts"][:80])]
    assert tuned.last("headline/accuracy") == pytest.approx(
        np.mean(guesses == np.array(script["labels"][:80]))
    )
    assert all("validation/confusion_matrix" in result.series for result in (fitted, tuned))


def test_the_export_equals_the_keras_model(script, served):
    texts = [*TEXTS, *script["texts"][:20]]
    expected, answers = script["model"].answer(tf.constant(texts)), served.predict(texts)
    assert answers[0].keys() == expected.keys()
    assert_allclose([list(a["probabilities"].values()) for a in answers], script["model"](texts), atol=1e-5)
    assert_allclose([a["vacuity"] for a in answers], expected["vacuity"], atol=1e-5)
    assert [a["kept_text"].encode() for a in answers] == expected["kept_text"].numpy().tolist()


@pytest.mark.parametrize("signature", ["serving_default", "explain"])
def test_an_answer_is_the_same_alone_and_in_any_batch(served, signature):
    for text, together in zip(TEXTS, served.predict(TEXTS, signature), strict=True):
        for key, value in served.predict([text], signature)[0].items():
            if key == "label_weights":
                together[key], value = (np.array(list(each.values())) for each in (together[key], value))
            assert together[key] == pytest.approx(value, abs=1e-4), key


def test_gibberish_and_blanks_abstain_and_every_row_is_answered(served):
    answers = dict(zip(TEXTS, served.predict(TEXTS), strict=True))
    for text in ("", "   ", "qwvzx plomtr"):
        assert (answers[text]["abstain"], answers[text]["abstain_reason"]) == (True, "too little evidence")
    for text, found in answers.items():
        assert found["label"] in served.description["labels"]
        assert sum(found["belief"].values()) + found["vacuity"] == pytest.approx(1, abs=1e-5)
        assert (found["error"], found["truncated"]) == ("", text == TEXTS[-1])


def test_explanations_point_into_the_text_as_sent(served):
    for text, found, answered in zip(
        TEXTS, served.predict(TEXTS, "explain"), served.predict(TEXTS), strict=True
    ):
        assert [text[begin:end] for begin, end in zip(found["begin"], found["end"], strict=True)] == found[
            "words"
        ]
        kept = [word for word, keep in zip(found["words"], found["keep"], strict=True) if keep]
        assert (" ".join(kept), found["label"]) == (answered["kept_text"], answered["label"])
