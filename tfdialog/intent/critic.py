"""The critic, which turns the kept words into class logits. Its losses, and the SVM that it starts from."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from tfdialog.intent.linear import dense_weights, fit_svm
from tfdialog.intent.settings import ClassifierSettings
from tfdialog.intent.word_features import TextBatch, WordFeatures, scaled_idf
from tfdialog.nn.model import Tally
from tfdialog.nn.optimizer import SPARSE_ROWS
from tfdialog.nn.recurrence import Packing, concatenated, pack, scan

MOST_PAIR_CLASSES = 64
"""With more classes, word pairs get no weights. They take 0.5 MB a class."""

_LINEAR_GAIN = 4.0
_PAIR_ROWS = 2**17
_HASHES = 2**31 - 1
_MIXER = 1_000_003
_PAIR_SCALE = 0.5
_FEATURE_SCALE = 0.3  # gives a text's features about unit length, which the SVM's usual C of 1 assumes
_MARGIN_GAIN = 8.0  # turns the SVM's margins into logits
_TEMPERATURES = np.geomspace(0.5, 4, 13, dtype=np.float32)


class Critic(keras.layers.Layer):
    """Two classification heads: a dense network on the LSTM's states, and a linear classifier on the words.

    The heads tend to be wrong on different texts, so each has its own loss and `blend` averages them. The
    methods give each head's logits. They take packed `states` [P, H], `keep` [P], and the words' `linear`
    weights [P, K], which are [P, 0] if there is no linear head.

    Args:
        classes: K.
        has_linear: Whether there is a linear head. Only its bias is in this layer.
        share: The network's part in the blend.
        settings: With `pooling=max`, the network reads the maximum of zero and the kept words' states.
    """

    def __init__(self, classes: int, has_linear: bool, share: float, settings: ClassifierSettings) -> None:
        super().__init__()
        self.pooling, self.dropout, self.share = settings.pooling, settings.dropout, share
        self.seeds = keras.random.SeedGenerator()
        self.hidden, self.scores = (
            keras.layers.Dense(settings.critic_units, "relu"),
            keras.layers.Dense(classes),
        )
        self.hidden.build((None, settings.units))
        self.scores.build((None, settings.critic_units))
        self.linear_bias: Any = (
            self.add_weight((classes,), "zeros", name="linear_bias") if has_linear else None
        )
        self.built = True

    def blend(self, heads: list[tf.Tensor]) -> tf.Tensor:
        """The weighted mean of the heads' logits."""
        return self.share * heads[0] + (1 - self.share) * heads[1] if heads[1:] else heads[0]

    def at_end(
        self, states: tf.Tensor, linear: tf.Tensor, keep: tf.Tensor, packing: Packing, training: bool = False
    ) -> list[tf.Tensor]:
        """Logits [N, K] after each text's last word."""
        texts, row = tf.size(packing.lengths), tf.where(keep, packing.row, -1)  # -1 is no segment
        if self.pooling == "max":
            pooled = tf.nn.relu(tf.math.unsorted_segment_max(states, row, texts))
        else:
            last = tf.math.unsorted_segment_max(tf.range(1, tf.size(row) + 1), row, texts)
            pooled = tf.gather(tf.pad(states, [[1, 0], [0, 0]]), tf.maximum(last, 0))
        kept = packing.sum(tf.cast(keep, tf.float32))[:, None]
        return self._heads(pooled, tf.math.unsorted_segment_sum(linear, row, texts), kept, training)

    def at_steps(
        self, states: tf.Tensor, linear: tf.Tensor, keep: tf.Tensor, packing: Packing
    ) -> list[tf.Tensor]:
        """Logits [P, K] after each word."""
        kept = tf.cast(keep, tf.float32)[:, None]
        widths = [states.shape[1], linear.shape[1] + 1]
        inputs = (states * kept, tf.concat([linear * kept, kept], 1), kept)

        def step(time: tf.Tensor, rows: slice, before: list[tf.Tensor]) -> Any:
            pooled, totals = before
            state, added, taken = (part[rows] for part in inputs)
            pooled = tf.maximum(pooled, state) if self.pooling == "max" else pooled * (1 - taken) + state
            after = (pooled, totals + added)
            return after, after

        zeros = [tf.zeros([packing.sizes[0], width]) for width in widths]
        _, stores = scan(step, packing.sizes, zeros, widths)
        pooled, totals = map(concatenated, stores, widths)
        return self._heads(pooled, totals[:, :-1], totals[:, -1:], training=False)

    def _heads(
        self, pooled: tf.Tensor, linear: tf.Tensor, kept: tf.Tensor, training: bool
    ) -> list[tf.Tensor]:
        def dropped(values: tf.Tensor) -> tf.Tensor:
            return keras.random.dropout(values, self.dropout, seed=self.seeds) if training else values

        heads = [self.scores(dropped(self.hidden(dropped(pooled))))]
        if linear.shape[1]:
            heads.append(linear * _linear_scale(kept) + self.linear_bias)
        return heads


class PairWeights(keras.layers.Layer):
    """Linear weights for each pair of a word and the last kept word before it, or the start of the text.

    So masking a word gives what deleting it would. Pairs are hashed, since a model is built from a vocabulary
    and not from texts. A row starts at zero, and stays so unless training uses it.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.seeds = keras.random.SeedGenerator()
        self.table = self.add_weight((_PAIR_ROWS, classes), "zeros", name=SPARSE_ROWS)
        self.built = True

    def look_up(self, words: tf.Tensor, keep: tf.Tensor, packing: Packing, dropout: float = 0.0) -> tf.Tensor:
        """Weights [P, K] for packed, folded words [P], of which `keep` [P] are kept."""
        rows, known = self.rows(words, keep, packing)
        weights = tf.gather(self.table.value, rows) * tf.cast(known, tf.float32)[:, None]
        return keras.random.dropout(weights, dropout, (None, 1), self.seeds) if dropout else weights

    def rows(self, words: tf.Tensor, keep: tf.Tensor, packing: Packing) -> tuple[tf.Tensor, tf.Tensor]:
        """Each pair's row [P], and whether both of its words are known [P].

        An unknown word is given as blank. Its pairs get no weights, since they could only meet another's row.
        """
        hashes = 1 + tf.strings.to_hash_bucket_fast(words, _HASHES)
        own = tf.where(words == "", tf.constant(-1, tf.int64), hashes)
        before = _last_kept(own, keep, packing)
        return (before * _MIXER + own) % _PAIR_ROWS, tf.minimum(before, own) >= 0


PairWeights.__name__ = "PairVotes"  # Keras stores this layer's weights under the name of its class


def cross_entropy(logits: tf.Tensor, truth: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
    """The sum over the texts, each weighted by its class's weight. A class number of -1 adds nothing."""
    return -tf.reduce_sum(tf.one_hot(truth, logits.shape[1]) * weights * tf.nn.log_softmax(logits))


def validation_loss(logits: tf.Tensor, truth: tf.Tensor, weights: np.ndarray) -> dict[str, Tally]:
    """The answer's cross-entropy at the temperature that suits it best, and its accuracy.

    Calibration will remove overconfidence, so that should not end training while accuracy still rises.
    """
    losses = tf.stack([cross_entropy(logits / temperature, truth, weights) for temperature in _TEMPERATURES])
    best = tf.argmin(tf.distribute.get_replica_context().all_reduce("sum", losses))
    return {
        "loss": Tally(losses[best], tf.math.count_nonzero(truth >= 0)),
        "accuracy": accuracy(logits, truth),
    }


def accuracy(logits: tf.Tensor, truth: tf.Tensor) -> Tally:
    return Tally(tf.math.count_nonzero(tf.argmax(logits, 1, tf.int32) == truth), tf.size(truth))


def linear_inputs(batch: TextBatch, features: WordFeatures, pairs: PairWeights | None) -> sparse.csr_array:
    """The matrix [N, keys + pair rows] whose product with the linear weights is the linear head's logits."""
    keys, lengths = batch.features.keys, batch.which.row_lengths().numpy()
    known, texts, words = keys.row.numpy() > 0, len(lengths), len(batch.distinct)
    entries = keys.weight.numpy()[known], (keys.word.numpy()[known], keys.row.numpy()[known])
    row = batch.which.value_rowids().numpy()
    counts = sparse.csr_array((np.ones(len(row)), (row, batch.which.values.numpy())), (texts, words))
    inputs = counts @ sparse.csr_array(entries, (words, features.table.shape[0]))
    if pairs is not None:
        packing = pack(lengths)
        listed = tf.gather(batch.features.listed, packing.take(batch.which))
        pair, known = (part.numpy() for part in pairs.rows(listed, tf.ones(len(row), bool), packing))
        entries = np.ones(known.sum()), (packing.row.numpy()[known], pair[known])
        inputs = sparse.hstack([inputs, sparse.csr_array(entries, (texts, _PAIR_ROWS))])
    return sparse.csr_array(inputs.multiply(_linear_scale(lengths.astype(np.float32)).numpy()[:, None]))


def svm_weights(
    inputs: sparse.csr_array, keys: int, truth: np.ndarray, class_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The linear head's weights [keys + pair rows, K] and bias [K], from an SVM on its `linear_inputs`.

    The SVM sees each input times the root of its IDF. It is fitted roughly, since gradient steps follow.
    """
    used, frequencies = np.unique(inputs.indices, return_counts=True)
    scale = _FEATURE_SCALE * np.sqrt(scaled_idf(frequencies, len(truth)))
    scale[used >= keys] *= _PAIR_SCALE
    svm = fit_svm(inputs[:, used].multiply(scale), truth, class_weights[truth], dual=True, tol=1e-2)
    kernel, margins = dense_weights(svm)
    weights = np.zeros((inputs.shape[1], len(class_weights)), np.float32)
    bias = np.full(len(class_weights), -_MARGIN_GAIN, np.float32)  # a class with no texts is never chosen
    weights[np.ix_(used, svm.classes_)] = _MARGIN_GAIN * (kernel * scale[:, None])
    bias[svm.classes_] = _MARGIN_GAIN * margins
    return weights, bias


def _linear_scale(kept: tf.Tensor) -> tf.Tensor:
    """What the sum of a text's linear weights is multiplied by: `4 / sqrt(kept words)`."""
    return _LINEAR_GAIN * tf.math.rsqrt(tf.maximum(kept, 1.0))


def _last_kept(values: tf.Tensor, keep: tf.Tensor, packing: Packing) -> tf.Tensor:
    """For each packed value [P], the last kept one before it in its sequence, or 0."""
    places = packing.places
    in_order = tf.math.invert_permutation(places)
    keep = tf.gather(keep, in_order)
    earlier = tf.cumsum(tf.cast(keep, tf.int32), exclusive=True)
    before, before_text = tf.gather(earlier, places), tf.gather(earlier, places - packing.step)
    kept = tf.gather(values, tf.gather(in_order, tf.where(keep)[:, 0]))
    return tf.gather(tf.pad(kept, [[1, 0]]), tf.where(before > before_text, before, 0))
