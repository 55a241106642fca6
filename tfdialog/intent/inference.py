"""The outputs of an intent model's signatures, from its words, masks and scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfdialog import opinions
from tfdialog.intent.answers import Scores, decide, given_labels, step_dissonance
from tfdialog.intent.keep_mask import Rollout
from tfdialog.intent.settings import Calibration
from tfdialog.intent.targets import for_and_against
from tfdialog.opinions import CONFLICTING, TOO_LITTLE
from tfdialog.text.words import Words

_MOST_EXPLAINED = 8  # labels of one text
_GUESS_AND_REQUESTS = 3  # the best guess for a whole text is usually one of its two requests, but not always


class Inference(NamedTuple):
    """The words of N texts, the policy's decisions on them, and the scores of the kept words.

    The other fields are the model's own.
    """

    words: Words
    rollout: Rollout
    scores: Scores
    labels: Sequence[str]
    base_rate: np.ndarray
    calibration: Calibration
    multi_label: bool

    def answer(self) -> dict[str, tf.Tensor]:
        """The outputs of `serving_default`."""
        found = decide(self.scores, self.base_rate, self.calibration, self.multi_label)
        reason = tf.where(found["vacuity"] >= found["dissonance"], TOO_LITTLE, CONFLICTING)
        kept = tf.ragged.boolean_mask(self.words.written, self.rollout.in_text_order(self.rollout.keep))
        kept_text = tf.strings.unsorted_segment_join(kept.values, kept.value_rowids(), tf.size(reason), " ")
        return {
            **self._shared_outputs(*self._ranked(len(self.labels))),
            **found,
            "abstain_reason": tf.where(found["abstain"], reason, ""),
            "kept_text": tf.ensure_shape(kept_text, [None]),
        }

    def explanation(self, start: tf.Tensor, steps: tf.Tensor, width: int) -> dict[str, tf.Tensor]:
        """The outputs of `explain`, for the first `width` words.

        `start` [1, K] are the calibrated logits before any word, and `steps` [P, K] those after each.
        """
        words, rollout, scores, packing = self.words, self.rollout, self.scores, self.rollout.packing
        ranked, is_given = self._ranked(_MOST_EXPLAINED)
        of_word = tf.gather(ranked, packing.row)
        if self.multi_label:
            leads, first = tf.gather(steps, of_word, batch_dims=1), tf.gather(start[0], ranked)
            opinion = opinions.maximize_vacuity(for_and_against(leads[:, 0]))
            belief = opinion.belief[:, 0]
        else:
            # A word's weight is how far it moves the label's logit away from those of its likeliest rivals.
            own = tf.one_hot(ranked, len(self.labels))
            direction = own - tf.nn.softmax(scores.logits[:, None] - 1e9 * own)
            leads = tf.reduce_sum(steps[:, None] * tf.gather(direction, packing.row), 2)
            first, opinion = (
                tf.reduce_sum(start * direction, 2),
                opinions.maximize_vacuity(steps, self.base_rate),
            )
            belief = tf.gather(opinion.belief, of_word[:, 0], batch_dims=1)
        packed = {"keep": rollout.keep, "belief": belief, "vacuity": opinion.vacuity}
        packed["dissonance"] = step_dissonance(opinion)
        by_word = {name: rollout.in_text_order(values) for name, values in packed.items()}
        by_word |= {"words": words.written, "begin": words.begin, "end": words.end}
        padded = {name: ragged.to_tensor(shape=[None, width]) for name, ragged in by_word.items()}
        leads = rollout.in_text_order(leads).to_tensor(shape=[None, width, ranked.shape[1]])
        leads = tf.concat([first[:, :, None], tf.transpose(leads, [0, 2, 1])], 2)  # [N, labels, 1 + width]
        weights = tf.where(
            padded["keep"][:, None] & is_given[:, :, None], leads[..., 1:] - leads[..., :-1], 0.0
        )
        padded |= {"weight": weights[:, 0], "label_weights": weights}
        outputs = {
            **self._shared_outputs(ranked, is_given),
            "length": tf.minimum(packing.lengths, width),
            **padded,
        }
        return outputs | {"truncated": scores.truncated | (packing.lengths > width)}

    def _ranked(self, most: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The numbers [N, L] of the labels, those of the answer first, and whether each is in the answer."""
        given = given_labels(self.scores, self.calibration, self.multi_label)
        order = self.scores.logits - 1e4 * tf.cast(~given, tf.float32)
        ranked = tf.math.top_k(
            order, min(most if self.multi_label else _GUESS_AND_REQUESTS, len(self.labels))
        ).indices
        return ranked, tf.gather(given, ranked, batch_dims=1)

    def _shared_outputs(self, ranked: tf.Tensor, is_given: tf.Tensor) -> dict[str, tf.Tensor]:
        labels = tf.where(is_given, tf.gather(tf.constant(self.labels), ranked), "")
        error = tf.fill(tf.shape(labels)[:1], "")
        return {"label": labels[:, 0], "labels": labels, "error": error, "truncated": self.scores.truncated}
