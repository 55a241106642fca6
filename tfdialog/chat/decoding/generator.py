"""From a context to ranked replies: the whole of the `generate` signature."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfdialog.chat.decoding.attributes import allowed_combinations, pick_values, spell_values
from tfdialog.chat.decoding.bans import word_penalties
from tfdialog.chat.decoding.endings import is_cut, whole_sentences
from tfdialog.chat.decoding.noise import row_keys, uniforms
from tfdialog.chat.decoding.prior import prior_log_prob
from tfdialog.chat.decoding.ranking import best_first, ranking_score, repeats_a_turn
from tfdialog.chat.decoding.requests import read_attributes, read_options
from tfdialog.chat.decoding.search import Hypotheses, Searches, search
from tfdialog.chat.layers import values_log_prob
from tfdialog.chat.settings import MAX_CANDIDATES
from tfdialog.chat.word_table import Threshold
from tfdialog.data.preparation.placeholders import PHONE, PLACEHOLDER_WORD
from tfdialog.text.tokenizer import PAD
from tfdialog.text.words import as_tensor

if TYPE_CHECKING:
    from tfdialog.chat.model import HRED
    from tfdialog.chat.network import Encoded

FIXED_SEED = "seed=0"
"""The options under which a model answers as its `serving_default` signature does."""

Options = dict[str, tf.Tensor]
"""Each decoding option's value for each of B requests."""

_BATCH_ROWS = 256
_STRINGS = tf.TensorSpec([None], tf.string)


class ReplyGenerator:
    """Writes a model's replies with its current weights, and the `answers` that it has now.

    Args:
        model: The model.
        tuned: Which copy of the policy picks the attributes, as in `HRED.tuned`.

    Attributes:
        generate: `answer` as a graph.
    """

    def __init__(self, model: HRED, tuned: str | None) -> None:
        self._model, self._tuned, self._settings = model, tuned, model.answers
        self._penalties = word_penalties(model.tokenizer, model.answers, model.placeholders)
        self.generate = tf.function(self.answer, input_signature=[_STRINGS] * 3, autograph=False)

    def replies(
        self, contexts: Sequence[str], attributes: Sequence[str] | None = None, options: str = FIXED_SEED
    ) -> tuple[list[str], list[str], np.ndarray]:
        """Each context's reply, its attributes, and its mean log-probability a word."""
        parts = []
        for start in range(0, len(contexts), _BATCH_ROWS):
            rows = slice(start, start + _BATCH_ROWS)
            context = as_tensor(contexts[rows])
            forced = as_tensor(attributes[rows]) if attributes else tf.fill(context.shape, "")
            parts.append(self.generate(context, forced, tf.fill(context.shape, options)))
        reply, picked, log_prob = (
            np.concatenate([part[key] for part in parts]) for key in ("reply", "attributes", "log_prob")
        )
        return [text.decode() for text in reply], [text.decode() for text in picked], log_prob

    def answer(self, context: tf.Tensor, attributes: tf.Tensor, options: tf.Tensor) -> dict[str, tf.Tensor]:
        """The outputs of the `generate` signature, for strings [B]."""
        model = self._model
        forced, bad_attributes = read_attributes(attributes, model.attributes, model.controls)
        given, bad_options = read_options(options, self._settings)
        error = tf.where(bad_attributes == "", bad_options, bad_attributes)
        keys = row_keys(context, given["seed"], given["temperature"] > 0)

        encoded = model.encode_contexts(context)
        logits = model.action_logits(encoded, self._tuned)
        values = pick_values(logits, forced, allowed_combinations(model), given["temperature"], keys)
        condition = self._emphasized(encoded.context, values, forced, given["emphasis"])
        found = self._search(condition, given, keys, error == "")
        cut = is_cut(found.ids)
        if self._settings.whole_sentences:
            found = self._ended(found, condition, given["min_length"])

        length = tf.math.count_nonzero(found.ids, 1, dtype=tf.float32)
        score = self._score(found, length, encoded, forced, given)
        text = self._written(found.ids)
        ranked = best_first(found.search, text, score, tf.size(context))

        def in_order(values: tf.Tensor, missing: Any) -> tf.Tensor:
            return tf.gather(tf.concat([[missing], values], 0), ranked + 1)

        candidates = in_order(text, "")
        no_reply = (error == "") & (ranked[:, 0] < 0)
        return {
            "reply": candidates[:, 0],
            "attributes": tf.where(error == "", spell_values(values, model.attributes), ""),
            "log_prob": in_order(found.log_prob / length, 0.0)[:, 0],
            "reply_cut": in_order(cut, False)[:, 0],
            "candidates": candidates,
            "candidate_scores": in_order(score, 0.0),
            "error": tf.where(no_reply, "No reply is possible with these options and blocked words.", error),
            "truncated": encoded.truncated,
        }

    def _written(self, ids: tf.Tensor) -> tf.Tensor:
        """The replies as text. Phone numbers are found here, since each of their parts may be allowed."""
        text = self._model.tokenizer.detokenize(ids)
        if self._model.placeholders:
            return tf.strings.regex_replace(text, PLACEHOLDER_WORD, r"{\1}")
        return text if self._settings.allow_private else tf.strings.regex_replace(text, PHONE, "{phone}")

    def _emphasized(
        self, context: tf.Tensor, values: tf.Tensor, forced: tf.Tensor, emphasis: tf.Tensor
    ) -> tf.Tensor:
        """The decoder's condition, with `emphasis * (v(forced value) - v(no value))` added.

        A context can outweigh a value that is rare after it. The decoder has learned what no value means from
        `condition_dropout`, so this is classifier-free guidance, applied once to its input.
        """
        model = self._model
        condition = model.condition(context, values)
        if not (model.attribute_names and model.settings.condition_dropout):
            return condition
        picked = [name in model.controls for name in model.attribute_names]
        unforced = model.condition(context, tf.where((forced >= 0) & picked, -1, values))
        return condition + emphasis[:, None] * (condition - unforced)

    def _search(self, condition: tf.Tensor, given: Options, keys: tf.Tensor, valid: tf.Tensor) -> Hypotheses:
        """Runs one beam search for each valid request, or one search for each of its samples.

        In the result, `search` is the request.
        """
        model, sampled = self._model, given["temperature"] > 0
        count = tf.where(valid, tf.where(sampled, given["samples"], 1), 0)
        request, number = tf.unstack(
            tf.cast(tf.where(tf.range(MAX_CANDIDATES) < count[:, None]), tf.int32), 2, 1
        )
        each = {name: tf.gather(given[name], request) for name in Searches._fields if name in given}
        steps = tf.maximum(tf.reduce_max(each["max_length"]), 1)
        draws = tf.cond(
            tf.reduce_any(sampled),
            lambda: uniforms(tf.gather(keys, request) + "/sample" + tf.strings.as_string(number), steps),
            lambda: tf.zeros([tf.size(request), steps]),
        )
        searches = Searches(tf.gather(tf.where(sampled, 1, given["beam"]), request), uniforms=draws, **each)
        decoder_step, states = model.decoder.start(tf.gather(condition, request))
        top_words = model.words.top_words(tf.constant(self._penalties), searches.choices)

        def step(
            owner: tf.Tensor, word: tf.Tensor, states: Any, banned: tf.Tensor, threshold: Threshold
        ) -> tuple[Any, ...]:
            features, states = decoder_step(owner, model.words.embed(word), states)
            return *top_words(features, banned, threshold), states

        found = search(step, states, searches)
        return found._replace(search=tf.gather(request, found.search))

    def _ended(self, found: Hypotheses, condition: tf.Tensor, min_length: tf.Tensor) -> Hypotheses:
        """Shortens the hypotheses that were cut to whole sentences, and scores those again."""
        model = self._model
        ids = whole_sentences(found.ids, tf.gather(min_length, found.search), model.tokenizer.vocabulary)
        changed = tf.where(is_cut(found.ids) & ~is_cut(ids))

        def scored_again() -> tf.Tensor:
            request, replies = tf.gather_nd(found.search, changed), _ragged(tf.gather_nd(ids, changed))
            log_prob = model.reply_log_prob(tf.gather(condition, request), replies)
            return tf.tensor_scatter_nd_update(found.log_prob, changed, log_prob)

        return Hypotheses(
            found.search, ids, tf.cond(tf.size(changed) > 0, scored_again, lambda: found.log_prob)
        )

    def _score(
        self, found: Hypotheses, length: tf.Tensor, encoded: Encoded, forced: tf.Tensor, given: Options
    ) -> tf.Tensor:
        """Gathers the terms of `ranking_score`. A term is computed only if some request gives it weight."""
        model, replies, forced = self._model, _ragged(found.ids), tf.gather(forced, found.search)
        several = tf.where(given["temperature"] > 0, given["samples"], given["beam"]) > 1
        mmi, steer = (
            tf.gather(tf.where(several, given[name], 0.0), found.search) for name in ("mmi", "steer")
        )
        prior = attribute_log_prob = zeros = tf.zeros_like(found.log_prob)

        def if_weighted(weight: tf.Tensor, term: Callable[[], tf.Tensor]) -> tf.Tensor:
            return tf.cond(tf.reduce_any(weight > 0), term, lambda: zeros)

        if model.settings.condition_dropout:
            prior = if_weighted(mmi, lambda: prior_log_prob(model, replies))
        else:
            mmi = zeros
        if model.attribute_names:
            steer = tf.where(tf.reduce_any(forced >= 0, 1), steer, 0.0)
            attribute_log_prob = if_weighted(
                steer, lambda: values_log_prob(model.tag_logits(replies), forced)
            )
        windows = tf.gather(encoded.windows.to_tensor(-1), found.search)
        last_resort = is_cut(found.ids) | repeats_a_turn(found.ids, encoded.ids, windows)
        return ranking_score(found.log_prob, prior, attribute_log_prob, length, mmi, steer, last_resort)


def _ragged(ids: tf.Tensor) -> tf.RaggedTensor:
    real = ids != PAD
    lengths = tf.math.count_nonzero(real, 1)
    return tf.RaggedTensor.from_row_lengths(tf.gather_nd(ids, tf.where(real)), lengths, validate=False)
