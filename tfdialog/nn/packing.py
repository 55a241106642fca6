"""Sequences of unequal length, laid out step by step with no padding."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

Step = Callable[[tf.Tensor, slice, list[tf.Tensor]], tuple[Sequence[tf.Tensor], Sequence[tf.Tensor]]]
"""`(time, rows, states) -> (states, outputs)`. `packed[rows]` are the elements of this time step, and each
state and output has one row for each of them."""


class Packing(NamedTuple):
    """The layout of N sequences with P elements in all.

    All first elements come first, then all second ones, and so on, the longest sequence leading. So the
    sequences still running at a step are a prefix of those that ran at the step before.
    """

    lengths: tf.Tensor
    """[N]"""
    order: tf.Tensor
    """[N]: the sequences, longest first."""
    sizes: tf.Tensor
    """[steps]: how many sequences reach each step."""
    row: tf.Tensor
    """[P]: each element's sequence."""
    step: tf.Tensor
    """[P]: each element's place in its sequence."""

    @property
    def places(self) -> tf.Tensor:
        """[P]: where each element stands when the sequences are laid end to end."""
        return tf.gather(tf.cumsum(self.lengths, exclusive=True), self.row) + self.step

    def take(self, ragged: tf.RaggedTensor) -> tf.Tensor:
        """The values of [N, length, ...] in packed order, [P, ...]."""
        return tf.gather(ragged.values, self.places)

    def sum(self, packed: tf.Tensor) -> tf.Tensor:
        """Each sequence's sum: [P, ...] to [N, ...]."""
        return tf.math.unsorted_segment_sum(packed, self.row, tf.size(self.lengths))

    def pool(self, packed: tf.Tensor, with_mean: bool = False) -> tf.Tensor:
        """Each sequence's last element, plus its mean if asked: [P, D] to [N, D]. Zero for an empty one."""
        length = tf.gather(self.lengths, self.row)
        weight = tf.cast(self.step == length - 1, tf.float32)
        if with_mean:
            weight += 1 / tf.cast(length, tf.float32)
        return self.sum(packed * weight[:, None])


def pack(lengths: tf.Tensor) -> Packing:
    """The packing of sequences of these lengths [N]. It has at least one step, though that may be empty."""
    lengths = tf.cast(lengths, tf.int32)
    longest_first, order = tf.math.top_k(lengths, tf.size(lengths))
    running = tf.range(tf.maximum(tf.reduce_max(lengths), 1))[:, None] < longest_first  # [steps, N]
    step, rank = tf.unstack(tf.cast(tf.where(running), tf.int32), 2, axis=1)
    return Packing(lengths, order, tf.reduce_sum(tf.cast(running, tf.int32), 1), tf.gather(order, rank), step)


def scan(
    step: Step,
    sizes: tf.Tensor,
    states: Sequence[tf.Tensor],
    widths: Sequence[int],
    reverse: bool = False,
    parents: tf.Tensor | None = None,
) -> tuple[list[tf.Tensor], list[tf.TensorArray]]:
    """Calls `step` for each time step, on only the sequences that reach it.

    Args:
        step: Computes one time step.
        sizes: `Packing.sizes`.
        states: The first states [N, width], longest sequence first. In reverse, give states of no rows:
            each sequence joins at its last element, with zeros.
        widths: The width of each of `step`'s outputs.
        reverse: Whether to run from the last time step to the first, as a gradient does.
        parents: For a tree in place of sequences: which row of the step before each element continues, [P].

    Returns:
        The states after the last call, and each output by time step, which `concatenated` packs.
    """
    steps, ends = tf.size(sizes), tf.cumsum(sizes)

    def body(done: tf.Tensor, states: list[tf.Tensor], arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
        time = steps - 1 - done if reverse else done
        size, end = sizes[time], ends[time]
        rows = slice(end - size, end)
        if parents is None:
            states = [pad_rows(state, size) if reverse else state[:size] for state in states]
        else:
            states = [tf.gather(state, parents[rows]) for state in states]
        advanced, outputs = step(time, rows, states)
        return done + 1, list(advanced), [a.write(time, v) for a, v in zip(arrays, outputs, strict=True)]

    arrays = [
        tf.TensorArray(tf.float32, steps, infer_shape=False, element_shape=[None, w], clear_after_read=False)
        for w in widths
    ]
    shapes = [tf.TensorShape([None, state.shape[1]]) for state in states]
    return tf.while_loop(
        lambda done, *_: done < steps,
        body,
        (0, list(states), arrays),
        (tf.TensorShape([]), shapes, [tf.TensorShape(None)] * len(arrays)),
        parallel_iterations=1,
    )[1:]


def concatenated(output: tf.TensorArray, width: int) -> tf.Tensor:
    """One of `scan`'s outputs in packed order, [P, width]."""
    return tf.ensure_shape(output.concat(), [None, width])


def pad_rows(state: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`state` with zeros below it, [rows, width]."""
    return tf.concat([state, tf.zeros([rows - tf.shape(state)[0], state.shape[1]])], 0)
