"""Choosing the next turn's attributes from the policy's logits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import tensorflow as tf

from tfdialog.chat.decoding.noise import uniforms
from tfdialog.chat.layers import likeliest
from tfdialog.chat.word_table import NEVER

if TYPE_CHECKING:
    from tfdialog.chat.model import HRED


def allowed_combinations(model: HRED) -> list[list[int]]:
    """The combinations of values that the model may pick. With none, it may pick any."""
    if not model.answers.seen_combinations or len(model.attribute_names) < 2:
        return []
    return [
        [values.index(value) for value, values in zip(combination, model.attribute_values, strict=True)]
        for combination in model.combinations
    ]


def pick_values(
    logits: Sequence[tf.Tensor],
    forced: tf.Tensor,
    combinations: Sequence[Sequence[int]],
    temperature: tf.Tensor,
    keys: tf.Tensor,
) -> tf.Tensor:
    """Values [B, K]: the likeliest, or above temperature 0 a sample, that agree with `forced` [B, K].

    They are one of `combinations`, unless none of those agrees.
    """
    if not logits:
        return forced

    def noisy(scores: tf.Tensor, purpose: str) -> tf.Tensor:
        """The Gumbel-max trick: the best of these is a draw from `softmax(scores / temperature)`."""
        noise = tf.cond(
            tf.reduce_any(temperature > 0),
            lambda: -tf.math.log(-tf.math.log(uniforms(keys + purpose, scores.shape[1]))),
            lambda: tf.zeros_like(scores),
        )
        return scores + temperature[:, None] * noise

    free = likeliest([noisy(part, f"/attribute{k}") for k, part in enumerate(logits)])
    free = tf.where(forced < 0, free, forced)
    if not combinations:
        return free
    table = tf.constant(combinations)  # [C, K]
    scores = tf.add_n([tf.gather(part, table[:, k], axis=1) for k, part in enumerate(logits)])
    agrees = tf.reduce_all((forced[:, None] < 0) | (forced[:, None] == table), axis=2)
    best = tf.argmax(tf.where(agrees, noisy(scores, "/combination"), NEVER), axis=1)
    return tf.where(tf.reduce_any(agrees, axis=1, keepdims=True), tf.gather(table, best), free)


def spell_values(values: tf.Tensor, attributes: Mapping[str, Sequence[str]]) -> tf.Tensor:
    """Values [B, K] as `act=question;emotion=joy` [B]."""
    parts = [
        tf.gather([f"{name}={choice}" for choice in choices], values[:, k])
        for k, (name, choices) in enumerate(attributes.items())
    ]
    return tf.strings.join(parts, ";") if parts else tf.fill([tf.shape(values)[0]], "")
