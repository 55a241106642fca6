"""The signatures of a chat model."""

from typing import Any

import tensorflow as tf

from tfdialog.chat.decoding.generator import FIXED_SEED
from tfdialog.chat.model import HRED
from tfdialog.chat.settings import MAX_CANDIDATES, MAX_REPLY_WORDS, SUGGESTIONS, DecodingOptions
from tfdialog.chat.suggestions.model import SuggestionModel
from tfdialog.nn.export import describe, signature

_NO_DECODER = (
    "This model was trained with --replies, so it has no decoder and only suggests. To have it write, train "
    "the run again without --replies, which keeps its list."
)


def signatures(model: SuggestionModel) -> dict[str, Any]:
    request, suggester = signature("context", "attributes", "options"), model.suggester()
    writes = isinstance(model, HRED)
    functions = {"generate": request(model.generator(model.tuned).answer if writes else _unwritten)}

    @signature("context")
    def serving_default(context: tf.Tensor) -> dict[str, tf.Tensor]:
        blank = tf.fill(tf.shape(context), "")
        if suggester:
            return _best(functions["suggest"](context, blank, blank))
        answer = functions["generate"](context, blank, tf.fill(tf.shape(context), FIXED_SEED))
        return {key: value for key, value in answer.items() if not key.startswith("candidate")}

    description = model.description(
        model.settings.context_turns,
        decoder=writes,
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


def _unwritten(context: tf.Tensor, attributes: tf.Tensor, options: tf.Tensor) -> dict[str, tf.Tensor]:
    """The outputs of `generate`, for a model with no decoder."""
    rows, candidates = [tf.size(context)], [tf.size(context), MAX_CANDIDATES]
    blanks = {"reply": "", "attributes": "", "log_prob": 0.0, "reply_cut": False, "truncated": False}
    return {name: tf.fill(rows, value) for name, value in (blanks | {"error": _NO_DECODER}).items()} | {
        "candidates": tf.fill(candidates, ""),
        "candidate_scores": tf.zeros(candidates),
    }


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
