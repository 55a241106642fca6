"""What sentence-transformers' files say about the steps before and after the transformer."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfdialog.encoders.files import Damaged, Unsupported, read_json, require
from tfdialog.encoders.weights import open_weights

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


class Modules(NamedTuple):
    """An encoder's modules other than its transformer."""

    settings: dict[str, Any]
    """Arguments of `PretrainedEncoder`."""
    weights: list[list[np.ndarray]]
    """The kernel and the bias of each dense layer."""
    max_pieces: int | None
    lowercase: bool


def list_modules(folder: Path) -> list[tuple[str, Path]]:
    """The class and the subfolder of each module. Without a list, there is a transformer and its pooling."""
    listed = []
    for module in read_json(folder, "modules.json", list):
        kind, path = module["type"], Path(module["path"])
        listed.append((kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind, path))
    return listed or [("Transformer", Path()), ("Pooling", Path("1_Pooling"))]


def read_modules(folder: Path, width: int) -> Modules:
    """`width` is that of the transformer's vectors."""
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

    settings = _pooling(folder, modules[1][1] / "config.json")
    projections, weights, width = [], [], width * len(settings["pooling"])
    for kind, path in modules[2:]:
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

    model = read_json(folder, "config_sentence_transformers.json")
    prompts, chosen = model.get("prompts") or {}, model.get("default_prompt_name")
    require(model, "config_sentence_transformers.json", default_prompt_name=list(prompts))
    width = min(width, model.get("truncate_dim") or width)
    settings |= {"projections": projections, "prompt": prompts.get(chosen) or "", "width": width}
    transformer = _transformer(folder)
    return Modules(
        settings, weights, transformer.get("max_seq_length"), bool(transformer.get("do_lower_case"))
    )


def _pooling(folder: Path, file: Path) -> dict[str, Any]:
    config, names = read_json(folder, file), {mode: name for mode, _, name in _POOLINGS}
    switches = {switch: mode for mode, switch, _ in _POOLINGS}
    unknown = [key for key in config if key.startswith("pooling_mode_") and key not in switches]
    require(config, file, **dict.fromkeys(unknown))
    modes = (
        config.get("pooling_mode") or [mode for key, mode in switches.items() if config.get(key)] or "mean"
    )
    modes = [modes] if isinstance(modes, str) else modes
    for mode in modes:
        require({"pooling_mode": mode}, file, pooling_mode=list(names))
    return {"pooling": [names[mode] for mode in modes], "pools_prompt": config.get("include_prompt", True)}


def _transformer(folder: Path) -> dict[str, Any]:
    """Its settings, whose file early releases of sentence-transformers named after the model's family."""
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
