"""What the models share: raw strings in, and a training step that is the same on any number of replicas."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import keras
import tensorflow as tf

from tfdialog.models.adam import FusedAdam
from tfdialog.settings.earlier import unstored
from tfdialog.text.tokenizer import Tokenizer


class Tally(NamedTuple):
    """A sum, and how many things were summed. Tallies of batches and replicas add up to an exact mean."""

    total: tf.Tensor
    count: tf.Tensor


class _Perplexity(keras.metrics.Mean):
    def result(self) -> tf.Tensor:
        return tf.exp(super().result())


class TextModel(keras.Model):
    """A model that holds its tokenizer. A subclass makes its weights in `__init__` and defines `measure`.

    Args:
        tokenizer: Saved with the model.
        measures: The keys of `measure`'s result, which `fit` and `evaluate` report as means. `loss` is
            the one minimised. `perplexity` is tallied as a log-loss and reported as its exponential.
    """

    kind: ClassVar[str]

    def __init__(self, tokenizer: Tokenizer, measures: Sequence[str] = ("loss",), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tokenizer = tokenizer
        self._means = [
            (_Perplexity if name == "perplexity" else keras.metrics.Mean)(name=name) for name in measures
        ]
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True

    def measure(self, batch: Any, training: bool) -> dict[str, Tally]:
        """The loss and the other measures of one batch, which may be empty on a replica."""
        raise NotImplementedError

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return list(self._means)

    def compile(self, optimizer: Any = None, **kwargs: Any) -> None:
        """As in Keras. The model has its own loss, and the optimizer defaults to Adam.

        XLA, which Keras would turn on beside a GPU, cannot compile strings and stays off.
        """
        if optimizer is None:
            optimizer = FusedAdam(2e-3, global_clipnorm=5.0)
        super().compile(optimizer=optimizer, **{**kwargs, "jit_compile": False})

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Keras skips this for a model with a `compile` of its own."""
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. The dataset shuffles itself."""
        if self.compiled and not self.optimizer.built:  # else the step is traced twice
            with self.distribute_strategy.scope():
                self.optimizer.build(self.trainable_weights)
        return super().fit(*args, **{"shuffle": False, **kwargs})

    def train_step(self, batch: Any) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            tallies = self.measure(batch, training=True)
            loss = self.share_of_mean(tallies["loss"])
            if self.losses:
                loss += tf.nn.scale_regularization_loss(tf.add_n(self.losses))
        weights = self.trainable_weights
        gradients = tape.gradient(loss, [w.value for w in weights], unconnected_gradients="zero")
        self.optimizer.apply_gradients(zip(gradients, weights, strict=True))
        return self.record(tallies)

    def test_step(self, batch: Any) -> dict[str, tf.Tensor]:
        return self.record(self.measure(batch, training=False))

    @staticmethod
    def share_of_mean(tally: Tally) -> tf.Tensor:
        """This replica's part of the mean over the global batch. The optimizer sums the parts' gradients."""
        count = tf.distribute.get_replica_context().all_reduce("sum", tf.cast(tally.count, tf.float32))
        return tf.math.divide_no_nan(tally.total, tf.stop_gradient(count))

    def record(self, tallies: dict[str, Tally]) -> dict[str, tf.Tensor]:
        """Adds a batch to the running means, and returns those."""
        for mean in self._means:
            total, count = (tf.cast(part, tf.float32) for part in tallies[mean.name])
            mean.update_state(tf.math.divide_no_nan(total, count), sample_weight=count)
        return self.get_metrics_result()

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """The weights exist already. Keras would call the model on a batch, which fails across workers."""

    def _make_function(self, step_function: Callable[[Any], Any]) -> Callable[[Iterator[Any]], Any]:
        strategy = self.distribute_strategy
        if strategy.num_replicas_in_sync == 1:
            return super()._make_function(step_function)

        # Keras would report one replica's means, and cannot reduce them across workers at all.
        @tf.function
        def on_all_replicas(iterator: Iterator[Any]) -> dict[str, tf.Tensor]:
            strategy.run(step_function, args=(next(iterator),))
            return self.get_metrics_result()

        return on_all_replicas

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "tokenizer": keras.saving.serialize_keras_object(self.tokenizer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        lacking = unstored(cls.kind)
        config = lacking["model"] | config
        if lacking["answers"]:
            config["answers"] = lacking["answers"] | config["answers"]
        return cls(**{**config, "tokenizer": keras.saving.deserialize_keras_object(config["tokenizer"])})
