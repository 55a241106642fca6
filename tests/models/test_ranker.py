import string

import keras
import numpy as np
import pytest

import tfdialog
from tests.support_log import support_log
from tfdialog.data import open_corpus
from tfdialog.data.preparation.mining import CommonReply
from tfdialog.evaluation.suggestions import first_among_candidates, fit_evidence
from tfdialog.layers.encoder import PretrainedEncoder
from tfdialog.models.approving import approve
from tfdialog.models.ranker_training import train_ranker
from tfdialog.text.turns import exchanges


def test_a_tie_is_a_loss_unless_the_rival_has_the_same_text():
    vectors = np.array([[1.0, 0], [1, 0], [0, 1], [0, 1]])
    assert first_among_candidates(vectors, vectors, ["a", "a", "b", "c"]) == 0.5


def letter_encoder():
    """An untrained BERT that reads letters."""
    keras_hub = pytest.importorskip("keras_hub")
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
    backbone = keras_hub.models.BertBackbone(len(words), 1, 2, 8, 8, max_sequence_length=64)
    pieces = keras_hub.tokenizers.BertTokenizer(words, lowercase=True)
    return PretrainedEncoder(
        backbone, pieces, "mean", 64, {"name": "letters", "revision": "1", "licence": "none"}
    )


def test_an_encoder_reads_each_turn_once_and_travels_with_a_model_of_no_attributes(tmp_path, monkeypatch):
    keras.utils.set_random_seed(0)
    model = tfdialog.HRED(tfdialog.Tokenizer(["hi"]), units=4, embedding_dim=4)
    dialogs, encoder, read = (
        open_corpus(support_log(24), shape="dialogs").splits["train"],
        letter_encoder(),
        [],
    )
    frozen, encode = encoder.get_weights(), encoder.encode
    with monkeypatch.context() as patch:
        patch.setattr(encoder, "encode", lambda text: (read.extend(text.numpy()), encode(text))[1])
        model.ranker = train_ranker(dialogs, "Agent", encoder, 40, 0)
    assert len(read) == len(set(read)) > 24
    assert all(map(np.array_equal, frozen, encoder.get_weights()))

    texts = ["Have a nice day.", "We open at {time}.", "Your balance is {amount}."]
    approve(model, list(map(CommonReply, texts)), list(exchanges(dialogs, 2, "Agent")))
    model.approved.evidence = fit_evidence(model, [dialog.turns[0].text for dialog in dialogs])
    model.save(tmp_path / "chat.keras")
    loaded = keras.saving.load_model(tmp_path / "chat.keras", compile=False)
    assert not any(weight.trainable for weight in loaded.ranker.weights)
    tfdialog.export(loaded, tmp_path / "served/1")
    served = tfdialog.load(tmp_path / "served")
    rows = served.predict(["When do you open?", "What is my balance?", ""], suggest=True)
    assert [row["suggestions"][0] for row in rows[:2]] == texts[1:]
    assert (rows[0]["attributes"], rows[2]["abstain"]) == ([{}] * 3, True)
    assert served.description["encoder"]["name"] == "letters"
