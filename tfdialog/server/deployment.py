"""Writes the files with which stock TF Serving serves given models."""

import contextlib
import filecmp
import json
import math
import os
import re
import shutil
from pathlib import Path
from typing import Any

import jinja2
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig, ModelServerConfig

from tfdialog.data.atomic import remove, staged
from tfdialog.errors import InputError
from tfdialog.server.config import METRICS_PATH, Batching, Limits, wanted_versions
from tfdialog.work import Workload

_IMAGE = "tensorflow/serving:2.20.0"
_STOCK_BATCHING = Batching(batch_timeout_micros=2000)  # Stock TF Serving makes even a lone request wait.
_MAIL = "word " * 300
_STOCK_CALL_WORK = 2000  # Stock TF Serving counts rows. With less, short texts would make poor batches.
_SECONDS_A_UNIT = 0.004  # This leaves room for a slow processor, and for `explain`.
_SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfdialog.server"),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(image=_IMAGE, batching=_STOCK_BATCHING, metrics_path=METRICS_PATH)


def write_deployment(
    models: list[ModelConfig], out: Path, force: bool = False, copy_models: bool = False
) -> None:
    """Writes all the files or, if that would replace one that differs and `force` is off, none.

    With `copy_models`, the versions that are served now go into `out/models`, and from there into the image.
    """
    files = _render(models, out, copy_models)
    copies = {f"models/{model.name}": _files_to_copy(model, out) for model in models if copy_models}
    present = [name for name in files if (out / name).exists()]
    changed = [name for name in present if (out / name).read_bytes() != files[name]]
    changed += [name for name in copies if (out / name).exists() and not _holds(out / name, copies[name])]
    if changed and not force:
        raise InputError(
            f"{out} already has a different {', '.join(changed)}: use --force, or another folder"
        )
    out.mkdir(parents=True, exist_ok=True)
    for name, sources in copies.items():
        with staged(out / name) as draft:
            for relative, source in sources.items():
                (draft / relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, draft / relative)
            remove(out / name)
    for name, content in files.items():
        (out / name).write_bytes(content)


def _files_to_copy(model: ModelConfig, out: Path) -> dict[Path, Path]:
    """The files of the versions that the model's policy serves, by their paths under its base folder."""
    base, copies = Path(model.base_path), (out / "models").resolve()
    if base.resolve().is_relative_to(copies) or copies.is_relative_to(base.resolve()):
        raise InputError(f"The copies in {out / 'models'} would overlap {base}: choose another --out")
    folders, count = wanted_versions(model)
    files: dict[Path, Path] = {}
    for folder in list(folders.values())[:count]:
        if not (folder / "saved_model.pb").is_file():
            raise InputError(f"{folder} holds no saved_model.pb, so the image could not serve it")
        for parent, _, names in os.walk(folder, followlinks=True):
            files |= {Path(parent, name).relative_to(base): Path(parent, name) for name in names}
    return files


def _holds(folder: Path, sources: dict[Path, Path]) -> bool:
    """Whether `folder` holds copies of `sources` and nothing else."""
    present = {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}
    return present == sources.keys() and all(
        filecmp.cmp(folder / relative, source, shallow=False) for relative, source in sources.items()
    )


def _descriptions(models: list[ModelConfig]) -> list[dict[str, Any]]:
    """What `describe` says in each served version, and a blank one, which stands for a model from elsewhere.

    A description is a constant in the graph, so it can be read without loading TensorFlow or the model.
    """
    found: list[dict[str, Any]] = [{}]
    for folders, count in map(wanted_versions, models):
        for folder in list(folders.values())[:count]:
            with contextlib.suppress(FileNotFoundError, ValueError):
                graph = (folder / "saved_model.pb").read_bytes()
                rest = graph[graph.index(b'{"kind": "') :].decode(errors="replace")
                found.append(json.JSONDecoder().raw_decode(rest)[0])
    return found


def _render(models: list[ModelConfig], out: Path, copy_models: bool) -> dict[str, bytes]:
    """The content of each file of the deployment."""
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
        source = os.path.relpath(Path(model.base_path).resolve(), out.resolve())
        mounts[inside.base_path] = json.dumps(source.replace("$", "$$"), ensure_ascii=False)

    mail_work = max(Workload.of(each, "serving_default").row(_MAIL) for each in _descriptions(models))
    most_rows = _STOCK_BATCHING.max_batch_size
    call_rows = min(2 ** max(round(math.log2(_STOCK_CALL_WORK / mail_work)), 0), most_rows)
    seconds = math.ceil(max(Limits.timeout_seconds, most_rows * mail_work * _SECONDS_A_UNIT))

    def fill(template: str, gpu: bool = False) -> bytes:
        names = [model.name for model in models]
        values = {"gpu": gpu, "copy_models": copy_models, "names": names, "mounts": mounts}
        return (
            _TEMPLATES.get_template(f"{template}.jinja")
            .render(values, call_rows=call_rows, seconds=seconds)
            .encode()
        )

    return {
        "Dockerfile": fill("Dockerfile"),
        "compose.yaml": fill("compose.yaml"),
        "compose.gpu.yaml": fill("compose.yaml", gpu=True),
        "prometheus.yaml": fill("prometheus.yaml"),
        "models.config": text_format.MessageToString(config).encode(),
        "batching.config": fill("batching.config"),
        "batching.gpu.config": fill("batching.config", gpu=True),
        "monitoring.config": fill("monitoring.config"),
    }
