"""The `generate` signature: from B contexts, through H hypotheses, to ranked replies."""

import dataclasses
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfdialog.chat.attributes import AttributeSpace, values_log_prob
from tfdialog.chat.decoder import LanguageModel
from tfdialog.chat.decoding.requests import Options, read_request, row_keys, uniforms
from tfdialog.chat.decoding.search import Hypotheses, Searches, search
from tfdialog.chat.encoder import DialogReader, Encoded
from tfdialog.chat.settings import MAX_CANDIDATES, DecodingOptions, ReplySettings
from tfdialog.chat.word_table import NEVER, Threshold
from tfdialog.data.details import is_private
from tfdialog.data.placeholders import PHONE, PLACEHOLDER_WORD, Placeholders
from tfdialog.errors import InputError
from tfdialog.nn.recurrence import apart
from tfdialog.pairs import join_pairs
from tfdialog.text.outputs import answer_rows
from tfdialog.text.tokenizer import END, PAD, RESERVED, UNKNOWN
from tfdialog.text.words import word_lists

FIXED_SEED = "seed=0"
"""The options under which a model answers as its `serving_default` signature does."""

_OPTIONS = (*DecodingOptions.__struct_fields__, "seed")
_FULL_STOPS = set(".!?…。！？؟।")
_MOST_NATS_FROM_CONTEXT = 2.0
_LAST_RESORT_PENALTY = 10.0


@dataclasses.dataclass(eq=False)
class ReplyGenerator:
    """Picks each context's attributes, and searches for its replies. `HRED.generator` makes one."""

    reader: DialogReader
    policy: Callable[[Encoded], list[tf.Tensor]]
    space: AttributeSpace
    language: LanguageModel
    settings: ReplySettings
    placeholders: Placeholders | None

    def __post_init__(self) -> None:
        check_block_list(self.settings.block)
        tokenizer = self.reader.tokenizer
        blocked = tokenizer.ids(tokenizer.split(self.settings.block).tokens).values.numpy()
        banned = np.array([False] * RESERVED + list(map(self._is_banned, tokenizer.vocabulary)))
        banned[[PAD, UNKNOWN, *blocked]] = True
        self._penalties = np.where(banned, NEVER, 0).astype(np.float32)
        strings = [tf.TensorSpec([None], tf.string)] * 3
        self._graph = tf.function(self.answer, input_signature=strings, autograph=False)

    def replies(
        self,
        contexts: Sequence[str],
        attributes: Sequence[str] | None = None,
        options: str = FIXED_SEED,
        eager: bool = False,
    ) -> tuple[list[str], list[str], np.ndarray]:
        """Each context's reply, its attributes, and its mean log-probability a word.

        Tracing the graph takes seconds, so a caller with only a few batches in all does better to be `eager`.
        """
        forced, given = attributes or [""] * len(contexts), [options] * len(contexts)
        columns = {"context": contexts, "attributes": forced, "options": given}
        rows = answer_rows(self.answer if eager else self._graph, columns)
        log_prob = np.array([row["log_prob"] for row in rows], np.float32)
        return [row["reply"] for row in rows], [join_pairs(row["attributes"]) for row in rows], log_prob

    def answer(self, context: tf.Tensor, attributes: tf.Tensor, options: tf.Tensor) -> dict[str, tf.Tensor]:
        """The outputs of the `generate` signature, for strings [B]."""
        forced, given, error = read_request(attributes, options, self.space, self.settings, _OPTIONS)
        temperature = given["temperature"]
        keys = row_keys(context, given["seed"], temperature > 0)

        def noisy(scores: tf.Tensor, purpose: str) -> tf.Tensor:
            """The Gumbel-max trick: the best of these is a draw from `softmax(scores / temperature)`."""
            noise = tf.cond(
                tf.reduce_any(temperature > 0),
                lambda: -tf.math.log(-tf.math.log(uniforms(keys + purpose, scores.shape[1]))),
                lambda: tf.zeros_like(scores),
            )
            return scores + temperature[:, None] * noise

        encoded = self.reader.encode_contexts(context)
        values = self.space.pick(self.policy(encoded), forced, noisy)
        condition = self._emphasized(encoded.context, values, forced, given["emphasis"])
        found = self._search(condition, given, keys, error == "")
        cut = _is_cut(found.ids)
        if self.settings.whole_sentences:
            found = self._ended(found, condition, given["min_length"])

        length = tf.math.count_nonzero(found.ids, 1, dtype=tf.float32)
        score = self._score(found, length, encoded, forced, given)
        text = self._written(found.ids)
        ranked = _best_first(found.search, text, score, tf.size(context))

        def in_order(values: tf.Tensor, missing: Any) -> tf.Tensor:
            return tf.gather(tf.concat([[missing], values], 0), ranked + 1)

        candidates = in_order(text, "")
        no_reply = (error == "") & (ranked[:, 0] < 0)
        return {
            "reply": candidates[:, 0],
            "attributes": tf.where(error == "", self.space.spell(values), ""),
            "log_prob": in_order(found.log_prob / length, 0.0)[:, 0],
            "reply_cut": in_order(cut, False)[:, 0],
            "candidates": candidates,
            "candidate_scores": in_order(score, 0.0),
            "error": tf.where(no_reply, "No reply is possible with these options and blocked words.", error),
            "truncated": encoded.truncated,
        }

    def _is_banned(self, word: str) -> bool:
        """Whether no reply may hold a word. With placeholders, that is any fact, and digits of any script."""
        if not word or (is_private(word) and not self.settings.allow_private):
            return True
        if not self.placeholders:
            return False
        has_digit = any(unicodedata.category(character)[0] == "N" for character in word)
        return has_digit or (word[:1] != "_" and self.placeholders.apply(word.lower()) != word.lower())

    def _written(self, ids: tf.Tensor) -> tf.Tensor:
        """The replies as text. Phone numbers are found here, since each of their parts may be allowed."""
        text = self.reader.tokenizer.detokenize(ids)
        if self.placeholders:
            return tf.strings.regex_replace(text, PLACEHOLDER_WORD, r"{\1}")
        return text if self.settings.allow_private else tf.strings.regex_replace(text, PHONE, "{phone}")

    def _emphasized(
        self, context: tf.Tensor, values: tf.Tensor, forced: tf.Tensor, emphasis: tf.Tensor
    ) -> tf.Tensor:
        """The decoder's condition, with `emphasis * (v(forced value) - v(no value))` added.

        A context can outweigh a value that is rare after it. The decoder has learned what no value means from
        `condition_dropout`, so this is classifier-free guidance, applied once to its input.
        """
        condition = self.language.condition(context, values)
        if not (self.space.values and self.language.has_prior):
            return condition
        is_forced = (forced >= 0) & self.space.is_control
        unforced = self.language.condition(context, tf.where(is_forced, -1, values))
        return condition + emphasis[:, None] * (condition - unforced)

    def _search(self, condition: tf.Tensor, given: Options, keys: tf.Tensor, valid: tf.Tensor) -> Hypotheses:
        """Runs one beam search for each valid request, or one search for each of its samples.

        In the result, `search` is the request.
        """
        words, sampled = self.language.words, given["temperature"] > 0
        count = tf.where(valid, tf.where(sampled, given["samples"], 1), 0)
        wanted = tf.where(tf.range(MAX_CANDIDATES) < count[:, None])
        request, number = tf.unstack(tf.cast(wanted, tf.int32), 2, 1)
        each = {name: tf.gather(given[name], request) for name in Searches._fields if name in given}
        steps = tf.maximum(tf.reduce_max(each["max_length"]), 1)
        draws = tf.cond(
            tf.reduce_any(sampled),
            lambda: uniforms(tf.gather(keys, request) + "/sample" + tf.strings.as_string(number), steps),
            lambda: tf.zeros([tf.size(request), steps]),
        )
        searches = Searches(tf.gather(tf.where(sampled, 1, given["beam"]), request), uniforms=draws, **each)
        decoder_step, states = self.language.decoder.start(tf.gather(condition, request))
        top_words = words.top_words(tf.constant(self._penalties), searches.choices)

        def step(owner: tf.Tensor, word: tf.Tensor, states: Any, banned: tf.Tensor, lowest: Threshold) -> Any:
            features, states = decoder_step(owner, words.embed(word), states)
            return *top_words(features, banned, lowest), states

        found = search(step, states, searches)
        return found._replace(search=tf.gather(request, found.search))

    def _ended(self, found: Hypotheses, condition: tf.Tensor, min_length: tf.Tensor) -> Hypotheses:
        """Shortens the hypotheses that were cut to whole sentences, and scores those again."""
        vocabulary = self.reader.tokenizer.vocabulary
        ids = whole_sentences(found.ids, tf.gather(min_length, found.search), vocabulary)
        changed = tf.where(_is_cut(found.ids) & ~_is_cut(ids))

        def scored_again() -> tf.Tensor:
            request, replies = tf.gather_nd(found.search, changed), _ragged(tf.gather_nd(ids, changed))
            log_prob = self.language.log_prob(tf.gather(condition, request), replies)
            return tf.tensor_scatter_nd_update(found.log_prob, changed, log_prob)

        log_prob = tf.cond(tf.size(changed) > 0, apart(scored_again), lambda: found.log_prob)
        return Hypotheses(found.search, ids, log_prob)

    def _score(
        self, found: Hypotheses, length: tf.Tensor, encoded: Encoded, forced: tf.Tensor, given: Options
    ) -> tf.Tensor:
        """The score [H] by which candidates are ranked. A term is computed only if some request weighs it.

            prior = max(log p(reply), log p(reply | context, a) - 2 * length)
            score = (log p(reply | context, a) - mmi * prior) / length
                    + steer * log p(forced a | reply) - 10 * (it is cut, or repeats a turn of the context)

        Subtracting the prior is the maximum mutual information of Li et al. (2016), which ranks against
        replies that fit anywhere. Without its floor, a garbled reply would win by being unlikely anywhere.
        """
        replies, forced = _ragged(found.ids), tf.gather(forced, found.search)
        several = tf.where(given["temperature"] > 0, given["samples"], given["beam"]) > 1
        mmi = tf.gather(tf.where(several, given["mmi"], 0.0), found.search)
        steer = tf.gather(tf.where(several, given["steer"], 0.0), found.search)

        def if_weighted(weight: tf.Tensor, term: Callable[[], tf.Tensor]) -> tf.Tensor:
            return tf.cond(tf.reduce_any(weight > 0), apart(term), lambda: tf.zeros_like(weight))

        log_prob = found.log_prob
        if self.language.has_prior:
            prior = if_weighted(mmi, lambda: self.language.prior_log_prob(replies))
            log_prob -= mmi * tf.maximum(prior, log_prob - _MOST_NATS_FROM_CONTEXT * length)
        score = log_prob / length
        if self.space.values:
            steer = tf.where(tf.reduce_any(forced >= 0, 1), steer, 0.0)
            shown = if_weighted(steer, lambda: values_log_prob(self.reader.tag_logits(replies), forced))
            score += steer * shown
        windows = tf.gather(encoded.windows.to_tensor(-1), found.search)
        last_resort = _is_cut(found.ids) | _repeats_a_turn(found.ids, encoded.ids, windows)
        return score - _LAST_RESORT_PENALTY * tf.cast(last_resort, tf.float32)


def check_block_list(block: Sequence[str]) -> None:
    for entry, words in zip(block, word_lists(block), strict=True):
        if len(words) != 1:
            raise InputError(f"answers.block takes single words, and {entry!r} reads as {len(words)}.")


def whole_sentences(ids: tf.Tensor, min_length: tf.Tensor, vocabulary: Sequence[str]) -> tf.Tensor:
    """Ends each cut hypothesis [H, steps] after its last whole sentence, which gives [H, steps + 1].

    One that has no whole sentence, or would fall below its `min_length` [H], stays as it is.
    """
    ids = tf.pad(ids, [[0, 0], [0, 1]], constant_values=PAD)
    position = tf.range(tf.shape(ids)[1])
    ends_sentence = tf.gather([False] * RESERVED + [set(word) <= _FULL_STOPS for word in vocabulary], ids)
    length = tf.reduce_max(tf.where(ends_sentence, position + 1, 0), 1, keepdims=True)
    shortened = tf.where(position < length, ids, tf.where(position == length, END, PAD))
    return tf.where(_is_cut(ids)[:, None] & (length >= min_length[:, None]), shortened, ids)


def _is_cut(ids: tf.Tensor) -> tf.Tensor:
    """Whether each hypothesis [H, steps] lacks its `END`."""
    return ~tf.reduce_any(ids == END, 1)


def _repeats_a_turn(ids: tf.Tensor, turns: tf.RaggedTensor, windows: tf.Tensor) -> tf.Tensor:
    """Whether each hypothesis [H, steps] equals one of the `turns` in its window [H, turns], padded by -1."""
    padded = turns.to_tensor(PAD, shape=[turns.nrows(), tf.shape(ids, tf.int64)[1]])
    in_window = tf.gather(tf.pad(padded, [[1, 0], [0, 0]]), windows + 1)
    return tf.reduce_any(tf.reduce_all(in_window == ids[:, None], 2), 1)


def _best_first(request: tf.Tensor, text: tf.Tensor, score: tf.Tensor, requests: tf.Tensor) -> tf.Tensor:
    """[B, MAX_CANDIDATES]: the positions of each request's distinct texts, best first, and then -1.

    `request` [H] is sorted. Of hypotheses that are spelled alike, the first counts.
    """
    distinct, which = tf.unique(tf.strings.as_string(request) + " " + text)
    first = tf.math.unsorted_segment_min(tf.range(tf.size(request)), which, tf.size(distinct))
    request = tf.gather(request, first)
    cell = tf.stack([request, tf.range(tf.size(request)) - tf.searchsorted(request, request)], 1)
    shape = [requests, MAX_CANDIDATES]
    scores = tf.tensor_scatter_nd_update(tf.fill(shape, NEVER), cell, tf.gather(score, first))
    order = tf.math.top_k(scores, MAX_CANDIDATES).indices
    return tf.gather(tf.scatter_nd(cell, first + 1, shape), order, batch_dims=1) - 1


def _ragged(ids: tf.Tensor) -> tf.RaggedTensor:
    real = ids != PAD
    lengths = tf.math.count_nonzero(real, 1)
    return tf.RaggedTensor.from_row_lengths(tf.gather_nd(ids, tf.where(real)), lengths, validate=False)
