"""Limits, batching and monitoring settings, and TF Serving's text-format files for them."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, wrappers_pb2
from google.protobuf.message import Message

from tfdialog.errors import InputError

METRICS_PATH = "/monitoring/prometheus/metrics"

log = logging.getLogger("tfdialog.server")

M = TypeVar("M", bound=Message)


@dataclasses.dataclass(frozen=True)
class Limits:
    """What one request may ask of the embedded server. `Batching` bounds rows and queue depth.

    Args:
        max_body_bytes: Size of a REST body or a gRPC message.
        max_text_bytes: Size of one string in a tensor.
        max_nesting: Depth of a JSON body.
        timeout_seconds: Time from a request's headers to its answer. A connection that sends no request
            for this long (but at least 2 seconds) is closed.

    Example:
        >>> Limits(max_text_bytes=2**20).max_text_bytes
        1048576
    """

    max_body_bytes: int = 4 * 2**20
    max_text_bytes: int = 64 * 2**10
    max_nesting: int = 32
    timeout_seconds: float = 30.0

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
        max_enqueued_batches: Queue depth of one signature, in full batches.
        num_batch_threads: Batches that run at once. With few, a quick model waits behind a slow one.
            The default is the number of cores, and at least 8.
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
        return self.max_batch_size * self.max_enqueued_batches

    @property
    def max_execution_rows(self) -> int:
        return self.max_batch_size if self.max_execution_batch_size is None else self.max_execution_batch_size


def _declare_messages() -> tuple[Any, Any]:
    """Declares TF Serving's batching and monitoring messages, which tensorflow-serving-api does not ship."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(
        name="tfdialog/serving.proto", syntax="proto3", dependency=[wrappers_pb2.DESCRIPTOR.name]
    )
    batching = file.message_type.add(name="BatchingParameters").field
    for number, name, wrapper in (
        (1, "max_batch_size", "Int64"),
        (2, "batch_timeout_micros", "Int64"),
        (3, "max_enqueued_batches", "Int64"),
        (4, "num_batch_threads", "Int64"),
        (5, "thread_pool_name", "String"),
        (8, "enable_large_batch_splitting", "Bool"),
        (9, "max_execution_batch_size", "Int64"),
    ):
        batching.add(name=name, number=number, type_name=f".google.protobuf.{wrapper}Value")
    batching.add(name="pad_variable_length_inputs", number=7, type=field.TYPE_BOOL)
    batching.add(name="allowed_batch_sizes", number=6, type=field.TYPE_INT64, label=field.LABEL_REPEATED)
    prometheus = file.message_type.add(name="PrometheusConfig").field
    prometheus.add(name="enable", number=1, type=field.TYPE_BOOL)
    prometheus.add(name="path", number=2, type=field.TYPE_STRING)
    monitoring = file.message_type.add(name="MonitoringConfig").field
    monitoring.add(name="prometheus_config", number=1, type_name=".PrometheusConfig")

    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(wrappers_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(file)
    return (
        message_factory.GetMessageClass(pool.FindMessageTypeByName("BatchingParameters")),
        message_factory.GetMessageClass(pool.FindMessageTypeByName("MonitoringConfig")),
    )


BatchingParameters, MonitoringConfig = _declare_messages()


def read_message(path: Path, message: M) -> M:
    """Fills `message` from a protobuf text file."""
    try:
        return text_format.Parse(path.read_text(encoding="utf-8-sig"), message)
    except (OSError, UnicodeDecodeError, text_format.ParseError) as error:
        raise InputError(f"{path}: {error}") from None


def read_batching(path: Path) -> Batching:
    """Reads a `--batching_parameters_file`. Fields left out keep our defaults."""
    fields = read_message(path, BatchingParameters()).ListFields()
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
    try:
        return Batching(**values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_metrics_path(path: Path) -> str | None:
    """Reads a `--monitoring_config_file`: where the metrics are served, or None if they are off."""
    prometheus = read_message(path, MonitoringConfig()).prometheus_config
    if prometheus.path and not prometheus.path.startswith("/"):
        raise InputError(f"{path}: the path must start with /")
    return (prometheus.path or METRICS_PATH) if prometheus.enable else None
