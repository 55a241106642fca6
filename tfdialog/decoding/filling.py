"""Filling a suggestion's placeholders with facts of the conversation, inside the graph."""

import re
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfdialog.data.preparation.placeholders import COPYABLE
from tfdialog.text.turns import Turns

_BEFORE, _AFTER = "\x01", "\x02"


def filled(texts: Sequence[str], copies: np.ndarray, chosen: tf.Tensor, turns: Turns) -> tf.Tensor:
    """The `texts` at `chosen` [B, n], with each placeholder that `copies` a fact replaced, if there is one.

    `copies` [texts, kinds] is as in `ApprovedReplies`.
    """
    if not (kinds := [kind for kind, column in zip(COPYABLE, copies.T, strict=True) if column.any()]):
        return tf.gather(tf.constant(list(texts)), chosen)
    pieces = [_pieces(text, row) for text, row in zip(texts, copies, strict=True)]
    width = max(map(len, pieces))
    pieces = [row + [("", "")] * (width - len(row)) for row in pieces]
    written = tf.gather(tf.constant([[text for text, _ in row] for row in pieces]), chosen)  # [B, n, pieces]
    column = tf.gather(tf.constant([[["", *kinds].index(kind) for _, kind in row] for row in pieces]), chosen)
    facts = [settled_fact(COPYABLE[kind], turns) for kind in kinds]
    fact = tf.gather(tf.stack([tf.fill(tf.shape(facts[0]), ""), *facts], 1), column, batch_dims=1)
    return tf.strings.reduce_join(tf.where(fact == "", written, fact), 2)


def settled_fact(pattern: str, turns: Turns) -> tf.Tensor:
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
