"""Reading texts: their words' features, and the pass in which the policy keeps or masks each word."""

import dataclasses
import functools

import keras
import numpy as np
import tensorflow as tf

from tfdialog.intent.head import Head
from tfdialog.intent.keep_mask import KeepMaskCell, Rollout
from tfdialog.intent.sentences import SentenceContext, Sentences
from tfdialog.intent.word_features import TextBatch
from tfdialog.nn.recurrence import pack
from tfdialog.text.tokenizer import Tokenizer


@dataclasses.dataclass
class Reader:
    """Takes texts [N], with W words in all, to what the head reads. The layers belong to the model."""

    tokenizer: Tokenizer
    cell: KeepMaskCell
    context: SentenceContext
    head: Head
    dropout: float
    seeds: keras.random.SeedGenerator

    def read(self, text: tf.Tensor, training: bool = False, window: int = 0) -> TextBatch:
        """Splits texts into words and looks those up, with dropout if `training`.

        With a `window`, the batch holds only that many consecutive words of a text, from a random place.
        """
        words = self.tokenizer.split(text)
        tokens = words.tokens
        if window:
            spare = tf.cast(tf.nn.relu(tokens.row_lengths() - window), tf.float32)
            start = tf.cast(spare * keras.random.uniform((tf.size(spare),), seed=self.seeds), tf.int64)
            start += tokens.row_starts()
            tokens = tf.gather(
                tokens.values, tf.ragged.range(start, tf.minimum(start + window, tokens.row_limits()))
            )
        distinct, which = tf.unique(tokens.values)
        rate = self.dropout if training else 0.0
        features = self.head.features.look_up(distinct, rate)
        if rate:
            features = features._replace(
                vectors=keras.random.dropout(features.vectors, rate, seed=self.seeds)
            )
        return TextBatch(words, distinct, features, tokens.with_values(which))

    def observe(self, batch: TextBatch, sentences: Sentences) -> tf.Tensor:
        """The actor's observations of each word's sentence."""
        read = functools.partial(self.head.text_vectors, batch)
        return self.context.observe(sentences, read, self.head.means, self.head.tf_idf.word_idf(batch))

    def roll_out(
        self, batch: TextBatch, observations: tf.Tensor | None = None, thresholds: tf.Tensor | float = 0.0
    ) -> Rollout:
        """Keeps each word whose log-odds, by the actor, exceed its threshold [W]."""
        packing = pack(batch.which.row_lengths())
        which = packing.take(batch.which)
        offsets = (
            tf.zeros(tf.shape(which)) if observations is None else self.context.keep_offsets(observations)
        )
        thresholds = tf.gather(thresholds - offsets, packing.places)
        candidates, keep = self.cell.roll_out(batch.features.vectors, which, packing, thresholds)
        return Rollout(packing, which, candidates, keep)

    def follow(self, batch: TextBatch, keep: tf.Tensor, with_states: bool = True) -> Rollout:
        """The rollout in which `keep` [W] stands in the policy's place, with states if they are read."""
        if with_states and "lstm" in self.head.gains:
            return self.roll_out(batch, thresholds=tf.where(keep, -np.inf, np.inf))
        packing = pack(batch.which.row_lengths())
        return Rollout(packing, packing.take(batch.which), None, tf.gather(keep, packing.places))
