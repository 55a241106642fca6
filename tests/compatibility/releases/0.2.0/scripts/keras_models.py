"""A program for 0.2.0: it fits, saves and exports a model of its own, and uses the stored ones."""

import keras
import numpy as np

import tfdialog
import tfdialog.models
from tfdialog import opinions, rewards

texts, labels = ["lost my card", "card is gone", "refund please", "money back"] * 16, [*"ccrr"] * 16
tokenizer = tfdialog.Tokenizer.from_texts(texts, max_tokens=8)
assert tokenizer.detokenize(tokenizer(["my card"])).numpy()[0].lower() == b"my card"

keras.utils.set_random_seed(0)
model = tfdialog.IntentClassifier(tokenizer, labels, units=8, embedding_dim=8, answers={"coverage": 0.9})
model.compile(keras.optimizers.Adam(0.05))
history = model.fit(tfdialog.text_dataset(texts, labels, batch_size=16), epochs=4, verbose=0).history
assert history["loss"][-1] < history["loss"][0] and history["accuracy"][-1] > 0.5
held_out = tfdialog.text_dataset(texts, labels, shuffle=False)
assert isinstance(tfdialog.tune_policy(model, held_out, validation=held_out, steps=0), dict)
model.save("own.keras")
tfdialog.export(keras.saving.load_model("own.keras"), "served/own/1")

own = tfdialog.load("served/own")
assert own.description["labels"] == list(model.labels) == ["c", "r"]
assert [answer["label"] for answer in own.predict(["lost my card", "money back"])] == ["c", "r"]
assert own.predict(texts=["my card"], signature="explain")[0]["words"] == ["my", "card"]
try:
    own.predict("one string")
    raise AssertionError("a bare string must be refused")
except tfdialog.InputError as error:
    assert isinstance(error, ValueError)

chat, tagger = (keras.saving.load_model(f"runs/{kind}/model.keras") for kind in ("chat", "tagger"))
assert isinstance(chat, tfdialog.models.HRED) and isinstance(chat.tokenizer, tfdialog.Tokenizer)
assert chat.attributes["act"] == list(tagger.labels) == ["directive", "inform", "question"]
dialog = [{"text": "Do you like tea or rice?", "act": "question"}, {"text": "Try rice!", "act": "directive"}]
batches = tfdialog.dialog_dataset([dialog], context_turns=tagger.context_turns - 1)
tagger.compile()
assert 0 <= tagger.evaluate(batches, return_dict=True, verbose=0)["accuracy"] <= 1

cell = tfdialog.KeepMaskCell(4, return_keep=True)
assert keras.layers.RNN(cell, return_sequences=True)(np.ones((1, 3, 2), "float32")).shape == (1, 3, 5)
opinion = opinions.maximize_vacuity(np.log([0.7, 0.2, 0.1], dtype="float32"))
np.testing.assert_allclose([*opinion.belief, opinion.vacuity], [0.6, 0.1, 0, 0.3], atol=1e-6)
assert rewards.non_repetition(["How are you?"], ["How are you?"]).tolist() == [0]
