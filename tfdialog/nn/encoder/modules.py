"""What sentence-transformers' files say about the steps before and after the transformer."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.nn.encoder.files import Damaged, EncoderSource, Unsupported, list_modules, read_json, require
from tfdialog.nn.encoder.pieces import tokenize
from tfdialog.nn.encoder.transformer import Transformer, open_weights

# Each pooling's name in `pooling_mode`, its older switch, and its name here. Switches join in this order.
_POOLINGS = [
    ("cls", "pooling_mode_cls_token", "first"),
    ("max", "pooling_mode_max_tokens", "max"),
    ("mean", "pooling_mode_mean_tokens", "mean"),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", "root"),
    ("weightedmean", "pooling_mode_weightedmean_tokens", "weighted"),
    ("lasttoken", "pooling_mode_lasttoken", "last"),
]
_ACTIVATIONS = {"Identity": "linear", **{name: name.lower() for name in ("Tanh", "ReLU", "Sigmoid", "SiLU")}}
_POOLED = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}
_OVERRIDES = [f"{part}_{kind}" for part in ("model", "config", "tokenizer") for kind in ("args", "kwargs")]
_MOST_PIECES = 512


class EncoderSettings(msgspec.Struct, frozen=True):
    """All that decides an encoder's vectors, other than its weights and its tokenizer.

    Attributes:
        activation: That of a BERT's layers, as `packed_bert` names it.
        epsilon: That of a BERT's layer norms.
        lowercase: Whether texts are put in lower case before the tokenizer gets them.
        max_pieces: A text is cut to this many pieces, the start and end marks included.
        prompt: It stands before each text that is not blank, and has `prompt_pieces` pieces.
        pools_prompt: Whether those pieces and the start mark count in the pooling.
        pooling: How the pieces' vectors become a text's: the `first`, the `last`, their `max`, their `mean`,
            a mean that is `weighted` by position, or their sum over the `root` of their number. Several are
            joined.
        projections: The units and the activation of each dense layer after the pooling. One with no units
            scales the vector to unit length instead.
        width: So many of a vector's entries are kept.
    """

    source: EncoderSource
    activation: str
    epsilon: float
    lowercase: bool
    max_pieces: int
    prompt: str
    prompt_pieces: int
    pools_prompt: bool
    pooling: list[str]
    projections: list[tuple[int, str]]
    width: int


def read_modules(
    folder: Path, source: EncoderSource, transformer: Transformer
) -> tuple[EncoderSettings, list[list[np.ndarray]]]:
    """An encoder's settings, and the kernel and the bias of each of its dense layers."""
    backbone, pieces, activation, epsilon = transformer
    _, (_, pooling_folder), *later = _checked_modules(folder)
    pooling, pools_prompt = _pooling(folder, pooling_folder / "config.json")
    projections, weights, width = _projections(folder, later, backbone.hidden_dim * len(pooling))

    model, config = read_json(folder, "config_sentence_transformers.json"), _transformer_config(folder)
    prompts = model.get("prompts") or {}
    require(model, "config_sentence_transformers.json", default_prompt_name=list(prompts))
    prompt, lowercase = prompts.get(model.get("default_prompt_name")) or "", bool(config.get("do_lower_case"))
    split_prompt = tf.function(lambda: tokenize(pieces, tf.constant([prompt]), lowercase), autograph=False)
    prompt_pieces = int(tf.size(split_prompt())) if prompt else 0

    limit = config.get("max_seq_length") or read_json(folder, "tokenizer_config.json").get("model_max_length")
    limit = int(min(filter(None, [limit, getattr(backbone, "max_sequence_length", None), _MOST_PIECES])))
    if prompt_pieces + 2 >= limit:
        raise Unsupported(f"its limit of {limit} pieces leaves no room for a text")
    width = min(width, model.get("truncate_dim") or width)
    before = (lowercase, limit, prompt, prompt_pieces)  # what is done before the transformer, and after it
    after = (pools_prompt, pooling, projections, width)
    return EncoderSettings(source, activation, epsilon, *before, *after), weights


def _checked_modules(folder: Path) -> list[tuple[str, Path]]:
    """The modules that act on a vector: a transformer, its pooling, and any dense and normalizing ones."""
    modules = [module for module in list_modules(folder) if module[0] != "Dropout"]
    for number, (kind, path) in enumerate(modules):
        if kind not in [["Transformer"], ["Pooling"], ["Dense", "Normalize"]][min(number, 2)]:
            raise Unsupported(f"its modules.json has a {kind} module in place {number + 1}")
        if kind == "Transformer" and path.parts:
            raise Unsupported(f"its modules.json puts the transformer in the subfolder {path}")
        file = path / "config.json"
        if kind != "Normalize" and (folder / "modules.json").is_file() and not (folder / file).is_file():
            raise Damaged(f"its {file} is missing")
    if len(modules) < 2:
        raise Unsupported("its modules.json has no Pooling module")
    return modules


def _pooling(folder: Path, file: Path) -> tuple[list[str], bool]:
    """The settings `pooling` and `pools_prompt`."""
    config, names = read_json(folder, file), {mode: name for mode, _, name in _POOLINGS}
    switches = {switch: mode for mode, switch, _ in _POOLINGS}
    unknown = [key for key in config if key.startswith("pooling_mode_") and key not in switches]
    require(config, file, **dict.fromkeys(unknown))
    switched_on = [mode for key, mode in switches.items() if config.get(key)]
    modes = config.get("pooling_mode") or switched_on or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    for mode in modes:
        require({"pooling_mode": mode}, file, pooling_mode=list(names))
    return [names[mode] for mode in modes], bool(config.get("include_prompt", True))


def _projections(
    folder: Path, modules: list[tuple[str, Path]], width: int
) -> tuple[list[tuple[int, str]], list[list[np.ndarray]], int]:
    """The modules after a pooling of this `width`, their weights, and the width of their result."""
    projections, weights = [], []
    for kind, path in modules:
        config = read_json(folder, file := path / "config.json")
        require(config, file, use_residual=False, **_POOLED)
        if kind == "Normalize":
            projections.append((0, "unit"))
            continue
        activation = config.get("activation_function", "Tanh").rpartition(".")[2]
        require({"activation_function": activation}, file, activation_function=list(_ACTIVATIONS))
        units = config["out_features"]
        with open_weights(folder, path) as read:
            bias = read("linear.bias", units) if config.get("bias", True) else np.zeros(units)
            weights.append([read("linear.weight", units, width).T, bias])
        projections.append((width := units, _ACTIVATIONS[activation]))
    return projections, weights, width


def _transformer_config(folder: Path) -> dict[str, Any]:
    """The transformer module's settings. Early sentence-transformers named their file after the family."""
    file = min((path.name for path in folder.glob("sentence_*_config.json")), default=None)
    if file is None:
        return {}
    config = read_json(folder, file)
    require(
        config,
        file,
        transformer_task="feature-extraction",
        module_output_name="token_embeddings",
        modality_config={"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
        **dict.fromkeys([*_OVERRIDES, "processor_kwargs", "processing_kwargs", "tokenizer_name_or_path"]),
    )
    return config
