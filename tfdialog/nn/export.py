"""Writing a model as one SavedModel that stock TF Serving can load."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

from tfdialog.data.atomic import staged
from tfdialog.errors import InputError
from tfdialog.kinds import part_of
from tfdialog.nn.encoder.turn_vectors import uncached
from tfdialog.nn.model import TextModel

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"

_WARM_UP_TEXT = "Hello, how are you today?"
_WARM_UP_ROWS = (1, 8)


def export(model: TextModel, path: str | os.PathLike[str]) -> None:
    """Writes `model` as a SavedModel from raw strings to answers.

    The folder appears all at once, so a server that watches its parent never sees half of it.

    Args:
        model: An `HRED`, `IntentClassifier` or `Tagger`.
        path: A new folder. For TF Serving, name it `<model name>/<version number>`.

    Raises:
        InputError: The folder holds something already.

    Example:
        >>> from tfdialog import Tagger, Tokenizer, export, load
        >>> export(Tagger(Tokenizer(["tea", "?"]), ["answer", "question"], form="text"), "served/acts/1")
        >>> load("served/acts").description["labels"]
        ['answer', 'question']
    """
    target = Path(path)
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise InputError(f"{target} exists already. Export to a new folder, such as the next version number.")
    with staged(target, shared=True) as draft:
        write_saved_model(model, draft)


def write_saved_model(model: TextModel, folder: Path) -> None:
    """Writes straight into `folder`, which the caller stages."""
    with uncached():
        signatures = part_of(model.kind, "signatures")(model)
        functions = {name: each.get_concrete_function() for name, each in signatures.items()}

    # Saving the Keras model would add its optimizer. This module holds only what the signatures read.
    module = tf.Module()
    module.held = list({v.ref(): v for function in functions.values() for v in function.variables}.values())
    module.tables = model.lookup_tables()
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), functions, options)
    _write_warm_up(folder / WARM_UP_FILE, functions)


def signature(*inputs: str) -> Callable[[Callable[..., dict[str, tf.Tensor]]], Any]:
    """Makes a function of string [B] inputs, with these names, into a signature."""
    return tf.function(
        input_signature=[tf.TensorSpec([None], tf.string, name) for name in inputs], autograph=False
    )


def describe(description: dict[str, Any]) -> Any:
    """The `describe` signature, which answers each row with `description` as JSON."""
    text = json.dumps(description, ensure_ascii=False)
    return signature("input")(lambda input: {"description": tf.fill(tf.shape(input), text)})


def _write_warm_up(path: Path, functions: dict[str, Any]) -> None:
    """Requests that TF Serving runs while it loads. They hold no training text."""
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for name, function in functions.items():
            inputs = [spec.name for spec in tf.nest.flatten(function.structured_input_signature)]
            texts = {key: _WARM_UP_TEXT if key in ("text", "context") else "" for key in inputs}
            for rows in _WARM_UP_ROWS:
                tensors = {key: tf.make_tensor_proto([text] * rows) for key, text in texts.items()}
                request = predict_pb2.PredictRequest(model_spec={"signature_name": name}, inputs=tensors)
                log = prediction_log_pb2.PredictLog(request=request)
                writer.write(prediction_log_pb2.PredictionLog(predict_log=log).SerializeToString())
