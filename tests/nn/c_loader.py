"""Replays exports' warm-up requests through TensorFlow's C++ loader, without tfdialog.

Prints each export's `serving_default` answers to the text given first.
"""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401  (TF Serving links these ops)
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

POINTER, INT, SIZE = ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t
STRING, STRING_BYTES = 7, 24  # TF_STRING, and the size of a TF_TString
LIBRARIES = [
    ctypes.CDLL(str(Path(tf.__file__).with_name(f"libtensorflow_{name}.so.2")))
    for name in ("framework", "cc")
]


class Output(ctypes.Structure):
    _fields_ = (("operation", POINTER), ("index", INT))


def call(name, *arguments, returns=POINTER):
    function = next(getattr(library, name) for library in LIBRARIES if hasattr(library, name))
    function.restype = returns
    result = function(*arguments)
    return POINTER(result) if returns is POINTER else result


def checked(name, *arguments):
    status = call("TF_NewStatus")
    result = call(name, *arguments, status)
    if call("TF_GetCode", status, returns=INT):
        sys.exit(call("TF_Message", status, returns=ctypes.c_char_p).decode())
    return result


def to_tensor(strings):
    tensor = call(
        "TF_AllocateTensor", STRING, (ctypes.c_int64 * 1)(len(strings)), 1, SIZE(STRING_BYTES * len(strings))
    )
    for index, text in enumerate(strings):
        cell = POINTER(call("TF_TensorData", tensor).value + index * STRING_BYTES)
        call("TF_StringInit", cell)
        call("TF_StringCopy", cell, text, SIZE(len(text)))
    return tensor


def from_tensor(tensor):
    data, count = call("TF_TensorData", tensor), call("TF_TensorElementCount", tensor, returns=ctypes.c_int64)
    dtype = tf.as_dtype(call("TF_TensorType", tensor, returns=INT))
    if dtype != tf.string:
        return np.frombuffer(ctypes.string_at(data, count * dtype.size), dtype.as_numpy_dtype).tolist()
    cells = [POINTER(data.value + index * STRING_BYTES) for index in range(count)]
    return [
        ctypes.string_at(
            call("TF_StringGetDataPointer", cell), call("TF_StringGetSize", cell, returns=SIZE)
        ).decode()
        for cell in cells
    ]


def answers(folder, text):
    graph, tags = call("TF_NewGraph"), (ctypes.c_char_p * 1)(b"serve")
    session = checked(
        "TF_LoadSessionFromSavedModel",
        call("TF_NewSessionOptions"),
        None,
        bytes(folder),
        tags,
        1,
        graph,
        None,
    )
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    signatures = saved.meta_graphs[0].signature_def

    def ports(infos):
        names = [info.name.split(":") for info in infos]
        found = [
            Output(call("TF_GraphOperationByName", graph, op.encode()), int(index)) for op, index in names
        ]
        return (Output * len(found))(*found)

    def run(name, inputs):
        fed, wanted = [signatures[name].inputs[key] for key in inputs], dict(signatures[name].outputs)
        tensors, results = (POINTER * len(fed))(*map(to_tensor, inputs.values())), (POINTER * len(wanted))()
        feeds, fetches = (ports(fed), tensors, len(fed)), (ports(wanted.values()), results, len(wanted))
        checked("TF_SessionRun", session, None, *feeds, *fetches, None, 0, None)
        return {key: from_tensor(POINTER(result)) for key, result in zip(wanted, results, strict=True)}

    warmed = set()
    for record in tf.data.TFRecordDataset(str(folder / "assets.extra/tf_serving_warmup_requests")):
        request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
        name = request.model_spec.signature_name
        found = run(name, {key: list(tensor.string_val) for key, tensor in request.inputs.items()})
        assert not any(found.get("error", ())), found
        warmed.add(name)
    (key,) = signatures["serving_default"].inputs
    return {"warmed": sorted(warmed), **run("serving_default", {key: [text.encode()]})}


print(json.dumps([answers(Path(folder), sys.argv[1]) for folder in sys.argv[2:]]))
assert "tfdialog" not in sys.modules
