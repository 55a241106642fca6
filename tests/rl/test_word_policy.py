import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tfdialog.models.intent_answers import answer, explain

from tfdialog import InputError, IntentClassifier, Tokenizer, text_dataset, tune_policy
from tfdialog.rl.word_agent import WordAgent, delayed_reward
from tfdialog.settings.intent import WordTuning

SIGNALS = {"red": "a", "green": "b", "blue": "c"}
NOISE = ["one", "two", "three", "four", "five", "six"]


def planted(count, seed):
    """Texts of noise in which one word gives the label. The best policy keeps that word alone."""
    random = np.random.default_rng(seed)
    signals = random.choice(list(SIGNALS), count)
    texts = [
        " ".join(random.permutation([word, *random.choice(NOISE, random.integers(1, 6))])) for word in signals
    ]
    return texts, [SIGNALS[word] for word in signals], signals


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    keras.utils.set_random_seed(0)
    texts, labels, _ = planted(600, 0)
    sizes = {"units": 16, "embedding_dim": 16, "critic_units": 16, "subwords": 0, "dropout": 0.1}
    model = IntentClassifier(Tokenizer.from_texts(texts), labels, **sizes)
    model.compile(keras.optimizers.Adam(0.02))
    model.fit(text_dataset(texts, labels), epochs=5, verbose=0)
    path = tmp_path_factory.mktemp("planted") / "model.keras"
    model.save(path)
    return path


@pytest.fixture
def model(saved):
    return keras.saving.load_model(saved, compile=False)


def test_the_agent_finds_the_best_policy_and_resumes_bit_for_bit(saved, model, tmp_path, monkeypatch):
    dataset = text_dataset(*planted(600, 0)[:2])
    settings = {"steps": 80, "validate_every": 50, "min_kept": 0, "learning_rate": 0.02, "batch_size": 32}
    update, steps = WordAgent.update, []

    def dying(agent, text, label, step):
        steps.append(step)
        figures = update(agent, text, label, step)
        if len(steps) == 80:
            raise KeyboardInterrupt
        return figures

    monkeypatch.setattr(WordAgent, "update", dying)
    with pytest.raises(KeyboardInterrupt):
        tune_policy(model, dataset, checkpoint_dir=tmp_path, **settings)
    resumed = keras.saving.load_model(saved, compile=False)
    figures = tune_policy(resumed, dataset, checkpoint_dir=tmp_path, **settings)

    assert steps[80:] == list(range(51, 81))
    for ours, theirs in zip(resumed.get_weights(), model.get_weights(), strict=True):
        assert_array_equal(ours, theirs)
    assert figures["reward"] > figures["supervised_reward"] + 0.1
    texts, labels, signals = planted(100, 1)
    found = answer(resumed, tf.constant(texts))
    assert found["kept_text"].numpy().astype(str).tolist() == signals.tolist()
    assert found["label"].numpy().astype(str).tolist() == labels


@pytest.mark.parametrize("certainty", ["vacuity", "dissonance"])
def test_the_reward_follows_its_formula(model, certainty, monkeypatch):
    bars = tf.constant([-9.0, 9, -9, 9, -9, -9, 9, 9, -9])  # stand in for the actor's decisions
    monkeypatch.setattr(model, "_play", functools.partial(model._play, bars=bars))
    text = tf.constant(["one red two six green", "five blue", "green four"])
    settings = WordTuning(certainty=certainty, certainty_weight=0.2)
    reward = delayed_reward(model, model._play(model._read(text)), tf.constant([0, 2, 1]), settings, 0.5)
    words, probabilities = explain(model, text), model(text)
    assert 0 < np.sum(words["keep"]) < 9
    for row, (length, truth) in enumerate([(5, 0), (2, 2), (2, 1)]):
        masked, uncertainty = (
            1 - np.mean(words["keep"][row, :length]),
            np.mean(words[certainty][row, :length]),
        )
        expected = probabilities[row, truth] + 0.5 * masked + 0.2 * (1 - uncertainty)
        assert float(reward[row]) == pytest.approx(float(expected), abs=1e-5)


@pytest.mark.parametrize("entropy", [0.0, 0.5])
def test_the_agents_gradient_is_reinforce_over_real_words_only(model, entropy, monkeypatch):
    model.cell.choice_kernel.assign(np.random.default_rng(0).normal(0, 1, model.cell.choice_kernel.shape))
    agent, applied = WordAgent(model, WordTuning(entropy=entropy)), []
    monkeypatch.setattr(agent._optimizers[0], "apply_gradients", lambda pairs, **_: applied.extend(pairs))
    reading = model._read(tf.constant(["one red two six", "blue", "green five"]))
    episodes, advantage = model._play(reading, tf.linspace(-3.0, 5.0, 7)), tf.constant([0.5, -1.0, 0.25])
    agent._record(reading, episodes)
    agent._reinforce(episodes, advantage)
    with tf.GradientTape() as tape:
        logits = model.cell.actor_logits(
            episodes.candidates, tf.gather(reading.features.vectors, episodes.which)
        )
        log_p = tf.gather(tf.nn.log_softmax(logits), tf.cast(episodes.keep, tf.int32), batch_dims=1)
        loss = -tf.reduce_mean(episodes.packing.sum(log_p) * advantage)
        loss += entropy * tf.reduce_mean(tf.reduce_sum(tf.nn.softmax(logits) * tf.nn.log_softmax(logits), 1))
    for (ours, _), theirs in zip(applied, tape.gradient(loss, model.cell.actor_weights), strict=True):
        assert np.abs(theirs).max() > 1e-3
        assert_allclose(tf.convert_to_tensor(ours), theirs, atol=1e-5)


def test_bad_settings_and_data_are_refused(model):
    with pytest.raises(InputError, match="mask_weight"):
        tune_policy(model, text_dataset(["red"], ["a"]), mask_wieght=1)
    with pytest.raises(InputError, match="No text of the dataset"):
        tune_policy(model, text_dataset(["red", " "], ["other", "a"]))
