import json
import tarfile
import tomllib

import pytest

import tfdialog
from tests.compatibility.store_runs import RELEASES
from tests.events import read_events
from tests.guides import Guide, write_csv
from tfdialog import InputError, train
from tfdialog.pipeline.training import configure
from tfdialog.runs import migrate
from tfdialog.runs.recipe import TrainStep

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


def test_thirty_partly_labelled_dialogs_in_three_scripts_train_one_side_as_in_the_guide(data, tmp_path):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("привет 1 0 0\n你 0 1 0\nça 0 0 1\nhello 1 1 0\n", "utf-8")
    settings = TINY | {"data.reply_as": "bot", "rl.steps": 1, "rl.rewards.non_repetition": 1}
    settings["answers.emphasis"] = 0  # Overstated values garble the replies of so small a model.
    dialogs = [json.loads(line)["turns"] for line in data.read_text().splitlines()]
    write_csv(tmp_path / "talk.csv", [{"dialog_id": n} | t for n, turns in enumerate(dialogs) for t in turns])
    with Guide("steer-chat", tmp_path) as guide:
        guide.do("train", "--vectors", vectors, settings=settings)
        assert json.loads(guide.do("question=yes"))["reply"].endswith("?")
        printed = [guide.do("tfdialog chat", typed="/set question=no\nTell me about tea.\n")]
        guide.serve(lambda: printed.append(guide.do("Client")))
    assert printed[0] == printed[1] and printed[0].strip() and "?" not in printed[0]
    run = tfdialog.Run(tmp_path / "runs/chat")
    report = run.report

    forced = [f"language={language}" for language in REPLIES]
    rows = run.predict([f"hello a {n}" for n in REPLIES], "generate", attributes=forced)
    assert [row["reply"] for row in rows] == list(REPLIES.values())
    assert report["validation"]["perplexity"] < 1.5
    assert report["validation"]["embedding_average"] == pytest.approx(1)
    assert report["tuning"]["tuned"] is False  # no reply repeats its context, so there is nothing to win
    page = (run.folder / "report.html").read_text("utf-8")
    assert all(
        word in page for word in ("supervised one is served", "fluency", "distinct_2", "Generic replies")
    )
    assert "| Ça va? |" in read_events(run.folder, "logs/trained-*/validation").text("replies")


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


@pytest.mark.parametrize(
    ("settings", "rewards"),
    [
        ({}, {"variety": 1}),
        ({"rl.rewards.specificity": 2}, {"specificity": 2}),
        ({"rl.dull": ["I see."]}, {}),
        ({"preset": "paper"}, {}),
    ],
)
def test_a_new_run_rewards_variety_unless_it_asks_for_another_reward(settings, rewards):
    kind, _ = configure(TrainStep(train="chat", data="log.csv", settings=settings))
    assert kind.settings.rl.rewards == rewards


def test_a_recipe_that_an_earlier_release_stored_keeps_the_papers_reward():
    with tarfile.open(RELEASES / "0.2.0/chat.tar.xz") as files:
        name = next(name for name in files.getnames() if name.endswith("recipe.toml"))
        (step,) = migrate.recipe(tomllib.load(files.extractfile(name)), quiet=True)["steps"].values()
    kind, _ = configure(TrainStep(train="chat", data="log.csv", settings=step["settings"]))
    assert kind.settings.rl.rewards == {}
