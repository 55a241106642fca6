"""The GRU's equations, and its loop over packed sequences with a gradient of its own."""

from typing import Any

import tensorflow as tf

from tfdialog.layers.scan import concatenated, pad_rows, scan


def mixed_matmul(
    left: tf.Tensor, right: tf.Tensor, precision: str = "float32", **transpose: bool
) -> tf.Tensor:
    """A float32 matrix product, computed in `precision`."""
    return tf.cast(tf.matmul(tf.cast(left, precision), tf.cast(right, precision), **transpose), tf.float32)


def gru_step(projected: tf.Tensor, recurrent: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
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


def packed_gru(
    projected: tf.Tensor,
    initial: tf.Tensor,
    kernel: tf.Tensor,
    bias: tf.Tensor,
    sizes: tf.Tensor,
    precision: str = "float32",
    training: bool = False,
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
            new_state, *gates = gru_step(projected[rows], recurrent, state)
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

            (d_initial,), arrays = scan(
                backward, sizes, [tf.zeros([0, units])], [3 * units] * 2, reverse=True
            )
            d_projected, d_recurrent = (concatenated(array, 3 * units) for array in arrays)
            d_kernel = mixed_matmul(concatenated(saved[0], units), d_recurrent, precision, transpose_a=True)
            d_bias = tf.reduce_sum(d_recurrent, 0)
            return d_projected, pad_rows(d_initial, tf.shape(initial)[0]), d_kernel, d_bias

        return concatenated(outputs, units), gradient

    return (tf.custom_gradient(run) if training else run)(projected, initial, kernel, bias)
