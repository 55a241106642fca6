"""The LSTM's equations, and its loop over packed sequences with a gradient of its own."""

from typing import Any

import tensorflow as tf

from tfdialog.layers.scan import concatenated, scan


def lstm_step(gates: tf.Tensor, cell: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """One step, from `gates = x W + h U + b` [N, 4H] in Keras's order.

        c' = sigmoid(f) * c + sigmoid(i) * tanh(g);  h' = sigmoid(o) * tanh(c')

    Returns `h'` and `c'`, then the four activated gates and `tanh(c')`, which the gradient needs.
    """
    i, f, g, o = tf.split(gates, 4, axis=1)
    i, f, g, o = tf.sigmoid(i), tf.sigmoid(f), tf.tanh(g), tf.sigmoid(o)
    cell = f * cell + i * g
    squashed = tf.tanh(cell)
    return o * squashed, cell, i, f, g, o, squashed


def packed_lstm(projected: tf.Tensor, kernel: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    """The states [P, H] of an LSTM that starts from zeros, over packed and projected inputs [P, 4H].

    Automatic differentiation would make a product the size of `kernel` [H, 4H] at every step, and add them
    up. This gradient makes one for the whole batch.
    """
    units = kernel.shape[0]

    @tf.custom_gradient
    def run(projected: tf.Tensor, kernel: tf.Tensor) -> Any:
        def forward(time: tf.Tensor, rows: slice, states: list[tf.Tensor]) -> Any:
            h, c = states
            new_h, new_c, *gates = lstm_step(projected[rows] + tf.matmul(h, kernel), c)
            return (new_h, new_c), (new_h, h, c, *gates)

        _, (outputs, before, *saved) = scan(forward, sizes, [tf.zeros([sizes[0], units])] * 2, [units] * 8)

        def gradient(d_outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            d_outputs, transposed = tf.convert_to_tensor(d_outputs), tf.transpose(kernel)

            def backward(time: tf.Tensor, rows: slice, carried: list[tf.Tensor]) -> Any:
                c, i, f, g, o, squashed = (tf.ensure_shape(s.read(time), [None, units]) for s in saved)
                d_h = carried[0] + d_outputs[rows]
                d_c = carried[1] + tf.raw_ops.TanhGrad(y=squashed, dy=d_h * o)
                parts = [
                    tf.raw_ops.SigmoidGrad(y=i, dy=d_c * g),
                    tf.raw_ops.SigmoidGrad(y=f, dy=d_c * c),
                    tf.raw_ops.TanhGrad(y=g, dy=d_c * i),
                    tf.raw_ops.SigmoidGrad(y=o, dy=d_h * squashed),
                ]
                d_gates = tf.concat(parts, 1)
                return (tf.matmul(d_gates, transposed), d_c * f), (d_gates,)

            _, (d_steps,) = scan(backward, sizes, [tf.zeros([0, units])] * 2, [4 * units], reverse=True)
            d_projected = concatenated(d_steps, 4 * units)
            return d_projected, tf.matmul(concatenated(before, units), d_projected, transpose_a=True)

        return concatenated(outputs, units), gradient

    return run(projected, kernel)
