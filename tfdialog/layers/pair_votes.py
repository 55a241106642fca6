"""Class votes from pairs of words."""

from typing import Any

import keras
import tensorflow as tf

from tfdialog.layers.packing import Packing
from tfdialog.layers.word_features import SPARSE_ROWS

_ROWS = 2**17
_HASHES = 2**31 - 1
_MIXER = 1_000_003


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
