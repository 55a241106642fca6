"""The list of replies that a model may suggest, with all that is computed of them beforehand."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import msgspec

from tfdialog.chat.suggestions.ranker import ReplyRanker
from tfdialog.data.preparation.mining import CommonReply
from tfdialog.data.preparation.placeholders import COPYABLE


class Evidence(msgspec.Struct, frozen=True):
    """How signs of a familiar context become log-evidence, and the most uncertainty that is answered."""

    weights: tuple[float, ...] = (0.0, 0.0, 0.0)
    offset: float = 0.0
    max_uncertainty: float = 1.0


class ApprovedReplies(keras.layers.Layer):
    """R replies.

    Args:
        replies: Each as a `CommonReply`, or its fields.
        value_counts: The number of values of each of the model's K attributes.
        evidence: The fields of an `Evidence`.

    Attributes:
        vectors: [R, width], by the ranker.
        log_prior: [R]: the log of the share of the log's replies that are most like each.
        values: [R, K]: the attributes, as the list gives them or else as the model reads them.
        tag_scores: [R, all values]: the model's logit of each value, less the attribute's highest.
        copies: [R, kinds]: 1 where a placeholder of that `COPYABLE` kind repeats a fact of the conversation.
    """

    def __init__(
        self, replies: Sequence[Any], value_counts: Sequence[int], evidence: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(trainable=False)
        self.replies = msgspec.convert(list(replies), tuple[CommonReply, ...], from_attributes=True)
        self.value_counts = tuple(value_counts)
        self.evidence = msgspec.convert(evidence or {}, Evidence)

        def table(*width: int, dtype: str = "float32") -> keras.Variable:
            return self.add_weight(shape=(len(replies), *width), initializer="zeros", dtype=dtype)

        self.vectors, self.log_prior = table(ReplyRanker.width), table()
        self.values, self.tag_scores = table(len(value_counts), dtype="int64"), table(sum(value_counts))
        self.copies = table(len(COPYABLE))
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return {
            "replies": [msgspec.to_builtins(reply) for reply in self.replies],
            "value_counts": list(self.value_counts),
            "evidence": msgspec.to_builtins(self.evidence),
        }
