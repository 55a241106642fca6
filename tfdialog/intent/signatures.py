"""The signatures of an intent model."""

from typing import Any

import msgspec
import tensorflow as tf

from tfdialog.intent.model import IntentClassifier
from tfdialog.nn.export import describe, signature


def signatures(model: IntentClassifier) -> dict[str, Any]:
    description = {
        "kind": model.kind,
        "labels": model.labels,
        "multi_label": model.multi_label,
        "defaults": msgspec.to_builtins(model.calibration),
        "limits": {"max_tokens": model.tokenizer.max_tokens},
    }
    functions = {
        "serving_default": lambda text: model.answer(text),
        "explain": lambda text: model.explanation(text),
    }
    if model.encoder is not None:
        description["encoder"] = msgspec.to_builtins(model.encoder.source)
        functions["embed"] = lambda text: model.embedding(text)
    do_not_convert = tf.autograph.experimental.do_not_convert  # AutoGraph would only cost seconds
    traced = {name: signature("text")(do_not_convert(function)) for name, function in functions.items()}
    return traced | {"describe": describe(description)}
