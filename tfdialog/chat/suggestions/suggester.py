"""From a context to three approved replies and an opinion of them: the whole of the `suggest` signature."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tensorflow as tf

from tfdialog import opinions
from tfdialog.chat.decoding.attributes import spell_values
from tfdialog.chat.decoding.requests import read_attributes, read_options
from tfdialog.chat.settings import SUGGESTIONS, SuggestOptions
from tfdialog.chat.suggestions.approved import Evidence
from tfdialog.chat.word_table import NEVER
from tfdialog.data.preparation.placeholders import COPYABLE
from tfdialog.nn.turn_vectors import VectorsOf
from tfdialog.text.turns import Turns, any_in_window, context_turns

_BEFORE, _AFTER = "\x01", "\x02"
if TYPE_CHECKING:
    from tfdialog.chat.model import HRED

_PRIOR_WEIGHT = 0.5
_POLICY_WEIGHT = 0.5
_ALIKE = 0.8  # replies with this likeness say much the same
_CONTENDERS = 9
_MOST_LOG_EVIDENCE = 40.0


def filled(texts: Sequence[str], copies: np.ndarray, chosen: tf.Tensor, turns: Turns) -> tf.Tensor:
    """The `texts` at `chosen` [B, n], with each placeholder that `copies` a fact replaced, if there is one.

    `copies` [texts, kinds] is as in `ApprovedReplies`.
    """
    if not (kinds := [kind for kind, column in zip(COPYABLE, copies.T, strict=True) if column.any()]):
        return tf.gather(tf.constant(list(texts)), chosen)
    pieces = [_pieces(text, row) for text, row in zip(texts, copies, strict=True)]
    width = max(map(len, pieces))
    pieces = [row + [("", "")] * (width - len(row)) for row in pieces]
    written = tf.gather(tf.constant([[text for text, _ in row] for row in pieces]), chosen)  # [B, n, pieces]
    column = tf.gather(tf.constant([[["", *kinds].index(kind) for _, kind in row] for row in pieces]), chosen)
    facts = [settled_fact(COPYABLE[kind], turns) for kind in kinds]
    fact = tf.gather(tf.stack([tf.fill(tf.shape(facts[0]), ""), *facts], 1), column, batch_dims=1)
    return tf.strings.reduce_join(tf.where(fact == "", written, fact), 2)


def settled_fact(pattern: str, turns: Turns) -> tf.Tensor:
    """Each context's fact [B] of one kind. It is blank unless the context names exactly one."""
    text = tf.strings.regex_replace(turns.text, f"[{_BEFORE}{_AFTER}]", " ")
    marked = _AFTER + tf.strings.regex_replace(text, pattern, f"{_BEFORE}\\0{_AFTER}")
    only_facts = tf.strings.regex_replace(marked, f"{_AFTER}[^{_BEFORE}]*", "")
    found = tf.raw_ops.StringSplit(
        input=tf.gather(only_facts, turns.windows.values), delimiter=_BEFORE, skip_empty=True
    )
    context, contexts = tf.gather(turns.windows.value_rowids(), found.indices[:, 0]), turns.windows.nrows()
    distinct, which = tf.unique(found.values)
    lowest = tf.math.unsorted_segment_min(which, context, contexts)
    settled = lowest == tf.math.unsorted_segment_max(which, context, contexts)
    return tf.gather(tf.concat([[""], distinct], 0), tf.where(settled, lowest, -1) + 1)


def _pieces(text: str, copies: np.ndarray) -> list[tuple[str, str]]:
    """The text in pieces, each with the kind of fact that may replace it, or a blank."""
    kinds = {f"{{{kind}}}": kind for kind, copied in zip(COPYABLE, copies, strict=True) if copied}
    parts = re.split(f"({'|'.join(map(re.escape, kinds))})", text) if kinds else [text]
    return [(part, kinds.get(part, "")) for part in parts]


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
