"""`--encoder` for chat models and taggers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfdialog
from tests.nn.gpu_kernels import loop_nodes, without_gpu_kernel
from tests.nn.test_export import ALLOWED_OPS, meta_graph
from tests.tiny_encoder import write_tiny_encoder
from tfdialog import HRED, InputError, Tagger, Tokenizer, dialog_dataset
from tfdialog.data.records import Dialog, Turn
from tfdialog.nn.encoder import turn_vectors
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.encoder.turn_vectors import TurnVectors
from tfdialog.nn.warm_start import starting_encoder
from tfdialog.pipeline.kind import Data, Training, load_steps
from tfdialog.pipeline.training import configure
from tfdialog.runs.recipe import TrainStep

# Each asked word is too rare for the model's own vocabulary, so only the encoder tells the topics apart.
ANSWERS = {"rain": "Take a coat.", "jazz": "Turn it up."}
DIALOGS = [
    [{"text": asked, "speaker": "user", "topic": asked}, {"text": answer, "speaker": "bot", "topic": asked}]
    for asked, answer in ANSWERS.items()
]


@pytest.fixture(scope="module")
def encoder(tiny_encoder):
    return PretrainedEncoder.from_name(tiny_encoder)


def served_graph(folder):
    """The export's functions, once it is known to keep TF Serving's rules."""
    functions = meta_graph(folder).graph_def.library.function
    assert {node.op for function in functions for node in function.node_def} - ALLOWED_OPS == set()
    assert not tf.test.is_built_with_cuda() or without_gpu_kernel(loop_nodes(folder)) == set()
    return functions


def test_a_graph_encodes_each_distinct_turn_once_until_the_cache_is_full(encoder, monkeypatch):
    texts = ["hi there", "play a song", "hi there", "", "next song"]
    expected, encode, count = encoder.encode(tf.constant(texts))[0].numpy(), encoder.encode, tf.Variable(0)
    monkeypatch.setattr(encoder, "encode", lambda text: (count.assign_add(tf.size(text)), encode(text))[1])
    monkeypatch.setattr(turn_vectors, "_MOST_CACHED_BYTES", 3 * 4 * encoder.width)
    turn_vectors._cache_of.cache_clear()
    TurnVectors(encoder).prepare(texts[:1])
    read = tf.function(TurnVectors(encoder).__call__, input_signature=[tf.TensorSpec([None], tf.string)])
    for rows, encoded in ((4, 3), (4, 3), (0, 3), (5, 4), (5, 5)):
        assert_allclose(read(tf.constant(texts[:rows], tf.string)), expected[:rows], atol=1e-5)
        assert count.numpy() == encoded


def test_an_encoder_with_other_weights_has_another_cache(encoder):
    text, weights = tf.constant(["good morning"]), encoder.get_weights()
    before = TurnVectors(encoder)(text)
    encoder.set_weights(list(map(np.abs, weights)))
    after = TurnVectors(encoder)(text)
    encoder.set_weights(weights)
    assert not np.allclose(before, after, atol=0.01)


def test_a_chat_run_writes_and_suggests_from_one_copy_of_the_encoder(tiny_encoder, encoder, tmp_path):
    settings = {f"model.{name}": 16 for name in ("units", "embedding_dim", "mlp_units")}
    settings |= {"fit.epochs": 8, "fit.learning_rate": 0.05, "fit.batch_size": 4, "text.min_count": 13}
    settings |= {"rl.steps": 0, "answers.forced_replies": 0, "data.test_fraction": 0, "data.attributes": []}
    dialogs = [[*dialog, {"text": "Take a coat. Turn it up.", "speaker": "user"}] for dialog in DIALOGS]
    asked = {"encoder": tiny_encoder, "reply_as": "bot", "replies": "mined", "validation": DIALOGS * 2}
    run = tfdialog.train("chat", dialogs * 12, tmp_path, set=settings, **asked)
    model = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    assert not set(ANSWERS) & set(model.tokenizer.vocabulary)
    assert all(map(np.array_equal, model.pretrained.get_weights(), encoder.get_weights()))

    answers = run.predict(list(ANSWERS))
    assert [row["reply"] for row in answers] == list(ANSWERS.values())
    assert [row["suggestions"][0] for row in run.predict(list(ANSWERS), suggest=True)] == [*ANSWERS.values()]
    assert run.description["encoder"]["name"] == run.report["training"]["encoder"] == "tiny"

    table = list(encoder.backbone.token_embedding.embeddings.shape)
    stored = tf.train.list_variables(str(tmp_path / "serving/1/variables/variables"))
    assert [shape for _, shape in stored].count(table) == 1
    calls = [
        sum("__encode_" in node.attr["f"].func.name for node in function.node_def if "f" in node.attr)
        for function in served_graph(tmp_path / "serving/1")
    ]
    assert max(calls) == 1


def test_a_tagger_learns_from_the_encoder_and_answers_alike_when_served(encoder, tmp_path):
    keras.utils.set_random_seed(0)
    model = Tagger(Tokenizer(["a"]), list(ANSWERS), attribute="topic", encoder=encoder, form="text", units=8)
    model.compile(keras.optimizers.Adam(0.05))
    model.fit(dialog_dataset([dialog[:1] for dialog in DIALOGS] * 30, batch_size=2), verbose=0)
    model.save(tmp_path / "tagger.keras")
    tfdialog.export(keras.saving.load_model(tmp_path / "tagger.keras", compile=False), tmp_path / "served/1")
    served = tfdialog.load(tmp_path / "served").predict(list(ANSWERS))
    assert [row["label"] for row in served] == list(ANSWERS)
    for own, row in zip(model.classify(list(ANSWERS)), served, strict=True):
        assert own["confidence"] == pytest.approx(row["confidence"], abs=1e-5) and own["confidence"] > 0.7
    served_graph(tmp_path / "served/1")


@pytest.mark.parametrize("kind", ["chat", "tagger"])
def test_further_training_can_add_an_encoder_and_then_keeps_it(kind, encoder, tmp_path):
    def built(previous=None, given=None):
        training = Training(
            lambda build, *_: build(), None, previous, given or starting_encoder("", previous)
        )
        return load_steps(configure(TrainStep(kind, ""))[0]).train(data, training)[0]

    dialogs = [Dialog(tuple(Turn(t["text"], {"topic": t["topic"]}) for t in turns)) for turns in DIALOGS]
    data, batch = Data({"train": dialogs}, {"topic": sorted(ANSWERS)}), next(iter(dialog_dataset(dialogs)))
    plain = built()
    added = built(plain, encoder)
    assert_allclose(added(batch), plain(batch), atol=1e-5)

    projection = (added.encoder if isinstance(added, HRED) else added).from_pretrained.kernel
    projection.assign(keras.random.normal(projection.shape))
    assert not np.allclose(added(batch), plain(batch), atol=1e-3)
    assert_allclose(built(added)(batch), added(batch), atol=1e-5)

    with pytest.raises(InputError, match="another encoder, tiny"):
        starting_encoder(str(write_tiny_encoder(tmp_path / "other", ["tea"])), added)
