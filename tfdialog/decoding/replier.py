"""From a context to ranked replies: the whole of the `generate` signature."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfdialog.decoding.bans import word_penalties
from tfdialog.decoding.noise import row_keys, uniforms
from tfdialog.decoding.picking import allowed_combinations, pick_values, spell_values
from tfdialog.decoding.prefixes import generic_log_prob
from tfdialog.decoding.requests import read_attributes, read_options
from tfdialog.decoding.search import Hypotheses, Searches, search
from tfdialog.layers.attributes import values_log_prob
from tfdialog.layers.word_table import NEVER, Floor
from tfdialog.models.hred import HRED, Reading
from tfdialog.settings.chat import MAX_CANDIDATES
from tfdialog.text.tokenizer import END, PAD
from tfdialog.text.words import as_tensor

FIXED_SEED = "seed=0"
"""The options under which a model answers as its `serving_default` signature does."""

_LAST_RESORT = 10.0
_MOST_SURPRISE = 2.0
"""In nats a word. A garbled reply is less likely still without its context, and must not win by that."""
_ROWS_AT_ONCE = 256
_STRINGS = tf.TensorSpec([None], tf.string)


class Replier:
    """Writes a model's replies with its current weights, and the `answers` that it has now.

    Args:
        model: The model.
        tuned: Which copy of the policy picks the attributes, as in `HRED.tuned`.
    """

    def __init__(self, model: HRED, tuned: str | None) -> None:
        self._model, self._tuned, self._settings = model, tuned, model.answers
        self._penalties = word_penalties(model.tokenizer, model.answers)
        self.generate = tf.function(self._generate, input_signature=[_STRINGS] * 3, autograph=False)

    def replies(
        self, contexts: Sequence[str], attributes: Sequence[str] | None = None, options: str = FIXED_SEED
    ) -> tuple[list[str], list[str], np.ndarray]:
        """Each context's reply, its attributes, and its mean log-probability a word."""
        parts = []
        for start in range(0, len(contexts), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            context = as_tensor(contexts[rows])
            forced = as_tensor(attributes[rows]) if attributes else tf.fill(context.shape, "")
            parts.append(self.generate(context, forced, tf.fill(context.shape, options)))
        reply, picked, log_prob = (
            np.concatenate([part[key] for part in parts]) for key in ("reply", "attributes", "log_prob")
        )
        return [text.decode() for text in reply], [text.decode() for text in picked], log_prob

    def _generate(
        self, context: tf.Tensor, attributes: tf.Tensor, options: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        model = self._model
        forced, bad_attributes = read_attributes(attributes, model.attributes)
        chosen, bad_options = read_options(options, self._settings)
        error = tf.where(bad_attributes == "", bad_options, bad_attributes)
        keys = row_keys(context, chosen["seed"])

        reading = model._read_contexts(context)
        logits = model._next_logits(reading, self._tuned)
        values = pick_values(logits, forced, allowed_combinations(model), chosen["temperature"], keys)
        found = self._search(self._condition(reading, values, forced, chosen), chosen, keys, error == "")

        length = tf.cast(tf.math.count_nonzero(found.ids, 1), tf.float32)
        score = (found.log_prob - self._generic(found, chosen)) / length
        score += self._faithfulness(found, forced, chosen)
        score -= _LAST_RESORT * tf.cast(_is_cut(found) | _is_echo(found, reading), tf.float32)
        text = model.tokenizer.detokenize(found.ids)
        ranked = _ranking(found.search, text, score, tf.size(context))

        def in_order(values: tf.Tensor, missing: Any) -> tf.Tensor:
            return tf.gather(tf.concat([[missing], values], 0), ranked + 1)

        candidates = in_order(text, "")
        stuck = (error == "") & (ranked[:, 0] < 0)
        return {
            "reply": candidates[:, 0],
            "attributes": tf.where(error == "", spell_values(values, model.attributes), ""),
            "log_prob": in_order(found.log_prob / length, 0.0)[:, 0],
            "candidates": candidates,
            "candidate_scores": in_order(score, 0.0),
            "error": tf.where(stuck, "No reply is possible with these options and blocked words.", error),
            "truncated": reading.truncated,
        }

    def _condition(
        self, reading: Reading, values: tf.Tensor, forced: tf.Tensor, chosen: dict[str, tf.Tensor]
    ) -> tf.Tensor:
        """The decoder's condition, with `emphasis * (v(forced value) - v(no value))` added.

        A context can outweigh a value that is rare after it. The decoder has learned what no value means from
        `condition_dropout`, so this is classifier-free guidance, applied to its input at no cost a word.
        """
        model = self._model
        condition = model._condition(reading.context, values)
        if not (model.attribute_names and model.settings.condition_dropout):
            return condition
        unforced = model._condition(reading.context, tf.where(forced < 0, values, -1))
        return condition + chosen["emphasis"][:, None] * (condition - unforced)

    def _search(
        self, condition: tf.Tensor, chosen: dict[str, tf.Tensor], keys: tf.Tensor, sound: tf.Tensor
    ) -> Hypotheses:
        """One beam search for each sound row, or one search for each of its samples. Results name rows."""
        model, samples = self._model, chosen["temperature"] > 0
        wanted = tf.where(sound, tf.where(samples, chosen["samples"], 1), 0)
        row, number = tf.unstack(
            tf.cast(tf.where(tf.range(MAX_CANDIDATES) < wanted[:, None]), tf.int32), 2, 1
        )
        each = {name: tf.gather(chosen[name], row) for name in Searches._fields if name in chosen}
        steps = tf.maximum(tf.reduce_max(each["max_length"]), 1)
        draws = tf.cond(
            tf.reduce_any(samples),
            lambda: uniforms(tf.gather(keys, row) + "/sample" + tf.strings.as_string(number), steps),
            lambda: tf.zeros([tf.size(row), steps]),
        )
        searches = Searches(tf.gather(tf.where(samples, 1, chosen["beam"]), row), uniforms=draws, **each)
        fixed, states = model.decoder.start(tf.gather(condition, row))
        likeliest_words = model.words.searcher(tf.constant(self._penalties))

        def step(
            owner: tf.Tensor, last: tf.Tensor, states: Any, k: tf.Tensor, floor: Floor
        ) -> tuple[Any, ...]:
            own = [tf.gather(part, owner) for part in fixed]
            features, states = model.decoder.step(model.words.embed(last), own, states)
            return *likeliest_words(features, k, floor), states

        found = search(step, states, searches)
        return found._replace(search=tf.gather(row, found.search))

    def _generic(self, found: Hypotheses, chosen: dict[str, tf.Tensor]) -> tf.Tensor:
        """`mmi * log p(reply)`, the term by which Li et al. (2016) rank against replies that fit anywhere."""
        model = self._model
        nothing = tf.zeros_like(found.log_prob)
        if not model.settings.condition_dropout:
            return nothing
        weight = _ranking_weight(found, chosen, "mmi")

        def weighted() -> tf.Tensor:
            floor = found.log_prob - _MOST_SURPRISE * tf.cast(tf.math.count_nonzero(found.ids, 1), tf.float32)
            return weight * tf.maximum(generic_log_prob(model, found.ids), floor)

        return tf.cond(tf.reduce_any(weight > 0), weighted, lambda: nothing)

    def _faithfulness(self, found: Hypotheses, forced: tf.Tensor, chosen: dict[str, tf.Tensor]) -> tf.Tensor:
        """`steer * log p(forced values | reply)`, by the model's own tagging of each hypothesis."""
        model = self._model
        nothing = tf.zeros_like(found.log_prob)
        if not model.attribute_names:
            return nothing
        values = tf.gather(forced, found.search)
        weight = tf.where(tf.reduce_any(values >= 0, 1), _ranking_weight(found, chosen, "steer"), 0.0)

        def weighted() -> tf.Tensor:
            logits = model._tag_logits(_ragged(found.ids))
            return weight * values_log_prob(logits, values)

        return tf.cond(tf.reduce_any(weight > 0), weighted, lambda: nothing)


def _ranking_weight(found: Hypotheses, chosen: dict[str, tf.Tensor], option: str) -> tf.Tensor:
    """An option's value for each hypothesis, or 0 where there is only one to rank."""
    several = tf.where(chosen["temperature"] > 0, chosen["samples"], chosen["beam"]) > 1
    return tf.gather(tf.where(several, chosen[option], 0.0), found.search)


def _ragged(ids: tf.Tensor) -> tf.RaggedTensor:
    real = ids != PAD
    lengths = tf.math.count_nonzero(real, 1)
    return tf.RaggedTensor.from_row_lengths(tf.gather_nd(ids, tf.where(real)), lengths, validate=False)


def _is_cut(found: Hypotheses) -> tf.Tensor:
    return ~tf.reduce_any(found.ids == END, 1)


def _is_echo(found: Hypotheses, reading: Reading) -> tf.Tensor:
    """Whether each hypothesis only repeats a turn of its context."""
    turns = reading.ids.to_tensor(PAD, shape=[reading.ids.nrows(), tf.shape(found.ids, tf.int64)[1]])
    turns = tf.pad(turns, [[1, 0], [0, 0]])  # row 0 stands for no turn
    windows = tf.gather(reading.windows.to_tensor(-1) + 1, found.search)
    return tf.reduce_any(tf.reduce_all(tf.gather(turns, windows) == found.ids[:, None], 2), 1)


def _ranking(row: tf.Tensor, text: tf.Tensor, score: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """[B, MAX_CANDIDATES]: the positions of each row's distinct texts, best first, and then -1."""
    position = tf.range(tf.size(row))
    distinct, which = tf.unique(tf.strings.as_string(row) + " " + text)
    first = tf.math.unsorted_segment_min(position, which, tf.size(distinct))
    first = tf.gather(first, tf.math.top_k(-tf.gather(row, first), tf.size(first)).indices)  # a stable sort
    row = tf.gather(row, first)
    cell = tf.stack([row, tf.range(tf.size(row)) - tf.searchsorted(row, row)], 1)
    shape = [rows, MAX_CANDIDATES]
    scores = tf.tensor_scatter_nd_update(tf.fill(shape, NEVER), cell, tf.gather(score, first))
    order = tf.math.top_k(scores, MAX_CANDIDATES).indices
    return tf.gather(tf.scatter_nd(cell, first + 1, shape), order, batch_dims=1) - 1
