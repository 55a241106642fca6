"""The intent classifier of Guo et al. (2023), with its word policy."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.errors import InputError
from tfdialog.layers.critic import FULL_SHARE, Critic, network_share
from tfdialog.layers.keep_mask import KeepMaskCell
from tfdialog.layers.packing import Packing, pack
from tfdialog.layers.pair_votes import PairVotes
from tfdialog.layers.word_features import Features, WordFeatures
from tfdialog.models.base import NamedAxis, TextModel
from tfdialog.models.metrics import Tally
from tfdialog.settings.intent import Abstention, Calibration, ClassifierSettings
from tfdialog.settings.parsing import resolve
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.vectors import read_vectors
from tfdialog.text.words import Words, as_tensor

_TEMPERATURES = np.geomspace(0.5, 4, 13, dtype=np.float32)


class Reading(NamedTuple):
    """N texts, split into words."""

    words: Words
    features: Features
    """Of the U distinct words."""
    which: tf.RaggedTensor
    """[N, words]: each word's place among those."""


class Episodes(NamedTuple):
    """The policy's pass over N texts with P words in all. Tensors are in packed order."""

    packing: Packing
    which: tf.Tensor
    """[P]"""
    candidates: tf.Tensor
    """[P, H]"""
    votes: tf.Tensor
    """[P, K]"""
    keep: tf.Tensor
    """[P]"""

    def in_text_order(self, packed: tf.Tensor) -> tf.RaggedTensor:
        """[P, ...] as [N, words, ...]."""
        values = tf.gather(packed, tf.math.invert_permutation(self.packing.places))
        lengths = tf.cast(self.packing.lengths, tf.int64)
        return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)


@keras.saving.register_keras_serializable("tfdialog")
class IntentClassifier(TextModel):
    """Labels a text from the words that its policy keeps.

    It trains on `text_dataset` batches. `fit` teaches the classifier, and `tune_policy` then teaches it which
    words to mask. Calling it on strings [B] gives probabilities [B, K], in the order of `labels`.

    Args:
        tokenizer: Saved with the model.
        labels: The training labels, repeats and all, or a count for each. Their shares are the base rate.
        vectors: A file of pretrained word vectors. They are saved with the model, and stay as they are.
        answers: What `tune_policy` fits abstention to, such as `{"precision": 0.95}`.
        name: As in Keras.
        **settings: An intent run's `model` settings, such as `units` and `dropout`.

    Example:
        >>> model = IntentClassifier(Tokenizer.from_texts(texts), labels)
        >>> model.compile()
        >>> model.fit(text_dataset(texts, labels), epochs=10)
    """

    kind = "intent"
    warm_start_parts = (
        "features.table",
        "pairs",
        "cell.kernel",
        "cell.recurrent_kernel",
        "cell.bias",
        "critic",
    )
    """The actor is left out, so that it starts by keeping every word."""
    shape_settings = ("units", "embedding_dim", "critic_units", "votes")

    def __init__(
        self,
        tokenizer: Tokenizer,
        labels: Iterable[Any] | Mapping[Any, int],
        *,
        vectors: str | os.PathLike[str] | None = None,
        answers: Mapping[str, Any] | None = None,
        name: str | None = None,
        _saved: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(tokenizer, ("loss", "accuracy"), name=name)
        self.labels, self._counts = _counted(labels)
        self.settings = sizes = resolve(ClassifierSettings(), settings)
        self.answers = resolve(Abstention(), answers or {})
        saved = _saved or {}
        self._calibration = Calibration(**saved.get("calibration", {}))
        words, pretrained = read_vectors(vectors, sizes.max_vectors) if vectors else ([], None)
        # One string, since Keras would walk a list of this size at every turn.
        self._vector_words: str = saved.get("vector_words", "\n".join(words))
        vector_dim = saved.get("vector_dim", 0 if pretrained is None else pretrained.shape[1])

        classes = len(self.labels)
        self.seeds = keras.random.SeedGenerator()
        self.features = WordFeatures(
            tokenizer.vocabulary,
            sizes.subwords,
            sizes.embedding_dim,
            classes * sizes.votes,
            self._vector_words.split("\n"),
            vector_dim,
            sizes.learned_scale,
        )
        if pretrained is not None:
            self.features.set_pretrained(pretrained)
        self.pairs = PairVotes(classes) if sizes.votes and classes <= sizes.pair_classes else None
        self.cell = KeepMaskCell(sizes.units, sizes.actor_units, sizes.sees_word)
        self.cell.build((None, self.features.width))
        # Labels that are only listed, once each, say nothing of how many texts there are.
        few = not (saved or vector_dim) and max(self._counts) > 1
        share = network_share(sum(self._counts)) if few else saved.get("network_share", FULL_SHARE)
        self.critic = Critic(sizes.units, sizes.critic_units, classes, sizes.pooling, sizes.dropout, share)
        self.mark_built()

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. A tuned policy and the calibration are given up, since what they read will change."""
        self.cell._keep_all()
        self._calibration = Calibration()
        return super().fit(*args, **kwargs)

    def call(self, text: tf.Tensor | Sequence[str]) -> tf.Tensor:
        reading = self._read(as_tensor(text))
        return tf.nn.softmax(self._logits(self._play(reading)) / self._calibration.temperature)

    @tf.autograph.experimental.do_not_convert  # nothing here needs it, and it costs seconds
    def measure(self, batch: tuple[tf.Tensor, tf.Tensor], training: bool) -> dict[str, Tally]:
        """Training minimises each judge's cross-entropy, plus `l2` times the squared weights.

        The validation loss is the answer's cross-entropy at the temperature that suits it best. Calibration
        will take overconfidence out, so that should not end training while accuracy still rises.
        """
        text, truth = self._labelled(batch)
        if training:
            reading = self._read(text, training=True)
            draws = keras.random.uniform((tf.size(reading.which.values),), seed=self.seeds)
            return self.supervised_loss(
                reading, reading.which.with_values(draws >= self.settings.word_dropout), truth
            )
        logits = self._logits(self._play(self._read(text)))
        losses = tf.stack([self._cross_entropy(logits / heat, truth) for heat in _TEMPERATURES])
        best = tf.argmin(tf.distribute.get_replica_context().all_reduce("sum", losses))
        return {
            "loss": Tally(losses[best], tf.math.count_nonzero(truth >= 0)),
            "accuracy": _accuracy(logits, truth),
        }

    def targets_and_probabilities(self, batch: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        text, truth = self._labelled(batch)
        return truth, self.call(text)

    def named_axes(self) -> list[NamedAxis]:
        features = self.features
        columns = [*range(features.dim), *self.labels[: features.classes]]
        by_label = [*self.critic.scores.weights, *(self.pairs.weights if self.pairs else ())]
        return [
            (features.table, 0, features.keys.tolist()),
            (features.table, 1, columns),
            *((weight, -1, self.labels) for weight in by_label),
        ]

    # What follows is for evaluation, policy tuning and export, and is not public.

    @property
    def _base_rate(self) -> np.ndarray:
        return np.array(self._counts, np.float32) / np.float32(sum(self._counts))

    @property
    def _classifier_weights(self) -> list[keras.Variable]:
        actor = {id(weight) for weight in self.cell.actor_weights}
        return [weight for weight in self.trainable_weights if id(weight) not in actor]

    def _labelled(self, batch: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """The texts that have a label, and its number, which is -1 if the model lacks it."""
        text, label = (tf.boolean_mask(part, tf.strings.length(batch[1]) > 0) for part in batch)
        matches = tf.cast(tf.equal(label[:, None], self.labels), tf.int32)
        return text, tf.reduce_sum(matches * tf.range(1, len(self.labels) + 1), 1) - 1

    def _read(self, text: tf.Tensor, training: bool = False) -> Reading:
        words = self.tokenizer.split(text)
        distinct, which = tf.unique(words.tokens.values)
        rate = self.settings.dropout if training else 0.0
        features = self.features.look_up(distinct, rate)
        if rate:
            features = features._replace(
                vectors=keras.random.dropout(features.vectors, rate, seed=self.seeds)
            )
        return Reading(words, features, words.tokens.with_values(which))

    def _play(self, reading: Reading, bars: tf.Tensor | None = None) -> Episodes:
        """The policy's pass. Without `bars` [P], it takes the likelier action."""
        packing = pack(reading.which.row_lengths())
        which = packing.take(reading.which)
        bars = tf.zeros(tf.shape(which)) if bars is None else bars
        candidates, keep = self.cell._select(reading.features.vectors, which, packing, bars)
        return Episodes(packing, which, candidates, self._votes(reading, which, keep, packing), keep)

    def _votes(
        self, reading: Reading, which: tf.Tensor, keep: tf.Tensor, packing: Packing, training: bool = False
    ) -> tf.Tensor:
        """[P, K]: what each packed word adds to the tally if it is kept."""
        votes = tf.gather(reading.features.votes, which)
        if self.pairs is None:
            return votes
        rate = self.settings.dropout if training else 0.0
        return votes + self.pairs.look_up(tf.gather(reading.features.listed, which), keep, packing, rate)

    def _logits(self, episodes: Episodes) -> tf.Tensor:
        """[N, K], before calibration."""
        return self.critic.blend(
            self.critic.at_end(episodes.candidates, episodes.votes, episodes.keep, episodes.packing)
        )

    def _step_logits(self, episodes: Episodes) -> tf.Tensor:
        """[P, K], before calibration."""
        return self.critic.blend(
            self.critic.at_steps(episodes.candidates, episodes.votes, episodes.keep, episodes.packing)
        )

    def _judges(self, reading: Reading, keep: tf.RaggedTensor, training: bool = False) -> list[tf.Tensor]:
        """Each judge's logits [N, K] from the words that `keep` names, whatever the policy says."""
        kept = tf.ragged.boolean_mask(reading.which, keep)
        packing = pack(kept.row_lengths())
        which = packing.take(kept)
        states = self.cell._read(reading.features.vectors, which, packing)
        every = tf.ones_like(which, tf.bool)
        votes = self._votes(reading, which, every, packing, training)
        return self.critic.at_end(states, votes, every, packing, training)

    def supervised_loss(self, reading: Reading, keep: tf.RaggedTensor, truth: tf.Tensor) -> dict[str, Tally]:
        """The training loss when these words are kept."""
        judges = self._judges(reading, keep, training=True)
        count = tf.math.count_nonzero(truth >= 0, dtype=tf.float32)
        loss = tf.reduce_mean([self._cross_entropy(logits, truth, self.class_weights) for logits in judges])
        if self.settings.l2:
            loss += (
                count * self.settings.l2 * 2 * tf.add_n([tf.nn.l2_loss(w) for w in self._classifier_weights])
            )
        return {"loss": Tally(loss, count), "accuracy": _accuracy(self.critic.blend(judges), truth)}

    def _cross_entropy(self, logits: tf.Tensor, truth: tf.Tensor, class_weights: Any = 1.0) -> tf.Tensor:
        """Summed, with `class_weights` times weights whose mean over the training data is 1."""
        weights = self._base_rate**-self.settings.balance
        targets = tf.one_hot(truth, len(self.labels)) * (
            class_weights * weights / (weights @ self._base_rate)
        )
        return -tf.reduce_sum(targets * tf.nn.log_softmax(logits))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **msgspec.to_builtins(self.settings),
            "labels": dict(zip(self.labels, self._counts, strict=True)),
            "answers": msgspec.to_builtins(self.answers),
            "_saved": {
                "calibration": msgspec.to_builtins(self._calibration),
                "network_share": self.critic.share,
                "vector_words": self._vector_words,
                "vector_dim": self.features.vector_dim,
            },
        }


def _accuracy(logits: tf.Tensor, truth: tf.Tensor) -> Tally:
    return Tally(tf.math.count_nonzero(tf.argmax(logits, 1, tf.int32) == truth), tf.size(truth))


def _counted(labels: Iterable[Any] | Mapping[Any, int]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The labels as text, sorted, and their counts. A missing label is none, as in `text_dataset`."""
    counts: Counter[str] = Counter()
    for label, count in Counter(labels if isinstance(labels, Mapping) else list(labels)).items():
        if label is not None and label == label and str(label):
            counts[str(label)] += max(int(count), 1)
    if len(counts) < 2:
        raise InputError(f"A classifier needs two labels or more, but got {sorted(counts) or 'none'}.")
    return tuple(sorted(counts)), tuple(counts[label] for label in sorted(counts))
