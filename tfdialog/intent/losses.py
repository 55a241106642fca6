"""The supervised loss of an intent model's critic."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfdialog.intent.rollouts import TextBatch, head_logits
from tfdialog.nn.metrics import Tally

if TYPE_CHECKING:
    from tfdialog.intent.network import IntentNetwork

_TEMPERATURES = np.geomspace(0.5, 4, 13, dtype=np.float32)


def labelled(model: IntentNetwork, batch: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    """The texts of a `text_dataset` batch that have a label, and its number, or -1 if the model lacks it."""
    text, label = (tf.boolean_mask(part, tf.strings.length(batch[1]) > 0) for part in batch)
    matches = tf.cast(tf.equal(label[:, None], model.labels), tf.int32)
    return text, tf.reduce_sum(matches * tf.range(1, len(model.labels) + 1), 1) - 1


def training_loss(
    model: IntentNetwork, batch: TextBatch, keep: tf.Tensor, truth: tf.Tensor
) -> dict[str, Tally]:
    """`mean over the critic's heads of the cross-entropy + alpha * |weights|^2`, when `keep` [W] is kept."""
    heads = head_logits(model, batch, keep, training=True)
    count = tf.math.count_nonzero(truth >= 0, dtype=tf.float32)
    weights = model.class_weights * balancing_weights(model)
    loss = tf.reduce_mean([_cross_entropy(logits, truth, weights) for logits in heads])
    if model.settings.l2:
        loss += count * model.settings.l2 * 2 * tf.add_n([tf.nn.l2_loss(w) for w in model.critic_weights()])
    return {"loss": Tally(loss, count), "accuracy": _accuracy(model.critic.blend(heads), truth)}


def validation_loss(model: IntentNetwork, logits: tf.Tensor, truth: tf.Tensor) -> dict[str, Tally]:
    """The answer's cross-entropy at the temperature that suits it best.

    Calibration will remove overconfidence, so that should not end training while accuracy still rises.
    """
    weights = balancing_weights(model)
    losses = tf.stack([_cross_entropy(logits / temperature, truth, weights) for temperature in _TEMPERATURES])
    best = tf.argmin(tf.distribute.get_replica_context().all_reduce("sum", losses))
    count = tf.math.count_nonzero(truth >= 0)
    return {"loss": Tally(losses[best], count), "accuracy": _accuracy(logits, truth)}


def balancing_weights(model: IntentNetwork) -> np.ndarray:
    """`share ** -balance` for each label, scaled so that its mean over the training data is 1."""
    weights = model.base_rate**-model.settings.balance
    return weights / (weights @ model.base_rate)


def _cross_entropy(logits: tf.Tensor, truth: tf.Tensor, weights: Any) -> tf.Tensor:
    return -tf.reduce_sum(tf.one_hot(truth, logits.shape[1]) * weights * tf.nn.log_softmax(logits))


def _accuracy(logits: tf.Tensor, truth: tf.Tensor) -> Tally:
    return Tally(tf.math.count_nonzero(tf.argmax(logits, 1, tf.int32) == truth), tf.size(truth))
