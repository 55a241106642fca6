"""Reading a Hugging Face BERT, DistilBERT, RoBERTa or XLM-RoBERTa into a keras-hub BERT.

The four differ only in their weights' names, in their first position, and in whether they have segments.
"""

from pathlib import Path
from typing import Any

import numpy as np

from tfdialog.encoders.files import Unsupported, require
from tfdialog.encoders.weights import open_weights

_ACTIVATIONS = {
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


def read_config(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    """The settings of `config.json` under BERT's names, with an `activation` that `packed_bert` knows."""
    if not config.get("model_type"):
        raise Unsupported("its config.json names no model_type")
    require(
        config,
        "config.json",
        model_type=["bert", "distilbert", "roberta", "xlm-roberta"],
        position_embedding_type="absolute",
        hidden_act=list(_ACTIVATIONS),
        activation=list(_ACTIVATIONS),
        **dict.fromkeys(["is_decoder", "is_causal", "auto_map", "pruned_heads", "quantization_config"]),
    )
    if (folder / "adapter_config.json").is_file():
        raise Unsupported("it has an adapter_config.json, and the adapter is not merged into its weights")
    if config["model_type"] == "distilbert":
        renamed = {ours: config[theirs] for ours, theirs in _DISTILBERT_SETTINGS.items() if theirs in config}
        config = config | renamed | {"layer_norm_eps": 1e-12, "type_vocab_size": 0}
    defaults = {"layer_norm_eps": 1e-12, "type_vocab_size": 2, "pad_token_id": 1}
    return defaults | config | {"activation": _ACTIVATIONS[config.get("hidden_act", "gelu")]}


def load_bert(folder: Path, config: dict[str, Any], pieces: int) -> Any:
    """The backbone of a `read_config`, for a vocabulary of so many `pieces`."""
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
