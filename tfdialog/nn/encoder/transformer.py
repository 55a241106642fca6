"""The transformer of a pretrained encoder: loading it into a keras-hub backbone, and running that quickly.

Hugging Face's BERT, DistilBERT, RoBERTa and XLM-RoBERTa all become a keras-hub BERT. The four differ only in
their weights' names, in their first position, and in whether they have segments.
"""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import tensorflow as tf

from tfdialog.nn.encoder.files import Damaged, Unsupported, check_download, read_json, require
from tfdialog.nn.encoder.vocabulary import check_size, read_vocabulary

_LARGEST_WEIGHT = 1e4  # trained weights stay far below this, and random bytes do not
_ZEROS_IN_A_ROW = 64
_BERT_EPSILON = 1e-12
_NOT_ATTENDED = -1e9
_ACTIVATIONS = {
    "gelu": lambda x: 0.5 * x * (1 + tf.math.erf(x * 0.5**0.5)),  # twice as fast as `tf.nn.gelu`
    "gelu_tanh": lambda x: tf.nn.gelu(x, approximate=True),
    "relu": tf.nn.relu,
    "silu": lambda x: x * tf.sigmoid(x),
}
# Hugging Face's names for those activations.
_ACTIVATION_NAMES = {
    **dict.fromkeys(["gelu", "gelu_python"], "gelu"),
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python_tanh"], "gelu_tanh"),
    **dict.fromkeys(["silu", "swish"], "silu"),
    "relu": "relu",
}
_DISTILBERT_SETTINGS = {
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "hidden_size": "dim",
    "intermediate_size": "hidden_dim",
    "hidden_act": "activation",
}
# The parts of a layer in keras-hub's order, as BERT and as DistilBERT name them.
_PARTS = {
    "attention.self.query": "attention.q_lin",
    "attention.self.key": "attention.k_lin",
    "attention.self.value": "attention.v_lin",
    "attention.output.dense": "attention.out_lin",
    "attention.output.LayerNorm": "sa_layer_norm",
    "output.LayerNorm": "output_layer_norm",
    "intermediate.dense": "ffn.lin1",
    "output.dense": "ffn.lin2",
}


class Transformer(NamedTuple):
    """A keras-hub backbone with its tokenizer, and a BERT's activation and the epsilon of its layer norms."""

    backbone: Any
    pieces: Any
    activation: str
    epsilon: float


def load_transformer(folder: Path) -> Transformer:
    """The transformer in a Hugging Face folder or a keras-hub preset."""
    complete, config = check_download(folder), read_json(folder, "config.json")
    if "class_name" in config:
        return _load_preset(folder)
    config = _bert_config(folder, config)
    size, pieces = read_vocabulary(folder, config["vocab_size"], complete)
    bert = _load_bert(folder, config, size)
    return Transformer(bert, pieces, config["activation"], config["layer_norm_eps"])


def _load_preset(folder: Path) -> Transformer:
    """The transformer in a keras-hub preset, which needs no conversion and is only checked."""
    import keras_hub

    backbone = keras_hub.models.Backbone.from_preset(str(folder))
    for weight in backbone.weights:
        _check_weight(f"its weight {weight.path}", weight.numpy())
    rows = backbone.vocabulary_size
    if (folder / "sentencepiece.bpe.model").is_file():  # some multilingual BERTs have XLM-RoBERTa's pieces
        pieces: Any = read_vocabulary(folder, rows, complete=True)[1]
    else:
        pieces = keras_hub.tokenizers.Tokenizer.from_preset(str(folder))
        check_size(pieces.vocabulary_size(), rows, "vocabulary", plain=hasattr(pieces, "suffix_indicator"))
    return Transformer(backbone, pieces, "gelu_tanh", _BERT_EPSILON)


def _bert_config(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    """The settings of `config.json` under BERT's names, with an `activation` that `packed_bert` knows."""
    if not config.get("model_type"):
        raise Unsupported("its config.json names no model_type")
    require(
        config,
        "config.json",
        model_type=["bert", "distilbert", "roberta", "xlm-roberta"],
        position_embedding_type="absolute",
        hidden_act=list(_ACTIVATION_NAMES),
        activation=list(_ACTIVATION_NAMES),
        **dict.fromkeys(["is_decoder", "is_causal", "auto_map", "pruned_heads", "quantization_config"]),
    )
    if (folder / "adapter_config.json").is_file():
        raise Unsupported("it has an adapter_config.json, and the adapter is not merged into its weights")
    if config["model_type"] == "distilbert":
        renamed = {ours: config[theirs] for ours, theirs in _DISTILBERT_SETTINGS.items() if theirs in config}
        config = config | renamed | {"layer_norm_eps": _BERT_EPSILON, "type_vocab_size": 0}
    defaults = {"layer_norm_eps": _BERT_EPSILON, "type_vocab_size": 2, "pad_token_id": 1}
    return defaults | config | {"activation": _ACTIVATION_NAMES[config.get("hidden_act", "gelu")]}


def _load_bert(folder: Path, config: dict[str, Any], pieces: int) -> Any:
    """The backbone of a `_bert_config`, for a vocabulary of so many `pieces`."""
    import keras_hub

    family, width, rows = config["model_type"], config["hidden_size"], config["vocab_size"]
    places = config["max_position_embeddings"]
    first = config["pad_token_id"] + 1 if "roberta" in family else 0
    bert = keras_hub.models.BertBackbone(
        rows,
        config["num_hidden_layers"],
        config["num_attention_heads"],
        width,
        config["intermediate_size"],
        max_sequence_length=places - first,
        num_segments=1,
    )
    for unused in (*bert.pooled_dense.weights, *bert.segment_embedding.weights):
        unused.assign(np.zeros(unused.shape))
    with open_weights(folder) as read:
        table = read("embeddings.word_embeddings.weight", rows, width, used=slice(pieces))
        bert.token_embedding.embeddings.assign(table)
        table = read("embeddings.position_embeddings.weight", places, width, used=slice(first, None))
        bert.position_embedding.position_embeddings.assign(table[first:])
        if segments := config["type_vocab_size"]:
            table = read("embeddings.token_type_embeddings.weight", segments, width, used=slice(1))
            bert.segment_embedding.embeddings.assign(table[:1])

        names, variables = ["embeddings.LayerNorm"], list(bert.embeddings_layer_norm.weights)
        parts = _PARTS.values() if family == "distilbert" else _PARTS.keys()
        for number, layer in enumerate(bert.transformer_layers):
            names += [f"layer.{number}.{part}" for part in parts]
            variables += layer.weights
        for name, kernel, bias in zip(names, variables[::2], variables[1::2], strict=True):
            outputs, size = int(np.prod(bias.shape)), int(np.prod(kernel.shape))
            shape = (outputs, size // outputs) if kernel.ndim > 1 else (outputs,)
            kernel.assign(read(f"{name}.weight", *shape).T.reshape(kernel.shape))
            bias.assign(read(f"{name}.bias", outputs).reshape(bias.shape))
    return bert


@contextlib.contextmanager
def open_weights(folder: Path, module: Path = Path()) -> Iterator[Callable[..., np.ndarray]]:
    """Gives a function from the end of a weight's name, and the shape that it must have, to its values.

    The function checks the `used` rows of the weight, which are all unless it is told otherwise.
    """
    shards = read_json(folder, module / "model.safetensors.index.json").get("weight_map", {}).values()
    if (folder / module / "model.safetensors").is_file():
        shards = ["model.safetensors"]
    if not shards:
        raise Unsupported(f"it has no {module / 'model.safetensors'}")
    with contextlib.ExitStack() as stack:
        places = {}
        for path in sorted({module / shard for shard in shards}):
            try:
                file = stack.enter_context(safetensors.safe_open(folder / path, "np"))
            except (safetensors.SafetensorError, FileNotFoundError) as error:
                raise Damaged(f"its {path} cannot be read ({error})") from None
            for key in file.keys():  # noqa: SIM118 (it is no dict)
                # Early files call a layer norm's weights gamma and beta.
                places["." + key.replace(".gamma", ".weight").replace(".beta", ".bias")] = path, file, key

        def read(name: str, *shape: int, used: slice = slice(None)) -> np.ndarray:
            # A model with a head puts a prefix such as `bert.` before the names.
            if not (found := [key for key in places if key.endswith("." + name)]):
                raise Damaged(f"its {module / 'model.safetensors'} lacks {name}")
            path, file, key = places[min(found, key=len)]
            if "F" not in (dtype := file.get_slice(key).get_dtype()):
                raise Unsupported(f"its {path} holds {key} as {dtype}")
            weight = file.get_tensor(key).astype(np.float32, copy=False)
            if weight.shape != shape:
                raise Damaged(f"its {path} holds {key} in the shape {weight.shape}, but {shape} is needed")
            _check_weight(f"in its {path}, {key}", weight[used])
            return weight

        yield read


def _check_weight(name: str, weight: np.ndarray) -> None:
    """Refuses a weight that is not finite, is huge, or holds a stretch of zeros.

    A sound matrix may have one row of zeros, as for the padding piece, and a sound bias may be all zeros.
    """
    if not -_LARGEST_WEIGHT < weight.min() <= weight.max() < _LARGEST_WEIGHT:
        raise Damaged(f"{name} holds values that are NaN, infinite or huge")
    zero = weight == 0
    if not zero.any() or (name.endswith(("bias", "beta")) and zero.all()):
        return
    if zero.ndim == 2:
        zero[np.flatnonzero(zero.all(1))[:1]] = False
    step = min(_ZEROS_IN_A_ROW, zero.size)
    if zero.ravel()[zero.size % step :].reshape(-1, step).all(1).any():
        raise Damaged(f"{name} holds a stretch of zeros")


def packed_bert(bert: Any, ids: tf.Tensor, real: tf.Tensor, activation: str, epsilon: float) -> tf.Tensor:
    """The vectors [P, D] of those pieces of `ids` [N, L] that are `real` [N, L], text after text.

    It computes what the backbone would, but only attention is padded.
    """
    heads, width, length = bert.num_heads, bert.hidden_dim, tf.shape(ids)[1]
    head, head_width = tf.range(heads), width // heads
    cells = tf.cast(tf.where(real), tf.int32)
    text, position = tf.unstack(cells, 2, axis=1)

    # One gather both pads and transposes, and another undoes that. Padding repeats the piece before it.
    piece = tf.reshape(tf.cumsum(tf.cast(tf.reshape(real, [-1]), tf.int32)) - 1, tf.shape(ids))
    to_heads = piece[:, None, :] * heads + head[:, None]  # [N, heads, L]
    from_heads = (text[:, None] * heads + head) * length + position[:, None]  # [P, heads]
    mask = tf.where(real, 0.0, _NOT_ATTENDED)[:, None, None, :]

    def rearranged(x: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(x, [-1, head_width]), rows)

    def attended(x: tf.Tensor, *projections: Any) -> tf.Tensor:
        query, key, value = (rearranged(_dense(x, *weights), to_heads) for weights in projections)
        attention = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) * head_width**-0.5 + mask)
        return tf.reshape(rearranged(tf.matmul(attention, value), from_heads), [-1, width])

    positions = bert.position_embedding.position_embeddings[:length] + bert.segment_embedding.embeddings[0]
    x = tf.gather(bert.token_embedding.embeddings.value, tf.gather_nd(ids, cells))
    x = _layer_norm(x + tf.gather(positions, position), bert.embeddings_layer_norm.weights, epsilon)
    for layer in bert.transformer_layers:
        pairs = zip(layer.weights[::2], layer.weights[1::2], strict=True)
        query, key, value, output, first_norm, second_norm, widening, narrowing = pairs
        x = _layer_norm(x + _dense(attended(x, query, key, value), *output), first_norm, epsilon)
        hidden = _ACTIVATIONS[activation](_dense(x, *widening))
        x = _layer_norm(x + _dense(hidden, *narrowing), second_norm, epsilon)
    return x


def _dense(x: tf.Tensor, kernel: Any, bias: Any) -> tf.Tensor:
    return tf.nn.bias_add(tf.matmul(x, tf.reshape(kernel, [x.shape[1], -1])), tf.reshape(bias, [-1]))


def _layer_norm(x: tf.Tensor, weights: Any, epsilon: float) -> tf.Tensor:
    scale, shift = weights
    x -= tf.reduce_mean(x, 1, keepdims=True)
    x *= tf.math.rsqrt(tf.reduce_mean(tf.square(x), 1, keepdims=True) + epsilon)
    return tf.nn.bias_add(x * scale, shift)
