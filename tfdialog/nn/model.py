"""The models' base classes: Keras's training calls on raw strings."""

import contextlib
import os
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import keras
import msgspec
import numpy as np
import tensorflow as tf
import tensorflow_text as tf_text

from tfdialog.data.records import join_labels
from tfdialog.errors import InputError
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.encoder.turn_vectors import TurnVectors
from tfdialog.nn.optimizer import AdamWithSparseAdagrad, whole_gradients
from tfdialog.nn.summaries import log_result, next_result
from tfdialog.reports.label_sets import Confusions, confusions
from tfdialog.runs import migrate
from tfdialog.text.outputs import text_list
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.turns import CONTEXT_BYTES
from tfdialog.text.words import as_tensor

NamedAxis = tuple[keras.Variable, int, Sequence[Hashable]]
"""A weight, one of its axes, and what each entry along that axis stands for, such as a label."""

_CONFUSION_BATCHES = 200


class Tally(NamedTuple):
    """A sum, and how many things were summed. Tallies of batches and replicas add up to an exact mean."""

    total: tf.Tensor
    count: tf.Tensor


class Perplexity(keras.metrics.Mean):
    """The exponential of a mean log-loss."""

    def result(self) -> tf.Tensor:
        return tf.exp(super().result())


class _CompiledMetrics:
    """The metrics and weighted metrics given to `compile`, other than those whose names are `taken`.

    This is no Keras object, so that a saved model does not depend on it.
    """

    def __init__(self, metrics: Any = None, weighted_metrics: Any = None, taken: Sequence[str] = ()) -> None:
        self.metrics: list[keras.metrics.Metric] = []
        self._forms: list[tuple[bool, bool]] = []  # whether each takes class numbers, and class weights
        for weighted, identifiers in ((False, metrics), (True, weighted_metrics)):
            for identifier in filter(None, keras.tree.flatten(identifiers)):
                metric, sparse = self._resolve(identifier)
                names = [*taken, *(earlier.name for earlier in self.metrics)]
                if weighted and metric.name in names:
                    metric.name = f"weighted_{metric.name}"
                if metric.name not in names:
                    self.metrics.append(metric)
                    self._forms.append((sparse, weighted))

    def update(self, targets: tf.Tensor, probabilities: tf.Tensor, class_weights: Any) -> None:
        """Adds probabilities [N, K], for class numbers [N], of which -1 is left out, or for flags [N, K]."""
        if targets.shape.rank == 2:
            one_hot, weights = tf.cast(targets, tf.float32), None
        else:
            targets, probabilities = (
                tf.boolean_mask(part, targets >= 0) for part in (targets, probabilities)
            )
            one_hot = tf.one_hot(targets, probabilities.shape[1])
            weights = tf.reduce_sum(one_hot * class_weights, 1)
        for metric, (sparse, weighted) in zip(self.metrics, self._forms, strict=True):
            truth = targets if sparse else one_hot
            metric.update_state(truth, probabilities, sample_weight=weights if weighted else None)

    @staticmethod
    def _resolve(identifier: Any) -> tuple[keras.metrics.Metric, bool]:
        """The metric, and whether it takes class numbers."""
        if identifier in ("accuracy", "acc"):
            return keras.metrics.SparseCategoricalAccuracy(identifier), True
        found = keras.metrics.get(identifier)
        if isinstance(found, keras.metrics.Metric):
            return found, "sparse" in type(found).__name__.lower()
        name = getattr(found, "__name__", None) or found.name
        return keras.metrics.MeanMetricWrapper(found, name=name), "sparse" in name.lower()


class TextModel(keras.Model):
    """A model that holds its tokenizer and defines its own loss.

    A subclass makes all its weights in `__init__`, ends that with `mark_built()`, and defines `measure` and
    `targets_and_probabilities`. For `warm_start`, it also sets `warm_start_parts` and `shape_settings`.

    Args:
        tokenizer: Saved with the model.
        measures: The keys of `measure`'s result, which `fit` and `evaluate` report as means. `loss` is
            the one minimised. `perplexity` is tallied as a log-loss and reported as its exponential.

    Attributes:
        labels: A classifier's classes, in output order.
        label_of: The label under which a class is answered, if that is not its own name.
        class_weights: `fit`'s `class_weight` as a vector [labels], or 1. A classifier multiplies each
            example's training loss by its class's weight.
    """

    kind: ClassVar[str]
    warm_start_parts: ClassVar[tuple[str, ...]] = ()
    """The attribute paths of the layers and weights that a warm start copies, where both models have them."""
    shape_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that a warm start cannot change."""
    stores_words: ClassVar[bool] = True
    """Whether the tokenizer's vocabulary is saved and exported. A model that hashes words needs none."""
    labels: Sequence[str] = ()
    label_of: Mapping[str, str] = {}

    def __init__(self, tokenizer: Tokenizer, measures: Sequence[str] = ("loss",), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tokenizer = tokenizer
        self.class_weights: np.ndarray | float = 1.0
        self._means = [
            (Perplexity if name == "perplexity" else keras.metrics.Mean)(name=name) for name in measures
        ]
        self._given_metrics = _CompiledMetrics()
        # Else Keras would turn the strings that a call is given into tensors of floats.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True

    @property
    def sentence_encoder(self) -> Any:
        """The model's `PretrainedEncoder`, or None."""
        return next((layer for layer in self.layers if isinstance(layer, PretrainedEncoder)), None)

    def measure(self, batch: Any, training: bool) -> dict[str, Tally]:
        """The loss and the model's own metrics on one batch, which may be empty on a replica."""
        raise NotImplementedError

    def targets_and_probabilities(self, batch: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """For `compile`'s metrics: true class numbers [N], -1 for none, and probabilities [N, classes]."""
        raise NotImplementedError

    def named_axes(self) -> list[NamedAxis]:
        """The axes that a warm start matches by name. Along any other, entries keep their positions."""
        return []

    def prediction_batches(self, rows: Any, batch_size: int) -> tf.data.Dataset:
        """What `predict` makes of a list or a pandas column. Unless overridden, its rows are texts."""
        return tf.data.Dataset.from_tensor_slices(as_tensor(text_list(rows))).batch(batch_size)

    def lookup_tables(self) -> list[Any]:
        """The tables of all layers and of an encoder's tokenizer, which an export must hold."""
        layers = [each for each in self._flatten_layers() if each is not self.tokenizer or self.stores_words]
        attributes = (value for layer in layers for value in vars(layer).values())
        tables = (value for value in attributes if isinstance(value, tf.lookup.StaticHashTable | tf.Module))
        return [table for table in tables if not isinstance(table, tf_text.Tokenizer)]

    def mark_built(self) -> None:
        """Ends a subclass's `__init__`. The layers are held to float32, which their gradients assume."""
        if (policy := self.dtype_policy).name != "float32":
            problem = f"{type(self).__name__} does not follow Keras's global dtype policy {policy.name}"
            if policy.variable_dtype != "float32":
                raise InputError(f"{problem}. Build it under the policy float32.")
            warnings.warn(f"{problem}. It computes in float32, without mixed precision.", stacklevel=3)
            for layer in self._flatten_layers():
                layer.dtype_policy = "float32"
        self.built = True

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return [*self._means, *self._given_metrics.metrics]

    def compile(self, optimizer: Any = None, **kwargs: Any) -> None:
        """As in Keras, but the model has its own loss.

        Any optimizer works. The default trains an intent model's word tables by Adagrad, at 20 times its
        rate, and all else as Adam does. A metric with `sparse` in its name gets class numbers, and any other
        gets one-hot rows. A global mixed-precision policy gives a warning, and the model computes in float32.

        Args:
            optimizer: By default, `AdamWithSparseAdagrad` at 0.002, with the gradient's norm clipped to 5.
            **kwargs: Keras's other arguments. `metrics` compare a classifier's probabilities with the labels,
                and an `HRED`'s with the next word. They cost a second forward pass, without dropout.
                `loss`, `loss_weights` and `jit_compile=True` cannot apply, and give a warning.
        """
        for name in ("loss", "loss_weights"):
            if kwargs.pop(name, None) is not None:
                warnings.warn(f"`{name}` is ignored: {type(self).__name__} has its own loss.", stacklevel=2)
        if kwargs.pop("jit_compile", None) is True:
            warnings.warn("`jit_compile` is ignored: XLA cannot compile ops on strings.", stacklevel=2)
        with self.distribute_strategy.scope():
            if optimizer is None:
                optimizer = AdamWithSparseAdagrad(2e-3, global_clipnorm=5.0)
            super().compile(optimizer=optimizer, jit_compile=False, **kwargs)
            own = [mean.name for mean in self._means]
            self._given_metrics = _CompiledMetrics(kwargs.get("metrics"), kwargs.get("weighted_metrics"), own)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Compiles a loaded model, which Keras leaves to a class that has its own `compile`."""
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, class_weight: Mapping[Any, float] | None = None, **kwargs: Any) -> Any:
        """As in Keras. The dataset shuffles itself. `class_weight` has labels or their positions as keys.

        An `HRED` has no classes, and refuses `class_weight`. Under a strategy, clipping applies to the
        gradient of the whole batch. A `TensorBoard` callback also gets the settings and the final figures.
        """
        self.set_class_weights(class_weight)
        if self.stores_words and self.tokenizer.screen_by_dialog((*args, *kwargs.values())):
            self.train_function = self.test_function = self.predict_function = None  # they hold the old words
        if self.compiled and not self.optimizer.built:  # else the step is traced twice
            with self.distribute_strategy.scope():
                self.optimizer.build(self.trainable_weights)
        board = callback_in(kwargs, keras.callbacks.TensorBoard)
        first_rate = board and self.compiled and float(self.optimizer.learning_rate)
        history = super().fit(*args, **{"shuffle": False, **kwargs})
        if board and history.epoch:
            self._log_result(board.log_dir, history, first_rate, kwargs)
        return history

    def logged_settings(self) -> dict[str, Any]:
        """What TensorBoard's HParams tab shows of the model, under the names that a run gives it."""
        encoder = self.sentence_encoder.source.name if self.sentence_encoder else "none"
        about = {"kind": self.kind, "encoder": encoder.rpartition("/")[2]}
        return {"about": about, "model": msgspec.to_builtins(self.settings)}

    def _log_result(self, log_dir: str, history: Any, rate: float, arguments: Mapping[str, Any]) -> None:
        """Logs the figures of the epoch whose weights the model is left with."""
        stopper, kept = callback_in(arguments, keras.callbacks.EarlyStopping), history.epoch[-1]
        if stopper and stopper.restore_best_weights and stopper.best_weights is not None:
            kept = stopper.best_epoch
        figures: dict[str, dict[str, Any]] = {"validation": {}, "training": {"best_epoch": kept + 1}}
        for name, values in history.history.items():
            if len(values) == len(history.epoch):  # `validation_freq` leaves gaps
                part = "validation" if name.startswith("val_") else "training"
                figures[part][name.removeprefix("val_")] = values[history.epoch.index(kept)]
        fit = {"epochs": history.params["epochs"], "learning_rate": rate}
        settings = self.logged_settings() | {"fit": fit | {"optimizer": type(self.optimizer).__name__}}
        matrix = self._confusions(arguments.get("validation_data"))
        log_result(next_result(log_dir), settings, figures, ["micro_f1", "accuracy", "perplexity"], matrix)

    def _confusions(self, batches: Any) -> Confusions:
        if not (self.labels and isinstance(batches, tf.data.Dataset)):
            return ()
        read = tf.function(self.targets_and_probabilities, [batches.element_spec], autograph=False)
        names, truth, guess = np.array(self.labels, object), [], []
        for batch in batches.take(_CONFUSION_BATCHES):
            targets, probabilities = map(np.asarray, read(batch))
            if targets.ndim == 2:
                truth += [join_labels(names[row]) for row in targets > 0]
                guess += [join_labels(names[row]) for row in probabilities > 0.5]
            else:
                truth += list(names[targets[targets >= 0]])
                guess += list(names[probabilities.argmax(1)[targets >= 0]])
        return confusions(truth, guess)

    def set_class_weights(self, class_weight: Mapping[Any, float] | None) -> None:
        """Sets `class_weights` from `fit`'s `class_weight`."""
        if class_weight and not self.labels:
            raise InputError(f"`class_weight` needs a classifier, and {type(self).__name__} has no classes.")
        numbers = {key: number for number, label in enumerate(self.labels) for key in (label, number)}
        weights: Any = np.ones(len(self.labels), np.float32) if class_weight else 1.0
        for key, weight in (class_weight or {}).items():
            if key not in numbers:
                raise InputError(
                    f"`class_weight` names {key!r}, which is neither a label nor a label's position in "
                    f"{list(self.labels)!r:.200}."
                )
            weights[numbers[key]] = weight
        if not np.array_equal(weights, self.class_weights):
            self.class_weights, self.train_function = weights, None  # the traced step holds the old ones

    def predict(self, x: Any, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras, and `x` may also be a list, an array or a pandas column.

        Its rows are texts for an `IntentClassifier`, contexts for a `Tagger`, and dialogs for an `HRED`.
        """
        if isinstance(x, Sequence) or (hasattr(x, "__array__") and not tf.is_tensor(x)):
            if not len(x):
                raise InputError("There are no rows to predict.")
            x, batch_size = self.prediction_batches(x, batch_size or 32), None
        return super().predict(x, batch_size, *args, **kwargs)

    def train_step(self, batch: Any) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            tallies = self.measure(batch, training=True)
            # This replica's part of the mean over the global batch. The parts, and their gradients, add up.
            total, count = tallies["loss"]
            count = tf.distribute.get_replica_context().all_reduce("sum", tf.cast(count, tf.float32))
            loss = tf.math.divide_no_nan(total, tf.stop_gradient(count))
            if self.losses:
                loss += tf.nn.scale_regularization_loss(tf.add_n(self.losses))
            loss = self.optimizer.scale_loss(loss)
        logs = self._record(batch, tallies, self.class_weights)
        weights = self.trainable_weights
        gradients = tape.gradient(loss, [w.value for w in weights], unconnected_gradients="zero")
        self.optimizer.apply_gradients(zip(whole_gradients(gradients), weights, strict=True))
        return logs

    def test_step(self, batch: Any) -> dict[str, tf.Tensor]:
        return self._record(batch, self.measure(batch, training=False), 1.0)

    def get_config(self) -> dict[str, Any]:
        tokenizer = keras.saving.serialize_keras_object(self.tokenizer)
        if not self.stores_words:
            tokenizer["config"]["vocabulary"] = []
        return {"name": self.name, "tokenizer": tokenizer}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = migrate.model_config(cls.kind, config)
        layers = [name for name in ("tokenizer", "encoder") if name in config]
        return cls(**config | {name: keras.saving.deserialize_keras_object(config[name]) for name in layers})

    def _record(self, batch: Any, tallies: dict[str, Tally], class_weights: Any) -> dict[str, tf.Tensor]:
        """Adds a batch to the metrics, and returns their results so far."""
        for mean in self._means:
            total, count = (tf.cast(part, tf.float32) for part in tallies[mean.name])
            mean.update_state(tf.math.divide_no_nan(total, count), sample_weight=count)
        if self._given_metrics.metrics:
            self._given_metrics.update(*self.targets_and_probabilities(batch), class_weights)
        return self.get_metrics_result()

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """The weights exist already. Keras would call the model on a batch, which fails across workers."""

    def _make_function(self, step_function: Callable[[Any], Any]) -> Callable[[Iterator[Any]], Any]:
        """A function that runs a step on the next `steps_per_execution` batches, and returns the metrics.

        Keras's own would report one replica's means, and cannot reduce them across workers at all.
        """
        if self.distribute_strategy.num_replicas_in_sync == 1:
            return super()._make_function(step_function)

        @tf.function(autograph=False)
        def one_step(iterator: Iterator[Any]) -> dict[str, tf.Tensor]:
            self.distribute_strategy.run(step_function, args=(next(iterator),))
            return self.get_metrics_result()

        def steps(iterator: Iterator[Any]) -> dict[str, tf.Tensor]:
            logs = one_step(iterator)
            with contextlib.suppress(tf.errors.OutOfRangeError):  # an epoch's last execution may be short
                for _ in range(self.steps_per_execution - 1):
                    logs = one_step(iterator)
            return logs

        return steps


class DialogModel(TextModel):
    """A model that reads the turns of dialogs, with a frozen pretrained encoder if it is given one."""

    def __init__(
        self, tokenizer: Tokenizer, measures: Sequence[str], settings: Any, encoder: Any, name: str | None
    ) -> None:
        if isinstance(encoder, str | os.PathLike):
            encoder = PretrainedEncoder.from_name(encoder)
        super().__init__(tokenizer, measures, name=name)
        self.settings, self.pretrained, self.turn_vectors = settings, encoder, TurnVectors(encoder)
        # Beside a GPU, training runs cuDNN on padded batches. An export never does, so it runs on any device.
        self.padded = bool(tf.config.get_visible_devices("GPU"))
        self.seeds = keras.random.SeedGenerator()

    def description(self, context_turns: int, **own: Any) -> dict[str, Any]:
        """What the export's `describe` signature says, with the entries that are the kind's `own`."""
        limits = {
            "context_turns": context_turns,
            "context_bytes": CONTEXT_BYTES,
            "max_tokens": self.tokenizer.max_tokens,
        }
        encoder = {"encoder": msgspec.to_builtins(self.pretrained.source)} if self.pretrained else {}
        return {"kind": self.kind, **own, "limits": limits, **encoder}

    def get_config(self) -> dict[str, Any]:
        encoder = self.pretrained and keras.saving.serialize_keras_object(self.pretrained)
        return {**super().get_config(), **msgspec.to_builtins(self.settings), "encoder": encoder}

    def _dropout(self, vectors: tf.Tensor, training: bool) -> tf.Tensor:
        return keras.random.dropout(vectors, self.settings.dropout if training else 0.0, seed=self.seeds)


def callback_in(arguments: Mapping[str, Any], kind: type) -> Any:
    """The first callback of this kind among `fit`'s keyword arguments, or None."""
    given = arguments.get("callbacks")
    callbacks = keras.tree.flatten(getattr(given, "callbacks", given))
    return next((callback for callback in callbacks if isinstance(callback, kind)), None)


def built_dense(inputs: int, units: int, **options: Any) -> keras.layers.Dense:
    """A dense layer whose weights exist at once, as all of a model's must."""
    layer = keras.layers.Dense(units, **options)
    layer.build((None, inputs))
    return layer
