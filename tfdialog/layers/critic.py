"""From the kept words to class logits."""

from typing import Any, Literal

import keras
import tensorflow as tf

from tfdialog.layers.packing import Packing
from tfdialog.layers.scan import concatenated, scan

_VOTE_GAIN = 4.0
_ENOUGH_TEXTS = 2000

FULL_SHARE = 0.6


def network_share(texts: int) -> float:
    """The network's part in the answer if it learns its words from `texts` texts. Few it learns by heart."""
    return FULL_SHARE * min(texts / _ENOUGH_TEXTS, 1)


class Critic(keras.layers.Layer):
    """Two judges of a text: a dense network on the LSTM's states, and the sum of the words' votes.

    They err on different texts, so each learns by its own loss and the answer blends them. Methods take
    packed `states` [P, H], `votes` [P, K] (or [P, 0] for none) and `keep` [P], and give each judge's logits.

    Args:
        state_dim: H.
        units: The width of the hidden layer.
        classes: K.
        pooling: `max` reads the maximum over the kept words' states and the first one, which is zero.
        dropout: On the network's input and hidden layer.
        share: The network's part in the blend.
    """

    def __init__(
        self,
        state_dim: int,
        units: int,
        classes: int,
        pooling: Literal["max", "last"],
        dropout: float,
        share: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.pooling, self.dropout, self.share = pooling, dropout, share
        self.seeds = keras.random.SeedGenerator()
        self.hidden, self.scores = keras.layers.Dense(units, "relu"), keras.layers.Dense(classes)
        self.hidden.build((None, state_dim))
        self.scores.build((None, units))
        self.built = True

    def blend(self, judges: list[tf.Tensor]) -> tf.Tensor:
        """The answer's logits, from the network's and, if there are votes, theirs."""
        return self.share * judges[0] + (1 - self.share) * judges[1] if judges[1:] else judges[0]

    def at_end(
        self, states: tf.Tensor, votes: tf.Tensor, keep: tf.Tensor, packing: Packing, training: bool = False
    ) -> list[tf.Tensor]:
        """Logits [N, K] after each text's last word."""
        texts, row = tf.size(packing.lengths), tf.where(keep, packing.row, -1)  # -1 is no segment
        if self.pooling == "max":
            pooled = tf.nn.relu(tf.math.unsorted_segment_max(states, row, texts))
        else:
            last = tf.math.unsorted_segment_max(tf.range(1, tf.size(row) + 1), row, texts)
            pooled = tf.gather(tf.pad(states, [[1, 0], [0, 0]]), tf.maximum(last, 0))
        kept = packing.sum(tf.cast(keep, tf.float32))[:, None]
        return self._judge(pooled, tf.math.unsorted_segment_sum(votes, row, texts), kept, training)

    def at_steps(
        self, states: tf.Tensor, votes: tf.Tensor, keep: tf.Tensor, packing: Packing
    ) -> list[tf.Tensor]:
        """Logits [P, K] after each word."""
        kept = tf.cast(keep, tf.float32)[:, None]
        widths = [states.shape[1], votes.shape[1] + 1]
        inputs = (states * kept, tf.concat([votes * kept, kept], 1), kept)

        def step(time: tf.Tensor, rows: slice, before: list[tf.Tensor]) -> Any:
            pooled, tally = before
            state, vote, taken = (part[rows] for part in inputs)
            pooled = tf.maximum(pooled, state) if self.pooling == "max" else pooled * (1 - taken) + state
            after = (pooled, tally + vote)
            return after, after

        _, stores = scan(
            step, packing.sizes, [tf.zeros([packing.sizes[0], width]) for width in widths], widths
        )
        pooled, tally = map(concatenated, stores, widths)
        return self._judge(pooled, tally[:, :-1], tally[:, -1:], training=False)

    def _judge(self, pooled: tf.Tensor, votes: tf.Tensor, kept: tf.Tensor, training: bool) -> list[tf.Tensor]:
        def dropped(values: tf.Tensor) -> tf.Tensor:
            return keras.random.dropout(values, self.dropout, seed=self.seeds) if training else values

        judges = [self.scores(dropped(self.hidden(dropped(pooled))))]
        if votes.shape[1]:
            judges.append(votes * (_VOTE_GAIN * tf.math.rsqrt(tf.maximum(kept, 1.0))))
        return judges
