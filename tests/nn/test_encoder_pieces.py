"""An encoder splits text as Hugging Face's tokenizers do."""

import base64
import io
import json
import re
import unicodedata
from pathlib import Path

import keras
import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
import tokenizers
from numpy.testing import assert_allclose
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfdialog
from tests.tiny_encoder import write_json, write_transformer
from tfdialog import InputError
from tfdialog.nn.encoder.files import find_encoder
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.encoder.pieces import ModelProto

TEXTS = [
    "my\u00a0card",
    "pay\u00adment",
    "zero\u200bwidth j\u2060o\u200din \ufeffx",
    "a\x00b\x01c\x7fd\x85e\x0bf\x0cg\ufffdh\ue000i",
    "a\u2003b\u2028c\u3000d\u202fe",
    "Cafe\u0301 Café İstanbul",
    "我的卡 カード 카드 ६",
    "Straße ΟΔΟΣ ﬁne ＡＢ ½ ™ 😀",
    "the card's  there \n\n\tthen we'll  ",
    "я" * 60 + " " + "a" * 101,
]
MARKS = ["<s>", "<pad>", "</s>", "<unk>"]
ALLOWED_OPS = set((Path(__file__).parents[1] / "nn/allowed_ops.txt").read_text().split())


def split(encoder, texts=TEXTS):
    return tf.function(encoder.split, autograph=False)(tf.constant(texts))[0].to_list()


def reference(file, limit):
    settings = json.loads(file.read_bytes()) | {"padding": None, "truncation": None}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(settings))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    return [tokenizer.encode(text, add_special_tokens=False).ids[: limit - 2] for text in TEXTS]


def tokenizer_file(model, normaliser, splitter):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": number, "content": mark, **flags} for number, mark in enumerate(MARKS)],
        "normalizer": normaliser,
        "pre_tokenizer": splitter,
        "post_processor": {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]},
        "model": model,
    }


def word_piece():
    """Each kind gives its family, its `tokenizer.json`, and its older files.

    This one has MiniLM's marks and those of its pieces that the texts could use, since all take seconds.
    """
    file = json.loads((find_encoder("minilm")[0] / "tokenizer.json").read_bytes())
    text = " ".join(unicodedata.normalize(form, " ".join(TEXTS)).lower() for form in ("NFC", "NFD"))
    text += " payment " + re.sub("[\u0300-\u036f\u00ad\u200b-\u200d\u2060]", "", text)
    pieces = list(file["model"]["vocab"])
    pieces = [*pieces[:104], *(piece for piece in pieces[104:] if piece.removeprefix("##") in text)]
    file["model"]["vocab"] = {piece: number for number, piece in enumerate(pieces)}
    return "bert", file, {"vocab.txt": "\n".join(file["model"]["vocab"]).encode()}


def byte_pairs():
    merges = ["Ġ t", "h e", "Ġt he", "c a", "r d", "Ġ ca", "Ġca rd", "' s", "Ċ Ċ", "Ġ Ġ", "Â ł", "Ã ©", "a a"]
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    pieces = [*MARKS, *alphabet, *(merge.replace(" ", "") for merge in merges)]
    numbers = {piece: number for number, piece in enumerate(pieces)}
    model = {"type": "BPE", "vocab": numbers, "merges": [merge.split() for merge in merges]}
    splitter = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    older = {"vocab.json": json.dumps(numbers).encode(), "merges.txt": "\n".join(merges).encode()}
    return "roberta", tokenizer_file(model, None, splitter), older


def unigram():
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS[:-1]), model_writer=written, hard_vocab_limit=False, minloglevel=2
    )
    proto = ModelProto.FromString(written.getvalue())
    scored = [[mark, 0.0] for mark in MARKS] + [[piece.piece, piece.score] for piece in proto.pieces[3:]]
    characters = base64.b64encode(proto.normalizer_spec.precompiled_charsmap).decode()
    steps = [
        {"type": "WhitespaceSplit"},
        {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
    ]
    file = tokenizer_file(
        {"type": "Unigram", "unk_id": 3, "vocab": scored},
        {"type": "Precompiled", "precompiled_charsmap": characters},
        {"type": "Sequence", "pretokenizers": steps},
    )
    return "xlm-roberta", file, {"sentencepiece.bpe.model": written.getvalue()}


def write_encoder(folder, family, file):
    write_transformer(folder, family, len(file["model"]["vocab"]))
    (folder / "vocab.txt").unlink()
    write_json(folder, {"tokenizer.json": file})


@pytest.fixture(scope="module")
def minilm():
    return PretrainedEncoder.from_name("minilm")


def test_the_real_minilm_loads_by_name_and_knows_what_means_the_same(minilm):
    assert (minilm.source.name, minilm.source.licence) == (
        "sentence-transformers/all-MiniLM-L6-v2",
        "apache-2.0",
    )
    assert (len(minilm.source.revision), minilm.settings.max_pieces) == (40, 256)
    texts = ["I lost my card", "my bank card has gone missing", "play some jazz", "Café", "cafe"]
    lost, missing, jazz, accented, plain = minilm.encode(tf.constant(texts))[0].numpy()
    assert lost @ missing > 0.6 > 0.2 > lost @ jazz
    assert_allclose(accented, plain, atol=1e-5)
    words, gibberish = minilm.encode(tf.constant(["ok no", "qwvzx plomtr"]))[2].numpy()
    assert gibberish < 1.5 < 2 <= words


def test_minilm_gives_the_pieces_of_its_own_tokenizer(minilm):
    file = find_encoder("minilm")[0] / "tokenizer.json"
    assert split(minilm) == reference(file, minilm.settings.max_pieces)


@pytest.mark.parametrize("kind", [word_piece, byte_pairs, unigram])
def test_either_form_of_a_tokenizer_gives_its_pieces_and_a_cut_one_is_refused(tmp_path, kind):
    family, file, older = kind()
    write_encoder(tmp_path, family, file)
    expected = reference(tmp_path / "tokenizer.json", 32)
    assert split(PretrainedEncoder.from_name(tmp_path)) == expected
    (tmp_path / "tokenizer.json").unlink()
    for name, data in older.items():
        (tmp_path / name).write_bytes(data)
    assert split(PretrainedEncoder.from_name(tmp_path)) == expected
    (tmp_path / name).write_bytes(data[: data.index(b"\n", len(data) // 20)])
    with pytest.raises(InputError, match="is damaged"):
        PretrainedEncoder.from_name(tmp_path)


@pytest.mark.parametrize(
    "stated", [{"do_lower_case": False}, {"strip_accents": False, "tokenize_chinese_chars": False}]
)
def test_the_tokenizers_config_is_applied_over_its_file(tmp_path, stated):
    family, file, _ = word_piece()
    write_encoder(tmp_path, family, file)
    write_json(tmp_path, {"tokenizer_config.json": stated})
    found = split(PretrainedEncoder.from_name(tmp_path))
    changed = (
        {"lowercase": False} if len(stated) == 1 else {"strip_accents": False, "handle_chinese_chars": False}
    )
    write_json(tmp_path, {"tokenizer.json": {"normalizer": file["normalizer"] | changed}})
    assert found == reference(tmp_path / "tokenizer.json", 32)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"normalizer": {"type": "Nmt"}}, 'sets normalizer to "Nmt"'),
        ({"pre_tokenizer": {"type": "Digits"}}, "sets pre_tokenizer"),
        ({"post_processor": None}, "post_processor"),
        ({"added_tokens": [{"id": 9, "content": "refund", "special": False}]}, "added tokens"),
    ],
)
def test_a_tokenizer_that_cannot_be_followed_is_refused(tmp_path, change, reason):
    family, file, _ = byte_pairs()
    write_encoder(tmp_path, family, file | change)
    with pytest.raises(InputError, match=f"cannot be used: .*{reason}"):
        PretrainedEncoder.from_name(tmp_path)


def test_a_keras_hub_tokenizer_as_stored_models_hold_it_reads_odd_spaces_and_soft_hyphens(tiny_encoder):
    encoder = PretrainedEncoder.from_name(tiny_encoder)
    odd, plain = ["my\u00a0card", "pay\u00adment", "a\x00b c"], ["my card", "payment", "ab c"]
    assert split(encoder, odd) == split(encoder, plain)


@pytest.mark.parametrize("kind", [word_piece, byte_pairs])
def test_an_intent_model_is_saved_and_exported_with_portable_ops(tmp_path, kind):
    write_encoder(folder := tmp_path / "encoder", *kind()[:2])
    model = tfdialog.IntentClassifier(tfdialog.Tokenizer(["a"]), ["a", "b"], encoder=folder, units=2)
    texts = ["the payment", "the pay\u00adment"]
    expected = model.encoder.encode(tf.constant(texts))[0].numpy()
    assert np.allclose(*expected) == (kind is word_piece)
    model.save(tmp_path / "model.keras")
    tfdialog.export(keras.saving.load_model(tmp_path / "model.keras"), tmp_path / "served" / "1")
    found = tfdialog.load(tmp_path / "served").predict(texts, "embed")
    assert_allclose([row["vector"] for row in found], expected, atol=1e-5)
    graph = (
        SavedModel.FromString((tmp_path / "served/1/saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    )
    assert {node.op for function in graph.library.function for node in function.node_def} <= ALLOWED_OPS
