"""The LSTM cell of Guo et al. (2023), which decides for each word whether to read it."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfdialog.nn.recurrence import Packing, concatenated, scan

_KEEP_LOGIT = 1.5  # an untrained actor keeps every word, and masks 18% when it samples


class Rollout(NamedTuple):
    """The policy's pass over N texts with P words in all. The tensors are in packed order."""

    packing: Packing
    which: tf.Tensor
    """[P]: each word's place among the batch's distinct words."""
    candidates: tf.Tensor
    """[P, H]: the state that keeping the word gives."""
    keep: tf.Tensor
    """[P]"""

    def in_text_order(self, packed: tf.Tensor) -> tf.RaggedTensor:
        """[P, ...] as [N, words, ...]."""
        values = tf.gather(packed, tf.math.invert_permutation(self.packing.places))
        lengths = tf.cast(self.packing.lengths, tf.int64)
        return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)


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


@keras.saving.register_keras_serializable("tfdialog")
class KeepMaskCell(keras.layers.Layer):
    """An LSTM cell with an actor that keeps or masks each word.

    The cell computes a candidate state from the word, and the actor looks at the candidate `h`. Keeping
    takes the candidate and masking leaves the state as it was, so the result is a plain LSTM's over the
    kept words. The actor samples while training, and else takes the likelier action. It starts by keeping
    everything, and gets no gradient from the output, so it must be trained by reinforcement.

    The first three weights are those of `keras.layers.LSTMCell`. The other four are the actor's: the kernels
    and biases of a hidden ReLU layer, and of its logits for masking and keeping.

    Args:
        units: The width of the state.
        actor_units: The width of the actor's hidden layer.
        sees_word: Whether the actor looks at the word's vector too.
        keep_given: Whether the input's last feature is the decision, 1 or 0, in the actor's place.
        return_keep: Whether the output gains the decision as its last feature.

    Example:
        >>> import keras, tensorflow as tf
        >>> layer = keras.layers.RNN(KeepMaskCell(64, return_keep=True), return_sequences=True)
        >>> output = layer(keras.layers.Embedding(100, 16, mask_zero=True)(tf.constant([[5, 7, 0]])))
        >>> states, keep = output[..., :-1], output[..., -1]
        >>> keep.numpy()[0, :2].tolist()
        [1.0, 1.0]
    """

    def __init__(
        self,
        units: int,
        actor_units: int = 32,
        sees_word: bool = False,
        keep_given: bool = False,
        return_keep: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.actor_units, self.sees_word = units, actor_units, sees_word
        self.keep_given, self.return_keep = keep_given, return_keep
        self.state_size, self.output_size = [units, units], units + return_keep
        self.seeds = keras.random.SeedGenerator()

    def build(self, input_shape: tuple[Any, ...]) -> None:
        width, units, hidden = input_shape[-1] - self.keep_given, self.units, self.actor_units
        self.kernel = self.add_weight((width, 4 * units), name="kernel")
        self.recurrent_kernel = self.add_weight((units, 4 * units), "orthogonal", name="recurrent_kernel")
        open_forget_gate = tf.repeat([0.0, 1.0, 0.0, 0.0], units)
        self.bias = self.add_weight((4 * units,), lambda *_, **__: open_forget_gate, name="bias")
        self.actor_kernel = self.add_weight((units + width * self.sees_word, hidden), name="actor_kernel")
        self.actor_bias = self.add_weight((hidden,), "zeros", name="actor_bias")
        self.choice_kernel = self.add_weight((hidden, 2), "zeros", name="choice_kernel")
        keep_all = tf.constant([0, _KEEP_LOGIT])
        self.choice_bias = self.add_weight((2,), lambda *_, **__: keep_all, name="choice_bias")

    def call(self, inputs: tf.Tensor, states: list[tf.Tensor], training: bool = False) -> Any:
        word = inputs[:, :-1] if self.keep_given else inputs
        gates = self._project(word) + tf.matmul(states[0], self.recurrent_kernel)
        candidate = lstm_step(gates, states[1])[:2]
        if self.keep_given:
            keep = inputs[:, -1:] > 0.5
        else:
            shape = (tf.shape(word)[0], 1)
            threshold = logistic(keras.random.uniform(shape, seed=self.seeds)) if training else 0.0
            keep = _keeps(self.actor_logits(candidate[0], self.actor_word_input(word)), threshold)
        h, c = (tf.where(keep, new, old) for new, old in zip(candidate, states, strict=True))
        return (tf.concat([h, tf.cast(keep, h.dtype)], 1) if self.return_keep else h), [h, c]

    def get_config(self) -> dict[str, Any]:
        names = ("units", "actor_units", "sees_word", "keep_given", "return_keep")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

    # What follows is the classifier's interface to the cell, and is not public. It takes the vectors [U, D]
    # of a batch's distinct words, so that each is projected once. `which` [P] indexes those.

    def read_all(self, words: tf.Tensor, which: tf.Tensor, packing: Packing) -> tf.Tensor:
        """The states [P, H] when every word is kept."""
        kernel = tf.convert_to_tensor(self.recurrent_kernel)
        return packed_lstm(tf.gather(self._project(words), which), kernel, packing.sizes)

    def roll_out(
        self, words: tf.Tensor, which: tf.Tensor, packing: Packing, thresholds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Candidates `h` [P, H] and decisions [P]. A word is kept if its log-odds exceed its threshold."""
        projected, word_input = self._project(words), self.actor_word_input(words)
        kernel, thresholds = tf.convert_to_tensor(self.recurrent_kernel), thresholds[:, None]

        def step(time: tf.Tensor, rows: slice, states: list[tf.Tensor]) -> Any:
            (h, c), here = states, which[rows]
            new_h, new_c = lstm_step(tf.gather(projected, here) + tf.matmul(h, kernel), c)[:2]
            logits = self.actor_logits(new_h, tf.gather(word_input, here) if self.sees_word else word_input)
            keep = _keeps(logits, thresholds[rows])
            # `Select` takes whole rows, and is several times faster than the broadcasting `tf.where`.
            kept = keep[:, 0]
            states = [tf.raw_ops.Select(condition=kept, x=x, y=y) for x, y in ((new_h, h), (new_c, c))]
            return states, (new_h, tf.cast(keep, tf.float32))

        zeros = tf.zeros([packing.sizes[0], self.units])
        _, (candidates, keep) = scan(step, packing.sizes, [zeros, zeros], [self.units, 1])
        return concatenated(candidates, self.units), concatenated(keep, 1)[:, 0] > 0

    def actor_word_input(self, words: tf.Tensor) -> tf.Tensor:
        """What the actor's hidden layer gets from its bias and, if it sees them, from the words [N, D]."""
        kernel, bias = tf.convert_to_tensor(self.actor_kernel), tf.convert_to_tensor(self.actor_bias)
        return tf.matmul(words, kernel[self.units :]) + bias if self.sees_word else bias

    def actor_logits(self, candidate: tf.Tensor, word_input: tf.Tensor) -> tf.Tensor:
        """Logits [N, 2] of mask and keep, from candidates `h` [N, H] and their `actor_word_input`."""
        kernel = tf.convert_to_tensor(self.actor_kernel)[: self.units]
        hidden = tf.nn.relu(tf.matmul(candidate, kernel) + word_input)
        return tf.nn.bias_add(tf.matmul(hidden, self.choice_kernel), self.choice_bias)

    @property
    def actor_weights(self) -> list[keras.Variable]:
        return [self.actor_kernel, self.actor_bias, self.choice_kernel, self.choice_bias]

    def reset_actor(self) -> None:
        """Makes the actor keep every word again."""
        self.choice_kernel.assign(tf.zeros(self.choice_kernel.shape))
        self.choice_bias.assign([0, _KEEP_LOGIT])

    def _project(self, words: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(tf.matmul(words, self.kernel), self.bias)


def logistic(uniform: tf.Tensor) -> tf.Tensor:
    """Logistic noise from uniform noise. The log-odds of a probability p exceed it with probability p."""
    return tf.math.log(uniform) - tf.math.log1p(-uniform)


def _keeps(logits: tf.Tensor, threshold: tf.Tensor | float) -> tf.Tensor:
    mask, keep = tf.split(logits, 2, axis=1)
    return keep - mask > threshold
