"""The keep/mask LSTM's pass over a batch of texts, and its critic's logits."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import keras
import tensorflow as tf

from tfdialog.intent.word_features import Features
from tfdialog.nn.packing import Packing, pack
from tfdialog.text.words import Words

if TYPE_CHECKING:
    from tfdialog.intent.network import IntentNetwork


class TextBatch(NamedTuple):
    """N texts with W words in all, of which U are distinct."""

    words: Words
    distinct: tf.Tensor
    """[U], folded."""
    features: Features
    """Of the distinct words."""
    which: tf.RaggedTensor
    """[N, words]: each word's place among those."""


class Rollout(NamedTuple):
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


def read(model: IntentNetwork, text: tf.Tensor, training: bool = False) -> TextBatch:
    """Splits texts [N] into words and looks those up, with dropout if `training`."""
    words = model.tokenizer.split(text)
    distinct, which = tf.unique(words.tokens.values)
    rate = model.settings.dropout if training else 0.0
    features = model.features.look_up(distinct, rate)
    if rate:
        features = features._replace(vectors=keras.random.dropout(features.vectors, rate, seed=model.seeds))
    return TextBatch(words, distinct, features, words.tokens.with_values(which))


def roll_out(model: IntentNetwork, batch: TextBatch, thresholds: tf.Tensor | None = None) -> Rollout:
    """Keeps each word whose log-odds, by the cell's actor, exceed its threshold [W] or else zero."""
    packing = pack(batch.which.row_lengths())
    which = packing.take(batch.which)
    thresholds = tf.zeros(tf.shape(which)) if thresholds is None else tf.gather(thresholds, packing.places)
    candidates, keep = model.cell.roll_out(batch.features.vectors, which, packing, thresholds)
    return Rollout(packing, which, candidates, _votes(model, batch, which, keep, packing), keep)


def final_logits(model: IntentNetwork, rollout: Rollout) -> tf.Tensor:
    """The critic's logits [N, K] after each text's last word."""
    critic = model.critic
    return critic.blend(critic.at_end(rollout.candidates, rollout.votes, rollout.keep, rollout.packing))


def step_logits(model: IntentNetwork, rollout: Rollout) -> tf.Tensor:
    """The critic's logits [P, K] after each word."""
    critic = model.critic
    return critic.blend(critic.at_steps(rollout.candidates, rollout.votes, rollout.keep, rollout.packing))


def head_logits(
    model: IntentNetwork, batch: TextBatch, keep: tf.Tensor, training: bool = False
) -> list[tf.Tensor]:
    """Logits [N, K] of each of the critic's heads, from the words that `keep` [W] names."""
    kept = tf.ragged.boolean_mask(batch.which, batch.which.with_values(keep))
    packing = pack(kept.row_lengths())
    which = packing.take(kept)
    states = model.cell.read_all(batch.features.vectors, which, packing)
    every = tf.ones_like(which, tf.bool)
    votes = _votes(model, batch, which, every, packing, training)
    return model.critic.at_end(states, votes, every, packing, training)


def _votes(
    model: IntentNetwork,
    batch: TextBatch,
    which: tf.Tensor,
    keep: tf.Tensor,
    packing: Packing,
    training: bool = False,
) -> tf.Tensor:
    """[P, K]: what each packed word adds to its text's votes if it is kept."""
    votes = tf.gather(batch.features.votes, which)
    if model.pairs is None:
        return votes
    rate = model.settings.dropout if training else 0.0
    return votes + model.pairs.look_up(tf.gather(batch.features.listed, which), keep, packing, rate)
