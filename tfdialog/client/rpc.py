"""Calls to TF Serving's gRPC API. The official stubs import TensorFlow."""

from collections.abc import Callable
from typing import Any

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tfdialog.client.rest import InvalidRequest, NotFound, ServingError, Timeout, Unavailable, well_formed

_ERRORS = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequest,
    grpc.StatusCode.FAILED_PRECONDITION: InvalidRequest,
    grpc.StatusCode.OUT_OF_RANGE: InvalidRequest,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.RESOURCE_EXHAUSTED: Unavailable,
    grpc.StatusCode.UNAVAILABLE: Unavailable,
    grpc.StatusCode.DEADLINE_EXCEEDED: Timeout,
}


class GrpcTransport:
    """A gRPC channel to one server. It gives answers in the form that `RestTransport` does."""

    def __init__(self, url: str, timeout: float, version: int | None, label: str | None) -> None:
        self._timeout = timeout
        self._version = {} if version is None else {"version": {"value": version}}
        self._version_or_label = self._version if label is None else {"version_label": label}
        address = url.removeprefix("grpc://").rstrip("/")
        self._channel = grpc.insecure_channel(address, options=[("grpc.max_receive_message_length", -1)])
        self._predictions = PredictionServiceStub(self._channel)
        self._models = ModelServiceStub(self._channel)

    def predict(self, model: str, signature: str, inputs: dict[str, list[Any]]) -> dict[str, list[Any]]:
        spec = {"name": model, "signature_name": signature, **self._version_or_label}
        request = PredictRequest(model_spec=spec)
        for name, column in inputs.items():
            is_text = all(isinstance(value, str | bytes) for value in column)
            dtype = tf.string if is_text else self._input_type(request.model_spec, name)
            values = [_plain(value) for value in column]
            try:
                # An object array keeps the trailing NULs that a NumPy string would drop.
                tensor = tf.make_tensor_proto(np.array(values, dtype=object) if is_text else values, dtype)
            except (TypeError, ValueError) as error:
                raise InvalidRequest(f"input {name}: {error}") from None
            request.inputs[name].CopyFrom(tensor)
        outputs = self._call(self._predictions.Predict, request).outputs
        return {name: _column(name, tf.make_ndarray(outputs[name])) for name in sorted(outputs)}

    def status(self, model: str) -> dict[str, Any]:
        request = GetModelStatusRequest(model_spec={"name": model, **self._version})
        status = self._call(self._models.GetModelStatus, request)
        return MessageToDict(
            status, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )

    def close(self) -> None:
        self._channel.close()

    def _input_type(self, spec: Any, name: str) -> tf.DType | None:
        request = GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
        signatures = SignatureDefMap()
        self._call(self._predictions.GetModelMetadata, request).metadata["signature_def"].Unpack(signatures)
        number = signatures.signature_def[spec.signature_name].inputs[name].dtype
        return tf.as_dtype(number) if number else None  # The server will say what is wrong with the name.

    def _call(self, method: Callable[..., Any], request: Any) -> Any:
        try:
            return method(request, timeout=self._timeout)
        except grpc.RpcError as error:
            too_large = "larger than max" in error.details()  # gRPC gives this the code of an overload
            kind = InvalidRequest if too_large else _ERRORS.get(error.code(), ServingError)
            raise kind(error.details()) from None


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return well_formed(value)
    return value.tolist() if isinstance(value, np.ndarray) else value


def _column(name: str, values: np.ndarray) -> list[Any]:
    if values.dtype == object and not name.endswith("_bytes"):
        texts = [value.decode(errors="replace") for value in values.flat]
        values = np.array(texts, dtype=object).reshape(values.shape)
    return values.tolist()
