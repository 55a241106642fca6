"""The signatures of a tagger."""

from typing import Any

import msgspec

from tfdialog.nn.export import describe, signature
from tfdialog.tagger.model import Tagger
from tfdialog.text.turns import CONTEXT_BYTES


def signatures(model: Tagger) -> dict[str, Any]:
    description: dict[str, Any] = {
        "kind": model.kind,
        "attribute": model.attribute,
        "labels": list(model.labels),
        "defaults": {},
        "limits": {
            "context_turns": model.context_turns,
            "context_bytes": CONTEXT_BYTES,
            "max_tokens": model.tokenizer.max_tokens,
        },
    }
    if model.pretrained:
        description["encoder"] = msgspec.to_builtins(model.pretrained.source)
    return {
        "serving_default": signature("context")(lambda context: model.answer(context)),
        "describe": describe(description),
    }
