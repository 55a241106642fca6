import json
from pathlib import Path

import pytest

import tfdialog
from tfdialog import InputError, train

TINY = {
    **{f"model.{name}": 16 for name in ("units", "embedding_dim", "mlp_units")},
    **{"fit.epochs": 30, "fit.patience": 30, "fit.learning_rate": 0.03, "data.test_fraction": 0},
    **{"rl.steps": 0, "answers.forced_replies": 2},
}
REPLIES = {"ru": "Привет, как дела?", "zh": "你好", "fr": "Ça va?"}


def write(path, replies):
    """30 dialogs, in which the bot answers in the language that the label names."""
    dialogs = [
        [
            {"speaker": "user", "text": f"hello {'abcdefghij'[n]} {language}"},
            {"speaker": "bot", "text": reply, "language": language},
        ]
        for n in range(10)
        for language, reply in replies.items()
    ]
    path.write_text("\n".join(json.dumps({"turns": turns}) for turns in dialogs))
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data") / "log.jsonl", REPLIES)


def test_thirty_partly_labelled_dialogs_in_three_scripts_train_one_side(data, tmp_path):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("привет 1 0 0\n你 0 1 0\nça 0 0 1\nhello 1 1 0\n", "utf-8")
    settings = TINY | {"data.reply_as": "bot", "rl.steps": 1, "rl.rewards.non_repetition": 1}
    report = train("chat", data, tmp_path / "run", set=settings, vectors=vectors).report

    forced = [f"language={language}" for language in REPLIES]
    rows = tfdialog.load(tmp_path / "run").predict(
        [f"hello a {n}" for n in REPLIES], "generate", attributes=forced
    )
    assert [row["reply"] for row in rows] == list(REPLIES.values())
    assert report["validation"]["perplexity"] < 1.5
    assert report["validation"]["embedding_average"] == pytest.approx(1)
    assert report["tuning"]["tuned"] is False  # no reply repeats its context, so there is nothing to win
    page = (tmp_path / "run" / "report.html").read_text("utf-8")
    assert all(
        word in page for word in ("supervised one is served", "fluency", "distinct_2", "Generic replies")
    )
    assert list(Path(tmp_path / "run" / "logs").glob("*/samples/events.*"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rl.steps": 1, "rl.rewards.specifity": 1}, "no reward 'specifity'"),
        ({"rl.steps": 1, "rl.rewards.rating": 1}, "needs rl.ratings"),
        ({"answers.block": ["two words"]}, "single words"),
    ],
)
def test_what_would_fail_after_training_is_refused_before(data, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train("chat", data, tmp_path / "run", set=TINY | settings)
    assert not list(tmp_path.glob("run/logs/*"))
