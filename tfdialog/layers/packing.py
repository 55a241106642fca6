"""Sequences of unequal length, laid out step by step with no padding."""

from typing import NamedTuple

import tensorflow as tf


class Packing(NamedTuple):
    """The layout of N sequences with P elements in all.

    All first elements come first, then all second ones, and so on, the longest sequence leading. So the
    sequences still running at a step are a prefix of those that ran at the step before.
    """

    lengths: tf.Tensor
    """[N]"""
    order: tf.Tensor
    """[N]: the sequences, longest first."""
    sizes: tf.Tensor
    """[steps]: how many sequences reach each step."""
    row: tf.Tensor
    """[P]: each element's sequence."""
    step: tf.Tensor
    """[P]: each element's place in its sequence."""

    @property
    def places(self) -> tf.Tensor:
        """[P]: where each element stands when the sequences are laid end to end."""
        return tf.gather(tf.cumsum(self.lengths, exclusive=True), self.row) + self.step

    def take(self, ragged: tf.RaggedTensor) -> tf.Tensor:
        """The values of [N, length, ...] in packed order, [P, ...]."""
        return tf.gather(ragged.values, self.places)

    def sum(self, packed: tf.Tensor) -> tf.Tensor:
        """Each sequence's sum: [P, ...] to [N, ...]."""
        return tf.math.unsorted_segment_sum(packed, self.row, tf.size(self.lengths))

    def pool(self, packed: tf.Tensor, with_mean: bool = False) -> tf.Tensor:
        """Each sequence's last element, plus its mean if asked: [P, D] to [N, D]. Zero for an empty one."""
        length = tf.gather(self.lengths, self.row)
        weight = tf.cast(self.step == length - 1, tf.float32)
        if with_mean:
            weight += 1 / tf.cast(length, tf.float32)
        return self.sum(packed * weight[:, None])


def pack(lengths: tf.Tensor) -> Packing:
    """The packing of sequences of these lengths [N]. It has at least one step, though that may be empty."""
    lengths = tf.cast(lengths, tf.int32)
    longest_first, order = tf.math.top_k(lengths, tf.size(lengths))
    running = tf.range(tf.maximum(tf.reduce_max(lengths), 1))[:, None] < longest_first  # [steps, N]
    step, rank = tf.unstack(tf.cast(tf.where(running), tf.int32), 2, axis=1)
    return Packing(lengths, order, tf.reduce_sum(tf.cast(running, tf.int32), 1), tf.gather(order, rank), step)
