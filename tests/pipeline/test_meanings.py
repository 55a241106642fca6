"""The computed attribute `meaning`."""

import keras
import numpy as np
import pytest

import tfdialog
from tests.pipeline.test_frozen_encoder import served_graph
from tfdialog import InputError
from tfdialog.chat.steps import _combinations
from tfdialog.data.records import Dialog, Turn
from tfdialog.pipeline.kind import Data
from tfdialog.pipeline.meanings import Meanings
from tfdialog.pipeline.training import configure
from tfdialog.runs.recipe import TrainStep

ANGLES = {"Mail bob@b.com now": 0, "Ask Zork now": 1, "Mail us now": 3, "Write us": -4, "Bye": 90}


def encode(texts):
    angles = np.radians([ANGLES[text] for text in texts])
    return np.stack([np.cos(angles), np.sin(angles)], 1)


REPLIES = ["Mail bob@b.com now"] * 2 + ["Ask Zork now", "Write us"] + ["Mail us now", "Bye"] * 2
TRAIN = [
    Dialog((Turn(f"Hi {n}", speaker="user"), Turn(reply, speaker="bot")), str(n))
    for n, reply in enumerate(REPLIES)
]


def test_a_meaning_is_named_after_its_most_central_turn_that_holds_nothing_private():
    meanings = Meanings.fit(TRAIN, "bot", 2, 0, encode)
    assert meanings.names == ("mail_us_now", "bye")
    assert meanings.shares == (0.75, 0.25)
    (table,) = meanings.chapter(TRAIN, 0, encode).blocks
    assert list(table.rows) == [
        ["mail_us_now", 0.75, "Mail bob@b.com now | Ask Zork now | Mail us now"],
        ["bye", 0.25, "Bye"],
    ]


def test_only_the_replying_speakers_turns_get_a_meaning():
    meanings = Meanings.fit(TRAIN, "bot", 2, 0, encode)
    (dialog,) = meanings.apply(TRAIN[3:4], encode)
    assert [turn.labels for turn in dialog.turns] == [{}, {"meaning": "mail_us_now"}]


def test_there_are_no_more_meanings_than_distinct_turns():
    assert len(Meanings.fit(TRAIN, "bot", 64, 0, encode).names) == 5


def test_a_meaning_goes_only_with_the_values_that_it_often_has():
    labels = [("why", "yes")] * 4 + [("why", "no")] * 2 + [("nice", "no")] * 9 + [("nice", "yes")]
    train = [Dialog((Turn("", {"meaning": meaning, "question": asks}),)) for meaning, asks in labels]
    data = Data({"train": train}, {}, meanings=Meanings((), b"", ()))
    assert _combinations(data, ["meaning", "question"], "") == set(labels[:-1])


def test_meaning_brings_an_encoder_and_more_clusters_unless_they_are_given():
    def configured(encoder="", **settings):
        step = TrainStep(
            "chat", "", encoder=encoder, settings={"data": {"computed": ["meaning"], **settings}}
        )
        kind = configure(step)[0]
        return kind.step.encoder, kind.settings.data.clusters

    assert configured() == ("auto", 64)
    assert configured("none", clusters=5) == ("", 5)


def test_a_run_picks_a_meaning_words_it_and_keeps_it_in_further_training(tiny_encoder, tmp_path):
    answers = {"rain": "Will it rain?", "jazz": "Play some jazz."}
    dialogs = [[{"text": a, "speaker": "user"}, {"text": b, "speaker": "bot"}] for a, b in answers.items()]
    settings = {f"model.{name}": 16 for name in ("units", "embedding_dim", "mlp_units")}
    settings |= {"fit.epochs": 8, "fit.learning_rate": 0.05, "fit.batch_size": 4, "fit.ranker_steps": 1}
    settings |= {"rl.steps": 0, "answers.forced_replies": 0, "data.test_fraction": 0}
    settings |= {"data.computed": ["meaning"]}
    given = {"reply_as": "bot", "validation": dialogs * 2, "set": settings}
    with pytest.raises(InputError, match="meaning needs a sentence encoder"):
        tfdialog.train("chat", dialogs * 12, tmp_path / "none", encoder="none", **given)

    run = tfdialog.train("chat", dialogs * 12, tmp_path / "run", encoder=tiny_encoder, **given)
    assert run.description["attributes"] == {"meaning": ["play_some_jazz", "will_it_rain"]}
    assert [row["reply"] for row in run.predict(list(answers))] == list(answers.values())
    (forced,) = run.predict(["rain"], "generate", attributes="meaning=play_some_jazz")
    assert forced["attributes"] == {"meaning": "play_some_jazz"}
    assert "central turns" in (tmp_path / "run/report.html").read_text()
    served_graph(tmp_path / "run/serving/1")

    figures = run.evaluate(dialogs * 2)
    assert figures["attribute_accuracy_meaning"] == 1
    assert figures["relevance"] == pytest.approx(1, abs=1e-4) and figures["relevance_shuffled"] < 0.999

    model = keras.saving.load_model(tmp_path / "run/model.keras", compile=False)
    given["set"] = settings | {"fit.epochs": 1, "fit.learning_rate": 1e-9, "bless.compare": False}
    tfdialog.train("chat", dialogs[:1] * 12, tmp_path / "next", init_from=run, **given)
    further = keras.saving.load_model(tmp_path / "next/model.keras", compile=False)
    assert further.attributes == model.attributes
    for new, old in zip(further.meaning_prior.weights, model.meaning_prior.weights, strict=True):
        np.testing.assert_allclose(new, old, atol=1e-5)
