"""The head's two inputs that gradient steps train: the critic on the LSTM's states, and n-gram weights."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from tfdialog.intent.keep_mask import Rollout
from tfdialog.intent.linear import dense_weights, fit_each_label, fit_svm, log_count_ratios
from tfdialog.intent.settings import ClassifierSettings
from tfdialog.intent.targets import log_likelihood
from tfdialog.intent.word_features import TextBatch, scaled_idf
from tfdialog.nn.model import Tally, built_dense
from tfdialog.nn.optimizer import SPARSE_ROWS
from tfdialog.nn.recurrence import Packing, concatenated, scan

MOST_PAIR_CLASSES = 64
"""With more classes, word pairs get no weights. They take 0.5 MB a class."""

_LINEAR_GAIN = 4.0
_PAIR_ROWS = 2**17
_HASHES = 2**31 - 1
_MIXER = 1_000_003
_PAIR_SCALE = 0.5
_TF_POWER = 0.25  # logs and code repeat a word hundreds of times
_WORD_SQUARED_LENGTH = 0.4  # that of a typical word's TF-IDF
_SVM_C = 2.0
_MARGIN_GAIN = 8.0  # turns the SVM's margins into logits
_TEMPERATURES = np.geomspace(0.5, 4, 13, dtype=np.float32)


class Critic(keras.layers.Layer):
    """The paper's dense network, from the LSTM's states to logits. It also holds the n-grams' bias.

    Args:
        classes: K.
        has_linear: Whether the model has n-gram weights.
        settings: With `pooling=max`, the network reads the maximum of zero and the kept words' states.
    """

    def __init__(self, classes: int, has_linear: bool, settings: ClassifierSettings) -> None:
        super().__init__()
        self.pooling, self.dropout = settings.pooling, settings.dropout
        self.seeds = keras.random.SeedGenerator()
        self.hidden = built_dense(settings.units, settings.critic_units, activation="relu")
        self.scores = built_dense(settings.critic_units, classes)
        self.linear_bias: Any = (
            self.add_weight((classes,), "zeros", name="linear_bias") if has_linear else None
        )
        self.built = True

    def at_end(self, rollout: Rollout, training: bool = False) -> tf.Tensor:
        """Logits [N, K] after each text's last word."""
        packing, _, states, keep = rollout
        texts, row = tf.size(packing.lengths), tf.where(keep, packing.row, -1)  # -1 is no segment
        if self.pooling == "max":
            return self.logits(tf.nn.relu(tf.math.unsorted_segment_max(states, row, texts)), training)
        last = tf.math.unsorted_segment_max(tf.range(1, tf.size(row) + 1), row, texts)
        return self.logits(tf.gather(tf.pad(states, [[1, 0], [0, 0]]), tf.maximum(last, 0)), training)

    def at_steps(self, rollout: Rollout) -> tf.Tensor:
        """Logits [P, K] after each word."""
        kept, width = tf.cast(rollout.keep, tf.float32)[:, None], rollout.candidates.shape[1]
        states, sizes = rollout.candidates * kept, rollout.packing.sizes

        def step(time: tf.Tensor, rows: slice, before: list[tf.Tensor]) -> Any:
            if self.pooling == "max":
                pooled = tf.maximum(before[0], states[rows])
            else:
                pooled = before[0] * (1 - kept[rows]) + states[rows]
            return (pooled,), (pooled,)

        _, (pooled,) = scan(step, sizes, [tf.zeros([sizes[0], width])], [width])
        return self.logits(concatenated(pooled, width))

    def logits(self, pooled: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The network's logits [N, K] of pooled states [N, H]."""

        def dropped(values: tf.Tensor) -> tf.Tensor:
            return keras.random.dropout(values, self.dropout, seed=self.seeds) if training else values

        return self.scores(dropped(self.hidden(dropped(pooled))))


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
    return -tf.reduce_sum(log_likelihood(logits, truth, weights))


def validation_loss(logits: tf.Tensor, truth: tf.Tensor, weights: np.ndarray) -> dict[str, Tally]:
    """The answer's cross-entropy at the temperature that suits it best, and its accuracy.

    Calibration will remove overconfidence, so that should not end training while accuracy still rises.
    """
    losses = tf.stack([cross_entropy(logits / temperature, truth, weights) for temperature in _TEMPERATURES])
    best = tf.argmin(tf.distribute.get_replica_context().all_reduce("sum", losses))
    return {"loss": Tally(losses[best], known_texts(truth)), **guess_tallies(logits, truth)}


def known_texts(truth: tf.Tensor) -> tf.Tensor:
    return tf.math.count_nonzero((truth if truth.shape.rank == 1 else truth[:, 0]) >= 0, dtype=tf.float32)


def guess_tallies(logits: tf.Tensor, truth: tf.Tensor) -> dict[str, Tally]:
    """The `accuracy`, which with several labels is that of the whole set, and then also the `micro_f1`."""
    count = tf.math.count_nonzero
    if truth.shape.rank == 1:
        return {"accuracy": Tally(count(tf.argmax(logits, 1, tf.int32) == truth), tf.size(truth))}
    given, has = logits > 0, truth > 0
    return {
        "accuracy": Tally(count(tf.reduce_all(given == has, 1)), tf.shape(truth)[0]),
        "micro_f1": Tally(2 * count(given & has), count(given) + count(has)),
    }


def term_weights(
    rollout: Rollout, squared_lengths: tf.Tensor | None = None, pair_rows: tf.Tensor | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """What the weights of each packed word, and of the pair that it ends, are multiplied by. Both are [P].

    For a kept word that is `4 / sqrt(kept words)`. Long texts give the `squared_lengths` [U] of the distinct
    words' TF-IDF, and the `pair_rows` [P]. Then n uses of a word or a pair count as `n ** 0.25`, and each
    text's vector gets about the same length.
    """
    packing, kept = rollout.packing, tf.cast(rollout.keep, tf.float32)

    def uses(term: tf.Tensor) -> tf.Tensor:
        distinct, which = tf.unique(tf.cast(packing.row, tf.int64) * 2**32 + tf.cast(term, tf.int64))
        return tf.maximum(tf.gather(tf.math.unsorted_segment_sum(kept, which, tf.size(distinct)), which), 1.0)

    words = pairs = squares = kept
    if squared_lengths is not None:
        counts = uses(rollout.which)
        words = kept * counts ** (_TF_POWER - 1)
        squares = counts * words**2 * tf.gather(squared_lengths, rollout.which) / _WORD_SQUARED_LENGTH
    if pair_rows is not None:
        pairs = kept * uses(pair_rows) ** (_TF_POWER - 1)
    scale = _LINEAR_GAIN * tf.gather(tf.math.rsqrt(tf.maximum(packing.sum(squares), 1.0)), packing.row)
    return scale * words, scale * pairs


def running_sums(values: tf.Tensor, packing: Packing) -> tf.Tensor:
    """The sum of each packed row of `values` [P, K] and those before it in its text."""
    width = values.shape[1]

    def step(time: tf.Tensor, rows: slice, before: list[tf.Tensor]) -> Any:
        sums = (before[0] + values[rows],)
        return sums, sums

    _, (sums,) = scan(step, packing.sizes, [tf.zeros([packing.sizes[0], width])], [width])
    return concatenated(sums, width)


def linear_inputs(
    batch: TextBatch, rollout: Rollout, weights: Sequence[Any], keys: int, pairs: PairWeights | None
) -> sparse.csr_array:
    """The matrix [N, keys + pair rows] whose product with the n-gram weights is their logits.

    `weights` are the `term_weights`.
    """
    found, row, texts = batch.features.keys, rollout.packing.row.numpy(), len(batch.words.truncated)
    known, words = found.row.numpy() > 0, len(batch.distinct)
    entries = found.weight.numpy()[known], (found.word.numpy()[known], found.row.numpy()[known])
    word_weights, pair_weights = map(np.asarray, weights)
    inputs = sparse.csr_array((word_weights, (row, rollout.which.numpy())), (texts, words))
    inputs = inputs @ sparse.csr_array(entries, (words, keys))
    if pairs is not None:
        listed = tf.gather(batch.features.listed, rollout.which)
        pair, known = (part.numpy() for part in pairs.rows(listed, rollout.keep, rollout.packing))
        by_pair = sparse.csr_array((pair_weights[known], (row[known], pair[known])), (texts, _PAIR_ROWS))
        inputs = sparse.hstack([inputs, by_pair], "csr")
    inputs.sum_duplicates()  # Else SciPy would later sort, in place, the entries that two matrices share.
    inputs.indices, inputs.indptr = inputs.indices.astype(np.int32), inputs.indptr.astype(np.int32)
    return inputs


def svm_weights(
    inputs: sparse.csr_array, keys: int, truth: np.ndarray, class_weights: np.ndarray, long_texts: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The n-grams' weights [keys + pair rows, K] and bias [K], from an SVM on its `linear_inputs`.

    The SVM sees each input times its IDF, in vectors of about unit length. Most words of a long text are
    beside the point, and so are most words to one of several labels. There it also sees their
    `log_count_ratios`, with words and pairs equally long.
    """
    # Long texts have tens of millions of entries, so the matrices below share what they can.
    frequencies = np.bincount(inputs.indices, minlength=inputs.shape[1])
    used, column = np.flatnonzero(frequencies), np.cumsum(frequencies > 0, dtype=np.int32) - 1
    seen = sparse.csr_array((inputs.data, column[inputs.indices], inputs.indptr), (len(truth), len(used)))
    is_pair = (used >= keys).astype(int)
    idf = scaled_idf(frequencies[used], len(truth)) / (_LINEAR_GAIN * _WORD_SQUARED_LENGTH**0.5)
    mean_squares, label_size = seen.power(2).mean(0), truth.sum(0).mean() if truth.ndim == 2 else 0.0

    def fit(classes: np.ndarray, text_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if long_texts or label_size:
            scale = idf * log_count_ratios(seen, classes, label_size)
            scale /= np.sqrt(np.maximum(_SVM_C * np.bincount(is_pair, mean_squares * scale**2), 1e-12))[
                is_pair
            ]
        else:
            scale = idf.copy()
        if not long_texts:
            scale[used >= keys] *= _PAIR_SCALE
        scaled = sparse.csr_array((seen.data * scale[seen.indices], seen.indices, seen.indptr), seen.shape)
        svm = fit_svm(scaled, classes, text_weights, C=_SVM_C, dual=True, tol=1e-2)
        kernel, margins = dense_weights(svm)
        return _MARGIN_GAIN * (kernel * scale[:, None]), _MARGIN_GAIN * margins

    weights = np.zeros((inputs.shape[1], len(class_weights)), np.float32)
    bias = np.full(len(class_weights), -_MARGIN_GAIN, np.float32)  # a class with no texts is never chosen
    if truth.ndim == 2:
        weights[used], bias = fit_each_label(fit, truth, class_weights, len(used), _MARGIN_GAIN)
    else:
        present = np.unique(truth)
        weights[np.ix_(used, present)], bias[present] = fit(truth, class_weights[truth])
    return weights, bias


def _last_kept(values: tf.Tensor, keep: tf.Tensor, packing: Packing) -> tf.Tensor:
    """For each packed value [P], the last kept one before it in its sequence, or 0."""
    places = packing.places
    in_order = tf.math.invert_permutation(places)
    keep = tf.gather(keep, in_order)
    earlier = tf.cumsum(tf.cast(keep, tf.int32), exclusive=True)
    before, before_text = tf.gather(earlier, places), tf.gather(earlier, places - packing.step)
    kept = tf.gather(values, tf.gather(in_order, tf.where(keep)[:, 0]))
    return tf.gather(tf.pad(kept, [[1, 0]]), tf.where(before > before_text, before, 0))
