"""The list of replies that a model may suggest, with all that is computed of them beforehand."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import msgspec
import numpy as np
import tensorflow as tf

from tfdialog import opinions
from tfdialog.chat.attributes import AttributeSpace, likeliest
from tfdialog.chat.suggestions.ranker import ReplyRanker
from tfdialog.data.mining import CommonReply
from tfdialog.data.placeholders import COPYABLE, Placeholders, facts
from tfdialog.text.turns import Exchange, Turns

_MOST_LOG_EVIDENCE = 40.0
_ALIKE = 0.7  # above this cosine, a logged reply counts as an example of an approved one
_FEWEST_EXAMPLES, _LEAST_SHARE_COPIED = 5, 0.9
_BEFORE, _AFTER = "\x01", "\x02"  # the marks round a fact


class Evidence(msgspec.Struct, frozen=True):
    """How signs of a familiar context become log-evidence, and the most uncertainty that is answered."""

    weights: tuple[float, ...] = (0.0, 0.0, 0.0)
    offset: float = 0.0
    max_uncertainty: float = 1.0

    def uncertainty(self, signs: tf.Tensor, shares: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The vacuity and dissonance [B] of the evidence `exp(weights . signs - offset) * shares`.

        So an unfamiliar context is vacuous, and one with likely replies that are not suggested is dissonant.
        """
        log_evidence = tf.reduce_sum(signs * self.weights, 1, keepdims=True) - self.offset
        opinion = opinions.from_evidence(tf.exp(tf.minimum(log_evidence, _MOST_LOG_EVIDENCE)) * shares)
        return opinion.vacuity, opinions.dissonance(opinion.belief)


class ApprovedReplies(keras.layers.Layer):
    """The R approved replies. Its weights are computed once, and never trained.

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

    @property
    def texts(self) -> list[str]:
        return [reply.text for reply in self.replies]

    def adapt(self, ranker: ReplyRanker, log: Sequence[Exchange], placeholders: Placeholders) -> None:
        """Sets the vectors, and finds in `log` how common each kind of reply is and what facts it repeats."""
        texts, logged = self.texts, [placeholders.apply(exchange.reply) for exchange in log]
        vectors, logged_vectors = (
            ranker.reply_vectors(ranker.text_features(part)) for part in (texts, logged)
        )
        likeness = ranker.likeness(vectors, logged_vectors).numpy()  # [replies, log]
        counts = np.bincount(likeness.argmax(0), minlength=len(texts)) + 1
        self.vectors.assign(vectors)
        self.log_prior.assign(np.log(counts / counts.sum()))
        self.copies.assign(np.stack([_copies(kind, texts, log, logged, likeness) for kind in COPYABLE], 1))

    def tag(self, space: AttributeSpace, logits: Sequence[tf.Tensor]) -> None:
        """Sets the attributes. Those that the list does not state come from the model's tag logits."""
        stated = np.array([space.positions(reply.attributes) for reply in self.replies])
        self.values.assign(np.where(stated >= 0, stated, likeliest(space.among_choices(logits))))
        self.tag_scores.assign(tf.concat([part - tf.reduce_max(part, 1, True) for part in logits], 1))

    def filled(self, chosen: tf.Tensor, turns: Turns) -> tf.Tensor:
        """The texts at `chosen` [B, n], with the context's fact in each placeholder that `copies` one."""
        with tf.init_scope():
            copies = self.copies.numpy()
        if not (kinds := [kind for kind, column in zip(COPYABLE, copies.T, strict=True) if column.any()]):
            return tf.gather(self.texts, chosen)
        pieces = [_pieces(text, row) for text, row in zip(self.texts, copies, strict=True)]
        width = max(map(len, pieces))
        pieces = [row + [("", "")] * (width - len(row)) for row in pieces]
        written = tf.gather([[text for text, _ in row] for row in pieces], chosen)  # [B, n, pieces]
        column = tf.gather([[["", *kinds].index(kind) for _, kind in row] for row in pieces], chosen)
        found = [_settled_fact(COPYABLE[kind], turns) for kind in kinds]
        fact = tf.gather(tf.stack([tf.fill(tf.shape(found[0]), ""), *found], 1), column, batch_dims=1)
        return tf.strings.reduce_join(tf.where(fact == "", written, fact), 2)

    def get_config(self) -> dict[str, Any]:
        return {
            "replies": [msgspec.to_builtins(reply) for reply in self.replies],
            "value_counts": list(self.value_counts),
            "evidence": msgspec.to_builtins(self.evidence),
        }


def _copies(
    kind: str, texts: Sequence[str], log: Sequence[Exchange], logged: Sequence[str], likeness: np.ndarray
) -> np.ndarray:
    """For each text, whether replies like it repeat the conversation's only fact of this kind.

    "Shall I send {amount}?" does. "Your balance is {amount}." does not, even if an amount has been named.
    """
    mark, example, copied = f"{{{kind}}}", np.zeros(len(log)), np.zeros(len(log))
    for row, exchange in enumerate(log):
        if logged[row].count(mark) == 1 and len(named := set(facts(kind, exchange.context))) == 1:
            example[row], copied[row] = 1, set(facts(kind, exchange.reply)) == named
    examples, copies = (likeness > _ALIKE) @ example, (likeness > _ALIKE) @ copied
    has_one = np.array([text.count(mark) == 1 for text in texts])
    return (has_one & (examples >= _FEWEST_EXAMPLES) & (copies >= _LEAST_SHARE_COPIED * examples)).astype("f")


def _settled_fact(pattern: str, turns: Turns) -> tf.Tensor:
    """Each context's fact [B] of one kind. It is blank unless the context names exactly one."""
    text = tf.strings.regex_replace(turns.text, f"[{_BEFORE}{_AFTER}]", " ")
    marked = _AFTER + tf.strings.regex_replace(text, pattern, f"{_BEFORE}\\0{_AFTER}")
    only_facts = tf.strings.regex_replace(marked, f"{_AFTER}[^{_BEFORE}]*", "")
    found = tf.raw_ops.StringSplit(
        input=tf.gather(only_facts, turns.windows.values), delimiter=_BEFORE, skip_empty=True
    )
    context, contexts = tf.gather(turns.windows.value_rowids(), found.indices[:, 0]), turns.windows.nrows()
    distinct, which = tf.unique(found.values)
    lowest = tf.math.unsorted_segment_min(which, context, contexts)
    settled = lowest == tf.math.unsorted_segment_max(which, context, contexts)
    return tf.gather(tf.concat([[""], distinct], 0), tf.where(settled, lowest, -1) + 1)


def _pieces(text: str, copies: np.ndarray) -> list[tuple[str, str]]:
    """The text in pieces, each with the kind of fact that may replace it, or a blank."""
    kinds = {f"{{{kind}}}": kind for kind, copied in zip(COPYABLE, copies, strict=True) if copied}
    parts = re.split(f"({'|'.join(map(re.escape, kinds))})", text) if kinds else [text]
    return [(part, kinds.get(part, "")) for part in parts]
