"""The tagger, from `fit` to its export, on dialogs in which "yes" means two things."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfdialog import InputError, Tagger, Tokenizer, dialog_dataset, export, load

LABELS = ["answer", "backchannel", "question", "statement"]
QUESTIONS = ["are you well?", "do you like tea?", "is it late?"]
STATEMENTS = ["we like tea.", "it was late.", "they were well."]
TOKENIZER = Tokenizer.from_texts([*QUESTIONS, *STATEMENTS, "yes"], max_tokens=8)


def planted(count, pairs=3, seed=0):
    """After a question "yes" is an answer, and after a statement a backchannel."""
    chance = random.Random(seed)
    kinds = [(QUESTIONS, "question", "answer"), (STATEMENTS, "statement", "backchannel")]
    return [
        [
            turn
            for texts, act, response in chance.choices(kinds, k=pairs)
            for turn in ({"text": chance.choice(texts), "act": act}, {"text": "yes", "act": response})
        ]
        for _ in range(count)
    ]


def tagger(form="both"):
    keras.utils.set_random_seed(0)
    return Tagger(TOKENIZER, LABELS, attribute="act", form=form, units=16, embedding_dim=8, history_units=8)


def trained(form):
    model = tagger(form)
    model.compile(keras.optimizers.Adam(0.03))
    model.fit(dialog_dataset(planted(160)), epochs=6, verbose=0)
    return model


def tag(model, dialogs):
    return model(next(iter(dialog_dataset(dialogs, shuffle=False)))).numpy()


@pytest.fixture(scope="module")
def both():
    return trained("both")


@pytest.fixture(scope="module")
def exported(both, tmp_path_factory):
    path = tmp_path_factory.mktemp("tagger") / "1"
    export(both, path)
    return load(path)


def test_text_and_history_together_settle_every_turn(both):
    scores = both.evaluate(dialog_dataset(planted(40, seed=1)), verbose=0, return_dict=True)
    assert scores["accuracy"] == scores["true_history_accuracy"] == 1


def test_the_text_form_reads_no_other_turn():
    found = tag(tagger("text"), [["is it late?", "yes"], ["it was late.", "yes"]])
    np.testing.assert_allclose(found[0, 1], found[1, 1], atol=1e-6)
    assert np.abs(found[0, 0] - found[1, 0]).max() > 1e-3


def test_the_history_form_needs_the_true_labels():
    scores = trained("history").evaluate(dialog_dataset(planted(100, seed=1)), verbose=0, return_dict=True)
    assert scores["true_history_accuracy"] == pytest.approx(0.75, abs=0.07)  # every "yes", half of the rest
    assert scores["accuracy"] < 0.6


def test_an_answer_reads_no_label_no_later_turn_and_no_other_dialog(both):
    (dialog,) = planted(1)
    alone = tag(both, [dialog])[0]
    mislabelled = [{**turn, "act": "question"} for turn in dialog[:4]]
    beside = tag(both, [planted(1, pairs=5, seed=2)[0], mislabelled])[1]
    np.testing.assert_allclose(beside[:4], alone[:4], atol=1e-5)
    assert not beside[4:].any()


def test_true_history_holds_neither_a_turns_own_label_nor_later_ones(both):
    def true_history(acts):
        dialog = [{"text": "yes", "act": act} for act in acts]
        return both.batch_logits(next(iter(dialog_dataset([dialog])))).true_history.numpy()

    first, second = (
        true_history(["answer", "question", "answer"]),
        true_history(["answer", "statement", "question"]),
    )
    np.testing.assert_allclose(first[:2], second[:2], atol=1e-6)
    assert [LABELS[logits[2].argmax()] for logits in (first, second)] == ["answer", "backchannel"]


def test_unlabelled_and_wordless_turns_train():
    model = tagger()
    batch = next(iter(dialog_dataset([["is it late?", {"text": "", "act": "answer"}, " "]])))
    with tf.GradientTape() as tape:
        loss = model.measure(batch, training=True)["loss"]
    assert loss.count == 1
    assert np.isfinite(tf.linalg.global_norm(tape.gradient(loss.total, model.trainable_weights)))


def test_punctuation_dropout_takes_only_punctuation():
    model = Tagger(Tokenizer(TOKENIZER.vocabulary), LABELS, punctuation_dropout=1, word_dropout=0)
    texts = ["is it late?", "."], ["is it late", ""]
    ids, bare = (model.tokenizer.ids(model.tokenizer.split(rows).tokens) for rows in texts)
    assert model._with_noise(ids).to_list() == bare.to_list()


def test_the_padded_path_for_gpus_gives_the_same():
    model, dialogs = tagger(), planted(3)
    model.padded = False
    packed = tag(model, dialogs)
    model.padded = True
    np.testing.assert_allclose(tag(model, dialogs), packed, atol=1e-5)


def test_it_saves_and_loads(both, tmp_path):
    both.save(tmp_path / "tagger.keras")
    loaded = keras.saving.load_model(tmp_path / "tagger.keras")
    assert (list(loaded.labels), loaded.attribute, loaded.settings) == (LABELS, "act", both.settings)
    np.testing.assert_array_equal(tag(loaded, planted(2)), tag(both, planted(2)))


def test_the_export_tags_a_short_context_as_the_model_tags_the_whole_dialog(both, exported):
    # Turns that the model is unsure of, so that a look too far back would show.
    texts = ["yes", "you", "yes", "yes", "is it late?", "yes", "tea", "yes", "yes", "yes", "it", "yes"]
    back = exported.description["limits"]["context_turns"]
    answers = exported.predict(["\n".join(texts[:end][-back:]) for end in range(1, len(texts) + 1)])
    found = [[answer["probabilities"][label] for label in LABELS] for answer in answers]
    np.testing.assert_allclose(found, tag(both, [texts])[0], atol=1e-5)
    assert answers[5]["label"] == "answer"
    assert answers[5]["confidence"] == max(found[5])


def test_classify_and_predict_in_memory_equal_the_export(both, exported):
    contexts = [["is it late?", "yes"], "it was late.\nyes", ""]
    expected = exported.predict(["is it late?\nyes", *contexts[1:]])
    assert [(row["label"], row["error"]) for row in both.classify(contexts)] == [
        (row["label"], row["error"]) for row in expected
    ]
    probabilities = [list(row["probabilities"].values()) for row in expected]
    np.testing.assert_allclose(both.predict(contexts, verbose=0), probabilities, atol=1e-5)


def test_each_row_is_answered_by_itself(exported):
    rows = ["", "it was late.\r\n\r\nyes\r\n", " \n ", "👍", "late " * 9, "is it late?\nyes"]
    answers = exported.predict(rows)
    assert [answer["label"] for answer in answers[:3]] == ["", "backchannel", ""]
    assert [bool(answer["error"]) for answer in answers] == [True, False, True, False, False, False]
    assert [answer["truncated"] for answer in answers] == [False, False, False, False, True, False]
    for row, answer in zip(rows, answers, strict=True):
        assert exported.predict([row])[0]["probabilities"] == pytest.approx(answer["probabilities"], abs=1e-5)


@pytest.mark.parametrize("labels", [["one"], ["one", "one"], ["one", ""], "act"])
def test_labels_that_leave_no_choice_are_refused(labels):
    with pytest.raises(InputError, match="two labels or more"):
        Tagger(TOKENIZER, labels)


def test_a_missing_attribute_is_named():
    with pytest.raises(InputError, match=r"'label'.*act"):
        Tagger(TOKENIZER, LABELS).measure(next(iter(dialog_dataset(planted(1)))), training=True)
