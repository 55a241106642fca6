"""The head: one linear layer over the kept words' features, and each word's share of its logits."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfdialog.intent.answers import Scores, familiarity_by_distance
from tfdialog.intent.critic import Critic, PairWeights, linear_inputs, running_sums, svm_weights, term_weights
from tfdialog.intent.encoder_training import OPENING_WORDS
from tfdialog.intent.gains import OFFSET, Gains
from tfdialog.intent.keep_mask import Rollout
from tfdialog.intent.linear import ClassMeans, LabelNames, Neighbours
from tfdialog.intent.sentences import first_kept, join_words, kept_texts
from tfdialog.intent.word_features import HashedTfIdf, TextBatch, WordFeatures
from tfdialog.nn.encoder.turn_vectors import TurnVectors

_CENTROID_GAIN, _NAME_GAIN = 25.0, 10.0  # they turn cosines into logits
_VECTOR_INPUTS = ("encoder", "opening", "centroids")
_GIBBERISH_PIECE_BYTES = 1.5  # an encoder splits random letters into pieces about this short


class Readout(NamedTuple):
    """What the head makes of the kept words of N texts."""

    scores: Scores
    """By class."""
    inputs: dict[str, tf.Tensor]
    """Each input's logits [N, K], before its gain."""
    vectors: tf.Tensor | None
    """[N, D]: the texts' vectors, averaged with those of their openings by the gains of the two."""


@dataclasses.dataclass
class Head:
    """Gives `sum over the inputs of gain * logits`, where each input's logits are linear in its features.

    The inputs are `lstm`, `ngrams`, `encoder` and the encoder's vector of a long text's `opening`. With too
    many classes for n-gram weights, cosines to the classes' `centroids` take their place. With several
    labels, each has gains and an offset of its own, and `names` is the cosine of its name to the nearest
    kept word. The layers belong to the model, which saves them.

    Attributes:
        neighbours: The training texts' signs, if there is an encoder.
        names: The vectors of the labels' names, if there is an encoder and a text can have several.
        dense: The weights of the encoder's vectors, if there is an encoder.
        is_adapted: Whether the IDF, the class means and `dense` have been fitted.
        long_texts: Whether they were first fitted to long texts, whose n-grams are weighed as TF-IDF.
        gains: Each input's weight. An input that has none is not computed.
    """

    features: WordFeatures
    pairs: PairWeights | None
    critic: Critic
    tf_idf: HashedTfIdf
    means: ClassMeans
    encoded: TurnVectors
    neighbours: Neighbours | None
    names: LabelNames | None
    dense: Any
    is_adapted: bool
    long_texts: bool
    gains: Gains

    def starting_gains(self, wants_ngrams: bool, multi_label: bool) -> Gains:
        """The gains until there are held-out texts to fit them to."""
        lstm = 0.6 if self.features.vector_dim else 0.3  # it deserves more trust with pretrained vectors
        gains = {"lstm": lstm, "ngrams": 1 - lstm} if self.features.classes else {"lstm": 1.0}
        if self.dense is not None:
            vector_gains = {"encoder": 0.5, "opening": 0.5} if self.long_texts else {"encoder": 1.0}
            gains = {name: gain / 4 for name, gain in gains.items()} | vector_gains
            return gains | {"names": 0.5} if multi_label else gains
        if multi_label and self.features.classes and self.is_adapted:
            return gains | {OFFSET: 2.0}  # an SVM for a rare label seldom says yes
        return {"lstm": lstm, "centroids": 1.0} if wants_ngrams and not self.features.classes else gains

    def gain(self, *names: str) -> Any:
        """The total gain of some inputs: a number, or one for each label [K]."""
        return np.asarray(sum(np.array(self.gains.get(name, 0.0)) for name in names), np.float32)

    @property
    def vector_gain(self) -> float:
        """The total gain of the inputs that read vectors, averaged over the labels."""
        return float(np.mean(self.gain(*_VECTOR_INPUTS, "names"))) if self.is_adapted else 0.0

    def read_out(self, batch: TextBatch, rollout: Rollout) -> Readout:
        """The scores of the words that `rollout` keeps."""
        inputs, gains, vectors = {}, self.gains, None
        if "lstm" in gains:
            inputs["lstm"] = self.critic.at_end(rollout)
        if "ngrams" in gains:
            inputs["ngrams"] = self.ngram_logits(batch, rollout)
        keep, texts = rollout.in_text_order(rollout.keep).values, tf.size(rollout.packing.lengths)
        similarities, familiarity = tf.zeros([texts, self.critic.scores.units]), batch.familiarity()
        nearest = similarities
        if self.is_adapted and self.dense is None:
            row = tf.cast(batch.which.value_rowids(), tf.int32)
            vectors = self.tf_idf.vectors(batch, tf.where(keep, row, -1), texts)
            similarities = self.means.similarities(vectors)
            familiarity = familiarity_by_distance(similarities)
            inputs["centroids"] = _CENTROID_GAIN * similarities
        elif self.is_adapted:
            strings = kept_texts(batch.words, keep)
            if "opening" in gains:
                strings = tf.concat([strings, kept_texts(batch.words, keep, OPENING_WORDS)], 0)
            encoded, piece_bytes = self.encoded.encode(strings)
            vectors, opening = encoded[:texts], encoded[tf.size(strings) - texts :]
            inputs |= {"encoder": self.dense(vectors), "opening": self.dense(opening)}
            similarities = self.means.similarities(vectors)
            nearest = self.neighbours.similarities(vectors) if self.neighbours else nearest
            # An encoder gives even gibberish some meaning, so a text that it splits into single letters is
            # familiar only as far as its n-grams are.
            readable = tf.clip_by_value(2 * (piece_bytes[:texts] - _GIBBERISH_PIECE_BYTES), 0.0, 1.0)
            familiarity = familiarity_by_distance(similarities) * tf.maximum(readable, familiarity)
            share = np.mean(self.gain("opening")) / (np.mean(self.gain(*_VECTOR_INPUTS)) or 1)
            vectors += float(share) * (opening - vectors)
            if "names" in gains:
                group = self._encoded_words(batch, keep)
                read = tf.where(group >= 0)[:, 0]
                alone = self.encoded(tf.gather(batch.words.tokens.values, read))
                inputs["names"] = _highest(self._name_logits(alone), tf.gather(group, read), texts)
        inputs = {name: logits for name, logits in inputs.items() if name in gains}
        logits = tf.add_n([logits * self.gain(name) for name, logits in inputs.items()]) + self.gain(OFFSET)
        scores = Scores(
            logits,
            similarities,
            familiarity,
            batch.words.truncated,
            nearest,
            tf.zeros([texts]),
            tf.zeros_like(logits),
        )
        return Readout(scores, inputs, vectors)

    def ngram_logits(self, batch: TextBatch, rollout: Rollout, dropout: float = 0.0) -> tf.Tensor:
        return rollout.packing.sum(self._ngram_shares(batch, rollout, dropout)) + self.critic.linear_bias

    def text_vectors(self, batch: TextBatch, group: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """The encoder's or TF-IDF vectors [count, D] of the words in each `group` [W], where -1 is none."""
        if self.dense is None:
            return self.tf_idf.vectors(batch, group, count)
        return self.encoded(join_words(batch.words, group, count))

    def adapt(
        self,
        read: Sequence[tuple[TextBatch, Rollout]],
        truth: np.ndarray,
        class_weights: np.ndarray,
        fits_svm: bool,
    ) -> None:
        """Fits the IDF, the n-gram weights if asked, and without an encoder also the class means."""
        keys = self.features.table.shape[0]
        counts = (linear_inputs(batch, rollout, term_weights(rollout), keys, None) for batch, rollout in read)
        frequencies = np.sum([np.bincount(part.indices, minlength=keys) for part in counts], 0)
        self.tf_idf.adapt(frequencies, len(truth))
        parts = (linear_inputs(*each, self._term_weights(*each), keys, self.pairs) for each in read)
        if fits_svm and (inputs := sparse.vstack(list(parts), "csr")).nnz:
            weights, bias = svm_weights(inputs, keys, truth, class_weights, self.long_texts)
            embeddings = self.features.table.numpy()[:, : self.features.dim]
            self.features.table.assign(np.concatenate([embeddings, weights[:keys]], 1))
            self.critic.linear_bias.assign(bias)
            if self.pairs is not None:
                self.pairs.table.assign(weights[keys:])
        if self.dense is None:
            vectors = []
            for batch, _ in read:
                row, texts = tf.cast(batch.which.value_rowids(), tf.int32), len(batch.words.truncated)
                vectors.append(sparse.csr_array(self.tf_idf.vectors(batch, row, texts).numpy()))
            self.means.adapt(sparse.vstack(vectors), truth)

    # The policy's reward and `explain` need the logits after each word. Those are the LSTM's logits so far,
    # plus the biases, plus the shares that the words so far have of the other inputs.

    def before_any_word(self) -> tf.Tensor:
        """The logits [1, K] of an empty text."""
        lstm = self.critic.logits(tf.zeros([1, self.critic.hidden.kernel.shape[0]]))
        return self._biases() + lstm * self.gain("lstm")

    def after_each_word(self, rollout: Rollout, shares: tf.Tensor) -> tf.Tensor:
        """The logits [P, K] after each packed word."""
        lstm = self.critic.at_steps(rollout) * self.gain("lstm") if "lstm" in self.gains else 0.0
        return self._biases() + lstm + running_sums(shares, rollout.packing)

    def after_last_word(self, rollout: Rollout, shares: tf.Tensor) -> tf.Tensor:
        """The logits [N, K] at the end of each text."""
        lstm = self.critic.at_end(rollout) * self.gain("lstm") if "lstm" in self.gains else 0.0
        return self._biases() + lstm + rollout.packing.sum(shares)

    def shares(self, batch: TextBatch, rollout: Rollout, word_logits: tf.Tensor | None) -> tf.Tensor:
        """What each packed word adds to the logits [P, K] by its n-grams and by its `word_logits` [W, K]."""
        packing, kept = rollout.packing, tf.cast(rollout.keep, tf.float32)
        shares = tf.zeros([tf.size(kept), self.critic.scores.units])
        if "ngrams" in self.gains:
            shares = self._ngram_shares(batch, rollout) * self.gain("ngrams")
        if word_logits is not None:
            weights = tf.math.divide_no_nan(kept, tf.gather(packing.sum(kept), packing.row))
            shares += tf.gather(word_logits, packing.places) * weights[:, None]
        return shares

    def exact_shares(self, batch: TextBatch, rollout: Rollout, readout: Readout) -> tf.Tensor:
        """The words' `shares` of this readout, so that the logits after the last word are the answer's."""
        if not self.vector_gain:
            return self.shares(batch, rollout, None)
        keep = rollout.in_text_order(rollout.keep).values
        group = self._encoded_words(batch, keep)
        # The words that the encoder has read take the shares of those beyond its limit.
        kept, read = (tf.cast(flags, tf.float32) for flags in (keep, group >= 0))
        row, texts = batch.which.value_rowids(), batch.which.nrows()
        counts = (tf.math.unsorted_segment_sum(flags, row, texts) for flags in (kept, read))
        scale = read * tf.gather(tf.math.divide_no_nan(*counts), row)
        return self.shares(batch, rollout, self.word_logits(batch, group, readout.vectors) * scale[:, None])

    def word_logits(self, batch: TextBatch, group: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
        """Logits [W, K] whose mean over each `group` [W] of words is what its vector [G, D] gives.

        A text's vector is no sum over its words. So each word is also read alone, and the words of a group
        differ from their mean as they would if the group's vector were the normalised sum of theirs. The
        word that is nearest to a label's name gets all that the name adds.
        """
        if self.dense is None:
            words = tf.range(tf.size(batch.distinct))
            each_once = batch._replace(which=tf.RaggedTensor.from_value_rowids(words, words, validate=False))
            alone = self.tf_idf.vectors(each_once, words, tf.size(words))
            kernel = _CENTROID_GAIN * tf.transpose(self.means.means)
        else:
            alone, kernel = self.encoded(batch.distinct), self.dense.kernel
        counted, count = tf.where(group >= 0)[:, 0], tf.shape(vectors)[0]
        which, given, group = batch.which.values, group, tf.maximum(group, 0)
        members = tf.gather(which, counted), tf.gather(group, counted)
        means = tf.sparse.segment_mean(alone, *members, num_segments=count)
        scale = tf.math.rsqrt(tf.maximum(tf.reduce_sum(means * means, 1, True), 0.01))
        offsets = tf.gather(tf.matmul(vectors - scale * means, kernel), group)
        own = tf.gather(scale, group) * tf.gather(tf.matmul(alone, kernel), which)
        logits = (offsets + own) * self.gain(*_VECTOR_INPUTS)
        if "names" not in self.gains:
            return logits
        named = tf.gather(self._name_logits(alone), which)
        is_best = tf.cast(named == tf.gather(_highest(named, given, count), group), tf.float32)
        sizes, ties = (tf.math.unsorted_segment_sum(x, given, count) for x in (tf.ones_like(named), is_best))
        return logits + named * is_best * tf.gather(tf.math.divide_no_nan(sizes, ties), group) * self.gain(
            "names"
        )

    def _encoded_words(self, batch: TextBatch, keep: tf.Tensor) -> tf.Tensor:
        """Each word's text [W], if it is kept and within the encoder's limit, and else -1."""
        encoder = self.encoded.encoder
        return first_kept(batch.words, keep, encoder.settings.max_pieces if encoder else tf.int32.max)

    def _name_logits(self, word_vectors: tf.Tensor) -> tf.Tensor:
        assert self.names
        return _NAME_GAIN * self.names.similarities(word_vectors)

    def _biases(self) -> tf.Tensor:
        biases = tf.constant(self.gain(OFFSET), tf.float32)
        if "ngrams" in self.gains:
            biases += self.critic.linear_bias * self.gain("ngrams")
        if self.dense is not None and self.is_adapted:
            biases += self.dense.bias * self.gain(*_VECTOR_INPUTS)
        return biases

    def _term_weights(self, batch: TextBatch, rollout: Rollout) -> tuple[tf.Tensor, tf.Tensor]:
        if not self.long_texts:
            return term_weights(rollout)
        listed = tf.gather(batch.features.listed, rollout.which)
        pair_rows = self.pairs and self.pairs.rows(listed, rollout.keep, rollout.packing)[0]
        return term_weights(rollout, self.tf_idf.squared_lengths(batch), pair_rows)

    def _ngram_shares(self, batch: TextBatch, rollout: Rollout, dropout: float = 0.0) -> tf.Tensor:
        """What each packed word, and the pair that it ends, add to the n-grams' logits [P, K]."""
        word_weights, pair_weights = self._term_weights(batch, rollout)
        shares = tf.gather(batch.features.linear, rollout.which) * word_weights[:, None]
        if self.pairs is None:
            return shares
        listed = tf.gather(batch.features.listed, rollout.which)
        pairs = self.pairs.look_up(listed, rollout.keep, rollout.packing, dropout)
        return shares + pairs * pair_weights[:, None]


def _highest(values: tf.Tensor, group: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """The maximum [count, K] of zero and the `values` [W, K] in each `group` [W], where -1 is none."""
    return tf.nn.relu(tf.math.unsorted_segment_max(values, group, count))
