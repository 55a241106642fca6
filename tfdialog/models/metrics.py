"""What `fit` and `evaluate` report: a model's own means, and the metrics given to `compile`."""

from collections.abc import Iterable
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
