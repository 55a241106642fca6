"""Dialogs as a flat list of turns, so that each turn is read once however many contexts it is part of."""

import heapq
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfdialog.data.records import Dialog
from tfdialog.text.words import is_blank, repair

CONTEXT_BYTES = 65_536
"""Only the end of a longer context is read."""
MOST_EXCHANGES = 50_000
"""Policy tuning draws its contexts from this many."""


class Exchange(NamedTuple):
    """A turn after its context. `previous` is the turn before it, however little a model looks back."""

    context: str
    reply: str
    labels: Mapping[str, str] = {}
    previous: str = ""
    speaker: str = ""
    asker: str = ""
    """The speaker of `previous`."""


class Turns(NamedTuple):
    """N turns, and M contexts made of them."""

    text: tf.Tensor
    """[N]"""
    windows: tf.RaggedTensor
    """[M, turns]: positions in `text`, oldest first."""


def batch_turns(batch: Mapping[str, Any], look_back: int) -> tuple[Turns, tf.Tensor]:
    """The turns of a `dialog_dataset` batch, with the context and the position [M] of each target turn."""
    column = tf.where(batch["real"])[:, 1]
    targets = tf.where(tf.boolean_mask(batch["target"], batch["real"]))[:, 0]
    first = targets - tf.minimum(tf.gather(column, targets), look_back)
    return Turns(tf.boolean_mask(batch["text"], batch["real"]), tf.ragged.range(first, targets)), targets


def batch_labels(batch: Mapping[str, Any], name: str, values: Sequence[str]) -> tf.Tensor:
    """Each real turn's position in `values` [N], or -1 if its label is blank, absent or another."""
    labels = batch["labels"].get(name, tf.fill(tf.shape(batch["text"]), ""))
    return position_in(tf.boolean_mask(labels, batch["real"]), values)


def position_in(strings: tf.Tensor, values: Sequence[str]) -> tf.Tensor:
    """Where each string [N] stands among distinct `values`, or -1."""
    equal = tf.cast(strings[:, None] == tf.constant(list(values), tf.string), tf.int32)
    return tf.reduce_sum(equal * tf.range(1, len(values) + 1), axis=1) - 1


def context_turns(context: tf.Tensor, look_back: int) -> tuple[Turns, tf.Tensor]:
    """The last turns of each context [B], and whether its size cut any of those. Blank lines are no turns."""
    excess = tf.maximum(tf.strings.length(context) - CONTEXT_BYTES, 0)
    tail = repair(tf.strings.substr(context, excess, tf.fill(tf.shape(excess), CONTEXT_BYTES)))
    lines = tf.raw_ops.StringSplit(input=tail, delimiter="\r\n", skip_empty=True)
    spoken = ~is_blank(lines.values)
    text, row = tf.boolean_mask(lines.values, spoken), tf.boolean_mask(lines.indices[:, 0], spoken)
    count = tf.math.unsorted_segment_sum(tf.ones_like(row), row, tf.size(context))
    end = tf.cumsum(count)
    windows = tf.ragged.range(end - tf.minimum(count, look_back), end)
    distinct, position = tf.unique(tf.gather(text, windows.values), tf.int64)
    return Turns(distinct, windows.with_values(position)), (excess > 0) & (count <= look_back)


def any_in_window(flags: tf.Tensor, windows: tf.RaggedTensor) -> tf.Tensor:
    """Whether a flag [N] is set for any turn of each window [M]."""
    counts = tf.cast(tf.gather(flags, windows.values), tf.int32)
    return tf.math.unsorted_segment_sum(counts, windows.value_rowids(), windows.nrows()) > 0


def exchanges(dialogs: Iterable[Dialog], look_back: int, speaker: str = "") -> Iterator[Exchange]:
    """Each turn, or each of one speaker's, with the context that comes before it."""
    for dialog in dialogs:
        lines = [" ".join(turn.text.splitlines()) for turn in dialog.turns]
        for index, turn in enumerate(dialog.turns):
            if speaker in ("", turn.speaker):
                context = "\n".join(lines[max(index - look_back, 0) : index])
                previous, asker = (lines[index - 1], dialog.turns[index - 1].speaker) if index else ("", "")
                yield Exchange(context, lines[index], turn.labels, previous, turn.speaker, asker)


def sample_exchanges(found: Iterable[Exchange], count: int) -> list[Exchange]:
    """A fixed random sample. Opening lines are taken last, since their empty contexts all get one reply."""
    draws = random.Random(0)
    return heapq.nsmallest(count, found, key=lambda exchange: draws.random() + (not exchange.previous))
