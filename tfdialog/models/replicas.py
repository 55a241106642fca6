"""What makes a training step on several replicas equal the step of one device on the whole batch."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfdialog.models.metrics import Tally


def share_of_mean(tally: Tally) -> tf.Tensor:
    """This replica's part of the mean over the global batch. The parts, and their gradients, add up."""
    count = tf.distribute.get_replica_context().all_reduce("sum", tf.cast(tally.count, tf.float32))
    return tf.math.divide_no_nan(tally.total, tf.stop_gradient(count))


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


def on_all_replicas(model: keras.Model, step: Callable[[Any], Any]) -> Callable[[Iterator[Any]], Any]:
    """A function that runs `step` on the next `steps_per_execution` batches, and returns the metrics.

    Keras's own would report one replica's means, and cannot reduce them across workers at all.
    """

    @tf.function(autograph=False)
    def one_step(iterator: Iterator[Any]) -> dict[str, tf.Tensor]:
        model.distribute_strategy.run(step, args=(next(iterator),))
        return model.get_metrics_result()

    def steps(iterator: Iterator[Any]) -> dict[str, tf.Tensor]:
        logs = one_step(iterator)
        with contextlib.suppress(tf.errors.OutOfRangeError):  # an epoch's last execution may be short
            for _ in range(model.steps_per_execution - 1):
                logs = one_step(iterator)
        return logs

    return steps


def _with_distinct_rows(gradient: Any) -> Any:
    """Adds up the rows that a sparse gradient lists more than once, without which its norm is wrong."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, positions = tf.unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, positions, tf.size(rows))
    return tf.IndexedSlices(values, rows, gradient.dense_shape)
