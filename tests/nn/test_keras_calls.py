"""Keras's own arguments work on each model as they do in Keras, or are refused by name."""

import keras
import numpy as np
import pandas as pd
import pytest

from tfdialog import HRED, InputError, IntentClassifier, Tagger, Tokenizer, dialog_dataset, text_dataset

TEXTS = ["tea please", "rain today", "more tea", "rain again", "tea now", "snow"]
LABELS = ["drink", "weather", "drink", "weather", "drink", "drink"]
DIALOGS = [[{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]]
SMALL = {"units": 4, "embedding_dim": 4, "dropout": 0.0}
KINDS = ["chat", "intent", "tagger"]


def build(kind):
    """An untrained model without dropout, and a dataset of one batch."""
    keras.utils.set_random_seed(0)
    tokenizer = Tokenizer.from_texts(TEXTS)
    if kind == "intent":
        model = IntentClassifier(tokenizer, LABELS, word_dropout=0.0, balance=0.0, **SMALL)
        return model, text_dataset(TEXTS, LABELS, shuffle=False)
    if kind == "chat":
        return HRED(tokenizer, condition_dropout=0.0, cutoffs=(6,), **SMALL), dialog_dataset(DIALOGS)
    model = Tagger(tokenizer, ["drink", "weather"], form="text", word_dropout=0.0, **SMALL)
    return model, dialog_dataset(DIALOGS)


def weights_after(kind, optimizer, **arguments):
    model, dataset = build(kind)
    model.compile(optimizer, **arguments)
    model.fit(dataset, verbose=0)
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def test_a_loss_scale_optimizer_makes_the_step_of_its_inner_one():
    plain = weights_after("tagger", keras.optimizers.SGD(1.0), run_eagerly=True)
    scaled = weights_after("tagger", keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1.0)))
    np.testing.assert_allclose(scaled, plain, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_compiled_metrics_see_the_targets_and_their_probabilities(kind):
    model, dataset = build(kind)
    metrics = [keras.metrics.SparseCategoricalCrossentropy("sparse"), "categorical_crossentropy"]
    model.compile(metrics=[*metrics, "accuracy", "acc"], run_eagerly=True)
    found = model.evaluate(dataset, return_dict=True, verbose=0)
    expected = found["loss"]
    if kind == "intent":  # its validation loss is taken at the best temperature
        truth = [model.labels.index(label) for label in LABELS]
        expected = -np.log(model(TEXTS).numpy()[range(len(truth)), truth]).mean()
    assert [found["sparse"], found["categorical_crossentropy"]] == pytest.approx([expected] * 2, rel=1e-4)
    targets, probabilities = model.targets_and_probabilities(next(iter(dataset)))
    accuracy = np.mean(np.argmax(probabilities, 1) == targets.numpy())
    assert accuracy > 0 and [found["accuracy"], found["acc"]] == pytest.approx([accuracy] * 2)


def test_compiled_metrics_are_reported_by_fit_and_survive_saving(tmp_path):
    model, dataset = build("tagger")
    model.compile(metrics=[keras.metrics.F1Score("macro"), "accuracy"], weighted_metrics=["accuracy"])
    names = {"loss", "accuracy", "true_history_accuracy", "f1_score", "weighted_accuracy"}
    logs = model.fit(dataset, class_weight={"weather": 0.0}, verbose=0).history
    assert set(logs) == names and logs["weighted_accuracy"] != logs["accuracy"]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert {metric.name for metric in loaded.metrics} == names


@pytest.mark.parametrize("kind", ["intent", "tagger"])
def test_class_weight_scales_each_examples_training_loss(kind):
    def loss(class_weight):
        return model.fit(dataset, class_weight=class_weight, verbose=0).history["loss"][0]

    model, dataset = build(kind)
    model.compile(keras.optimizers.SGD(0.0), run_eagerly=True)
    drink, weather = loss({"weather": 0}), loss({0: 0})
    assert loss(None) == pytest.approx(drink + weather, rel=1e-5)
    assert loss({"drink": 3}) == pytest.approx(3 * drink + weather, rel=1e-5)
    with pytest.raises(InputError, match="`class_weight` names 'food'"):
        loss({"food": 2})


def test_what_cannot_apply_is_named():
    model, dataset = build("chat")
    for name, value in {"loss": "mse", "loss_weights": [1.0], "jit_compile": True}.items():
        with pytest.warns(UserWarning, match=f"`{name}` is ignored"):
            model.compile(**{name: value})
    with pytest.raises(InputError, match="`class_weight` needs a classifier"):
        model.fit(dataset, class_weight={0: 2.0})


@pytest.mark.parametrize("kind", KINDS)
def test_under_a_mixed_precision_policy_a_model_says_that_it_stays_float32(kind, request):
    model, dataset = build(kind)
    expected = model.measure(next(iter(dataset)), training=True)["loss"].total
    request.addfinalizer(lambda: keras.mixed_precision.set_global_policy("float32"))
    keras.mixed_precision.set_global_policy("mixed_float16")
    with pytest.warns(UserWarning, match="mixed_float16.*float32"):
        model, dataset = build(kind)
    model.compile(run_eagerly=True)
    assert model.measure(next(iter(dataset)), training=True)["loss"].total == expected
    assert np.isfinite(model.fit(dataset, verbose=0).history["loss"]).all()


def test_predict_takes_a_list_or_a_column():
    model, _ = build("intent")
    for texts in (TEXTS, pd.Series(TEXTS, index=range(9, 3, -1)), np.array(TEXTS)):
        np.testing.assert_allclose(model.predict(texts, batch_size=4, verbose=0), model(TEXTS), atol=1e-6)
    with pytest.raises(InputError, match="one column of a table"):
        model.predict(pd.DataFrame({"text": TEXTS}))
