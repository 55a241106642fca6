"""The rewards of the word policy."""

import tensorflow as tf

from tfdialog.intent.answers import step_dissonance
from tfdialog.intent.keep_mask import Rollout
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.settings import WordTuning
from tfdialog.opinions import maximize_vacuity

_NOISE_REWARD = 2.0
_LOSS_PENALTY = 1.5
_IDF_POWER = 4


def delayed_reward(
    model: IntentClassifier,
    rollout: Rollout,
    shares: tf.Tensor,
    truth: tf.Tensor,
    settings: WordTuning,
    mask_weight: tf.Tensor,
) -> tf.Tensor:
    """`p(true label | kept words) + lambda * masked / length + beta * mean over the words of (1 - u_t)`. [N]

    This is the reward of Guo et al. (2023). `u_t` is the vacuity or the dissonance of the most vacuous
    opinion that fits the model's logits after word t. `shares` [P, K] are what the words add to those.
    """
    by_word = mask_weight * tf.cast(~rollout.keep, tf.float32)
    if settings.certainty_weight:
        opinion = maximize_vacuity(
            model.calibrated(model.classifier.after_each_word(rollout, shares)), model.base_rate
        )
        uncertainty = opinion.vacuity if settings.certainty == "vacuity" else step_dissonance(opinion)
        by_word += settings.certainty_weight * (1 - uncertainty)
    lengths = tf.cast(tf.maximum(rollout.packing.lengths, 1), tf.float32)
    logits = model.calibrated(model.classifier.after_last_word(rollout, shares))
    right = tf.reduce_sum(tf.nn.softmax(logits) * tf.one_hot(truth, logits.shape[1]), 1)
    return right + rollout.packing.sum(by_word) / lengths


def noise_reward(rollout: Rollout, is_noise: tf.Tensor, idf: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    """What masking each word [P] earns at once, where the synthetic noise is known.

    Masking all of a text's noise earns `2 * scale`. Masking all of its own words costs 1.5, which they share
    by a power of their IDF. Without that cost the policy would mask words that say little about the
    label, though they may be what shows that a text is off topic.
    """
    noise = tf.cast(is_noise, tf.float32)

    def shares(values: tf.Tensor) -> tf.Tensor:
        return tf.math.divide_no_nan(values, tf.gather(rollout.packing.sum(values), rollout.packing.row))

    return scale * _NOISE_REWARD * shares(noise) - _LOSS_PENALTY * shares((1 - noise) * idf**_IDF_POWER)
