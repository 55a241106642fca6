"""The rewards of the word policy."""

from collections.abc import Collection

import tensorflow as tf

from tfdialog.intent.answers import step_dissonance
from tfdialog.intent.keep_mask import Rollout
from tfdialog.intent.labels import by_label
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.settings import WordTuning
from tfdialog.intent.targets import for_and_against, log_likelihood
from tfdialog.opinions import maximize_vacuity

_NOISE_REWARD = 2.0
_LOSS_PENALTY = 1.5
_IDF_POWER = 4


def reward_inputs(
    model: IntentClassifier,
    rollout: Rollout,
    shares: tf.Tensor,
    truth: tf.Tensor,
    uncertainties: Collection[str] = ("vacuity", "dissonance"),
) -> dict[str, tf.Tensor]:
    """Each text's `probability` of its true label, its `masked` share, and its mean `uncertainties`. [N]

    The uncertainty after a word is that of the most vacuous opinion that fits the model's logits there,
    before any calibration. `shares` [P, K] are what the words add to those logits. Of several labels, the
    probability is that of the whole set, and the opinion is on the least certain one.
    """
    by_word = {"masked": tf.cast(~rollout.keep, tf.float32)}
    if uncertainties:
        steps = by_label(model.classifier.after_each_word(rollout, shares), model.label_of)
        if model.multi_label:
            opinion = maximize_vacuity(for_and_against(tf.reduce_min(tf.abs(steps), 1)))
        else:
            opinion = maximize_vacuity(steps, model.base_rate)
        by_word |= {
            name: opinion.vacuity if name == "vacuity" else step_dissonance(opinion) for name in uncertainties
        }
    lengths = tf.cast(tf.maximum(rollout.packing.lengths, 1), tf.float32)
    logits = by_label(model.classifier.after_last_word(rollout, shares), model.label_of)
    is_known = tf.reduce_all(tf.reshape(truth, [tf.shape(truth)[0], -1]) >= 0, 1)
    right = tf.where(is_known, tf.exp(log_likelihood(logits, truth)), 0.0)
    return {"probability": right} | {name: rollout.packing.sum(v) / lengths for name, v in by_word.items()}


def delayed_reward(
    model: IntentClassifier,
    rollout: Rollout,
    shares: tf.Tensor,
    truth: tf.Tensor,
    settings: WordTuning,
    mask_weight: tf.Tensor,
) -> dict[str, tf.Tensor]:
    """The terms [N] whose sum is the reward of Guo et al. (2023), where `u_t` is vacuity or dissonance.

    `p(true label | kept words) + lambda * masked / length + beta * mean over the words of (1 - u_t)`

    The first term has the class weights of `model.balance`, which the paper lacks. Without them, the actor
    would undo the classifier's by masking the words that speak for rare classes.
    """
    rewarded = [settings.certainty] if settings.certainty_weight else []
    found = reward_inputs(model, rollout, shares, truth, rewarded)
    terms = {"prediction": found["probability"], "mask": mask_weight * found["masked"]}
    if not model.multi_label:
        weights = tf.constant(model.balancing_weights(), tf.float32)
        terms["prediction"] *= tf.gather(weights, tf.maximum(truth, 0))
    if rewarded:
        terms["certainty"] = settings.certainty_weight * (1 - found[settings.certainty])
    return terms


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
