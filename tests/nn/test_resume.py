"""Training that is stopped within an epoch resumes to the very weights of an unbroken run."""

import keras
import numpy as np
import pytest

from tfdialog import HRED, IntentClassifier, Tokenizer, dialog_dataset, text_dataset
from tfdialog.intent.labels import labelled_texts
from tfdialog.nn.fitting import fit
from tfdialog.settings.base import FitSettings

TEXTS = [f"{a} {b} {c}" for a in ("tea", "rain") for b in ("now", "again", "here") for c in ("?", "please")]
LABELS = [text.split()[0] for text in TEXTS]
TURNS = [{"text": text, "topic": label} for text, label in zip(TEXTS, LABELS, strict=True)]
SETTINGS = FitSettings(epochs=3, learning_rate=0.05, decay=0.5)


def chat():
    sizes = {"units": 4, "embedding_dim": 4, "mlp_units": 4, "weight_dropout": 0.3, "condition_dropout": 0.3}
    model = HRED(Tokenizer.from_texts(TEXTS), {"topic": ["rain", "tea"]}, **sizes)
    return model, lambda: dialog_dataset([TURNS[i : i + 2] for i in range(0, 12, 2)], batch_size=2)


def intent():
    model = IntentClassifier(Tokenizer.from_texts(TEXTS), LABELS, units=4, embedding_dim=4, dropout=0.3)
    model.adapt(labelled_texts(text_dataset(TEXTS, LABELS), model.labels))  # as the pipeline does
    return model, lambda: text_dataset(TEXTS, LABELS, batch_size=4)


@pytest.mark.parametrize("build", [chat, intent])
def test_a_real_model_resumes_bit_for_bit(build, tmp_path, monkeypatch):
    monkeypatch.setattr("tfdialog.nn.fitting.CHECKPOINT_SECONDS", 0)

    def start():
        keras.utils.set_random_seed(0)
        model, batches = build()
        model.compile()
        model.optimizer.build(model.trainable_weights)
        return model, batches, [*model.variables, *model.optimizer.variables]

    def train(name, last_step=None):
        def interrupt(batch, logs):
            steps.append(int(model.optimizer.iterations))
            if steps[-1] == last_step:
                raise KeyboardInterrupt

        steps, validation = [], batches().take(1).cache()
        callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)]
        fit(model, tmp_path / f"{name}.npz", batches, validation, SETTINGS, callbacks, is_chief=True)
        return steps, [variable.numpy() for variable in variables]

    model, batches, variables = start()
    initial = [variable.numpy() for variable in variables]
    with pytest.raises(KeyboardInterrupt):
        train("broken", last_step=4)
    for variable, value in zip(variables, initial, strict=True):  # a new model would be traced again
        variable.assign(value)
    steps, whole = train("whole")

    model, batches, variables = start()
    later_steps, resumed = train("broken")
    assert later_steps == steps[4:] == [5, 6, 7, 8, 9]
    np.testing.assert_equal(resumed, whole)
