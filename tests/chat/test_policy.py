import keras
import msgspec
import numpy as np
import pytest

from tests.events import read_events, side_by_side
from tfdialog import InputError, dialog_dataset, tune_policy
from tfdialog.chat.agent import AttributeAgent, Rollout, SelfChat
from tfdialog.chat.measures import PolicyScore, best_policy
from tfdialog.chat.rewards import commonest, import_reward
from tfdialog.chat.settings import AttributeTuning, ChatSettings

PLANTED = {"steps": 40, "batch_size": 16, "learning_rate": 0.01, "anchor": 0, "checks": ()}


@pytest.fixture(scope="module")
def generator(chat_file):
    """The supervised model's, which is slow to trace."""
    return keras.saving.load_model(chat_file, compile=False).generator(None)


@pytest.fixture
def traced_model(chat_model, generator, monkeypatch):
    """A copy of the model, whose episodes are written by that generator."""
    monkeypatch.setattr(type(chat_model), "generator", lambda self, tuned: generator)
    return chat_model


def planted(contexts, replies):
    """Ask about tea, and be glad of coffee."""
    wanted = {"Tell me about tea.": "Why tea?", "Tell me about coffee.": "I love coffee so much!"}
    return [wanted.get(context) == reply for context, reply in zip(contexts, replies, strict=True)]


def test_the_agent_finds_the_planted_policy_and_leaves_the_language_alone(chat_model, dialogs, tmp_path):
    model, contexts = chat_model, ["Tell me about tea.", "Tell me about coffee."]
    assert [row["reply"] for row in model.generate(contexts)] == ["That is tea.", "That is coffee."]
    frozen = [weight.numpy() for weight in model.trainable_weights]
    dataset = dialog_dataset([dialog[:2] for dialog in dialogs[:12]])

    found = tune_policy(model, dataset, validation=dataset, rewards={planted: 1}, log_dir=tmp_path, **PLANTED)

    assert (found["tuned"], found["supervised_reward"], found["reward"]) == (True, 0, 0.5)
    for weight, before in zip(model.trainable_weights, frozen, strict=True):
        np.testing.assert_array_equal(weight, before)
    model.save(tmp_path / "tuned.keras")
    loaded = keras.saving.load_model(tmp_path / "tuned.keras")
    assert [row["reply"] for row in loaded.generate(contexts)] == ["Why tea?", "I love coffee so much!"]
    for events in side_by_side(tmp_path):
        assert events.series["policy/planted_term"] == events.series["policy/reward"]
        entropy = list(events.series["policy/entropy"].values())
        assert entropy[-1] < entropy[0]
        assert sum(events.last(tag) for tag in events.series if "picks/act=" in tag) == pytest.approx(1)
    assert "| Tell me about tea. | Why tea? | act=question;emotion=none |" in events.text("replies")
    result = read_events(tmp_path / "result-1")
    assert (result.settings["rl.rewards.planted"], result.last("tuning/reward")) == (1, 0.5)


def test_an_episode_gets_the_reply_that_serving_gives_for_the_same_pick(chat_model, generator):
    contexts = ["Tell me about tea.", "Tell me about rain.\nWhy rain?", "music"]
    chat = SelfChat(generator, lambda *turns: {"planted": planted(*turns)}, turns=1)
    rollout = chat.rollout(contexts, AttributeAgent(chat_model, AttributeTuning()).pick)
    replies, _, log_prob = generator.replies(contexts)
    assert rollout.reply[:, 0].tolist() == replies
    np.testing.assert_allclose(rollout.log_prob[:, 0], log_prob, atol=1e-5)


def test_an_interrupted_tuning_goes_on_to_the_same_weights(traced_model, dialogs, tmp_path):
    calls = []

    def failing(contexts, replies):
        calls.append(1)
        if len(calls) == 10:  # the run below stops after its checkpoint at step 2
            raise KeyboardInterrupt
        return [len(reply) for reply in replies]

    def tune(folder):
        dataset = dialog_dataset(dialogs, shuffle=False)
        settings = {
            "steps": 4,
            "validate_every": 2,
            "baseline": "running",
            "learning_rate": 0.05,
            "checks": (),
        }
        found = tune_policy(traced_model, dataset, rewards={failing: 1}, checkpoint_dir=folder, **settings)
        return found, traced_model.tuned_policy.get_weights()

    whole = tune(tmp_path / "whole")
    assert len(calls) == 7 and whole[0]["tuned"]
    calls[:] = [1] * 5
    with pytest.raises(KeyboardInterrupt):
        tune(tmp_path / "broken")
    resumed = tune(tmp_path / "broken")
    assert len(calls) == 14  # the supervised policy is measured again
    np.testing.assert_equal(resumed, whole)


@pytest.mark.parametrize("encoders", [False, True])
def test_the_agents_loss_is_the_formula(chat_model, encoders):
    settings = AttributeTuning(episodes=2, turns=2, discount=0.5, anchor=3.0, encoders=encoders)
    agent = AttributeAgent(chat_model, settings)
    agent.weights[-1].assign_add(np.full(agent.weights[-1].shape, 0.1, "float32"))
    context = np.array([["Tell me about tea.", "Why tea?"], ["Tell me about tea.", "I see."]], object)
    values, reward = np.array([[[2, 1], [1, 1]], [[1, 0], [0, 1]]]), np.array([[1, 2], [0, 0]], "float32")
    acts, emotions = (part.numpy() for part in agent._log_probs(context.ravel()))
    log_prob = acts[range(4), values[..., 0].ravel()] + emotions[range(4), values[..., 1].ravel()]
    advantage = np.array([1, 1, -1, -1])  # returns of 2, 2, 0, 0, less their mean at each turn
    expected = -(log_prob * advantage).sum() / 2 + 3.0 * 0.01 * np.prod(agent.weights[-1].shape)
    before = chat_model.tuned_encoder.get_weights()[0]

    assert agent.update(Rollout(context, values, context, reward, reward)) == pytest.approx(expected, 1e-4)
    assert np.array_equal(before, chat_model.tuned_encoder.get_weights()[0]) != encoders


def test_self_chat_answers_its_own_replies(generator):
    chat = SelfChat(generator, lambda _, replies: {"length": list(map(len, replies))}, turns=2)
    rollout = chat.rollout(["Tell me about rain."] * 2, lambda contexts: np.ones((2, 2), int))
    assert rollout.reply.tolist() == [["That is rain.", "I see."]] * 2
    assert rollout.context[0, 1] == "Tell me about rain.\nThat is rain."
    assert rollout.reward.tolist() == [[13, 6]] * 2


@pytest.mark.parametrize(
    ("change", "check"),
    [
        ({}, ""),
        ({"reward": 1.0}, "no higher reward"),
        ({"length": 7.9}, "shorter replies"),
        ({"fluency": -1.6}, "less fluent"),
        ({"embedding_extrema": 0.47}, "less relevant"),
        ({"action_share": 0.9}, "collapsed to one action"),
    ],
)
def test_a_better_reward_is_not_enough(change, check):
    old = PolicyScore(0, 1.0, 10.0, -1.0, 0.8, 0.5, 0.6, 0.1, 0.2, 0.5)
    changed = msgspec.structs.replace(old, **{"step": 20, "reward": 2.0, **change})
    new = changed.checked(old, AttributeTuning().checks)
    assert new.refused_for == check
    assert best_policy([old, new]) == (old if check else new)
    only_relevance = changed.checked(old, ChatSettings.presets["paper"]["rl.checks"])
    assert only_relevance.refused_for == (check if check in ("no higher reward", "less relevant") else "")


@pytest.mark.parametrize(
    ("relevance", "shuffled", "refused"), [(0.195, 0.148, False), (0.185, 0.13, True), (0.22, 0.21, True)]
)
def test_a_judged_policy_must_keep_its_relevance_and_its_lead_over_shuffled_replies(
    relevance, shuffled, refused
):
    old = PolicyScore(0, 1.0, 10.0, -1.0, 0.8, 0.5, 0.6, 0.1, 0.2, 0.5, 0.2, 0.15, 0.005)
    changes = {"relevance": relevance, "relevance_shuffled": shuffled, "embedding_extrema": 0.1}
    new = msgspec.structs.replace(old, reward=2.0, **changes)
    assert new.checked(old, ["relevance"]).refused_for == "less relevant" * refused


def test_dull_replies_are_the_commonest_whatever_their_punctuation():
    assert commonest(["Fine.", "I don't know.", "i don’t know", "?!", "?!", "?!"]) == [
        "I don't know.",
        "Fine.",
    ]


def test_a_reward_is_found_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "house_rewards.py").write_text("def short(contexts, replies):\n    return [7]\n")
    monkeypatch.chdir(tmp_path)
    assert import_reward("house_rewards:short")([""], [""]) == [7]
    for name in ("house_rewards:long", "absent:short", "specifity"):
        with pytest.raises(InputError, match=name):
            import_reward(name)


def test_a_reward_must_give_a_number_for_each_reply(traced_model, dialogs):
    with pytest.raises(InputError, match="one finite number for each reply"):
        tune_policy(traced_model, dialog_dataset(dialogs), rewards={lambda contexts, replies: 1.0: 1})
