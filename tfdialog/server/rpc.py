"""TF Serving's gRPC services, on the stubs of tensorflow-serving-api."""

import asyncio
import contextlib
import math
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import grpc
import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataResponse, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse
from tensorflow_serving.apis.predict_pb2 import PredictResponse

from tfdialog.server.servable import DEFAULT_SIGNATURE, RequestError, Servable, Signature, Tensors
from tfdialog.server.service import Service

_MAX_CONCURRENT_CALLS = 512  # Each call waits for its batch on a thread.
_DEADLINE_SLACK_SECONDS = 0.05  # A client that gives up at its deadline may be heard just before it.

_VALUE_FIELDS = {
    tf.string: "string_val",
    tf.float32: "float_val",
    tf.float64: "double_val",
    tf.bool: "bool_val",
    tf.int64: "int64_val",
    tf.uint32: "uint32_val",
    tf.uint64: "uint64_val",
    **dict.fromkeys([tf.int8, tf.int16, tf.int32, tf.uint8, tf.uint16], "int_val"),
}


def grpc_server(service: Service, loop: asyncio.AbstractEventLoop) -> grpc.Server:
    """A server, not yet bound, whose predictions join the batches on `loop`."""
    idle_ms = int(min(service.limits.idle_seconds * 1000, 2**31 - 1))
    server = grpc.server(
        ThreadPoolExecutor(_MAX_CONCURRENT_CALLS, "tfdialog-grpc"),
        maximum_concurrent_rpcs=_MAX_CONCURRENT_CALLS,
        options=[
            ("grpc.max_receive_message_length", min(service.limits.max_body_bytes, 2**31 - 1)),
            ("grpc.server_handshake_timeout_ms", idle_ms),
            ("grpc.max_connection_idle_ms", idle_ms),
            ("grpc.so_reuseport", 0),  # With it, a second server would silently take half the calls.
        ],
    )
    services = _Services(service, loop)
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(services, server)
    model_service_pb2_grpc.add_ModelServiceServicer_to_server(services, server)
    return server


class _Services(
    prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer
):
    def __init__(self, service: Service, loop: asyncio.AbstractEventLoop) -> None:
        self._service, self._loop = service, loop

    def Predict(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._call(request, context, "Predict"):
            servable = self._find(request.model_spec)
            name = request.model_spec.signature_name or DEFAULT_SIGNATURE
            signature = servable.signature(name, grpc.StatusCode.FAILED_PRECONDITION)
            wanted = _wanted_outputs(signature, list(request.output_filter))
            inputs = {
                key: _read_tensor(key, tensor, self._service.limits.max_body_bytes)
                for key, tensor in signature.named_inputs(request.inputs).items()
            }
            pending = asyncio.run_coroutine_threadsafe(self._predict(signature, inputs), self._loop)
            if not context.add_callback(
                pending.cancel
            ):  # The call ends when its client hangs up or times out.
                pending.cancel()
            try:
                outputs = pending.result()
            except CancelledError:
                late = context.time_remaining() < _DEADLINE_SLACK_SECONDS
                code = grpc.StatusCode.DEADLINE_EXCEEDED if late else grpc.StatusCode.CANCELLED
                raise RequestError("The client no longer waits for an answer", code) from None
            return PredictResponse(
                model_spec={**_spec(servable), "signature_name": name},
                outputs={key: _write_tensor(outputs[key]) for key in wanted},
            )

    def GetModelMetadata(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._call(request, context, "GetModelMetadata"):
            if set(request.metadata_field) != {"signature_def"}:
                raise RequestError("GetModelMetadataRequest must specify the metadata_field signature_def")
            servable = self._find(request.model_spec)
            response = GetModelMetadataResponse(model_spec=_spec(servable))
            definitions = {name: signature.definition for name, signature in servable.signatures.items()}
            response.metadata["signature_def"].Pack(SignatureDefMap(signature_def=definitions))
            return response

    def GetModelStatus(self, request: Any, context: grpc.ServicerContext) -> Any:
        with self._call(request, context, "GetModelStatus"):
            spec = request.model_spec
            statuses = self._service.repository.statuses(spec.name, _version(spec))
            return GetModelStatusResponse(model_version_status=statuses)

    async def _predict(self, signature: Signature, inputs: Tensors) -> Tensors:
        async with asyncio.timeout(self._service.limits.timeout_seconds) as timeout:
            return await self._service.predict(signature, inputs, timeout)

    @contextlib.contextmanager
    def _call(self, request: Any, context: grpc.ServicerContext, api: str) -> Iterator[None]:
        try:
            with self._service.request(request.model_spec.name, api, "GRPC"):
                if not request.model_spec.name:
                    raise RequestError("Missing ModelSpec, or its name")
                yield
        except RequestError as error:
            context.abort(error.code, error.message)

    def _find(self, spec: Any) -> Servable:
        label = spec.version_label if spec.HasField("version_label") else None
        return self._service.repository.find(spec.name, _version(spec), label)


def _version(spec: Any) -> int | None:
    return spec.version.value if spec.HasField("version") else None


def _spec(servable: Servable) -> dict[str, Any]:
    return {"name": servable.model, "version": {"value": servable.version}}


def _wanted_outputs(signature: Signature, output_filter: list[str]) -> list[str]:
    names = sorted(signature.definition.outputs)
    for alias in output_filter:
        if alias not in names:
            raise RequestError(
                f"output tensor alias not found in signature: {alias} "
                f"Outputs expected to be in the set {{{','.join(names)}}}."
            )
        if output_filter.count(alias) > 1:
            raise RequestError(f"duplicate output tensor alias: {alias}")
    return output_filter or names


def _read_tensor(name: str, tensor: TensorProto, max_bytes: int) -> np.ndarray:
    """A TensorProto repeats its last value to fill its shape, so a small message can mean a huge tensor."""
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    count, listed = math.prod(shape), tensor.string_val
    repeated_bytes = (count - len(listed)) * len(listed[-1]) if listed else 0
    if min(shape, default=0) < 0 or max(count, repeated_bytes) > max_bytes:
        raise RequestError(f"Input {name} has shape {shape}, which is invalid or too large")
    try:
        values = tf.make_ndarray(tensor)
    except (TypeError, ValueError) as error:
        raise RequestError(f"tensor parsing error: {name}: {error}") from None
    return np.full(shape, b"", dtype=object) if values.dtype == object and not listed else values


def _write_tensor(values: np.ndarray) -> TensorProto:
    """Fills the typed field, as TF Serving does and its clients expect, rather than `tensor_content`."""
    dtype = tf.as_dtype(values.dtype)
    if dtype not in _VALUE_FIELDS:
        return tf.make_tensor_proto(values)
    return TensorProto(
        dtype=dtype.as_datatype_enum,
        tensor_shape={"dim": [{"size": size} for size in values.shape]},
        **{_VALUE_FIELDS[dtype]: values.ravel().tolist()},
    )
