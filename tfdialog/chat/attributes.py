"""A turn's K attributes, such as its act and emotion: their values, and the layers that predict them.

In a tensor, a value is its position among its attribute's values, and -1 stands for none.
"""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfdialog.chat.settings import HREDSettings
from tfdialog.chat.word_table import NEVER
from tfdialog.errors import InputError
from tfdialog.nn.model import built_dense
from tfdialog.nn.recurrence import Recurrence, pack

_RULED_OUT = -1000.0  # a logit that no sample reaches, yet small enough that others can be added to it
_TOPIC_SCALE = 4.0  # cosines differ too little to be logits


@dataclasses.dataclass(frozen=True)
class AttributeSpace:
    """The actions of the policy.

    Attributes:
        values: The values of each attribute, by its name.
        controls: The attributes that the model picks, with the values that it picks from. It reads any
            other attribute from the context.
        combinations: The only combinations of values to pick. With none, any may be picked.
    """

    values: Mapping[str, Sequence[str]]
    controls: Mapping[str, Sequence[str]]
    combinations: Sequence[Sequence[str]] = ()

    @property
    def is_control(self) -> list[bool]:
        return [name in self.controls for name in self.values]

    def positions(self, labels: Mapping[str, str]) -> list[int]:
        """A turn's labels as values [K]. One that is missing or unknown is -1."""
        found = ((labels.get(name), own) for name, own in self.values.items())
        return [own.index(label) if label in own else -1 for label, own in found]

    def spell(self, values: tf.Tensor, only_controls: bool = False) -> tf.Tensor:
        """Values [B, K] as `act=question;emotion=joy` [B]."""
        parts = [
            tf.gather([f"{name}={value}" for value in own], values[:, k])
            for k, (name, own) in enumerate(self.values.items())
            if name in self.controls or not only_controls
        ]
        return tf.strings.join(parts, ";") if parts else tf.fill([tf.shape(values)[0]], "")

    def among_choices(self, logits: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The logits of each attribute, without the values that the replying speaker never has."""
        return [
            part + [_RULED_OUT * (value not in self.controls.get(name, own)) for value in own]
            for (name, own), part in zip(self.values.items(), logits, strict=True)
        ]

    def with_context_fixed(self, logits: Sequence[tf.Tensor], read: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The logits of each control, and for any other attribute only its likeliest value in `read`."""
        return [
            own if is_control else tf.one_hot(tf.argmax(part, 1), part.shape[1], 0.0, _RULED_OUT)
            for is_control, own, part in zip(self.is_control, logits, read, strict=True)
        ]

    def pick(
        self,
        logits: Sequence[tf.Tensor],
        forced: tf.Tensor,
        noisy: Callable[[tf.Tensor, str], tf.Tensor] = lambda scores, _: scores,
    ) -> tf.Tensor:
        """The best values [B, K] that agree with `forced` [B, K], from `combinations` if any of those does.

        To sample instead, give a `noisy` that adds noise to scores. It also gets a name for the draw.
        """
        if not logits:
            return forced
        free = likeliest([noisy(part, f"/attribute{k}") for k, part in enumerate(logits)])
        free = tf.where(forced < 0, free, forced)
        if not self.combinations:
            return free
        rows = [self.positions(dict(zip(self.values, row, strict=True))) for row in self.combinations]
        table = tf.constant(rows)  # [C, K]
        scores = tf.add_n([tf.gather(part, table[:, k], axis=1) for k, part in enumerate(logits)])
        agrees = tf.reduce_all((forced[:, None] < 0) | (forced[:, None] == table), axis=2)
        best = tf.argmax(tf.where(agrees, noisy(scores, "/combination"), NEVER), axis=1)
        return tf.where(tf.reduce_any(agrees, axis=1, keepdims=True), tf.gather(table, best), free)


def check_attributes(attributes: Mapping[str, Sequence[str]], combinations: Sequence[Sequence[str]]) -> None:
    """Refuses attributes that a request, which spells them `name=value;name=value`, could not ask for."""
    for name, values in attributes.items():
        if not name or name != name.strip() or set(name) & set("=;"):
            raise InputError(f"The attribute name {name!r} is blank, or has `=`, `;` or spaces round it.")
        if not values:
            raise InputError(f"The attribute {name!r} has no values.")
        for value in values:
            if not value or value != value.strip() or ";" in value:
                raise InputError(f"The value {value!r} of {name!r} is blank, or has `;` or spaces round it.")
    for combination in combinations:
        known = (value in values for value, values in zip(combination, attributes.values(), strict=True))
        if len(combination) != len(attributes) or not all(known):
            raise InputError(
                f"The combination {combination} is not one value of each of {tuple(attributes)}."
            )


def likeliest(logits: Sequence[tf.Tensor]) -> tf.Tensor:
    """Each attribute's best value, [N, K]."""
    return tf.stack([tf.argmax(part, axis=1, output_type=tf.int32) for part in logits], axis=1)


def values_log_prob(logits: Sequence[tf.Tensor], values: tf.Tensor) -> tf.Tensor:
    """`sum_k log p(value_k)` [N], over the attributes that have a value."""
    return tf.add_n(
        [
            tf.reduce_sum(tf.nn.log_softmax(part) * tf.one_hot(values[:, k], part.shape[1]), axis=1)
            for k, part in enumerate(logits)
        ]
    )


def encode_windows(
    recurrence: Recurrence, turns: tf.Tensor, windows: tf.RaggedTensor, **mode: bool
) -> tf.Tensor:
    """The last state [M, H] after each window of `turns` [N, D]; zero for an empty window."""
    packing = pack(windows.row_lengths())
    return packing.pool(recurrence.run(tf.gather(turns, packing.take(windows)), packing, **mode))


class AttributeEmbedding(keras.layers.Layer):
    """One vector for each attribute's value, side by side: [N, K] to [N, K * dim]."""

    def __init__(self, counts: Sequence[int], dim: int) -> None:
        super().__init__()
        *starts, rows = itertools.accumulate((count + 1 for count in counts), initial=0)
        self.starts, self.width = tuple(starts), len(counts) * dim
        normal = keras.initializers.RandomNormal(stddev=0.5)
        self.vectors = self.add_weight(shape=(rows, dim), initializer=normal, name="vectors")
        self.built = True

    def call(self, values: tf.Tensor) -> tf.Tensor:
        # A one-hot product has a dense gradient, which for so small a table is cheaper than a gather's.
        chosen = tf.one_hot(tf.reshape(values + 1 + tf.constant(self.starts), [-1]), self.vectors.shape[0])
        return tf.reshape(tf.matmul(chosen, self.vectors), [tf.shape(values)[0], self.width])


class AttributeHeads(keras.layers.Layer):
    """An MLP that gives each attribute its logits: [N, D] to K tensors [N, values]."""

    def __init__(self, input_dim: int, units: int, counts: Sequence[int]) -> None:
        super().__init__()
        self.counts = tuple(counts)
        self.hidden = built_dense(input_dim, units, activation="relu")
        self.logits = built_dense(units, sum(counts))
        self.built = True

    def call(self, features: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(self.logits(self.hidden(features)), list(self.counts), axis=1)


class MeaningPrior(keras.layers.Layer):
    """What the last turn's sentence vector `x` adds to the policy's logits of the attribute `meaning`.

        logit_k = log share_k + 4 * x W (centre_k - mean centre)

    `W` starts as the identity, so a rare meaning is likely on its own subject before any example shows that.
    """

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.kernel = self.add_weight(shape=(width, width), initializer="identity", name="kernel")
        self.centres, self.log_shares = (
            self.add_weight(shape=shape, initializer="zeros", trainable=False, name=name)
            for name, shape in (("centres", (count, width)), ("log_shares", (count,)))
        )
        self.built = True

    def adapt(self, centres: np.ndarray, shares: np.ndarray) -> None:
        self.centres.assign(centres - centres.mean(0))
        self.log_shares.assign(np.log(shares))

    def run(self, vectors: tf.Tensor, windows: tf.RaggedTensor) -> tf.Tensor:
        """Logits [M, values], from the vectors [N, D] of all turns. An empty context has the vector zero."""
        last = tf.maximum(tf.reduce_max(windows + 1, axis=1), 0)
        said = tf.gather(tf.pad(vectors, [[1, 0], [0, 0]]), last)
        return self.log_shares + _TOPIC_SCALE * tf.matmul(said @ self.kernel, self.centres, transpose_b=True)


class AttributePolicy(keras.layers.Layer):
    """Predicts the next turn's attributes from the context vector and a GRU over the earlier turns' ones."""

    def __init__(self, sizes: HREDSettings, counts: Sequence[int]) -> None:
        super().__init__()
        self.embedding = AttributeEmbedding(counts, sizes.attribute_dim)
        self.history = Recurrence(self.embedding.width, 2 * sizes.attribute_dim)
        self.heads = AttributeHeads(sizes.units + self.history.units, sizes.mlp_units, counts)
        self.built = True

    def run(
        self, context: tf.Tensor, values: tf.Tensor, windows: tf.RaggedTensor, training: bool = False
    ) -> list[tf.Tensor]:
        """Logits for M contexts [M, H], given all N turns' values [N, K]."""
        history = encode_windows(self.history, self.embedding(values), windows, training=training)
        return self.heads(tf.concat([context, history], axis=1))
