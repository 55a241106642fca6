"""The loop over packed sequences, which the GRU, the LSTM and their gradients all run."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

Step = Callable[[tf.Tensor, slice, list[tf.Tensor]], tuple[Sequence[tf.Tensor], Sequence[tf.Tensor]]]
"""`(time, rows, states) -> (states, outputs)`. `packed[rows]` are the elements of this time step, and each
state and output has one row for each of them."""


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
