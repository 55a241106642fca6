"""The signatures of a chat model."""

from typing import Any

import tensorflow as tf

from tfdialog.chat.decoding.generator import FIXED_SEED
from tfdialog.chat.model import HRED
from tfdialog.chat.settings import MAX_CANDIDATES, MAX_REPLY_WORDS, SUGGESTIONS, DecodingOptions
from tfdialog.nn.export import describe, signature


def signatures(model: HRED) -> dict[str, Any]:
    request, suggester = signature("context", "attributes", "options"), model.suggester()
    functions = {"generate": request(model.generator(model.tuned).answer)}

    @signature("context")
    def serving_default(context: tf.Tensor) -> dict[str, tf.Tensor]:
        blank = tf.fill(tf.shape(context), "")
        if suggester:
            return _best(functions["suggest"](context, blank, blank))
        answer = functions["generate"](context, blank, tf.fill(tf.shape(context), FIXED_SEED))
        return {key: value for key, value in answer.items() if not key.startswith("candidate")}

    description = model.description(
        model.settings.context_turns,
        default_reply="approved" if suggester else "written",
        attributes=model.space.controls,
        context_attributes={name: model.attributes[name] for name in model.speaker.context_attributes},
        defaults={name: getattr(model.answers, name) for name in DecodingOptions.__struct_fields__},
    )
    description["limits"] |= {"max_length": MAX_REPLY_WORDS, "candidates": MAX_CANDIDATES}
    if suggester:
        functions["suggest"] = request(suggester.answer)
        description["approved_replies"] = len(suggester.approved.replies)
        description["limits"] |= {"suggest_turns": suggester.ranker.turns, "suggestions": SUGGESTIONS}
    return {"serving_default": serving_default, **functions, "describe": describe(description)}


def _best(suggested: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """The first suggestion under the names of a written reply. It is blank where the model abstains."""
    silent = suggested["abstain"]
    return {
        "reply": tf.where(silent, "", suggested["suggestions"][:, 0]),
        "attributes": tf.where(silent, "", suggested["attributes"][:, 0]),
        "log_prob": tf.where(silent, 0.0, suggested["scores"][:, 0]),
        "reply_cut": tf.zeros_like(silent),
        **{key: suggested[key] for key in ("abstain", "abstain_reason", "error", "truncated")},
    }
