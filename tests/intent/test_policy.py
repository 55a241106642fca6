from itertools import permutations

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tfdialog import InputError, IntentClassifier, Tokenizer, text_dataset, tune_policy
from tfdialog.intent.agent import WordAgent
from tfdialog.intent.kind import IntentKind
from tfdialog.intent.labels import labelled_texts
from tfdialog.intent.measures import Evaluator
from tfdialog.intent.noise import make_pool
from tfdialog.intent.reading import Reader
from tfdialog.intent.rewards import delayed_reward, noise_reward
from tfdialog.intent.settings import Calibration, WordTuning
from tfdialog.runs.recipe import TrainStep
from tfdialog.text.mail import Place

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
    settings |= {"noise": 0, "joint": 0.5, "entropy": 0, "mask_weight": 0.3}
    update, steps, ends = WordAgent.update, [], []

    def dying(agent, batch, step, scale):
        steps.append(step)
        figures = update(agent, batch, step, scale)
        if step == 80:
            ends.append(agent.model.get_weights())
        if len(steps) == 80:
            raise KeyboardInterrupt
        return figures

    monkeypatch.setattr(WordAgent, "update", dying)
    with pytest.raises(KeyboardInterrupt):
        tune_policy(model, dataset, checkpoint_dir=tmp_path, **settings)
    resumed = keras.saving.load_model(saved, compile=False)
    figures = tune_policy(resumed, dataset, checkpoint_dir=tmp_path, **settings)

    assert steps[80:] == list(range(51, 81))
    for ours, theirs in zip(*ends, strict=True):
        assert_array_equal(ours, theirs)
    assert figures["reward"] > figures["supervised_reward"] + 0.1
    assert 0 < figures["mask_spread"] < figures["mask_term"] < 0.3 and "certainty_term" not in figures
    texts, labels, signals = planted(100, 1)
    found = resumed.answer(tf.constant(texts))
    assert found["kept_text"].numpy().astype(str).tolist() == signals.tolist()
    assert found["label"].numpy().astype(str).tolist() == labels


@pytest.mark.parametrize("certainty", ["vacuity", "dissonance"])
def test_the_reward_follows_its_formula(model, certainty, monkeypatch):
    thresholds = tf.constant([-9.0, 9, -9, 9, -9, -9, 9, 9, -9])  # stand in for the actor's decisions
    roll_out = Reader.roll_out
    monkeypatch.setattr(
        Reader, "roll_out", lambda self, batch, _=None: roll_out(self, batch, None, thresholds)
    )
    text = tf.constant(["one red two six green", "five blue", "green four"])
    settings = WordTuning(certainty=certainty, certainty_weight=0.2)
    rollout = model.reader.roll_out(batch := model.reader.read(text))
    shares = model.classifier.shares(batch, rollout, None)
    terms = delayed_reward(model, rollout, shares, tf.constant([0, 2, 1]), settings, 0.5)
    words, probabilities = model.explanation(text), model(text)
    assert 0 < np.sum(words["keep"]) < 9
    for row, (length, truth) in enumerate([(5, 0), (2, 2), (2, 1)]):
        masked, uncertainty = (
            1 - np.mean(words["keep"][row, :length]),
            np.mean(words[certainty][row, :length]),
        )
        weight = model.base_rate[truth] ** -0.5 / np.sum(model.base_rate**0.5)
        expected = [weight * float(probabilities[row, truth]), 0.5 * masked, 0.2 * (1 - uncertainty)]
        assert [float(term[row]) for term in terms.values()] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("entropy", [0.0, 0.5])
def test_the_agents_gradient_is_reinforce_over_real_words_only(model, entropy, monkeypatch):
    model.cell.choice_kernel.assign(np.random.default_rng(0).normal(0, 1, model.cell.choice_kernel.shape))
    agent, applied = WordAgent(model, WordTuning(entropy=entropy)), []
    monkeypatch.setattr(agent._actor_optimizer, "apply_gradients", lambda pairs, **_: applied.extend(pairs))
    text = tf.constant(["one red two six", "blue", "green five"])
    rollout, advantage = agent._sample(text, None, None, [0, 3])[1], tf.linspace(-1.0, 1.0, 15)
    assert 0 < np.mean(rollout.keep) < 1
    agent._reinforce(rollout, tf.gather(advantage, rollout.packing.row))
    with tf.GradientTape() as tape:
        words = tf.gather(agent._recorded.word_vectors, rollout.which)
        logits = model.cell.actor_logits(rollout.candidates, model.cell.actor_word_input(words))
        log_p = tf.gather(tf.nn.log_softmax(logits), tf.cast(rollout.keep, tf.int32), batch_dims=1)
        loss = -tf.reduce_mean(rollout.packing.sum(log_p) * advantage)
        loss += entropy * tf.reduce_mean(tf.reduce_sum(tf.nn.softmax(logits) * tf.nn.log_softmax(logits), 1))
    for (ours, _), theirs in zip(applied, tape.gradient(loss, model.cell.actor_weights), strict=True):
        assert np.abs(theirs).max() > 1e-3
        assert_allclose(tf.convert_to_tensor(ours), theirs, atol=1e-5)


def test_the_papers_model_is_measured_by_the_uncertainties_that_it_explains_with(model):
    model.set_gains({"lstm": 1.0})
    texts, labels, _ = planted(20, 1)
    explained = model.explain(texts)
    model.calibration = Calibration(temperature=3.0)  # the reward is of the logits before calibration
    evaluator = Evaluator(model)
    figures = evaluator.mask_figures(evaluator.predict(text_dataset(texts, labels)))
    for name in ("vacuity", "dissonance"):
        mean = np.mean([np.mean(found[name]) for found in explained])
        assert 0 < figures[f"word_{name}"] == pytest.approx(mean, abs=1e-4)


def test_an_uncertainty_without_a_weight_is_warned_of(capsys):
    for settings, warns in [({}, True), ({"rl.certainty_weight": 1}, False), ({"preset": "paper"}, False)]:
        step = TrainStep("intent", "data", settings={"rl.certainty": "dissonance"} | settings)
        IntentKind.configure(step, None)
        assert ("rl.certainty has no effect" in capsys.readouterr().err) == warns


def test_masking_noise_earns_and_masking_rare_words_costs(model):
    rollout = model.reader.roll_out(model.reader.read(["one two red six"]))
    reward = noise_reward(
        rollout, tf.constant([True, False, False, True]), tf.constant([1.0, 0.2, 0.9, 1.0]), 1.0
    )
    first, common, rare, last = reward.numpy()
    assert first == last == pytest.approx(1)
    assert common + rare == pytest.approx(-1.5)
    assert rare < 50 * common < 0


def test_a_policy_that_costs_accuracy_is_given_up_for_keeping_every_word(model):
    texts, labels, _ = planted(200, 1)
    dataset = text_dataset(texts, labels)
    settings = {"steps": 15, "mask_weight": 50, "min_kept": 0, "noise": 0, "learning_rate": 0.1}
    figures = tune_policy(model, dataset, validation=dataset, **settings)
    assert (figures["step"], figures["kept_fraction"]) == (0, 1)
    assert [found["kept_text"] for found in model.classify(texts)] == texts


def test_a_model_without_an_encoder_learns_to_mask_an_e_mails_noise(model):
    figures = tune_policy(
        model, text_dataset(*planted(300, 0)[:2]), steps=40, batch_size=16, learning_rate=0.03
    )
    assert figures["step"] == 40
    (found,) = model.classify(
        ["Afternoon,\nWe have builders in.\none red six\nGratefully,\nMarta\n> blue blue"]
    )
    assert "red" in found["kept_text"] and set(found["kept_text"].split()) <= {"one", "red", "six"}


def test_the_new_request_outranks_the_history_but_not_a_forwarded_one(model, tmp_path):
    tune_policy(model, text_dataset(*planted(300, 0)[:2]), steps=60, batch_size=16, learning_rate=0.03)
    new, old = "one red six", "blue two blue"
    headers = "De : Ann\nEnvoyé : 5 mai 2023 10:15\nObjet : Salut"
    mails = [
        f"{new}\n\n{headers}\n\n{old}",
        f"{new}\nOn 5 May 2023, Ann wrote:\n{old}",
        f"Greetings\n<div>{new}</div><blockquote>{old}</blockquote>",
        f"Web enquiry\n--------\n{new}",
        f"Yours to answer.\n--- Forwarded message ---\n{headers}\n{new}\n> {old}",
    ]
    model.save(tmp_path / "model.keras")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras", compile=False)):
        for found in each.classify(mails):
            assert found["label"] == "a" and "red" in found["kept_text"] and "blue" not in found["kept_text"]


def test_a_quotation_is_worth_more_where_the_training_texts_quote_their_subject(model):
    texts, labels, _ = planted(300, 0)
    worth = []
    for shape in ("{}", "one two\n> {}"):
        model.sees_sentences = True
        make_pool(
            model, labelled_texts(text_dataset(list(map(shape.format, texts)), labels), model.labels), 0
        )
        worth.append(model.context.place_weights[Place.QUOTED - 1])
    assert worth[0] < -8 and worth[1] > worth[0] + 5


def test_on_long_texts_a_policy_that_answers_no_better_is_given_up_early(model, monkeypatch):
    texts, labels, _ = planted(60, 2)
    dataset = text_dataset([f"{text}.\n" * 25 for text in texts], labels)
    update, steps = WordAgent.update, []
    monkeypatch.setattr(WordAgent, "update", lambda *given: steps.append(given[2]) or update(*given))
    figures = tune_policy(model, dataset, validation=dataset, steps=6, validate_every=2)
    assert (figures["step"], figures["last_accuracy"], figures["filter_accuracy"], steps) == (
        0,
        1,
        1,
        [1, 2],
    )
    assert not model.sees_sentences


def test_on_long_texts_a_policy_is_kept_if_it_masks_noise_that_misleads(model, monkeypatch):
    """The noise follows the request, and names another class more often."""
    texts = [
        f"{word} one.\n" + f"{other} two three four five six.\n" * 10
        for word, other in permutations(SIGNALS, 2)
    ]
    dataset = text_dataset(texts * 2, [SIGNALS[text.split()[0]] for text in texts * 2])
    roll_out = Reader.roll_out

    def first_word_once_tuned(self, batch, observations=None, thresholds=None):
        if thresholds is None:  # a stand-in for an actor that has found the best policy
            place = tf.ragged.range(batch.which.row_lengths()).values
            is_tuned = tf.reduce_any(self.cell.choice_kernel != 0)
            thresholds = tf.where(is_tuned & (place > 0), np.inf, -np.inf)
        return roll_out(self, batch, observations, thresholds)

    monkeypatch.setattr(Reader, "roll_out", first_word_once_tuned)
    figures = tune_policy(model, dataset, steps=1, noise=0)
    assert (figures["step"], figures["supervised_accuracy"], figures["accuracy"]) == (1, 0, 1)


def test_bad_settings_and_data_are_refused(model):
    with pytest.raises(InputError, match="mask_weight"):
        tune_policy(model, text_dataset(["red"], ["a"]), mask_wieght=1)
    with pytest.raises(InputError, match="No text of the dataset"):
        tune_policy(model, text_dataset(["red", " "], ["other", "a"]))
