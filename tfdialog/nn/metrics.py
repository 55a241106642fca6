"""What `fit` and `evaluate` report: a model's own means, and the metrics given to `compile`."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf


class Tally(NamedTuple):
    """A sum, and how many things were summed. Tallies of batches and replicas add up to an exact mean."""

    total: tf.Tensor
    count: tf.Tensor


class Perplexity(keras.metrics.Mean):
    """The exponential of a mean log-loss."""

    def result(self) -> tf.Tensor:
        return tf.exp(super().result())


class CompiledMetrics:
    """The metrics given to `compile`, each fed its targets in the form that it expects.

    As in Keras's own names, a metric that is called `sparse` gets class numbers, and any other gets one-hot
    rows. This is no Keras object, so that a saved model does not depend on it.

    Args:
        metrics: Names, functions or `keras.metrics.Metric` objects.
        weighted_metrics: The same, for those that `class_weight` applies to.
        taken: The names of the model's own means, which are not reported twice.
    """

    def __init__(self, metrics: Any = None, weighted_metrics: Any = None, taken: Iterable[str] = ()) -> None:
        self._entries: list[tuple[keras.metrics.Metric, bool, bool]] = []
        names = set(taken)
        for weighted, identifiers in ((False, metrics), (True, weighted_metrics)):
            for identifier in filter(None, keras.tree.flatten(identifiers)):
                metric, sparse = _resolved(identifier)
                if weighted and metric.name in names:
                    metric.name = f"weighted_{metric.name}"
                if metric.name not in names:
                    names.add(metric.name)
                    self._entries.append((metric, sparse, weighted))
        self.metrics = [metric for metric, _, _ in self._entries]

    def update(self, targets: tf.Tensor, probabilities: tf.Tensor, class_weights: Any) -> None:
        """Adds class numbers [N], of which -1 is left out, and their probabilities [N, K]."""
        targets, probabilities = (tf.boolean_mask(part, targets >= 0) for part in (targets, probabilities))
        one_hot = tf.one_hot(targets, probabilities.shape[1])
        weights = tf.reduce_sum(one_hot * class_weights, 1)
        for metric, sparse, weighted in self._entries:
            metric.update_state(
                targets if sparse else one_hot, probabilities, sample_weight=weights if weighted else None
            )


def _resolved(identifier: Any) -> tuple[keras.metrics.Metric, bool]:
    """The metric, and whether it takes class numbers."""
    if identifier in ("accuracy", "acc"):
        return keras.metrics.SparseCategoricalAccuracy(identifier), True
    found = keras.metrics.get(identifier)
    if isinstance(found, keras.metrics.Metric):
        return found, "sparse" in type(found).__name__.lower()
    name = getattr(found, "__name__", None) or found.name
    return keras.metrics.MeanMetricWrapper(found, name=name), "sparse" in name.lower()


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
