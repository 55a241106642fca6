"""From the kept words to class logits."""

from typing import Any, Literal

import keras
import tensorflow as tf

from tfdialog.nn.optimizer import SPARSE_ROWS
from tfdialog.nn.packing import Packing, concatenated, scan

_VOTE_GAIN = 4.0
_ROWS = 2**17
_HASHES = 2**31 - 1
_MIXER = 1_000_003


def vote_scale(kept: tf.Tensor) -> tf.Tensor:
    """What the sum of a text's votes is multiplied by: `4 / sqrt(kept words)`."""
    return _VOTE_GAIN * tf.math.rsqrt(tf.maximum(kept, 1.0))


class Critic(keras.layers.Layer):
    """Two classification heads: a dense network on the LSTM's states, and the sum of the words' votes.

    The heads tend to be wrong on different texts, so each has its own loss and `blend` averages them.
    Methods take packed `states` [P, H], `votes` [P, K] (or [P, 0] for none) and `keep` [P], and give each
    head's logits.

    Args:
        state_dim: H.
        units: The width of the hidden layer.
        classes: K.
        pooling: `max` reads the maximum over the kept words' states and the first one, which is zero.
        dropout: On the network's input and hidden layer.
        share: The network's part in the blend.
        biased: Whether the votes have a bias for each class.
    """

    def __init__(
        self,
        state_dim: int,
        units: int,
        classes: int,
        pooling: Literal["max", "last"],
        dropout: float,
        share: float,
        biased: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.pooling, self.dropout, self.share = pooling, dropout, share
        self.seeds = keras.random.SeedGenerator()
        self.hidden, self.scores = keras.layers.Dense(units, "relu"), keras.layers.Dense(classes)
        self.hidden.build((None, state_dim))
        self.scores.build((None, units))
        self.vote_bias: Any = self.add_weight((classes,), "zeros", name="vote_bias") if biased else None
        self.built = True

    def blend(self, heads: list[tf.Tensor]) -> tf.Tensor:
        """The weighted mean of the heads' logits."""
        return self.share * heads[0] + (1 - self.share) * heads[1] if heads[1:] else heads[0]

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
        return self._heads(pooled, tf.math.unsorted_segment_sum(votes, row, texts), kept, training)

    def at_steps(
        self, states: tf.Tensor, votes: tf.Tensor, keep: tf.Tensor, packing: Packing
    ) -> list[tf.Tensor]:
        """Logits [P, K] after each word."""
        kept = tf.cast(keep, tf.float32)[:, None]
        widths = [states.shape[1], votes.shape[1] + 1]
        inputs = (states * kept, tf.concat([votes * kept, kept], 1), kept)

        def step(time: tf.Tensor, rows: slice, before: list[tf.Tensor]) -> Any:
            pooled, totals = before
            state, vote, taken = (part[rows] for part in inputs)
            pooled = tf.maximum(pooled, state) if self.pooling == "max" else pooled * (1 - taken) + state
            after = (pooled, totals + vote)
            return after, after

        _, stores = scan(
            step, packing.sizes, [tf.zeros([packing.sizes[0], width]) for width in widths], widths
        )
        pooled, totals = map(concatenated, stores, widths)
        return self._heads(pooled, totals[:, :-1], totals[:, -1:], training=False)

    def _heads(self, pooled: tf.Tensor, votes: tf.Tensor, kept: tf.Tensor, training: bool) -> list[tf.Tensor]:
        def dropped(values: tf.Tensor) -> tf.Tensor:
            return keras.random.dropout(values, self.dropout, seed=self.seeds) if training else values

        heads = [self.scores(dropped(self.hidden(dropped(pooled))))]
        if votes.shape[1]:
            heads.append(votes * vote_scale(kept) + (0.0 if self.vote_bias is None else self.vote_bias))
        return heads


class PairVotes(keras.layers.Layer):
    """A vote for each word together with the last word that was kept before it, or the start of the text.

    So masking a word gives what deleting it would. Pairs are hashed, since a model is built from a vocabulary
    and not from texts. A row starts at zero, and stays so unless training uses it.
    """

    def __init__(self, classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seeds = keras.random.SeedGenerator()
        self.table = self.add_weight((_ROWS, classes), "zeros", name=SPARSE_ROWS)
        self.built = True

    def look_up(self, words: tf.Tensor, keep: tf.Tensor, packing: Packing, dropout: float = 0.0) -> tf.Tensor:
        """Votes [P, K] for packed, folded words [P], of which `keep` [P] are kept."""
        rows, known = self.rows(words, keep, packing)
        votes = tf.gather(self.table.value, rows) * tf.cast(known, tf.float32)[:, None]
        return keras.random.dropout(votes, dropout, (None, 1), self.seeds) if dropout else votes

    def rows(self, words: tf.Tensor, keep: tf.Tensor, packing: Packing) -> tuple[tf.Tensor, tf.Tensor]:
        """Each pair's row [P], and whether both of its words are known [P].

        An unknown word is given as blank. Its pairs get no votes, since they could only meet another's row.
        """
        own = tf.where(
            words == "", tf.constant(-1, tf.int64), 1 + tf.strings.to_hash_bucket_fast(words, _HASHES)
        )
        before = _last_kept(own, keep, packing)
        return (before * _MIXER + own) % _ROWS, tf.minimum(before, own) >= 0


def _last_kept(values: tf.Tensor, keep: tf.Tensor, packing: Packing) -> tf.Tensor:
    """For each packed value [P], the last kept one before it in its sequence, or 0."""
    places = packing.places
    in_order = tf.math.invert_permutation(places)
    keep = tf.gather(keep, in_order)
    earlier = tf.cumsum(tf.cast(keep, tf.int32), exclusive=True)
    before, before_text = tf.gather(earlier, places), tf.gather(earlier, places - packing.step)
    kept = tf.gather(values, tf.gather(in_order, tf.where(keep)[:, 0]))
    return tf.gather(tf.pad(kept, [[1, 0]]), tf.where(before > before_text, before, 0))
