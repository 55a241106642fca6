import io
import json

import huggingface_hub
import keras
import keras_hub
import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from msgspec.structs import replace
from numpy.testing import assert_allclose

import tfdialog
from tests.tiny_encoder import write_tiny_encoder
from tfdialog import InputError
from tfdialog.demo import reachable_encoder
from tfdialog.nn.encoder.files import find_encoder
from tfdialog.nn.encoder.layer import PretrainedEncoder


@pytest.fixture(scope="module")
def preset(tiny_encoder):
    return PretrainedEncoder.from_name(tiny_encoder)


def test_a_vector_does_not_depend_on_its_batch(preset):
    texts = ["hi", "", "play " * 100, "hi", *(f"will it rain {'today ' * n}" for n in range(40))]
    vectors, truncated, _ = (part.numpy() for part in preset.encode(tf.constant(texts)))
    assert_allclose(vectors, [preset.encode(tf.constant([text]))[0][0] for text in texts], atol=1e-5)
    assert_allclose(np.linalg.norm(vectors[:3], axis=1), [1, 0, 1], atol=1e-5)
    assert truncated[:4].tolist() == [False, False, True, False]
    assert preset.encode(tf.constant([], tf.string))[0].shape == (0, 32)


@pytest.mark.parametrize("family", ["BertBackbone", "DistilBertBackbone"])
def test_each_pooling_gives_what_the_backbone_gives_for_a_text_alone(family, preset):
    backbone = getattr(keras_hub.models, family)(20, 2, 2, 8, 16, max_sequence_length=6)
    rng = np.random.default_rng(0)
    backbone.set_weights([rng.normal(0, 0.5, weight.shape) for weight in backbone.weights])
    ids, lengths = rng.integers(20, size=(3, 5), dtype=np.int32), np.array([3, 5, 2], np.int32)
    alone = []
    for row, length in zip(ids, lengths, strict=True):
        own = row[None, :length]
        inputs = {"token_ids": own, "padding_mask": np.ones_like(own), "segment_ids": 0 * own}
        output = backbone({name: inputs[name] for name in backbone.input})
        alone.append((output["sequence_output"] if family == "BertBackbone" else output).numpy()[0])
    for pooling, pieces in {"mean": slice(None), "first": [0], "last": [-1]}.items():
        encoder = PretrainedEncoder(backbone, None, replace(preset.settings, pooling=[pooling], width=8))
        expected = keras.utils.normalize(np.array([vectors[pieces].mean(0) for vectors in alone]))
        assert_allclose(encoder.pool(tf.constant(ids), tf.constant(lengths)), expected, atol=1e-5)


def test_an_encoder_that_cannot_be_had_gets_one_clear_message(tmp_path, monkeypatch, capsys):
    with pytest.raises(InputError, match=r"has no config\.json"):
        find_encoder(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mpnet"}))
    with pytest.raises(InputError, match=r'cannot be used: its config\.json sets model_type to "mpnet"\. '):
        PretrainedEncoder.from_name(tmp_path)
    with pytest.raises(InputError, match=r"There is no encoder \./no/such/folder\. Give minilm"):
        find_encoder("./no/such/folder")

    def unreachable(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "snapshot_download", unreachable)
    with pytest.raises(InputError, match="all-MiniLM-L6-v2 could not be downloaded"):
        find_encoder("minilm")
    assert reachable_encoder() is None
    assert capsys.readouterr().err.count("\n") == 1


def test_a_sentencepiece_encoder_outlives_a_new_seed_a_file_and_an_export(tmp_path):
    proto, texts = io.BytesIO(), ["dov'è il pacco", "أين الطرد", "play some jazz"]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=proto,
        vocab_size=40,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    folder = write_tiny_encoder(tmp_path / "encoder", [])
    (folder / "sentencepiece.bpe.model").write_bytes(proto.getvalue())
    model = tfdialog.IntentClassifier(tfdialog.Tokenizer(["a"]), ["a", "b"], encoder=folder, units=2)
    expected = model.encoder.encode(tf.constant(texts))[0].numpy()
    assert len(np.unique(expected[:, 0])) == 3
    keras.utils.set_random_seed(1)
    assert_allclose(model.encoder.encode(tf.constant(texts))[0], expected, atol=1e-6)
    model.save(tmp_path / "model.keras")
    tfdialog.export(keras.saving.load_model(tmp_path / "model.keras"), tmp_path / "served" / "1")
    found = tfdialog.load(tmp_path / "served").predict(texts, "embed")
    assert_allclose([row["vector"] for row in found], expected, atol=1e-5)
