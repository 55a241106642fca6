"""What an encoder's files say about its vectors is honoured, or the encoder is refused."""

import hashlib

import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from msgspec.structs import replace
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

import tfdialog
from tests.tiny_encoder import LETTERS, MARKS, WIDTH, write_json, write_transformer
from tfdialog import InputError
from tfdialog.intent.encoder_training import _epoch
from tfdialog.nn.encoder.files import EncoderSource, find_encoder
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.encoder.turn_vectors import TurnVectors
from tfdialog.runs.migrate import is_same_revision

TEXTS = ["a b c", "d"]


def gelu(x):
    return x * scipy.special.ndtr(x)


def piece_vectors(weights, text, activation=gelu, epsilon=1e-12, first_position=0):
    """BERT's equations, for one layer with one head and a text of single letters."""

    def dense(x, name):
        return x @ weights[f"encoder.layer.0.{name}.weight"].T + weights[f"encoder.layer.0.{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + epsilon)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    ids = [[*MARKS, *LETTERS].index(piece) for piece in ["[CLS]", *text.split(), "[SEP]"]]
    word, position, segment = (
        weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
    )
    x = norm(word[ids] + position[first_position:][: len(ids)] + segment[0], "embeddings")
    query, key, value = (dense(x, f"attention.self.{name}") for name in ("query", "key", "value"))
    attended = scipy.special.softmax(query @ key.T / WIDTH**0.5, 1) @ value
    x = norm(x + dense(attended, "attention.output.dense"), "encoder.layer.0.attention.output")
    return norm(
        x + dense(activation(dense(x, "intermediate.dense")), "output.dense"), "encoder.layer.0.output"
    )


def unit(vector):
    return vector / np.linalg.norm(vector)


def assert_vectors(encoder, expected, texts=TEXTS):
    assert_allclose(
        encoder.encode(tf.constant(texts))[0], [unit(expected(text)) for text in TEXTS], atol=1e-5
    )


def modules(*kinds):
    listed = [{"path": f"{n}_{kind}", "type": f"sentence_transformers.models.{kind}"} for n, kind in kinds]
    return [{"path": "", "type": "sentence_transformers.base.modules.transformer.Transformer"}, *listed]


@pytest.mark.parametrize(
    ("family", "prefix", "config", "equations"),
    [
        ("bert", "bert.", {"hidden_act": "gelu"}, {}),
        ("distilbert", "", {"activation": "relu"}, {"activation": lambda x: np.maximum(x, 0)}),
        ("roberta", "", {"layer_norm_eps": 0.1}, {"epsilon": 0.1, "first_position": 2}),
        ("bert", "", {"hidden_act": "silu"}, {"activation": lambda x: x * scipy.special.expit(x)}),
    ],
)
def test_each_family_follows_its_config_without_a_pooler(tmp_path, family, prefix, config, equations):
    weights = write_transformer(tmp_path, family, prefix=prefix)
    write_json(tmp_path, {"config.json": config})
    encoder = PretrainedEncoder.from_name(tmp_path)
    assert_vectors(encoder, lambda text: piece_vectors(weights, text, **equations).mean(0))


@pytest.mark.parametrize(
    ("config", "pooled"),
    [
        ({"pooling_mode": "cls"}, lambda x: x[0]),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
            lambda x: np.r_[x.max(0), x.mean(0)],
        ),
        (
            {"pooling_mode": ["lasttoken", "weightedmean", "mean_sqrt_len_tokens"]},
            lambda x: np.r_[x[-1], np.average(x, 0, range(1, len(x) + 1)), x.sum(0) / len(x) ** 0.5],
        ),
    ],
)
def test_the_pooling_is_read_from_the_folder_that_the_modules_name(tmp_path, config, pooled):
    weights = write_transformer(tmp_path)
    write_json(tmp_path, {"modules.json": modules(("my", "Pooling")), "my_Pooling/config.json": config})
    assert_vectors(PretrainedEncoder.from_name(tmp_path), lambda text: pooled(piece_vectors(weights, text)))


def test_dense_modules_a_prompt_and_lower_case_are_honoured_and_saved(tmp_path):
    weights = write_transformer(folder := tmp_path / "encoder")
    write_json(
        folder,
        {
            "modules.json": modules((1, "Pooling"), (2, "Normalize"), (3, "Dense")),
            "1_Pooling/config.json": {"pooling_mode": "mean", "include_prompt": False},
            "3_Dense/config.json": {"out_features": 8, "activation_function": "torch.nn.Tanh"},
            "config_sentence_transformers.json": {
                "prompts": {"query": "q r ", "passage": "p "},
                "default_prompt_name": "query",
                "truncate_dim": 6,
            },
            "sentence_bert_config.json": {"do_lower_case": True},
            "tokenizer_config.json": {"do_lower_case": False, "model_max_length": 9},
        },
    )
    kernel, bias = np.cos(np.arange(8 * WIDTH, dtype="f4")).reshape(8, -1), np.linspace(-1, 1, 8, dtype="f4")
    save_file({"linear.weight": kernel, "linear.bias": bias}, folder / "3_Dense/model.safetensors")

    def expected(text):
        return np.tanh(kernel @ unit(piece_vectors(weights, "q r " + text)[3:].mean(0)) + bias)[:6]

    model = tfdialog.IntentClassifier(tfdialog.Tokenizer(["a"]), ["a", "b"], encoder=folder, units=2)
    model.save(tmp_path / "model.keras")
    encoder = keras.saving.load_model(tmp_path / "model.keras").encoder
    assert_vectors(encoder, expected, [text.upper() for text in TEXTS])
    vectors, truncated, piece_bytes = encoder.encode(tf.constant([" ", "a b c d e", "a b c d e f"]))
    assert not vectors[0].numpy().any()
    assert (truncated.numpy().tolist(), piece_bytes[1]) == ([False, False, True], 1)


def test_tuning_drops_no_piece_of_the_prompt():
    batches = _epoch([np.arange(6)] * 50, 2, np.random.default_rng(0))
    rows = [row.tolist() for _, ids in batches for row in ids]
    assert all(row[:2] == [0, 1] for row in rows) and 2 < min(map(len, rows)) < 6


def test_encoders_that_differ_only_in_their_settings_share_no_cached_turns(tmp_path):
    write_transformer(tmp_path)
    mean = PretrainedEncoder.from_name(tmp_path)
    first = PretrainedEncoder(mean.backbone, mean.pieces, replace(mean.settings, pooling=["first"]))
    for encoder in (mean, first):
        assert_allclose(TurnVectors(encoder)(tf.constant(TEXTS)), encoder.encode(tf.constant(TEXTS))[0])


@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        ("config.json", {"hidden_act": "mish"}, 'sets hidden_act to "mish"'),
        ("config.json", {"position_embedding_type": "relative_key"}, "sets position_embedding_type"),
        ("config.json", {"is_decoder": True}, "sets is_decoder"),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "sets auto_map"),
        ("adapter_config.json", {}, "adapter is not merged"),
        ("modules.json", modules((1, "Pooling"), (2, "LayerNorm")), "LayerNorm module in place 3"),
        ("modules.json", modules((1, "Dense")), "Dense module in place 2"),
        ("modules.json", [*modules(), {"path": "", "type": "own.Pooling"}], "own.Pooling module"),
        ("modules.json", modules(), "no Pooling module"),
        ("1_Pooling/config.json", {"pooling_mode": ["mean", "median"]}, 'sets pooling_mode to "median"'),
        ("1_Pooling/config.json", {"pooling_mode_min_tokens": True}, "sets pooling_mode_min_tokens"),
        ("config_sentence_transformers.json", {"default_prompt_name": "lost"}, "sets default_prompt_name"),
        ("sentence_bert_config.json", {"model_args": {"hidden_act": "relu"}}, "sets model_args"),
        ("sentence_bert_config.json", {"max_seq_length": 2}, "no room for a text"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "sets truncation_side"),
        ("tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "sets tokenizer_class"),
        ("added_tokens.json", {"refund": 57}, "added tokens, such as 'refund'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tmp_path, file, content, reason):
    write_transformer(tmp_path / "mine")
    write_json(tmp_path / "mine", {"1_Pooling/config.json": {}} | {file: content})
    with pytest.raises(InputError, match=rf"^The encoder mine cannot be used: [^\n]*{reason}"):
        PretrainedEncoder.from_name(tmp_path / "mine")


def test_a_folders_revision_covers_its_modules_and_continues_one_that_was_stored_without_them(tmp_path):
    write_transformer(tmp_path)
    digests = b"".join(hashlib.sha256(path.read_bytes()).digest() for path in sorted(tmp_path.iterdir()))
    stored = EncoderSource(tmp_path.name, hashlib.sha256(digests).hexdigest()[:40], "not stated")
    assert find_encoder(tmp_path)[1] == stored
    revisions = []
    for mode in ("mean", "cls"):
        write_json(tmp_path, {"1_Pooling/config.json": {"pooling_mode": mode}})
        revisions.append(find_encoder(tmp_path)[1].revision)
    mean, first = revisions
    assert is_same_revision(mean, stored.revision) and is_same_revision(mean, mean)
    assert not is_same_revision(first, mean)
    write_json(tmp_path, {"config.json": {"hidden_act": "relu"}})
    assert not is_same_revision(find_encoder(tmp_path)[1].revision, stored.revision)
