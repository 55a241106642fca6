"""Random BERTs, small enough for tests."""

import json
import string

import keras
import keras_hub
import numpy as np
from safetensors.numpy import save_file

LETTERS = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
MARKS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WIDTH = 16


def write_tiny_encoder(folder, words):
    """It knows `words`, and spells out all others."""
    keras.utils.set_random_seed(0)
    vocabulary = [*MARKS, *sorted({*words, *LETTERS, *".,?!"})]
    backbone = keras_hub.models.BertBackbone(len(vocabulary), 1, 2, 32, 32, max_sequence_length=64)
    table = backbone.token_embedding.embeddings
    table.assign(keras.random.normal(table.shape))
    backbone.save_to_preset(str(folder))
    keras_hub.tokenizers.BertTokenizer(vocabulary, lowercase=True).save_to_preset(str(folder))
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")
    return folder


def write_json(folder, files):
    """Writes each file by its name. A dict is merged into what the file holds."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict) and path.is_file():
            content = json.loads(path.read_bytes()) | content
        path.write_text(json.dumps(content))


def write_transformer(folder, family="bert", rows=57, prefix=""):
    """One layer without a pooler, as transformers saves it, and a `vocab.txt`. Returns BERT's weights."""
    places = 32 + 2 * ("roberta" in family)
    shapes = {
        "embeddings.word_embeddings": (rows, WIDTH),
        "embeddings.position_embeddings": (places, WIDTH),
        "embeddings.token_type_embeddings": (2, WIDTH),
        "embeddings.LayerNorm": (WIDTH,),
    }
    layer = {
        "attention.self.query": ("attention.q_lin", WIDTH, WIDTH),
        "attention.self.key": ("attention.k_lin", WIDTH, WIDTH),
        "attention.self.value": ("attention.v_lin", WIDTH, WIDTH),
        "attention.output.dense": ("attention.out_lin", WIDTH, WIDTH),
        "attention.output.LayerNorm": ("sa_layer_norm", WIDTH),
        "intermediate.dense": ("ffn.lin1", 24, WIDTH),
        "output.dense": ("ffn.lin2", WIDTH, 24),
        "output.LayerNorm": ("output_layer_norm", WIDTH),
    }
    shapes |= {f"encoder.layer.0.{name}": shape for name, (_, *shape) in layer.items()}
    shapes = {f"{name}.weight": shape for name, shape in shapes.items()} | {
        f"{name}.bias": shape[:1] for name, shape in shapes.items() if not name.endswith("embeddings")
    }
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    config = {"model_type": family, "vocab_size": rows, "max_position_embeddings": places}
    saved = weights
    if family == "distilbert":
        config |= {"n_layers": 1, "n_heads": 1, "dim": WIDTH, "hidden_dim": 24}
        saved = {name: weight for name, weight in weights.items() if "token_type" not in name}
        weights["embeddings.token_type_embeddings.weight"] *= 0
        for bert, (distilbert, *_) in layer.items():
            old, new = f"encoder.layer.0.{bert}", f"transformer.layer.0.{distilbert}"
            saved = {name.replace(old, new): weight for name, weight in saved.items()}
    else:
        config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "hidden_size": WIDTH}
        config |= {"intermediate_size": 24}
    write_json(folder, {"config.json": config})
    save_file({prefix + name: weight for name, weight in saved.items()}, folder / "model.safetensors")
    (folder / "vocab.txt").write_text("\n".join([*MARKS, *LETTERS]) + "\n")
    return weights
