"""A stack of GRUs that runs the way that suits the device."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfdialog.layers.gru import gru_step, mixed_matmul, packed_gru
from tfdialog.layers.packing import Packing
from tfdialog.layers.scan import pad_rows


class Recurrence(keras.layers.Layer):
    """GRU layers over packed sequences, each of which may carry a condition that it sees at every step.

    Stock Keras GRUs hold the weights. They also do the work when `padded` is asked for, which on a GPU
    means cuDNN. Otherwise padding costs nothing and a condition is projected once for its sequence.

    Args:
        input_dim: The width of an element.
        units: The width of each layer's state.
        layers: How many are stacked.
        condition_dim: The width of a condition.
        dropout: The share of hidden-to-hidden weights dropped, with one mask for the batch.
        precision: Of the packed path's matrix products while training.
    """

    def __init__(
        self,
        input_dim: int,
        units: int,
        layers: int = 1,
        condition_dim: int = 0,
        dropout: float = 0.0,
        precision: str = "float32",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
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
            inputs = packed_gru(projected, start, kernel, bias, packing.sizes, precision, training)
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
        kernels = [cells[0].kernel[: self.input_dim], *(tf.convert_to_tensor(c.kernel) for c in cells[1:])]
        recurrent_kernels = [tf.convert_to_tensor(cell.recurrent_kernel) for cell in cells]
        biases = [tf.unstack(cell.bias) for cell in cells]

        def step(inputs: tf.Tensor, projected: tf.Tensor, states: list[tf.Tensor]) -> list[tf.Tensor]:
            advanced = []
            for depth, state in enumerate(states):
                gates = tf.matmul(inputs, kernels[depth]) + (biases[depth][0] if depth else projected)
                recurrent = tf.nn.bias_add(tf.matmul(state, recurrent_kernels[depth]), biases[depth][1])
                inputs = gru_step(gates, recurrent, state)[0]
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


def prefers_padding() -> bool:
    """Whether training should use padded batches, as cuDNN wants."""
    return bool(tf.config.get_visible_devices("GPU"))
