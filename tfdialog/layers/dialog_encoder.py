"""The two encoders of an HRED."""

from typing import Any

import keras
import tensorflow as tf

from tfdialog.layers.packing import Packing, pack
from tfdialog.layers.recurrence import Recurrence


class DialogEncoder(keras.layers.Layer):
    """A GRU over each turn's words, and another over the turns of each context.

    Args:
        embedding_dim: The width of a word vector.
        units: The width of a turn vector and of a context vector.
        recurrence: `layers`, `dropout` and `precision`, as for `Recurrence`.
    """

    def __init__(self, embedding_dim: int, units: int, recurrence: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.over_words = Recurrence(embedding_dim, units, **recurrence)
        self.over_turns = Recurrence(units, units, **recurrence)
        self.built = True

    def run(
        self, words: tf.Tensor, packing: Packing, windows: tf.RaggedTensor, **mode: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Turn vectors [N, H] and context vectors [M, H], from packed word vectors [P, E]."""
        turns = self.encode_turns(words, packing, **mode)
        return turns, encode_windows(self.over_turns, turns, windows, **mode)

    def encode_turns(self, words: tf.Tensor, packing: Packing, **mode: bool) -> tf.Tensor:
        """A turn's vector is its last state plus its mean state, which gives early words a gradient too."""
        return packing.pool(self.over_words.run(words, packing, **mode), with_mean=True)


def encode_windows(
    recurrence: Recurrence, turns: tf.Tensor, windows: tf.RaggedTensor, **mode: bool
) -> tf.Tensor:
    """The last state [M, H] after each window of `turns` [N, D]; zero for an empty window."""
    packing = pack(windows.row_lengths())
    return packing.pool(recurrence.run(tf.gather(turns, packing.take(windows)), packing, **mode))
