"""One version of a model, loaded as TF Serving loads it: a graph in a session of its own, warmed up."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401 - registers the ops that TF Serving links in
from grpc import StatusCode
from tensorflow.core.protobuf import config_pb2, meta_graph_pb2
from tensorflow.python.saved_model.loader_impl import SavedModelLoader
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from tfdialog.server.refusal import Refusal

Tensors = dict[str, np.ndarray]

DEFAULT_SIGNATURE = "serving_default"
_WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
_MAX_WARMUP_RECORDS = 1000


class Signature:
    """A callable entry point of a loaded model. It keeps the session alive while a request holds it."""

    def __init__(self, model: str, definition: meta_graph_pb2.SignatureDef, session: Any) -> None:
        self.model, self.definition, self._session = model, definition, session
        self.dtypes = {name: tf.as_dtype(info.dtype) for name, info in sorted(definition.inputs.items())}
        self._shapes = {name: _dimensions(info) for name, info in definition.inputs.items()}
        self._fetches = {name: info.name for name, info in sorted(definition.outputs.items())}
        self.batchable = all(shape and shape[0] == -1 for shape in self._shapes.values()) and all(
            shape is None or shape[:1] == (-1,) for shape in map(_dimensions, definition.outputs.values())
        )

    def check_shapes(self, inputs: Tensors) -> None:
        for name, values in inputs.items():
            shape = self._shapes[name]
            if shape is not None and (
                len(shape) != values.ndim
                or any(size not in (-1, given) for size, given in zip(shape, values.shape, strict=True))
            ):
                raise Refusal(f"Input {name} has shape {list(values.shape)}, but needs {list(shape)}")

    def run(self, inputs: Tensors) -> Tensors:
        try:
            results = self._call(*(inputs[name] for name in self.dtypes))
        except tf.errors.OpError as error:
            raise Refusal.from_tensorflow(error.error_code, error.message) from None
        return {
            name: np.asarray(result, dtype=object if isinstance(result, bytes) else None)
            for name, result in zip(self._fetches, results, strict=True)
        }

    @functools.cached_property
    def _call(self) -> Callable[..., list[Any]]:
        # Session.run would look up and convert every feed and fetch in Python on each call.
        feeds = [self.definition.inputs[name].name for name in self.dtypes]
        options = config_pb2.CallableOptions(feed=feeds, fetch=self._fetches.values())
        options.run_options.inter_op_thread_pool = -1  # the ops run on the batch's own thread
        return self._session._make_callable_from_options(options)


class Servable:
    """A SavedModel's signatures. The session closes when the last request lets go of them."""

    def __init__(self, model: str, version: int, folder: Path) -> None:
        self.model, self.version = model, version
        graph = tf.Graph()
        # A graph on several devices still needs a pool. In a shared one, a slow model would hold up the rest.
        config = config_pb2.ConfigProto(allow_soft_placement=True, use_per_session_threads=True)
        session = tf.compat.v1.Session(graph=graph, config=config)
        with graph.as_default():
            meta_graph = SavedModelLoader(str(folder)).load(session, [tf.saved_model.SERVING])
        self.definitions = {  # copies, which do not keep the parsed graph in memory
            name: meta_graph_pb2.SignatureDef.FromString(definition.SerializeToString())
            for name, definition in meta_graph.signature_def.items()
        }
        self._signatures = {
            name: Signature(model, definition, session)
            for name, definition in self.definitions.items()
            if definition.inputs
        }
        if (folder / _WARMUP_FILE).exists():
            self._warm_up(folder / _WARMUP_FILE)

    def signature(self, name: str, code: StatusCode = StatusCode.INVALID_ARGUMENT) -> Signature:
        name = name or DEFAULT_SIGNATURE
        if name in self._signatures:
            return self._signatures[name]
        if name in self.definitions:
            raise Refusal(f"Failed to get input map for signature: {name}")
        raise Refusal(f'Serving signature name: "{name}" not found in signature def', code)

    def _warm_up(self, path: Path) -> None:
        records = list(tf.data.TFRecordDataset(str(path)).take(_MAX_WARMUP_RECORDS + 1).as_numpy_iterator())
        if len(records) > _MAX_WARMUP_RECORDS:
            raise Refusal(f"Number of warmup records exceeds the maximum ({_MAX_WARMUP_RECORDS})")
        for log in map(PredictionLog.FromString, records):
            if log.HasField("predict_log"):
                request = log.predict_log.request
                signature = self.signature(request.model_spec.signature_name)
                inputs = named_inputs(signature, request.inputs)
                signature.run({name: tf.make_ndarray(tensor) for name, tensor in inputs.items()})


def named_inputs(signature: Signature, given: Mapping[str, Any]) -> dict[str, Any]:
    """A gRPC request's TensorProtos with the signature's defaults, checked for names and types."""
    tensors = {**signature.definition.defaults, **given}
    if tensors.keys() != signature.dtypes.keys():
        extra = ",".join(sorted(tensors.keys() - signature.dtypes.keys()))
        missing = ",".join(sorted(signature.dtypes.keys() - tensors.keys()))
        raise Refusal(
            f"inputs do not match signature. Sent extra: {{{extra}}}. Missing but required: {{{missing}}}."
        )
    for name, dtype in signature.dtypes.items():
        if tensors[name].dtype != dtype.as_datatype_enum:
            raise Refusal(f"Input {name} must be of type {dtype.name}")
    return tensors


def _dimensions(info: meta_graph_pb2.TensorInfo) -> tuple[int, ...] | None:
    """Sizes with -1 for any, or None if even the rank is open."""
    return None if info.tensor_shape.unknown_rank else tuple(dim.size for dim in info.tensor_shape.dim)
