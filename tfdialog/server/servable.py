"""One version of a model, loaded as TF Serving loads it: a graph in a session of its own, warmed up."""

import contextlib
import copy
import functools
import json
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

from tfdialog.errors import InputError
from tfdialog.memory import load_apart, release_after
from tfdialog.server.metrics import AnswerCounts
from tfdialog.work import Workload

Tensors = dict[str, np.ndarray]

DEFAULT_SIGNATURE = "serving_default"
_WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
_MAX_WARMUP_RECORDS = 1000
_MAX_MESSAGE_CHARACTERS = 1000  # Messages quote the request, and gRPC sends them in a header of limited size.
_STATUS_CODES = {code.value[0]: code for code in StatusCode}  # TensorFlow numbers its errors as gRPC does.


class RequestError(Exception):
    """The error that a client gets for an answer: a message and a gRPC status code."""

    def __init__(self, message: str, code: StatusCode = StatusCode.INVALID_ARGUMENT) -> None:
        self.message = message[:_MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
        self.code = code
        super().__init__(self.message)


class Signature:
    """A callable entry point of a loaded model. It keeps the session alive while a request holds it."""

    def __init__(self, model: str, definition: meta_graph_pb2.SignatureDef, session: Any) -> None:
        self.model, self.definition, self._session = model, definition, session
        self.answer_counts: AnswerCounts | None = None
        self.workload: Workload | None = None
        self.dtypes = {name: tf.as_dtype(info.dtype) for name, info in sorted(definition.inputs.items())}
        self._shapes = {name: _dimensions(info) for name, info in definition.inputs.items()}
        self._fetches = {name: info.name for name, info in sorted(definition.outputs.items())}
        self.batchable = all(shape and shape[0] == -1 for shape in self._shapes.values()) and all(
            shape is None or shape[:1] == (-1,) for shape in map(_dimensions, definition.outputs.values())
        )

    def check_texts(self, inputs: Tensors, max_bytes: int) -> None:
        """Checks the rank and the length of string inputs. As in TF Serving, the graph judges other shapes.

        Texts nested deeper than the signature says would get round the limit on rows, and a lone text where a
        list is declared is no row at all.
        """
        for name, values in inputs.items():
            if values.dtype != object:
                continue
            shape = self._shapes[name]
            if shape is not None and not min(len(shape), 1) <= values.ndim <= len(shape):
                raise RequestError(f"Input {name} has shape {list(values.shape)}, but needs {list(shape)}")
            if (longest := max(map(len, values.flat), default=0)) > max_bytes:
                raise RequestError(f"Input {name} has a text of {longest} bytes; the limit is {max_bytes}")

    def row_works(self, inputs: Tensors) -> list[float]:
        """The work of each row. That of a model from elsewhere is not known, and counts as none."""
        if self.workload:
            return self.workload.rows(inputs)
        return [0.0] * len(next(iter(inputs.values())))

    def named_inputs(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A gRPC request's TensorProtos with the signature's defaults, checked for names and types."""
        tensors = {**self.definition.defaults, **given}
        if tensors.keys() != self.dtypes.keys():
            extra = ",".join(sorted(tensors.keys() - self.dtypes.keys()))
            missing = ",".join(sorted(self.dtypes.keys() - tensors.keys()))
            raise RequestError(
                f"inputs do not match signature. Sent extra: {{{extra}}}. "
                f"Missing but required: {{{missing}}}."
            )
        for name, dtype in self.dtypes.items():
            if tensors[name].dtype != dtype.as_datatype_enum:
                raise RequestError(f"Input {name} must be of type {dtype.name}")
        return tensors

    def run(self, inputs: Tensors) -> Tensors:
        try:
            results = self._call(*(inputs[name] for name in self.dtypes))
        except tf.errors.OpError as error:
            raise RequestError(error.message, _STATUS_CODES[error.error_code]) from None
        return {
            name: np.asarray(result, dtype=object if isinstance(result, bytes) else None)
            for name, result in zip(self._fetches, results, strict=True)
        }

    @functools.cached_property
    def _call(self) -> Callable[..., list[Any]]:
        # Session.run and Session.make_callable both convert every feed and fetch in Python on each call.
        # TensorFlow has no public way to bind them once.
        feeds = [self.definition.inputs[name].name for name in self.dtypes]
        options = config_pb2.CallableOptions(feed=feeds, fetch=self._fetches.values())
        options.run_options.inter_op_thread_pool = -1  # The ops run on the calling thread.
        return self._session._make_callable_from_options(options)


class Servable:
    """A SavedModel's signatures. The session closes when the last request lets go of them."""

    def __init__(self, model: str, version: int, folder: Path, cpu_only: bool = False) -> None:
        self.model, self.version = model, version
        graph = tf.Graph()
        # A graph that spans CPU and GPU runs on a thread pool. With a shared pool, one slow model would hold
        # up the others.
        config = config_pb2.ConfigProto(allow_soft_placement=True, use_per_session_threads=True)
        if cpu_only:
            config.device_count["GPU"] = 0
        session = tf.compat.v1.Session(graph=graph, config=config)
        release_after(session)
        with graph.as_default():
            meta_graph = SavedModelLoader(str(folder)).load(session, [tf.saved_model.SERVING])
        self.signatures = {  # The definitions are copied, or they would keep the parsed graph in memory.
            name: Signature(model, copy.deepcopy(definition), session)
            for name, definition in sorted(meta_graph.signature_def.items())
        }
        if (folder / _WARMUP_FILE).exists():
            self._warm_up(folder / _WARMUP_FILE)
        with contextlib.suppress(RequestError, LookupError, TypeError, ValueError, AttributeError):
            self._read_description(folder)  # A SavedModel from elsewhere has none.

    def signature(self, name: str, code: StatusCode = StatusCode.INVALID_ARGUMENT) -> Signature:
        """The signature that a request names. `code` is that of the error if there is none."""
        name = name or DEFAULT_SIGNATURE
        if name not in self.signatures:
            raise RequestError(f'Serving signature name: "{name}" not found in signature def', code)
        if not self.signatures[name].dtypes:
            raise RequestError(f"Failed to get input map for signature: {name}")
        return self.signatures[name]

    def text_signatures(self) -> dict[str, Signature]:
        """The signatures that answer a text or a context."""
        return {
            name: each for name, each in self.signatures.items() if {"text", "context"} & set(each.dtypes)
        }

    def _read_description(self, folder: Path) -> None:
        described = self.signature("describe").run({"input": np.array([b""], object)})
        description = json.loads(described["description"][0])
        for name, signature in self.text_signatures().items():
            signature.workload = Workload.of(description, name)
        counted = self.signature(DEFAULT_SIGNATURE)  # Only this one, so that an explained text counts once.
        if {"label", "error"} <= counted.definition.outputs.keys():
            labels = map(str, description["labels"])
            counted.answer_counts = AnswerCounts(self.model, self.version, labels, folder)

    def _warm_up(self, path: Path) -> None:
        records = list(tf.data.TFRecordDataset(str(path)).take(_MAX_WARMUP_RECORDS + 1).as_numpy_iterator())
        if len(records) > _MAX_WARMUP_RECORDS:
            raise RequestError(f"Number of warmup records exceeds the maximum ({_MAX_WARMUP_RECORDS})")
        for log in map(PredictionLog.FromString, records):
            if log.HasField("predict_log"):
                request = log.predict_log.request
                signature = self.signature(request.model_spec.signature_name)
                inputs = signature.named_inputs(request.inputs)
                signature.run({name: tf.make_ndarray(tensor) for name, tensor in inputs.items()})


class LoadError(InputError):
    """A folder that is no working SavedModel. `cause` is the message without the folder's path."""

    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(f"{folder} cannot be loaded: {cause}")
        self.cause = cause


def load_servable(model: str, version: int, folder: Path, cpu_only: bool = False) -> Servable:
    try:
        return load_apart(lambda: Servable(model, version, folder, cpu_only))
    except Exception as error:  # A damaged folder can fail in protobuf, in the importer or in a kernel.
        message = error.message if isinstance(error, tf.errors.OpError) else str(error)
        first_line = message.removeprefix("Graph execution error:").strip().partition("\n")[0]
        raise LoadError(folder, first_line or type(error).__name__) from None


def _dimensions(info: meta_graph_pb2.TensorInfo) -> tuple[int, ...] | None:
    """Sizes with -1 for any, or None if even the rank is open."""
    return None if info.tensor_shape.unknown_rank else tuple(dim.size for dim in info.tensor_shape.dim)
