import copy

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfdialog import HRED, InputError, Tokenizer, dialog_dataset
from tfdialog.chat.likelihood import Scorer
from tfdialog.nn.optimizer import AdamWithSparseAdagrad
from tfdialog.nn.warm_start import warm_start

DIALOG = [
    {"text": "Tell me about tea.", "act": "directive", "emotion": "none"},
    {"text": "Why tea?", "act": "question"},
    {"text": "I love tea so much!", "act": "inform", "emotion": "joy"},
    {"text": "I see."},
]
OTHER = ["", "Shall we enjoy some rain together? That is music. " * 2, "Why?", "a", "b", "c"]


def batch_of(*dialogs):
    return next(iter(dialog_dataset(dialogs, shuffle=False)))


def untrained(**settings):
    keras.utils.set_random_seed(0)
    tokenizer = Tokenizer.from_texts(turn["text"] for turn in DIALOG)
    attributes = {"act": ["directive", "inform", "question"], "emotion": ["joy", "none"]}
    sizes = {"units": 8, "embedding_dim": 6, "mlp_units": 5, "attribute_dim": 3, "cutoffs": (6, 9)}
    return HRED(tokenizer, attributes, dropout=0.0, condition_dropout=0.0, **sizes, **settings)


def loss_and_gradients(model, training=True):
    with tf.GradientTape() as tape:
        loss = model.measure(batch_of(DIALOG, OTHER), training)["loss"].total
    gradients = tape.gradient(loss, [w.value for w in model.trainable_weights], unconnected_gradients="zero")
    return float(loss), np.concatenate([np.ravel(tf.convert_to_tensor(g)) for g in gradients])


def test_the_packed_path_equals_stock_keras_grus_on_padded_batches():
    model = untrained(layers=2)
    packed = loss_and_gradients(model)
    model.padded = True  # as beside a GPU
    padded = loss_and_gradients(model)
    assert packed[0] == pytest.approx(padded[0], 1e-5)
    np.testing.assert_allclose(packed[1], padded[1], atol=1e-3, rtol=1e-3)


def test_bfloat16_gradients_are_close_to_the_exact_ones():
    exact, rounded = (loss_and_gradients(untrained(precision=name))[1] for name in ("float32", "bfloat16"))
    assert 0 < np.linalg.norm(exact - rounded) < 0.02 * np.linalg.norm(exact)


@pytest.mark.parametrize("padded", [False, True])
def test_weight_dropout_acts_in_training_only(padded):
    plain, dropped = untrained(), untrained(weight_dropout=0.5)
    dropped.set_weights(plain.get_weights())
    dropped.padded = padded
    expected = float(plain.measure(batch_of(DIALOG), False)["loss"].total)
    assert float(dropped.measure(batch_of(DIALOG), False)["loss"].total) == pytest.approx(expected, 1e-5)
    assert float(dropped.measure(batch_of(DIALOG), True)["loss"].total) != pytest.approx(expected, 1e-4)


def test_padding_and_neighbours_change_no_output():
    model = untrained()
    alone, together = model(batch_of(DIALOG)), model(batch_of(OTHER, DIALOG))
    np.testing.assert_allclose(together[1], [*alone[0], 0, 0], atol=1e-4)


def test_a_turn_is_predicted_from_earlier_turns_alone():
    model, changed = untrained(), copy.deepcopy(DIALOG)
    changed[2] = {"text": "Tell me why.", "act": "directive", "emotion": "none"}

    def seen(dialog):
        encoded, labels, _ = model.encode_batch(batch_of(dialog), training=False)
        logits = model.policy.run(encoded.context, labels, encoded.windows)
        return np.hstack([encoded.context, *logits]), model(batch_of(dialog))[0].numpy()

    (state, log_prob), (other_state, other_log_prob) = seen(DIALOG), seen(changed)
    np.testing.assert_allclose(state[:3], other_state[:3], atol=1e-6)
    np.testing.assert_allclose(log_prob[:2], other_log_prob[:2], atol=1e-5)
    assert not np.allclose(state[3], other_state[3], atol=1e-3)


def test_the_training_loss_equals_decoding_word_by_word():
    model = untrained(layers=2)
    encoded = model.reader.encode_contexts(tf.constant(["Tell me about tea.\nWhy tea?"]))
    step, states = model.decoder.start(model.language.condition(encoded.context, tf.constant([[1, 0]])))
    total, last = 0.0, 2
    for word in model.reply_ids(tf.constant([DIALOG[2]["text"]])).values.numpy():
        features, states = step([0], model.words.embed([last]), states)
        total, last = total + float(model.words.log_prob(features, tf.constant([word]))[0]), word
    assert total == pytest.approx(float(model(batch_of(DIALOG))[0, 2]), 1e-5)


def test_no_batch_shape_traces_the_step_again():
    traced = []

    class Counting(HRED):
        def measure(self, batch, training):
            traced.append(training)
            return super().measure(batch, training)

    model = Counting(Tokenizer(["a"]), units=4, embedding_dim=4)
    model.compile()
    model.fit(dialog_dataset([["a " * n] * n for n in range(1, 8)], batch_size=2), verbose=0)
    assert traced == [True]


def test_a_saved_model_holds_its_words_labels_and_optimizer(chat_file, dialogs):
    model = keras.saving.load_model(chat_file)
    assert model.attributes == {"act": ["directive", "inform", "question"], "emotion": ["joy", "none"]}
    assert int(model.optimizer.iterations) == 250
    assert float(model(batch_of(dialogs[0]))[0, 1]) > -0.5


def test_a_grown_model_keeps_what_it_knew(chat_model):
    config = chat_model.get_config()
    for name in ("tokenizer", "speaker", "meanings", "ranker", "approved"):
        del config[name]
    config["attributes"] = {
        "act": [*chat_model.attributes["act"], "promise"],
        "emotion": ["joy", "none", "woe"],
    }
    grown = HRED(Tokenizer([*chat_model.tokenizer.vocabulary, "biscuits"]), **config)
    warm_start(grown, chat_model)
    contexts = ["Tell me about tea.", "Why rain?"]
    before, after = (model.reader.encode_contexts(tf.constant(contexts)) for model in (chat_model, grown))
    for old, new in zip(before.tag_logits, after.tag_logits, strict=True):
        np.testing.assert_allclose(old, new[:, :-1], atol=1e-5)
    np.testing.assert_allclose(chat_model(batch_of(DIALOG[:1])), grown(batch_of(DIALOG[:1])), atol=0.3)
    values = tf.constant([[2, 1], [-1, 0]])
    np.testing.assert_allclose(chat_model.attribute_vectors(values), grown.attribute_vectors(values))


def test_summing_attributes_out_is_exact_or_a_lower_bound():
    scorer, replies = Scorer(untrained()), ["Why tea?", "I see."]
    contexts = scorer.encode(["Tell me about tea.", ""])
    terms = [
        contexts.policy[0][:, a]
        + contexts.policy[1][:, e]
        + scorer.conditional(contexts, [[a, e]] * 2, replies)
        for a in range(3)
        for e in range(2)
    ]
    exact = np.logaddexp.reduce(terms)
    np.testing.assert_allclose(scorer.marginal(contexts, replies, 6), exact, 1e-5)
    assert (scorer.marginal(contexts, replies, 2) < exact).all()


def test_a_model_that_reads_no_context_still_tags_replies():
    model = untrained(context_turns=0)
    model.tagger.logits.bias.assign([0, 0, 50, 0, 50])
    assert Scorer(model).tags(["Why tea?"]).tolist() == [[2, 1]]


def test_the_optimizer_is_keras_adam_on_dense_weights():
    results = []
    for optimizer in (
        AdamWithSparseAdagrad(0.1, global_clipnorm=1.0),
        keras.optimizers.Adam(0.1, global_clipnorm=1.0),
    ):
        weight = keras.Variable([1.0, -2.0, 3.0])
        for _ in range(5):
            optimizer.apply([2 * weight.value], [weight])
        results.append(weight.numpy())
    np.testing.assert_allclose(*results, 1e-5)


@pytest.mark.parametrize("attributes", [{"a=b": ["x"]}, {"a": []}, {"a": ["x;y"]}])
def test_attributes_that_a_request_could_not_spell_are_refused(attributes):
    with pytest.raises(InputError):
        HRED(Tokenizer(["a"]), attributes)


@pytest.mark.parametrize("combination", [("x",), ("x", "x"), ("x", "y", "y")])
def test_a_combination_must_have_one_value_of_each_attribute(combination):
    with pytest.raises(InputError, match="not one value of each"):
        HRED(Tokenizer(["a"]), {"a": ["x"], "b": ["y"]}, combinations=[combination])


def test_vectors_give_known_words_their_directions_at_the_scale_of_the_others(tmp_path):
    (tmp_path / "vectors.txt").write_text("Tea 9 0\ncoffee 3 0\nrain -1 0\nsnow -2 0\nother 0 1\n")
    tokenizer = Tokenizer(["tea", "coffee", "rain", "snow", "jazz"])
    table = HRED(tokenizer, vectors=tmp_path / "vectors.txt", embedding_dim=64).words.vectors.numpy()
    np.testing.assert_allclose(table[3:7, :2], np.outer([1, 1, -1, -1], [2**0.5 / 8, 0]), rtol=0.15)


def test_predict_gives_a_row_for_each_dialog_however_long():
    model, long = untrained(), ["Why tea?"] * 20
    found = model.predict([DIALOG, long], batch_size=1, verbose=0)
    assert found.shape == (2, 20) and (found[1] < 0).all()
    np.testing.assert_allclose(found[0, :5], [*model(batch_of(DIALOG))[0], 0], atol=1e-4)
