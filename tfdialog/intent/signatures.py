"""The signatures of an intent model."""

from typing import Any

import msgspec
import tensorflow as tf

from tfdialog.intent.answers import answer, embed, explain
from tfdialog.intent.model import IntentClassifier
from tfdialog.nn.export import describe, signature


def signatures(model: IntentClassifier) -> dict[str, Any]:
    description = {
        "kind": model.kind,
        "labels": model.labels,
        "defaults": msgspec.to_builtins(model.calibration),
        "limits": {"max_tokens": model.tokenizer.max_tokens},
    }
    if model.encoder is not None:
        description["encoder"] = msgspec.to_builtins(model.encoder.source)
    do_not_convert = tf.autograph.experimental.do_not_convert  # AutoGraph would only cost seconds
    functions = {
        "serving_default": signature("text")(do_not_convert(lambda text: answer(model, text))),
        "explain": signature("text")(do_not_convert(lambda text: explain(model, text))),
        "describe": describe(description),
    }
    if model.encoder is not None:
        functions["embed"] = signature("text")(do_not_convert(lambda text: embed(model, text)))
    return functions
