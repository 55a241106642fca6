"""The two encoders of an HRED."""

from typing import Any

import keras
import tensorflow as tf

from tfdialog.layers.packing import Packing, pack
from tfdialog.layers.recurrence import Recurrence
from tfdialog.layers.turn_vectors import VectorProjection


class DialogEncoder(keras.layers.Layer):
    """A GRU over each turn's words, and another over the turns of each context.

    Args:
        embedding_dim: The width of a word vector.
        units: The width of a turn vector and of a context vector.
        recurrence: `layers`, `dropout` and `precision`, as for `Recurrence`.
        pretrained_dim: The width of a pretrained encoder's turn vectors, or 0.
    """

    def __init__(
        self, embedding_dim: int, units: int, recurrence: dict[str, Any], pretrained_dim: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.over_words = Recurrence(embedding_dim, units, **recurrence)
        self.over_turns = Recurrence(units, units, **recurrence)
        self.from_pretrained = VectorProjection(pretrained_dim, units) if pretrained_dim else None
        self.built = True

    def run(
        self,
        words: tf.Tensor,
        packing: Packing,
        pretrained: tf.Tensor,
        windows: tf.RaggedTensor,
        **mode: bool,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Turn vectors [N, H] and context vectors [M, H], from packed word vectors [P, E].

        Only the contexts read `pretrained` [N, D], so tagging a candidate reply needs no pretrained encoder.
        """
        turns = self.encode_turns(words, packing, **mode)
        both = turns + self.from_pretrained(pretrained) if self.from_pretrained else turns
        return turns, encode_windows(self.over_turns, both, windows, **mode)

    def encode_turns(self, words: tf.Tensor, packing: Packing, **mode: bool) -> tf.Tensor:
        """A turn's vector is its last state plus its mean state, which gives early words a gradient too."""
        return packing.pool(self.over_words.run(words, packing, **mode), with_mean=True)


def encode_windows(
    recurrence: Recurrence, turns: tf.Tensor, windows: tf.RaggedTensor, **mode: bool
) -> tf.Tensor:
    """The last state [M, H] after each window of `turns` [N, D]; zero for an empty window."""
    packing = pack(windows.row_lengths())
    return packing.pool(recurrence.run(tf.gather(turns, packing.take(windows)), packing, **mode))
