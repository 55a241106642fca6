"""The signatures of a chat model."""

from typing import Any

import msgspec
import tensorflow as tf

from tfdialog.decoding.generator import FIXED_SEED, ReplyGenerator
from tfdialog.decoding.suggester import Suggester
from tfdialog.exporting.saved_model import describe, signature
from tfdialog.models.hred import HRED
from tfdialog.settings.chat import MAX_CANDIDATES, MAX_REPLY_WORDS, SUGGESTIONS, DecodingOptions
from tfdialog.text.turns import CONTEXT_BYTES


def signatures(model: HRED) -> dict[str, Any]:
    generator = ReplyGenerator(model, model.tuned)

    @signature("context")
    def serving_default(context: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = tf.shape(context)
        answer = generator.generate(context, tf.fill(rows, ""), tf.fill(rows, FIXED_SEED))
        return {key: value for key, value in answer.items() if not key.startswith("candidate")}

    @signature("context", "attributes", "options")
    def generate(context: tf.Tensor, attributes: tf.Tensor, options: tf.Tensor) -> dict[str, tf.Tensor]:
        return generator.generate(context, attributes, options)

    description: dict[str, Any] = {
        "kind": model.kind,
        "attributes": model.controls,
        "context_attributes": {name: model.attributes[name] for name in model.speaker.context_attributes},
        "defaults": {name: getattr(model.answers, name) for name in DecodingOptions.__struct_fields__},
        "limits": {
            "context_turns": model.settings.context_turns,
            "context_bytes": CONTEXT_BYTES,
            "max_tokens": model.tokenizer.max_tokens,
            "max_length": MAX_REPLY_WORDS,
            "candidates": MAX_CANDIDATES,
        },
    }
    functions = {"serving_default": serving_default, "generate": generate}
    if model.ranker and model.approved:
        functions["suggest"] = signature("context", "attributes", "options")(Suggester(model).answer)
        description["approved_replies"] = len(model.approved.replies)
        description["limits"] |= {"suggest_turns": model.ranker.turns, "suggestions": SUGGESTIONS}
    if model.pretrained:
        description["encoder"] = msgspec.to_builtins(model.pretrained.source)
    return functions | {"describe": describe(description)}
