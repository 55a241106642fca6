"""From a context to three approved replies and an opinion of them: the whole of the `suggest` signature."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import tensorflow as tf

from tfdialog import opinions
from tfdialog.decoding.attributes import spell_values
from tfdialog.decoding.filling import filled
from tfdialog.decoding.requests import read_attributes, read_options
from tfdialog.layers.approved import Evidence
from tfdialog.layers.turn_vectors import VectorsOf
from tfdialog.layers.word_table import NEVER
from tfdialog.settings.chat import SUGGESTIONS, SuggestOptions
from tfdialog.text.turns import Turns, any_in_window, context_turns

if TYPE_CHECKING:
    from tfdialog.models.hred import HRED

_PRIOR_WEIGHT = 0.5
_POLICY_WEIGHT = 0.5
_ALIKE = 0.8  # replies with this likeness say much the same
_CONTENDERS = 9
_MOST_LOG_EVIDENCE = 40.0


class Choice(NamedTuple):
    """What is suggested for B contexts, before any text is written."""

    chosen: tf.Tensor
    """[B, SUGGESTIONS]: positions in the list."""
    scores: tf.Tensor
    """[B, SUGGESTIONS]: `NEVER` where the list has run out."""
    signs: tf.Tensor
    """[B, 3]: the two of `ReplyRanker.familiarity`, and how well the best reply fits."""
    shares: tf.Tensor
    """[B, classes]: the probability of what is suggested, then of each likeliest reply unlike it."""
    turns: Turns
    truncated: tf.Tensor


class Suggester:
    """Picks from the approved replies of a model that has them."""

    def __init__(self, model: HRED) -> None:
        assert model.ranker and model.approved
        self._model, self._ranker, self._list = model, model.ranker, model.approved
        self._picked = [k for k, name in enumerate(model.attribute_names) if name in model.controls]

    def answer(self, context: tf.Tensor, attributes: tf.Tensor, options: tf.Tensor) -> dict[str, tf.Tensor]:
        """The outputs of the `suggest` signature, for strings [B]."""
        model = self._model
        forced, error = read_attributes(attributes, model.attributes, model.controls)
        given, bad_options = read_options(options, SuggestOptions(model.answers.spread))
        error = tf.where(error == "", bad_options, error)
        choice = self.choose(context, forced, given["spread"])
        real = (choice.scores > NEVER / 2) & (error == "")[:, None]
        error = tf.where((error == "") & ~real[:, 0], "No approved reply has these attributes.", error)

        texts = [reply.text for reply in self._list.replies]
        picked = {name: model.attributes[name] for name in model.controls}
        with tf.init_scope():
            copies, values = self._list.copies.numpy(), self._list.values.numpy()
            spelled = spell_values(tf.constant(values[:, self._picked]), picked).numpy()
        vacuity, dissonance = uncertainty(choice.signs, choice.shares, self._list.evidence)
        abstain = vacuity + dissonance > self._list.evidence.max_uncertainty
        reason = tf.where(vacuity >= dissonance, opinions.TOO_LITTLE, opinions.CONFLICTING)
        return {
            "suggestions": tf.where(real, filled(texts, copies, choice.chosen, choice.turns), ""),
            "scores": tf.where(real, choice.scores, 0.0),
            "attributes": tf.where(real, tf.gather(tf.constant(spelled), choice.chosen), ""),
            "vacuity": vacuity,
            "dissonance": dissonance,
            "abstain": abstain | (error != ""),
            "abstain_reason": tf.where(abstain & (error == ""), reason, ""),
            "error": error,
            "truncated": choice.truncated,
        }

    def choose(self, context: tf.Tensor, forced: tf.Tensor, spread: tf.Tensor) -> Choice:
        """Takes the best reply, lowers those that are like it by `spread` [B], and repeats.

        Before that, `score = log_softmax(ranker + 0.5 * log p(reply) + 0.5 * log p(attributes | context))`.
        """
        turns, cut = context_turns(context, self._ranker.turns)
        look_back = self._model.settings.context_turns
        read = turns if look_back <= self._ranker.turns else context_turns(context, look_back)[0]
        vectors_of = self._model.turn_vectors.among(read.text)
        features, vectors = self._ranker.features(turns.text, vectors_of), self._list.vectors.value
        fit = tf.matmul(self._ranker.context_vectors(features, turns.windows), vectors, transpose_b=True)
        by_attributes, allowed = self._attribute_scores(context, forced, vectors_of)
        logits = tf.where(allowed, fit + _PRIOR_WEIGHT * self._list.log_prior.value + by_attributes, NEVER)
        log_prob = tf.where(allowed, tf.nn.log_softmax(logits), NEVER)

        chosen, scores, remaining, covered = [], [], log_prob, tf.zeros_like(log_prob, tf.bool)
        values = tf.gather(self._list.values.value, tf.constant(self._picked, tf.int32), axis=1)
        for _ in range(SUGGESTIONS):
            chosen.append(best := tf.argmax(remaining, 1))
            scores.append(tf.reduce_max(remaining, 1))
            taken = best[:, None] == tf.range(len(self._list.replies), dtype=tf.int64)
            likeness = self._ranker.likeness(tf.gather(vectors, best), vectors)
            overlap = tf.nn.relu(likeness - 0.5) * 2
            if self._picked:
                overlap += (
                    tf.cast(tf.reduce_all(tf.gather(values, best)[:, None] == values, 2), tf.float32) / 2
                )
            remaining = tf.where(taken, NEVER, remaining - spread[:, None] * overlap)
            covered |= taken | (likeness > _ALIKE)

        probability = tf.exp(log_prob)
        others = tf.math.top_k(
            tf.where(covered, 0.0, probability), min(_CONTENDERS, len(self._list.replies))
        )[0]
        suggested = tf.reduce_sum(tf.where(covered, probability, 0.0), 1, keepdims=True)
        spoken = tf.cast(turns.windows.row_lengths() > 0, tf.float32)[:, None]
        signs = [self._ranker.familiarity(features, turns.windows), tf.reduce_max(fit, 1, keepdims=True)]
        return Choice(
            tf.stack(chosen, 1),
            tf.stack(scores, 1),
            tf.concat(signs, 1),
            spoken * tf.concat([suggested, others], 1),
            turns,
            cut | any_in_window(features.truncated, turns.windows),
        )

    def _attribute_scores(
        self, context: tf.Tensor, forced: tf.Tensor, vectors_of: VectorsOf
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """What the attributes add to each reply's score [B, R], and whether it has the `forced` values.

        A supplied attribute of the context rules nothing out, since many replies suit all its values.
        """
        model, shape = self._model, [tf.size(context), len(self._list.replies)]
        score, allowed = tf.zeros(shape), tf.fill(shape, True)
        if not model.attribute_names:
            return score, allowed
        policy = model.policy_logits(model.encode_contexts(context, vectors_of), None)
        tag_scores = tf.split(self._list.tag_scores.value, list(self._list.value_counts), 1)
        for k, logits in enumerate(policy):
            if k in self._picked:
                own, wanted = self._list.values.value[:, k], tf.cast(forced[:, k : k + 1], tf.int64)
                score += _POLICY_WEIGHT * tf.gather(tf.nn.log_softmax(logits), own, axis=1)
                allowed &= (wanted < 0) | (wanted == own)
            else:
                score += tf.matmul(tf.one_hot(forced[:, k], logits.shape[1]), tag_scores[k], transpose_b=True)
        return score, allowed


def uncertainty(signs: tf.Tensor, shares: tf.Tensor, evidence: Evidence) -> tuple[tf.Tensor, tf.Tensor]:
    """The vacuity and dissonance [B] of the opinion with `evidence = exp(weights . signs - offset) * shares`.

    So an unfamiliar context is vacuous, and one is dissonant if it has likely replies that are not suggested.
    """
    log_evidence = tf.reduce_sum(signs * evidence.weights, 1, keepdims=True) - evidence.offset
    opinion = opinions.from_evidence(tf.exp(tf.minimum(log_evidence, _MOST_LOG_EVIDENCE)) * shares)
    return opinion.vacuity, opinions.dissonance(opinion.belief)
