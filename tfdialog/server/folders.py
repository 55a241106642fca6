"""From runs and base folders to TF Serving's model config, and from that to the versions to load."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from tensorflow_serving.config.model_server_config_pb2 import ModelConfig, ModelServerConfig

from tfdialog.errors import InputError
from tfdialog.server.config import read_message

Labels = Mapping[str, Mapping[str, int]]
"""Model name -> label -> version."""


def version_folders(base: Path) -> dict[int, Path]:
    """The numeric folders in `base`, highest first."""
    found = {
        int(folder.name): folder
        for folder in base.iterdir()
        if folder.name.isascii() and folder.name.isdigit() and int(folder.name) < 2**63 and folder.is_dir()
    }
    return dict(sorted(found.items(), reverse=True))


def wanted_versions(model: ModelConfig) -> tuple[dict[int, Path], int]:
    """The versions that the model's policy admits, highest first, and how many of them to serve."""
    folders = version_folders(Path(model.base_path))
    policy = model.model_version_policy
    if policy.HasField("specific"):
        folders = {number: path for number, path in folders.items() if number in policy.specific.versions}
    if policy.HasField("specific") or policy.HasField("all"):
        return folders, len(folders)
    return folders, max(policy.latest.num_versions, 1)


def configure_models(paths: Iterable[str | os.PathLike[str]], labels: Labels) -> list[ModelConfig]:
    """One model for each run or base folder, named after the folder.

    A model with labels serves all its versions: no policy says "these, and the latest".
    """
    models = [_configure_model(Path(path)) for path in paths]
    _check_names(models)
    by_name = {model.name: model for model in models}
    for name, versions in labels.items():
        if name not in by_name:
            raise InputError(f"a label names the model {name!r}, but the models are: {', '.join(by_name)}")
        present = version_folders(Path(by_name[name].base_path))
        for label, version in versions.items():
            if version not in present:
                listed = ", ".join(map(str, sorted(present)))
                raise InputError(f"label {label!r}: {name} has no version {version}, only {listed}")
            by_name[name].version_labels[label] = version
        by_name[name].model_version_policy.all.SetInParent()
    return models


def read_models(path: Path) -> list[ModelConfig]:
    """Reads a `--model_config_file`. A relative base path starts at the file's folder."""
    models = list(read_message(path, ModelServerConfig()).model_config_list.config)
    for model in models:
        if "://" in model.base_path:
            raise InputError(f"{path}: the embedded server reads only local folders, not {model.base_path}")
        model.base_path = str(path.absolute().parent / model.base_path)
    try:
        _check_names(models)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return models


def _configure_model(path: Path) -> ModelConfig:
    folder = Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its own name
    if not folder.is_dir():
        raise InputError(f"{path}: no such folder")
    if (folder / "saved_model.pb").exists():
        raise InputError(
            f"{path} is one SavedModel. Give the run, or the folder that holds numbered versions"
        )
    base = folder / "serving" if (folder / "serving").is_dir() else folder
    if not version_folders(base):
        raise InputError(f"{path} has no version to serve: expected serving/<number>/ or <number>/ in it")
    return ModelConfig(name=folder.name, base_path=str(base), model_platform="tensorflow")


def _check_names(models: list[ModelConfig]) -> None:
    if not models:
        raise InputError("no model to serve")
    seen: dict[str, str] = {}
    for model in models:
        if not model.name:
            raise InputError(f"the model in {model.base_path} has no name")
        if model.name in seen:
            raise InputError(f"two models are named {model.name!r}: {seen[model.name]} and {model.base_path}")
        seen[model.name] = model.base_path
