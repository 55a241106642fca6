"""The default optimizer, and the gradients that an optimizer is given."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

SPARSE_ROWS = "sparse_rows"
_ADAGRAD_RATE = 20.0  # Adam moves a rarely used row about this many step sizes for its first gradient
_ADAGRAD_EPSILON = 1e-5


@keras.saving.register_keras_serializable("tfdialog", "FusedAdam")  # the name that saved models hold
class AdamWithSparseAdagrad(keras.optimizers.Adam):
    """Adam for ordinary weights, and Adagrad at 20 times the learning rate for sparse tables.

    A sparse table is a weight named `SPARSE_ROWS`, of which a batch uses few rows. Only an intent model has
    any: its words, n-grams and word pairs. Adagrad touches just the rows of the batch, where Adam would
    pass over the whole table, and go on moving rows that got no gradient.

    Other weights get exactly `keras.optimizers.Adam`'s update, from one fused kernel in place of a dozen
    element-wise ops. So a stock optimizer only slows an `HRED` or a `Tagger` down. An intent model also
    learns its tables differently with one, and its default settings were chosen with this optimizer.

    The arguments are those of `keras.optimizers.Adam`. With `amsgrad`, every weight gets Keras's update.
    """

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        if self.amsgrad:
            super().update_step(gradient, variable, learning_rate)
            return
        index = self._get_variable_index(variable)
        if isinstance(gradient, tf.IndexedSlices) and self._trainable_variables[index].name == SPARSE_ROWS:
            gradient = _with_distinct_rows(gradient)  # replicas may have used the same row
            tf.raw_ops.ResourceSparseApplyAdagradV2(
                var=variable.handle,
                accum=self._velocities[index].value.handle,
                lr=_ADAGRAD_RATE * tf.cast(learning_rate, variable.dtype),
                epsilon=_ADAGRAD_EPSILON,
                grad=gradient.values,
                indices=gradient.indices,
            )
            return
        step = tf.cast(self.iterations + 1, variable.dtype)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=tf.cast(learning_rate, variable.dtype),
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.convert_to_tensor(gradient),
        )


def whole_gradients(gradients: Sequence[Any]) -> list[Any]:
    """The gradients of the global batch on the first replica, and zeros on the others.

    A Keras optimizer clips each replica's gradients, and only then sums them. Given these, it clips the sum.
    Multiplying by zero keeps an overflow, which a `LossScaleOptimizer` must see on every replica.
    """
    replica = tf.distribute.get_replica_context()
    if replica.num_replicas_in_sync == 1:
        return list(map(_with_distinct_rows, gradients))
    is_first = tf.cast(tf.equal(replica.replica_id_in_sync_group, 0), tf.float32)
    summed = replica.all_reduce("sum", list(gradients))
    return [tf.scalar_mul(is_first, _with_distinct_rows(gradient)) for gradient in summed]


def _with_distinct_rows(gradient: Any) -> Any:
    """Adds up the rows that a sparse gradient lists more than once, without which its norm is wrong."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, positions = tf.unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, positions, tf.size(rows))
    return tf.IndexedSlices(values, rows, gradient.dense_shape)


def reset_optimizer(optimizer: keras.optimizers.Optimizer) -> None:
    """Zeroes all of an optimizer's variables, its step size too, so that a traced step can start anew."""
    for variable in optimizer.variables:
        variable.assign(tf.zeros_like(variable))
