"""The list of replies that a model may suggest, with all that is computed of them beforehand."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import keras
import msgspec
import numpy as np
import tensorflow as tf

from tfdialog import opinions
from tfdialog.chat.suggestions.ranker import ReplyRanker, TurnFeatures, turns_after
from tfdialog.data.mining import CommonReply
from tfdialog.data.placeholders import COPYABLE
from tfdialog.text.turns import Turns

_MOST_LOG_EVIDENCE = 40.0
_TURN_WEIGHTS = (1.0, 0.6, 0.5)  # of the last turn, the one before it, and the mean of the earlier ones
_WORD_BUCKETS, _WORD_TURNS, _WORD_WEIGHT = 2048, 3, 1.2
_HANDLE_WEIGHT = 1.4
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


class ContextParts(NamedTuple):
    """What the regressions read of M contexts, before it is weighted."""

    encoded: tf.Tensor
    """[M, 3 D]: the encoder's vectors of the turns."""
    words: tf.Tensor
    """[M, buckets]: flags for the words of the last turns."""
    addressed: tf.Tensor
    """[M, handles]: flags for the handles that any turn names."""

    @classmethod
    def of(cls, turns: TurnFeatures, windows: tf.RaggedTensor, handles: Sequence[int]) -> Self:
        after, row, rows = turns_after(windows), windows.value_rowids(), windows.nrows()
        slots = len(_TURN_WEIGHTS)
        cell = row * slots + tf.minimum(after, slots - 1)
        means = tf.math.unsorted_segment_mean(tf.gather(turns.encoded, windows.values), cell, rows * slots)
        words = tf.gather(turns.words, windows.values)
        word_row, is_recent = (tf.gather(part, words.value_rowids()) for part in (row, after < _WORD_TURNS))
        cell = word_row * _WORD_BUCKETS + words.values % _WORD_BUCKETS
        counts = tf.math.unsorted_segment_sum(tf.cast(is_recent, tf.float32), cell, rows * _WORD_BUCKETS)
        is_handle = tf.cast(words.values[:, None] == tf.constant(handles, tf.int64), tf.float32)
        return cls(
            tf.reshape(means, [rows, slots * turns.encoded.shape[1]]),
            tf.reshape(tf.minimum(counts, 1.0), [rows, _WORD_BUCKETS]),
            tf.minimum(tf.math.unsorted_segment_sum(is_handle, word_row, rows), 1.0),
        )

    def features(self, idf: tf.Tensor) -> tf.Tensor:
        """The parts with their weights, and then a 1: [M, features]."""
        weights = np.repeat(np.array(_TURN_WEIGHTS, np.float32), self.encoded.shape[1] // len(_TURN_WEIGHTS))
        tf_idf = _WORD_WEIGHT * tf.math.l2_normalize(self.words * idf, 1)
        addressed = _HANDLE_WEIGHT * tf.math.l2_normalize(self.addressed, 1)
        return tf.concat([self.encoded * weights, tf_idf, addressed, tf.ones_like(tf_idf[:, :1])], 1)


class ApprovedReplies(keras.layers.Layer):
    """The R approved replies. `ListFitter` computes its weights.

    Args:
        replies: Each as a `CommonReply`, or its fields.
        value_counts: The number of values of each of the model's K attributes.
        encoded: The width D of the pretrained encoder's vectors, or 0.
        meaning_width: That of `meanings`.
        commonest: The positions of the three replies that match most turns of the log.
        handles: The ranker's hashes of the handles that many dialogs address, such as a brand's.
        fit_weight: How much the fit counts for the first suggestion, beside the log of the chance to match.
        evidence: The fields of an `Evidence`.

    Attributes:
        vectors: [R, width + D]: the ranker's vector, times its weight, and the encoder's.
        meanings: [R, meaning_width]: unit vectors by which replies are alike.
        to_reply: [features, D]: from `ContextParts.features` to what multiplies a reply's encoder vector.
        to_match: [features, R + 1]: from those to the chance that each reply matches the next turn, over the
            mean chance. The last column is the same for the chance that any reply does.
        values: [R, K]: the attributes, as the list gives them or else as like replies of the log have them.
        tag_scores: [R, all values]: the log of each value's share of those replies, over the commonest's.
        copies: [R, kinds]: 1 where a placeholder of that `COPYABLE` kind repeats a fact of the conversation.
    """

    def __init__(
        self,
        replies: Sequence[Any],
        value_counts: Sequence[int],
        encoded: int,
        meaning_width: int = ReplyRanker.meaning_width,
        commonest: Sequence[int] = (0, 1, 2),
        handles: Sequence[int] = (),
        fit_weight: float = 1.0,
        evidence: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(trainable=False)
        self.replies = msgspec.convert(list(replies), tuple[CommonReply, ...], from_attributes=True)
        self.value_counts, self.commonest = tuple(value_counts), tuple(commonest[: len(replies)])
        self.handles, self.fit_weight = tuple(handles), fit_weight
        self.evidence = msgspec.convert(evidence or {}, Evidence)
        count, features = len(replies), len(_TURN_WEIGHTS) * encoded + _WORD_BUCKETS + len(handles) + 1

        def table(*shape: int, dtype: str = "float32") -> keras.Variable:
            return self.add_weight(shape=shape, initializer="zeros", dtype=dtype)

        self.vectors, self.meanings = table(count, ReplyRanker.width + encoded), table(count, meaning_width)
        self.idf = table(_WORD_BUCKETS)
        self.to_reply, self.to_match = table(features, encoded), table(features, count + 1)
        self.values = table(count, len(value_counts), dtype="int64")
        self.tag_scores, self.copies = table(count, sum(value_counts)), table(count, len(COPYABLE))
        self.built = True

    @property
    def texts(self) -> list[str]:
        return [reply.text for reply in self.replies]

    def scores(
        self, ranked: tf.Tensor, turns: TurnFeatures, windows: tf.RaggedTensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """How each reply fits [M, R], its chance to match [M, R], and the chance that any reply does [M].

        The fit follows `log p(reply | context) - log p(reply)`. `ranked` are the ranker's context vectors.
        """
        features = ContextParts.of(turns, windows, self.handles).features(self.idf.value)
        context = tf.concat([ranked, tf.matmul(features, self.to_reply.value)], 1)
        chances = tf.nn.relu(tf.matmul(features, self.to_match.value))
        return tf.matmul(context, self.vectors.value, transpose_b=True), chances[:, :-1], chances[:, -1]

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
            "meaning_width": self.meanings.shape[1],
            "commonest": list(self.commonest),
            "handles": list(self.handles),
            "fit_weight": self.fit_weight,
            "evidence": msgspec.to_builtins(self.evidence),
        }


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
