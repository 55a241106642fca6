"""Recurrence over sequences of unequal length, which are packed step by step with no padding."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import keras
import tensorflow as tf

Step = Callable[[tf.Tensor, slice, list[tf.Tensor]], tuple[Sequence[tf.Tensor], Sequence[tf.Tensor]]]
"""`(time, rows, states) -> (states, outputs)`. `packed[rows]` are the elements of this time step, and each
state and output has one row for each of them."""

_Tensors = TypeVar("_Tensors")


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


def bundled(tensors: _Tensors) -> Callable[[], _Tensors]:
    """Puts a nest of tensors into one, and returns the function that takes them out, with no copy.

    A loop spends three ops a step on each tensor that it reads from outside, and a branch spends one.
    """
    flat = [tf.convert_to_tensor(tensor) for tensor in tf.nest.flatten(tensors)]
    bundle = tf.raw_ops.OptionalFromValue(components=flat)
    specs = {"output_types": [part.dtype for part in flat], "output_shapes": [part.shape for part in flat]}
    return lambda: tf.nest.pack_sequence_as(tensors, tf.raw_ops.OptionalGetValue(optional=bundle, **specs))


def apart(branch: Callable[[], _Tensors]) -> Callable[[], _Tensors]:
    """A branch of `tf.cond` as one op. Otherwise TensorFlow visits all its ops even when it is not taken."""
    if tf.executing_eagerly():
        return branch
    return tf.function(branch, autograph=False, experimental_attributes={"_noinline": True})


def concatenated(output: tf.TensorArray, width: int) -> tf.Tensor:
    """One of `scan`'s outputs in packed order, [P, width]."""
    return tf.ensure_shape(output.concat(), [None, width])


def pad_rows(state: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`state` with zeros below it, [rows, width]."""
    return tf.concat([state, tf.zeros([rows - tf.shape(state)[0], state.shape[1]])], 0)


def mixed_matmul(
    left: tf.Tensor, right: tf.Tensor, precision: str = "float32", **transpose: bool
) -> tf.Tensor:
    """A float32 matrix product, computed in `precision`."""
    return tf.cast(tf.matmul(tf.cast(left, precision), tf.cast(right, precision), **transpose), tf.float32)


def _gru_step(projected: tf.Tensor, recurrent: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """One step, in the form that Keras and cuDNN use, from `x = input W + b` and `r = state U + b'`.

        update = sigmoid(x_z + r_z);  reset = sigmoid(x_r + r_r);  candidate = tanh(x_h + reset * r_h)
        new state = update * state + (1 - update) * candidate

    Returns the new state, then `update`, `reset`, `candidate` and `r_h`, which the gradient needs.
    """
    x_z, x_r, x_h = tf.split(projected, 3, axis=1)
    r_z, r_r, r_h = tf.split(recurrent, 3, axis=1)
    update, reset = tf.sigmoid(x_z + r_z), tf.sigmoid(x_r + r_r)
    candidate = tf.tanh(x_h + reset * r_h)
    return candidate + update * (state - candidate), update, reset, candidate, r_h


def _packed_gru(
    projected: tf.Tensor,
    initial: tf.Tensor,
    kernel: tf.Tensor,
    bias: tf.Tensor,
    sizes: tf.Tensor,
    precision: str,
    training: bool,
) -> tf.Tensor:
    """The states [P, H] of a GRU over packed, already projected inputs [P, 3H].

    `initial` is [N, H], longest sequence first. Automatic differentiation would make a product the size
    of `kernel` [H, 3H] at every step, and add them up. With `training`, the loop keeps its gates for a
    gradient that makes one such product for the whole batch.
    """
    units = kernel.shape[0]

    def run(projected: tf.Tensor, initial: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> Any:
        kernel = tf.cast(kernel, precision)

        def forward(time: tf.Tensor, rows: slice, states: list[tf.Tensor]) -> Any:
            (state,) = states
            recurrent = tf.nn.bias_add(mixed_matmul(state, kernel, precision), bias)
            new_state, *gates = _gru_step(projected[rows], recurrent, state)
            return [new_state], [new_state, state, *gates] if training else [new_state]

        _, (outputs, *saved) = scan(forward, sizes, [initial], [units] * (6 if training else 1))
        if not training:
            return concatenated(outputs, units)

        def gradient(d_outputs: tf.Tensor) -> tuple[tf.Tensor, ...]:
            d_outputs, transposed = tf.convert_to_tensor(d_outputs), tf.transpose(kernel)

            def backward(time: tf.Tensor, rows: slice, carried: list[tf.Tensor]) -> Any:
                state, update, reset, candidate, r_h = (
                    tf.ensure_shape(array.read(time), [None, units]) for array in saved
                )
                d_state = d_outputs[rows] + carried[0]
                d_kept = d_state * update
                d_h = tf.raw_ops.TanhGrad(y=candidate, dy=d_state - d_kept)
                d_z = tf.raw_ops.SigmoidGrad(y=update, dy=d_state * (state - candidate))
                d_r = tf.raw_ops.SigmoidGrad(y=reset, dy=d_h * r_h)
                d_recurrent = tf.concat([d_z, d_r, d_h * reset], 1)
                d_previous = d_kept + mixed_matmul(d_recurrent, transposed, precision)
                return [d_previous], [tf.concat([d_z, d_r, d_h], 1), d_recurrent]

            no_rows = tf.zeros([0, units])
            (d_initial,), arrays = scan(backward, sizes, [no_rows], [3 * units] * 2, reverse=True)
            d_projected, d_recurrent = (concatenated(array, 3 * units) for array in arrays)
            d_kernel = mixed_matmul(concatenated(saved[0], units), d_recurrent, precision, transpose_a=True)
            d_bias = tf.reduce_sum(d_recurrent, 0)
            return d_projected, pad_rows(d_initial, tf.shape(initial)[0]), d_kernel, d_bias

        return concatenated(outputs, units), gradient

    return (tf.custom_gradient(run) if training else run)(projected, initial, kernel, bias)


class Recurrence(keras.layers.Layer):
    """GRU layers over packed sequences, each of which may carry a condition that it sees at every step.

    Stock Keras GRUs hold the weights. They also do the work when `padded` is asked for, which on a GPU
    means cuDNN. Otherwise padding costs nothing and a condition is projected once for its sequence.

    `dropout` is the share of hidden-to-hidden weights that are dropped, with one mask for the batch.
    `precision` is that of the packed path's matrix products while training.
    """

    def __init__(
        self,
        input_dim: int,
        units: int,
        layers: int = 1,
        condition_dim: int = 0,
        dropout: float = 0.0,
        precision: str = "float32",
    ) -> None:
        super().__init__()
        self.input_dim, self.units, self.dropout, self.precision = input_dim, units, dropout, precision
        self.seeds = keras.random.SeedGenerator()
        self.grus = [keras.layers.GRU(units, return_sequences=True) for _ in range(layers)]
        for depth, gru in enumerate(self.grus):
            gru.build((None, None, units if depth else input_dim + condition_dim))
        self.built = True

    def run(
        self,
        inputs: tf.Tensor,
        packing: Packing,
        condition: tf.Tensor | None = None,
        initial: tf.Tensor | None = None,
        training: bool = False,
        padded: bool = False,
    ) -> tf.Tensor:
        """The top layer's states [P, H] for inputs [P, D], conditions [N, C] and starts [N, layers * H]."""
        if initial is None:
            initial = tf.zeros([tf.size(packing.lengths), len(self.grus) * self.units])
        starts = tf.split(initial, len(self.grus), axis=1)
        kernels = [tf.convert_to_tensor(gru.cell.recurrent_kernel) for gru in self.grus]
        if training and self.dropout:
            kernels = [keras.random.dropout(kernel, self.dropout, seed=self.seeds) for kernel in kernels]
        if padded:
            return self._run_padded(inputs, packing, condition, starts, kernels)

        precision = self.precision if training else "float32"
        for depth, (gru, start, kernel) in enumerate(zip(self.grus, starts, kernels, strict=True)):
            input_bias, bias = tf.unstack(gru.cell.bias)
            if depth or condition is None:
                projected = tf.nn.bias_add(mixed_matmul(inputs, gru.cell.kernel, precision), input_bias)
            else:
                projected = mixed_matmul(inputs, gru.cell.kernel[: self.input_dim], precision)
                projected += tf.gather(self.project(condition), packing.row)
            start = tf.gather(start, packing.order)
            inputs = _packed_gru(projected, start, kernel, bias, packing.sizes, precision, training)
        return inputs

    def project(self, condition: tf.Tensor) -> tf.Tensor:
        """What a condition [N, C] adds to the first layer's gates at every step, [N, 3H]."""
        cell = self.grus[0].cell
        return tf.matmul(condition, cell.kernel[self.input_dim :]) + cell.bias[0]

    def stepper(self) -> Callable[[tf.Tensor, tf.Tensor, list[tf.Tensor]], list[tf.Tensor]]:
        """A function from inputs [N, D], `project`'s result and each layer's state to the next states.

        The weights are read and sliced here, so that a loop that calls the function need not.
        """
        cells = [gru.cell for gru in self.grus]
        kernels = [cells[0].kernel[: self.input_dim], *(cell.kernel for cell in cells[1:])]
        weights = bundled(
            [(k, c.recurrent_kernel, *tf.unstack(c.bias)) for k, c in zip(kernels, cells, strict=True)]
        )

        def step(inputs: tf.Tensor, projected: tf.Tensor, states: list[tf.Tensor]) -> list[tf.Tensor]:
            advanced: list[tf.Tensor] = []
            for state, (kernel, recurrent_kernel, input_bias, bias) in zip(states, weights(), strict=True):
                gates = tf.matmul(inputs, kernel) + (input_bias if advanced else projected)
                recurrent = tf.nn.bias_add(tf.matmul(state, recurrent_kernel), bias)
                inputs = _gru_step(gates, recurrent, state)[0]
                advanced.append(inputs)
            return advanced

        return step

    def _run_padded(
        self,
        inputs: tf.Tensor,
        packing: Packing,
        condition: tf.Tensor | None,
        starts: list[tf.Tensor],
        kernels: list[tf.Tensor],
    ) -> tf.Tensor:
        if condition is not None:
            inputs = tf.concat([inputs, tf.gather(condition, packing.row)], axis=1)
        positions = tf.stack([packing.row, packing.step], axis=1)
        # A replica's share of a short batch may be empty, and cuDNN is reported to refuse an empty batch.
        rows = tf.maximum(tf.size(packing.lengths), 1)
        shape = [rows, tf.size(packing.sizes), inputs.shape[-1]]
        sequences = tf.scatter_nd(positions, inputs, shape)
        # No mask is needed: padding comes last, and its states are not read.
        for gru, start, kernel in zip(self.grus, starts, kernels, strict=True):
            with keras.StatelessScope([(gru.cell.recurrent_kernel, kernel)]):
                sequences = gru(sequences, initial_state=pad_rows(start, rows))
        return tf.gather_nd(sequences, positions)
