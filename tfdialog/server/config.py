"""The server's settings and the models that it serves, given directly or in TF Serving's config files."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from google.protobuf import message_factory, text_format, wrappers_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig, ModelServerConfig

from tfdialog.errors import InputError

METRICS_PATH = "/monitoring/prometheus/metrics"

log = logging.getLogger("tfdialog.server")

Labels = Mapping[str, Mapping[str, int]]
"""The version that each label names, for each model."""

# TF Serving's batching and monitoring messages, which tensorflow-serving-api does not ship.
_PROTO = """
name: "tfdialog/serving.proto" package: "tfdialog" dependency: "google/protobuf/wrappers.proto"
message_type {
  name: "BatchingParameters"
  field { number: 1 name: "max_batch_size" type_name: "google.protobuf.Int64Value" }
  field { number: 2 name: "batch_timeout_micros" type_name: "google.protobuf.Int64Value" }
  field { number: 3 name: "max_enqueued_batches" type_name: "google.protobuf.Int64Value" }
  field { number: 4 name: "num_batch_threads" type_name: "google.protobuf.Int64Value" }
  field { number: 5 name: "thread_pool_name" type_name: "google.protobuf.StringValue" }
  field { number: 6 name: "allowed_batch_sizes" type: TYPE_INT64 label: LABEL_REPEATED }
  field { number: 7 name: "pad_variable_length_inputs" type: TYPE_BOOL }
  field { number: 8 name: "enable_large_batch_splitting" type_name: "google.protobuf.BoolValue" }
  field { number: 9 name: "max_execution_batch_size" type_name: "google.protobuf.Int64Value" }
}
message_type {
  name: "PrometheusConfig"
  field { number: 1 name: "enable" type: TYPE_BOOL }
  field { number: 2 name: "path" type: TYPE_STRING }
}
message_type {
  name: "MonitoringConfig"
  field { number: 1 name: "prometheus_config" type_name: "PrometheusConfig" }
}
"""
_WRAPPERS = FileDescriptorProto.FromString(wrappers_pb2.DESCRIPTOR.serialized_pb)
_MESSAGES = message_factory.GetMessages([_WRAPPERS, text_format.Parse(_PROTO, FileDescriptorProto())])


@dataclasses.dataclass(frozen=True)
class Limits:
    """What one request may ask of the embedded server. `Batching` bounds rows and queue depth.

    Args:
        max_body_bytes: Size of a REST body or a gRPC message.
        max_text_bytes: Size of one string in a tensor.
        max_nesting: Depth of a JSON body.
        timeout_seconds: Time from a request's headers to its answer. A request that runs in slices has
            this long for each. A connection that sends nothing for this long (at least 2 seconds) is closed.
        max_work: Work in one request, in units of about a millisecond of one core.

    Example:
        >>> Limits(max_text_bytes=2**20).max_text_bytes
        1048576
    """

    max_body_bytes: int = 4 * 2**20
    max_text_bytes: int = 64 * 2**10
    max_nesting: int = 32
    timeout_seconds: float = 30.0
    max_work: int = 40_000

    @property
    def idle_seconds(self) -> float:
        """How long a connection may stay idle. The floor keeps a tight timeout from closing one in use."""
        return max(self.timeout_seconds, 2.0)


@dataclasses.dataclass(frozen=True)
class Batching:
    """How rows of different requests are joined. The fields are those of TF Serving's batching file.

    In the file, `max_execution_batch_size` needs `enable_large_batch_splitting`, and `max_batch_size`
    defaults to the last allowed size. `pad_variable_length_inputs` and `thread_pool_name` have no effect.

    Args:
        max_batch_size: Most rows in a request, and in a batch.
        batch_timeout_micros: Longest wait for other requests. The embedded server waits only under load.
        max_enqueued_batches: Queue depth of one signature, in full batches, but at least one request.
        num_batch_threads: Batches that run at once. With few, a quick model waits behind a slow one.
            The default is the number of cores, and at least 8. Slices of large requests run beside them,
            as many at once but at most one for each core.
        allowed_batch_sizes: If given, a batch is padded up to the next of these sizes.
        max_execution_batch_size: If given, the most rows in a batch. A larger request is split.

    Example:
        >>> Batching(max_batch_size=32, allowed_batch_sizes=(8, 32)).max_enqueued_rows
        512
    """

    max_batch_size: int = 128
    batch_timeout_micros: int = 20_000
    max_enqueued_batches: int = 16
    num_batch_threads: int = max(os.cpu_count() or 1, 8)
    allowed_batch_sizes: tuple[int, ...] = ()
    max_execution_batch_size: int | None = None

    def __post_init__(self) -> None:
        for name in ("max_batch_size", "max_enqueued_batches", "num_batch_threads"):
            if getattr(self, name) < 1:
                raise InputError(f"{name} must be at least 1")
        if self.batch_timeout_micros < 0:
            raise InputError("batch_timeout_micros must not be negative")
        if not 1 <= self.max_execution_rows <= self.max_batch_size:
            raise InputError(f"max_execution_batch_size must be from 1 to {self.max_batch_size}")
        sizes = list(self.allowed_batch_sizes)
        if sizes and (sizes != sorted(set(sizes)) or sizes[-1] != self.max_batch_size):
            raise InputError(
                f"allowed_batch_sizes must rise and end at max_batch_size, {self.max_batch_size}"
            )

    @property
    def max_enqueued_rows(self) -> int:
        return max(self.max_execution_rows * self.max_enqueued_batches, self.max_batch_size)

    @property
    def max_execution_rows(self) -> int:
        return self.max_batch_size if self.max_execution_batch_size is None else self.max_execution_batch_size


@contextlib.contextmanager
def _config_file(path: Path, message_type: Any) -> Iterator[Any]:
    """Yields the message in a protobuf text file. An `InputError` in the block gets the file's name."""
    try:
        yield text_format.Parse(path.read_text(encoding="utf-8-sig"), message_type())
    except (OSError, UnicodeDecodeError, text_format.ParseError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def read_batching(path: Path) -> Batching:
    """Reads a `--batching_parameters_file`. Fields left out keep our defaults."""
    with _config_file(path, _MESSAGES["tfdialog.BatchingParameters"]) as config:
        fields = config.ListFields()
        values = {field.name: value.value if field.message_type else value for field, value in fields}
        if sizes := values.get("allowed_batch_sizes"):
            values = {"max_batch_size": sizes[-1], **values, "allowed_batch_sizes": tuple(sizes)}
        no_effect = {
            "thread_pool_name": "the embedded server names its own threads",
            "pad_variable_length_inputs": "rows of different shapes run in different batches",
        }
        if not values.pop("enable_large_batch_splitting", False):
            no_effect["max_execution_batch_size"] = "enable_large_batch_splitting is off"
        for name, reason in no_effect.items():
            if values.pop(name, None):
                log.warning("%s: %s has no effect, since %s", path, name, reason)
        return Batching(**values)


def read_metrics_path(path: Path) -> str | None:
    """Reads a `--monitoring_config_file`: where the metrics are served, or None if they are off."""
    with _config_file(path, _MESSAGES["tfdialog.MonitoringConfig"]) as config:
        metrics_path = config.prometheus_config.path or METRICS_PATH
        if not metrics_path.startswith("/"):
            raise InputError("the path must start with /")
        return metrics_path if config.prometheus_config.enable else None


def read_models(path: Path) -> list[ModelConfig]:
    """Reads a `--model_config_file`. A relative base path starts at the file's folder."""
    with _config_file(path, ModelServerConfig) as config:
        for model in config.model_config_list.config:
            if "://" in model.base_path:
                raise InputError(f"the embedded server reads only local folders, not {model.base_path}")
            model.base_path = str(path.absolute().parent / model.base_path)
        return list(_by_name(config.model_config_list.config).values())


def configure_models(paths: Iterable[str | os.PathLike[str]], labels: Labels) -> list[ModelConfig]:
    """One model for each run or base folder, named after the folder.

    A model with labels serves all its versions, since TF Serving has no policy for "these, and the latest".
    """
    models = _by_name(_configure_model(Path(path)) for path in paths)
    for name, versions in labels.items():
        if name not in models:
            raise InputError(f"a label names the model {name!r}, but the models are: {', '.join(models)}")
        present = version_folders(Path(models[name].base_path))
        for label, version in versions.items():
            if version not in present:
                listed = ", ".join(map(str, sorted(present)))
                raise InputError(f"label {label!r}: {name} has no version {version}, only {listed}")
            models[name].version_labels[label] = version
        models[name].model_version_policy.all.SetInParent()
    return list(models.values())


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


def _by_name(models: Iterable[ModelConfig]) -> dict[str, ModelConfig]:
    """Checks that there is a model, and that each has a name of its own."""
    named: dict[str, ModelConfig] = {}
    for model in models:
        if not model.name:
            raise InputError(f"the model in {model.base_path} has no name")
        if (other := named.setdefault(model.name, model)) is not model:
            raise InputError(f"two models are named {model.name!r}: {other.base_path} and {model.base_path}")
    if not named:
        raise InputError("no model to serve")
    return named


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
