import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.intent.inputs import input_logits, whole_text_logits
from tfdialog import InputError, IntentClassifier, Tokenizer, opinions, text_dataset
from tfdialog.intent.answers import Scores, decide
from tfdialog.intent.gains import fit_gains
from tfdialog.intent.labels import ReadBatches
from tfdialog.intent.settings import Calibration
from tfdialog.nn.warm_start import warm_start
from tfdialog.opinions import CONFLICTING

TEXTS = ["check my balance please", "play some jazz", "what is my balance now , then ?", "", "play"]
LABELS = ["bank", "music", "bank", "bank", "music"]


def random_model(**options):
    keras.utils.set_random_seed(0)
    model = IntentClassifier(Tokenizer.from_texts(TEXTS), LABELS, units=8, embedding_dim=6, **options)
    random = np.random.default_rng(3)
    for weight in model.trainable_weights:
        weight.assign(random.normal(0, 0.4, weight.shape))
    model.cell.choice_bias.assign([0, 0])
    return model


@pytest.fixture(scope="module", params=[{}, {"pooling": "last", "votes": False, "subwords": 0}], ids=str)
def model(request):
    return random_model(**request.param)


def test_the_answer_is_that_of_the_kept_words_alone(model):
    found = model.answer(tf.constant(TEXTS))
    kept = model.reader.read(found["kept_text"])
    assert 0 < len(kept.which.values) < len(model.reader.read(tf.constant(TEXTS)).which.values)
    logits = whole_text_logits(model, found["kept_text"])
    assert_allclose(found["probabilities"], tf.nn.softmax(logits), atol=1e-5)


def test_the_words_weights_add_up_to_the_labels_lead_and_the_last_opinion_is_the_answers(model):
    found, log_p = model.explain(TEXTS[2:3])[0], np.log(model([TEXTS[2], ""]))
    label = model.labels.index(found["label"])
    lead, without_words = log_p[:, label] - log_p[:, 1 - label]
    assert sum(found["weight"]) == pytest.approx(lead - without_words, abs=1e-4)
    assert [weight != 0 for weight in found["weight"]] == found["keep"]
    vacuity = opinions.maximize_vacuity(log_p[:1], [0.6, 0.4]).vacuity
    assert found["vacuity"][-1] == pytest.approx(float(vacuity[0]), abs=1e-5)


def test_in_the_papers_model_the_opinion_after_a_word_is_that_of_the_text_so_far():
    model = random_model(pooling="last", votes=False, subwords=0)
    found = model.explanation(tf.constant(TEXTS))
    prefixes = [TEXTS[2][:end] for end in found["end"][2, : found["length"][2]]]
    opinion = opinions.maximize_vacuity(tf.math.log(model(prefixes)), [0.6, 0.4])
    assert_allclose(found["vacuity"][2, : len(prefixes)], opinion.vacuity, atol=1e-5)
    label = model.labels.index(found["label"][2].numpy().decode())
    assert_allclose(found["belief"][2, : len(prefixes)], opinion.belief[:, label], atol=1e-5)


def test_a_policy_that_masks_every_word_still_gives_an_answer():
    model = random_model()
    model.cell.choice_bias.assign([100, 0])
    found = model.answer(tf.constant(TEXTS))
    assert set(found["kept_text"].numpy()) == {b""}
    assert_allclose(found["probabilities"], np.tile(model([""]), (5, 1)), atol=1e-6)
    assert np.isfinite(found["vacuity"] + found["dissonance"]).all()


def test_the_linear_head_tells_word_order_unless_there_are_too_many_classes(monkeypatch):
    def linear(model):
        return input_logits(model, ["play jazz", "jazz play"])["ngrams"]

    monkeypatch.setattr("tfdialog.intent.critic.MOST_PAIR_CLASSES", 2)
    assert not np.allclose(*linear(random_model()), atol=1e-3)
    monkeypatch.setattr("tfdialog.intent.critic.MOST_PAIR_CLASSES", 1)
    assert_allclose(*linear(random_model()), atol=1e-6)


def test_the_linear_head_starts_as_an_svm_that_already_tells_the_classes_apart():
    model = IntentClassifier(Tokenizer.from_texts(TEXTS), LABELS, units=4)
    model.compile()
    model.fit(text_dataset(TEXTS, LABELS), epochs=0)
    answers = model.classify(["my balance", "some jazz"])
    assert [found["label"] for found in answers] == ["bank", "music"]
    assert min(found["confidence"] for found in answers) > 0.7


def test_a_dataset_that_repeats_forever_counts_each_text_once():
    models = [IntentClassifier(Tokenizer.from_texts(TEXTS), LABELS, units=4) for _ in "ab"]
    endless = text_dataset(TEXTS, LABELS).repeat()
    for model, dataset in zip(models, (text_dataset(TEXTS, LABELS), endless), strict=True):
        model.compile()
        model.fit(dataset, epochs=0, steps_per_epoch=1)
    assert_allclose(*(model.tf_idf.idf for model in models))
    assert min(models[0].tf_idf.idf.numpy()) < 1


def test_very_many_classes_need_no_linear_weights():
    texts = [f"item{number} please" for number in range(600)]
    model = IntentClassifier(Tokenizer.from_texts(texts), texts, units=4, embedding_dim=4, critic_units=4)
    model.compile()
    model.fit(text_dataset(texts, texts), epochs=0)
    assert model.features.table.shape[1] == 4
    assert [found["label"] for found in model.classify(["ITEM17", "item512!"])] == [texts[17], texts[512]]
    first, second = model.explain(["please item17"])[0]["weight"]
    assert second > 3 * abs(first)


def test_long_texts_are_read_to_their_end_and_a_repeated_word_counts_less_each_time(monkeypatch):
    filler = "some words that every ticket has " * 100
    texts, labels = [filler + word for word in ("refund", "parcel") * 3], ["money", "post"] * 3
    model = IntentClassifier(Tokenizer.from_texts(texts, max_tokens=2048), labels, units=4)
    model.compile()
    model.fit(text_dataset(texts, labels), epochs=0)
    model.set_gains({"ngrams": 1.0})  # the LSTM would only cost time here
    started = input_logits(model, texts)["ngrams"]
    model.fit(text_dataset(texts, labels).repeat(), epochs=1, steps_per_epoch=2, verbose=0)
    model.set_gains({"ngrams": 1.0})
    assert_allclose(input_logits(model, texts)["ngrams"], started, err_msg="steps leave the SVM's weights")
    assert [(row["label"], row["truncated"]) for row in model.classify(texts[:2])] == [
        ("money", False),
        ("post", False),
    ]
    once, repeated = (model.explain([f"refund {'parcel ' * n}"])[0] for n in (1, 9))
    ratios = [abs(sum(row["weight"][1:]) / row["weight"][0]) for row in (once, repeated)]
    assert ratios[1] / ratios[0] == pytest.approx(9**0.25, rel=0.2)
    monkeypatch.setattr("tfdialog.intent.model._EXPLAINED_WORDS", 4)
    (cut,) = model.explain(["some words that every ticket has"])
    assert (cut["length"], cut["truncated"]) == (4, True)


def test_gains_follow_what_each_input_is_worth_whatever_its_scale():
    random = np.random.default_rng(0)
    truth = random.integers(3, size=3000)

    def seen(signal):
        """With this noise, the true log-odds are `signal` times the values."""
        return signal * np.eye(3)[truth] + random.normal(size=(3000, 3))

    logits = {"lstm": seen(0), "ngrams": 10 * seen(1), "encoder": seen(2)}
    assert fit_gains(logits, truth) == pytest.approx({"ngrams": 0.1, "encoder": 2}, rel=0.12)
    assert fit_gains({"ngrams": -seen(2)}, truth)["ngrams"] > 0, "a model that has no gain could not answer"


@pytest.fixture(scope="module")
def spellers():
    """Models with and without `plain_spelling`."""
    tokenizer = Tokenizer.from_texts(["envío hayır iade مرحبا 👍 48213 . नहीं"])
    return {on: IntentClassifier(tokenizer, ["a", "b"], units=2, plain_spelling=on) for on in (True, False)}


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("envío", "envio"),
        ("HAYIR", "hayır"),
        ("İADE", "iade"),
        ("مَرْحَبًا", "مرحبا"),
        ("👍🏽", "👍"),
        ("88412", "1234567"),
        ("...", "."),
    ],
)
def test_spellings_of_one_word_have_the_same_features(spellers, written, plain):
    for plain_spelling, model in spellers.items():
        first, second = (model.reader.read([word]).features.vectors.numpy() for word in (written, plain))
        assert (first.any() and np.array_equal(first, second)) == plain_spelling


def test_vowel_signs_that_are_not_optional_stay():
    model = IntentClassifier(Tokenizer.from_texts(["कल काल"]), ["a", "b"], units=2)
    assert len(set(model.reader.read(["कल काल"]).features.listed.numpy())) == 2


def test_a_typo_is_near_its_word_and_gibberish_is_nothing():
    features = random_model().features.look_up(tf.constant(["balance", "balanse", "jazz", "qwvzx"]))
    word, typo, other, gibberish = features.vectors.numpy()
    assert np.linalg.norm(typo - word) < np.linalg.norm(other - word)
    assert not gibberish.any()
    assert_allclose(features.familiarity, [1, 10 / 19, 1, 0])


def test_words_that_only_the_vectors_know_stay_usable_after_saving(tmp_path):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("play 1 0 0\nFunk 0 1 0\noverdraft 0 0 1\n")
    model = random_model(vectors=vectors, answers={"precision": 0.9})
    model.cell.reset_actor()
    model.calibration = Calibration(2.0, 1.0, 0.5)
    model.save(tmp_path / "model.keras")
    vectors.unlink()
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    texts = ["funk", "#funk", "overdraft", "qwvzx"]
    funk, tag, overdraft, unknown = found = loaded(texts).numpy()
    assert_allclose(found, model(texts), atol=1e-6)
    assert_allclose(tag, funk, atol=1e-6)
    assert min(np.abs(funk - unknown).max(), np.abs(funk - overdraft).max()) > 1e-4
    assert loaded.get_config() == model.get_config()


def test_the_loss_weighs_rare_classes_adds_l2_and_skips_unlabelled_texts():
    model = random_model(dropout=0, word_dropout=0, votes=False, balance=1, l2=0.01)
    model.cell.reset_actor()
    loss = model.measure((tf.constant([*TEXTS[:2], "hello"]), tf.constant([*LABELS[:2], ""])), True)["loss"]
    log_p = np.log(np.diag(model(TEXTS[:2])))
    squares = sum(np.square(weight).sum() for weight in model.critic_weights())
    assert loss.count == 2
    assert float(loss.total / 2) == pytest.approx(
        -np.mean(log_p * [0.5 / 0.6, 0.5 / 0.4]) + 0.01 * squares, 1e-4
    )


def scores_of(logits, familiarity):
    return Scores(
        logits,
        np.zeros_like(logits),
        np.float32(familiarity),
        np.zeros(len(logits), bool),
        0 * logits,
        0 * logits[:, 0],
        0 * logits,
    )


def test_the_evidence_opinion_tells_conflict_from_ignorance():
    logits = np.full((4, 30), -20, np.float32)
    logits[0, 3] = logits[1, [3, 7]] = logits[3, 3] = 200
    found = decide(scores_of(logits, [1, 1, 1, 0]), np.full(30, 1 / 30), Calibration())
    assert_allclose(found["vacuity"], [0, 0, 1, 1], atol=1e-5)
    assert_allclose(found["dissonance"], [0, 1, 0, 0], atol=1e-5)
    assert_allclose(found["dissonance"], opinions.dissonance(found["belief"]), atol=1e-5)
    assert found["abstain"].numpy().tolist() == [False, True, True, True]


def test_deciding_leaves_the_logits_as_they_were():
    logits = np.float32([[4, 2]])
    decide(scores_of(logits, [1]), np.full(2, 0.5), Calibration(temperature=2.0))
    assert logits.tolist() == [[4, 2]]


def test_a_torn_model_gives_conflict_as_its_reason():
    model = IntentClassifier(Tokenizer.from_texts(TEXTS), ["a", "b", "c"], votes=False)
    model.critic.scores.set_weights([np.zeros(model.critic.scores.kernel.shape), np.array([9, 9, 0])])
    assert model.answer(tf.constant(["play jazz"]))["abstain_reason"][0] == CONFLICTING


def test_a_model_that_outgrows_its_linear_head_keeps_its_network(monkeypatch):
    previous = random_model()
    monkeypatch.setattr("tfdialog.intent.model.MOST_CLASSES", 2)
    model = IntentClassifier(Tokenizer.from_texts(TEXTS), [*LABELS, "new"], units=8, embedding_dim=6)
    warm_start(model, previous)
    assert model.critic.linear_bias is None
    assert_allclose(model.critic.hidden.kernel, previous.critic.hidden.kernel)
    assert_allclose(model.critic.scores.kernel[:, :2], previous.critic.scores.kernel)


def test_labels_may_be_numbers_and_one_class_is_refused():
    tokenizer = Tokenizer.from_texts(TEXTS)
    assert IntentClassifier(tokenizer, [1, 0, None, float("nan"), 1]).labels == ("0", "1")
    with pytest.raises(InputError, match="two labels or more"):
        IntentClassifier(tokenizer, ["spam", "spam", ""])


def test_batches_beyond_those_held_are_read_anew_in_order():
    text, read = np.array([b"%d" % row + b" " * 100_000 for row in range(40)], object), []
    batches = ReadBatches(text, lambda batch: read.append(int(batch[0])) or read[-1])
    assert list(batches) == list(batches) == list(range(40))
    assert read == [*range(40), *range(32, 40)]
