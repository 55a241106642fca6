"""A damaged encoder is refused when it loads, and a sound one is not."""

import hashlib
import re
import shutil

import huggingface_hub
import keras_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.tiny_encoder import LETTERS, MARKS, write_json, write_transformer
from tfdialog import InputError
from tfdialog.nn.encoder.files import find_encoder
from tfdialog.nn.encoder.layer import PretrainedEncoder


def assert_damaged(folder, reason):
    with pytest.raises(InputError, match=rf"^The encoder {folder.name} is damaged: [^\n]*{reason}"):
        PretrainedEncoder.from_name(folder)


def overwrite(start, filling):
    def damage(data):
        at = int(start * len(data)) // 4 * 4
        return (data[:at] + filling + data[at + len(filling) :])[: len(data)]

    return damage


def half(data):
    return data[: len(data) // 2]


@pytest.mark.parametrize(
    ("file", "damage", "reason"),
    [
        ("model.safetensors", overwrite(0.5, bytes(10**6)), "stretch of zeros"),
        ("model.safetensors", overwrite(0.3, bytes(1024)), "embeddings.weight holds a stretch of zeros"),
        ("model.safetensors", overwrite(0.95, bytes(1024)), "dense.weight holds a stretch of zeros"),
        ("model.safetensors", overwrite(0, bytes(512)), "model.safetensors cannot be read"),
        ("model.safetensors", half, "model.safetensors cannot be read"),
        *(
            ("model.safetensors", overwrite(0.9, np.float32(value).tobytes()), "NaN, infinite or huge")
            for value in (np.nan, -np.inf, 1e20)
        ),
        ("model.safetensors", lambda data: data.replace(b"query.bias", b"qqqqq.bias"), "lacks .*query.bias"),
        ("vocab.txt", lambda data: data[:-8], "vocab.txt holds 55 pieces, but its weights are for 57"),
        ("vocab.txt", lambda data: data + b"more\n", "holds 58 pieces"),
        ("vocab.txt", overwrite(0.5, bytes(8)), "stretch of zeros"),
        ("vocab.txt", lambda data: b"", r"lacks the piece \[CLS\]"),
        ("config.json", half, "config.json cannot be read"),
        ("config.json", lambda data: data.replace(b"24", b"48"), r"shape \(24, 16\), but \(48, 16\)"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, file, damage, reason):
    write_transformer(tmp_path)
    (tmp_path / file).write_bytes(damage((tmp_path / file).read_bytes()))
    assert_damaged(tmp_path, reason)


def test_a_module_without_its_file_is_not_taken_for_mean_pooling(tmp_path):
    write_transformer(tmp_path)
    shutil.copy(find_encoder("minilm")[0] / "modules.json", tmp_path)
    assert_damaged(tmp_path, "1_Pooling/config.json is missing")


def test_a_cut_vocabulary_is_found_beside_a_whole_tokenizer_file(tmp_path):
    ignored = shutil.ignore_patterns("*.safetensors")
    folder = shutil.copytree(find_encoder("minilm")[0], tmp_path / "copy", ignore=ignored)
    (folder / "vocab.txt").write_text(
        "\n".join((folder / "vocab.txt").read_text("utf-8").split()[:900]), "utf-8"
    )
    assert_damaged(folder, "vocab.txt and its tokenizer.json hold vocabularies of different sizes")


def test_a_keras_hub_preset_is_checked_too(tiny_encoder, tmp_path):
    folder = shutil.copytree(tiny_encoder, tmp_path / "preset")
    keras_hub.tokenizers.BertTokenizer([*MARKS, *LETTERS[:9]]).save_to_preset(str(folder))
    assert_damaged(folder, "holds 14 pieces")
    backbone = keras_hub.models.Backbone.from_preset(str(folder))
    backbone.embeddings_layer_norm.gamma.assign(np.full(32, np.nan))
    backbone.save_to_preset(str(folder))
    assert_damaged(folder, "gamma holds values that are NaN")


def test_the_zeros_of_a_sound_encoder_its_shards_and_half_precision_are_no_damage(tmp_path):
    weights = write_transformer(tmp_path, rows=80)
    (tmp_path / "vocab.txt").write_text("\n".join([*MARKS, *LETTERS, *"0123456789!?.,-+="]))
    weights["embeddings.word_embeddings.weight"][[0, *range(74, 80)]] = 0
    for name in weights:
        weights[name] = weights[name].astype(np.float16) * (not name.endswith("bias") and "type" not in name)
    (tmp_path / "model.safetensors").unlink()
    shards = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({name: weights[name] for name in shards if shards[name] == shard}, tmp_path / shard)
    write_json(tmp_path, {"model.safetensors.index.json": {"weight_map": shards}})
    table = PretrainedEncoder.from_name(tmp_path).backbone.token_embedding.embeddings
    assert np.array_equal(table, weights["embeddings.word_embeddings.weight"])


@pytest.mark.parametrize("file", ["model.safetensors", "vocab.txt"])
def test_one_wrong_bit_in_a_download_names_the_folder_to_delete(tmp_path, monkeypatch, file):
    cached = tmp_path / "models--some--bert"
    write_transformer(snapshot := cached / "snapshots" / ("0" * 40), rows=500)
    (cached / "blobs").mkdir()
    for path in list(snapshot.iterdir()):
        data = path.read_bytes()
        small = hashlib.sha1(b"blob %d\0" % len(data) + data)
        name = (hashlib.sha256(data) if path.suffix == ".safetensors" else small).hexdigest()
        path.rename(cached / "blobs" / name)
        path.symlink_to(f"../../blobs/{name}")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: str(snapshot))
    assert PretrainedEncoder.from_name("some/bert").backbone.vocabulary_size == 500, "it may spare any rows"

    data = bytearray((snapshot / file).read_bytes())
    data[-4] ^= 1
    (snapshot / file).write_bytes(data)
    advice = rf"^The encoder some/bert is damaged: its {file} .* Delete the folder {re.escape(str(cached))}"
    with pytest.raises(InputError, match=advice + ", and"):
        PretrainedEncoder.from_name("some/bert")
    # The hub's client keeps a large file in a store that all models share, and would link to it again.
    blob = (snapshot / file).resolve()
    blob.symlink_to(blob.rename(tmp_path / "shared"))
    with pytest.raises(InputError, match=advice + " and the file .*shared, and"):
        PretrainedEncoder.from_name("some/bert")
