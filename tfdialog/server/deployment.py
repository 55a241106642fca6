"""Writes the files with which stock TF Serving serves given models."""

import json
import os
import re
from pathlib import Path

import jinja2
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig, ModelServerConfig

from tfdialog.errors import InputError
from tfdialog.server.config import METRICS_PATH, Batching

_IMAGE = "tensorflow/serving:2.20.0"
_STOCK_BATCHING = Batching(batch_timeout_micros=2000)  # stock TF Serving makes even a lone request wait
_SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


def write_deployment(models: list[ModelConfig], out: Path, force: bool = False) -> None:
    """Writes all the files or, if that would replace one that differs and `force` is off, none."""
    files = _render(models, out)
    changed = [
        name
        for name, text in files.items()
        if (out / name).exists() and (out / name).read_bytes() != text.encode()
    ]
    if changed and not force:
        raise InputError(
            f"{out} already has a different {', '.join(changed)}: use --force, or another folder"
        )
    out.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (out / name).write_bytes(text.encode())


def _render(models: list[ModelConfig], out: Path) -> dict[str, str]:
    config, mounts = ModelServerConfig(), {}
    for model in models:
        if not _SAFE_NAME.fullmatch(model.name):
            raise InputError(
                f"{model.name!r} goes into URLs and container paths: rename the folder, or link to it, "
                "using only letters, digits, '.', '_' and '-'"
            )
        inside = config.model_config_list.config.add()
        inside.CopyFrom(model)
        inside.base_path = f"/models/{model.name}"
        mounts[inside.base_path] = Path(
            os.path.relpath(Path(model.base_path).resolve(), out.resolve())
        ).as_posix()

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfdialog.server"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["compose_string"] = lambda text: json.dumps(
        text.replace("$", "$$"), ensure_ascii=False
    )

    def fill(template: str, gpu: bool = False) -> str:
        return environment.get_template(f"{template}.jinja").render(
            gpu=gpu,
            image=_IMAGE,
            names=[model.name for model in models],
            mounts=mounts,
            batching=_STOCK_BATCHING,
            metrics_path=METRICS_PATH,
        )

    return {
        "Dockerfile": fill("Dockerfile"),
        "compose.yaml": fill("compose.yaml"),
        "compose.gpu.yaml": fill("compose.yaml", gpu=True),
        "prometheus.yaml": fill("prometheus.yaml"),
        "models.config": text_format.MessageToString(config),
        "batching.config": fill("batching.config"),
        "batching.gpu.config": fill("batching.config", gpu=True),
        "monitoring.config": fill("monitoring.config"),
    }
