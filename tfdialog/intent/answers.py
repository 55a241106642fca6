"""What an intent model says of a text. Evaluation, export and `classify` all read it here."""

from __future__ import annotations

from typing import TYPE_CHECKING

import tensorflow as tf

from tfdialog import opinions
from tfdialog.intent.inference import Scores, by_label, choose_words, infer, kept_vectors
from tfdialog.intent.rollouts import Rollout, step_logits
from tfdialog.intent.settings import Calibration
from tfdialog.opinions import CONFLICTING, TOO_LITTLE

if TYPE_CHECKING:
    from tfdialog.intent.network import IntentNetwork

_CONTENDERS = 10
_MOST_LOG_EVIDENCE = 40.0


def log_evidence(scores: Scores, calibration: Calibration) -> tf.Tensor:
    """`w_s * similarity to the nearest class mean + w_l * logsumexp(logits / T) - offset`. [N]"""
    return (
        calibration.similarity_weight * tf.reduce_max(scores.similarities, 1)
        + calibration.logit_weight * tf.reduce_logsumexp(scores.logits / calibration.temperature, 1)
        - calibration.evidence_offset
    )


def decide(scores: Scores, base_rate: tf.Tensor, calibration: Calibration) -> dict[str, tf.Tensor]:
    """The numbers of the answers, with the opinion from `evidence = familiarity * exp(log_evidence) * p`.

    So a text far from all classes has little evidence, which is vacuity, and one near to two classes has
    it divided, which is dissonance. Only the likeliest classes get any, since dissonance costs the square of
    their number.
    """
    log_p = tf.nn.log_softmax(scores.logits / calibration.temperature)
    top, classes = tf.math.top_k(log_p, min(_CONTENDERS, log_p.shape[1]))
    top += log_evidence(scores, calibration)[:, None]
    evidence = scores.familiarity[:, None] * tf.exp(top - tf.nn.relu(top[:, :1] - _MOST_LOG_EVIDENCE))
    rows = tf.broadcast_to(tf.range(tf.shape(top)[0])[:, None], tf.shape(top))
    places = tf.stack([rows, classes], 2)
    opinion = opinions.from_evidence(
        tf.tensor_scatter_nd_add(tf.zeros_like(log_p), places, evidence), base_rate
    )
    dissonance = opinions.dissonance(tf.gather_nd(opinion.belief, places))
    probabilities = tf.nn.softmax(log_p)
    return {
        "confidence": tf.reduce_max(probabilities, 1),
        "probabilities": probabilities,
        "belief": opinion.belief,
        "vacuity": opinion.vacuity,
        "dissonance": dissonance,
        "abstain": opinion.vacuity + dissonance > calibration.max_uncertainty,
    }


def answer(model: IntentNetwork, text: tf.Tensor) -> dict[str, tf.Tensor]:
    """The outputs of `serving_default`."""
    batch, rollout, scores = infer(model, text)
    found = decide(scores, model.base_rate, model.calibration)
    reason = tf.where(found["vacuity"] >= found["dissonance"], TOO_LITTLE, CONFLICTING)
    kept = tf.ragged.boolean_mask(batch.words.written, rollout.in_text_order(rollout.keep))
    kept_text = tf.strings.unsorted_segment_join(kept.values, kept.value_rowids(), tf.size(text), " ")
    return {
        **_common(model, scores),
        **found,
        "abstain_reason": tf.where(found["abstain"], reason, ""),
        "kept_text": tf.ensure_shape(kept_text, [None]),
    }


def explain(model: IntentNetwork, text: tf.Tensor) -> dict[str, tf.Tensor]:
    """The outputs of `explain`: the paper's opinion after each word, with its belief in the label."""
    batch, rollout, scores = infer(model, text)
    opinion = step_opinions(model, rollout)
    label = tf.gather(tf.argmax(scores.logits, 1, tf.int32), rollout.packing.row)
    by_word = {
        "words": batch.words.written,
        "begin": batch.words.begin,
        "end": batch.words.end,
        "keep": rollout.in_text_order(rollout.keep),
        "belief": rollout.in_text_order(tf.gather(opinion.belief, label, batch_dims=1)),
        "vacuity": rollout.in_text_order(opinion.vacuity),
        "dissonance": rollout.in_text_order(step_dissonance(opinion)),
    }
    return {
        **_common(model, scores),
        "length": rollout.packing.lengths,
        **{
            name: ragged.to_tensor(shape=[None, model.tokenizer.max_tokens])
            for name, ragged in by_word.items()
        },
    }


def embed(model: IntentNetwork, text: tf.Tensor) -> dict[str, tf.Tensor]:
    """The outputs of `embed`: the encoder's vector of the kept words."""
    batch, rollout = choose_words(model, text)
    vectors, cut, _ = kept_vectors(model, batch, rollout.in_text_order(rollout.keep).values)
    return {"vector": vectors, "error": tf.fill(tf.shape(text), ""), "truncated": batch.words.truncated | cut}


def step_opinions(model: IntentNetwork, rollout: Rollout) -> opinions.Opinion:
    """The paper's opinion after each word, in packed order. It is the LSTM critic's, never the encoder's."""
    logits = by_label(model, step_logits(model, rollout)) / model.calibration.temperature
    return opinions.maximize_vacuity(logits, model.base_rate)


def step_dissonance(opinion: opinions.Opinion, most_classes: int = 256) -> tf.Tensor:
    """The dissonance of each step's opinion. Of very many classes, only the most believed count."""
    many = opinion.belief.shape[1] > most_classes
    return opinions.dissonance(tf.math.top_k(opinion.belief, most_classes)[0] if many else opinion.belief)


def _common(model: IntentNetwork, scores: Scores) -> dict[str, tf.Tensor]:
    label = tf.gather(tf.constant(model.labels), tf.argmax(scores.logits, 1))
    return {"label": label, "error": tf.fill(tf.shape(label), ""), "truncated": scores.truncated}
