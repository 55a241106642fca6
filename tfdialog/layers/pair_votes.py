"""Class votes from pairs of words."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdialog.layers.packing import Packing
from tfdialog.layers.word_features import SPARSE_ROWS

_MOST_WEIGHTS = 2**23
_HASHES = 2**31 - 1
_MIXER = 1_000_003


class PairVotes(keras.layers.Layer):
    """A vote for each word together with the last word that was kept before it, or the start of the text.

    So masking a word gives what deleting it would. Pairs are hashed, since a model is built from a vocabulary
    and not from texts. A row starts at zero, and stays so unless training uses it.

    Args:
        rows: The most rows. They are cut to a power of two, and to 32 MB.
        classes: K.
    """

    def __init__(self, rows: int, classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seeds = keras.random.SeedGenerator()
        shape = (2 ** int(math.log2(max(min(rows, _MOST_WEIGHTS // classes), 1))), classes)
        self.table = self.add_weight(shape, "zeros", name=SPARSE_ROWS)
        self.built = True

    def look_up(self, words: tf.Tensor, keep: tf.Tensor, packing: Packing, dropout: float = 0.0) -> tf.Tensor:
        """Votes [P, K] for packed, folded words [P], of which `keep` [P] are kept.

        An unknown word is given as blank. Its pairs get no votes, since they could only meet another's row.
        """
        own = tf.where(
            words == "", tf.constant(-1, tf.int64), 1 + tf.strings.to_hash_bucket_fast(words, _HASHES)
        )
        before = _last_kept(own, keep, packing)
        votes = tf.gather(self.table.value, (before * _MIXER + own) % self.table.shape[0])
        votes *= tf.cast(tf.minimum(before, own) >= 0, tf.float32)[:, None]
        return keras.random.dropout(votes, dropout, (None, 1), self.seeds) if dropout else votes

    def inherit(self, earlier: "PairVotes", classes: np.ndarray) -> None:
        """Takes over an earlier table of any size, whose columns become `classes`."""
        old, table = earlier.table.numpy(), np.zeros(self.table.shape, np.float32)
        rows = np.arange(max(len(old), len(table)))
        np.add.at(table, np.ix_(rows % len(table), classes), old[rows % len(old)])
        self.table.assign(table)


def _last_kept(values: tf.Tensor, keep: tf.Tensor, packing: Packing) -> tf.Tensor:
    """For each packed value [P], the last kept one before it in its sequence, or 0."""
    places = packing.places
    in_order = tf.math.invert_permutation(places)
    keep = tf.gather(keep, in_order)
    earlier = tf.cumsum(tf.cast(keep, tf.int32), exclusive=True)
    before, before_text = tf.gather(earlier, places), tf.gather(earlier, places - packing.step)
    kept = tf.gather(values, tf.gather(in_order, tf.where(keep)[:, 0]))
    return tf.gather(tf.pad(kept, [[1, 0]]), tf.where(before > before_text, before, 0))
