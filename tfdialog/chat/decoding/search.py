"""The one decode loop. Greedy search, beam search and sampling differ only in a search's settings.

S independent searches run together. Each has W slots for hypotheses, N = S * W in all, so the search's own
tensors keep their shapes from step to step. Only the model skips rows: it computes the L slots that are still
running. Integers are int64, since TensorFlow keeps int32 tensors in host memory beside a GPU.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfdialog.chat.word_table import NEVER, Threshold
from tfdialog.text.tokenizer import END, PAD

Step = Callable[[tf.Tensor, tf.Tensor, Any, tf.Tensor, Threshold], tuple[tf.Tensor, tf.Tensor, Any]]
"""`(search [L], last word [L], states, banned ids [L, B], threshold) -> (log_prob, ids, states)`: the model.

It gives each hypothesis's `Searches.choices` likeliest next words that are not banned, best first. It may
leave out words below the threshold."""

_FINISHED = 1.0
"""The rank of a finished hypothesis. It is above any log-probability, so the hypothesis keeps its slot."""
_ROUNDING = 1e-3


class Searches(NamedTuple):
    """The settings [S] of independent searches. One that samples has width 1."""

    width: tf.Tensor
    temperature: tf.Tensor
    top_k: tf.Tensor
    top_p: tf.Tensor
    min_length: tf.Tensor
    max_length: tf.Tensor
    no_repeat: tf.Tensor
    uniforms: tf.Tensor
    """[S, steps]: one random number for each word. Its width is the most steps that any search takes."""

    @property
    def choices(self) -> tf.Tensor:
        """How many next words a hypothesis must offer, for the widest beam and the largest `top_k`."""
        return tf.maximum(tf.reduce_max(tf.where(self.temperature > 0, self.top_k, self.width)), 1)


class Hypotheses(NamedTuple):
    """H finished hypotheses."""

    search: tf.Tensor
    """[H]"""
    ids: tf.Tensor
    """[H, steps], padded. Each ends in `END`, unless it was cut at `max_length`."""
    log_prob: tf.Tensor
    """[H], summed."""


class _Slots(NamedTuple):
    """What the loop carries for each of the N slots."""

    running: tf.Tensor
    log_prob: tf.Tensor
    """Summed so far, or `NEVER` in an empty slot."""
    word: tf.Tensor
    state_row: tf.Tensor
    """Which row of the model's states led to `word`."""
    history: tf.Tensor
    """[N, steps]: the words so far, newest first."""
    matches: tf.Tensor
    """[N, steps]: at position d, how many of the newest words in a row equal the words d + 1 before them."""


def search(step: Step, states: Any, searches: Searches) -> Hypotheses:
    """Up to `width` hypotheses for each search, from the model's first `states` [S, ...].

    A hypothesis that finishes keeps its slot, and so narrows the beam of its search.
    """
    beams = _Beams(searches)

    def advance(time: tf.Tensor, slots: _Slots, states: Any) -> tuple[Any, ...]:
        live = tf.reshape(tf.where(slots.running), [-1])
        live_row = tf.maximum(tf.cumsum(tf.cast(slots.running, tf.int64)) - 1, 0)  # of each running slot
        owner, word, state_row, banned = _gather(
            (beams.search, slots.word, slots.state_row, beams.banned_words(slots, time)), live
        )

        def threshold(log_prob: tf.Tensor) -> tf.Tensor:
            lowest = tf.gather(beams.lowest_kept(slots, tf.gather(log_prob, live_row)), owner)
            return lowest - tf.gather(slots.log_prob, live)

        log_prob, ids, states = step(owner, word, _gather(states, state_row), banned, threshold)
        log_prob, ids = _gather((log_prob, ids), live_row)
        log_prob = tf.cond(beams.any_sampled, lambda: beams.sample(log_prob, time), lambda: log_prob)
        return time + 1, beams.extend(slots, log_prob, ids, live_row, time + 1), states

    start = (tf.constant(0, tf.int64), beams.first_slots(), states)
    shapes = tf.nest.map_structure(lambda part: tf.TensorShape([None] * part.shape.rank), start[:2])
    state_shapes = tf.nest.map_structure(lambda state: tf.TensorShape([None, *state.shape[1:]]), states)
    steps, slots, _ = tf.while_loop(
        lambda _, slots, __: tf.reduce_any(slots.running),
        advance,
        start,
        (*shapes, state_shapes),
        parallel_iterations=1,
    )
    ids = tf.cast(slots.history[:, : tf.cast(steps, tf.int32)][:, ::-1], tf.int32)
    filled = tf.where(slots.log_prob > NEVER / 2)[:, 0]
    return _gather(Hypotheses(tf.cast(beams.search, tf.int32), ids, slots.log_prob), filled)


class _Beams:
    """The steps of the search. The tensors that stay the same from step to step are computed once."""

    def __init__(self, searches: Searches) -> None:
        count, self.steps = tf.size(searches.width), tf.shape(searches.uniforms)[1]
        self.width, choices = tf.maximum(tf.reduce_max(searches.width), 1), searches.choices
        sampled = searches.temperature > 0
        self.any_sampled, self.choices = tf.reduce_any(sampled), _int64(choices)

        # By search.
        self.by_search = tf.stack([count, self.width * choices])
        self.first_candidate = _int64(tf.range(count) * self.width * choices)[:, None]
        self.beyond_width = tf.where(tf.range(self.width) < searches.width[:, None], 0.0, NEVER)
        self.last_slot = _int64(searches.width - 1)
        self.margin = tf.where(sampled, -NEVER, _ROUNDING)  # a sample may take any of its choices

        # By slot.
        self.slot = _int64(tf.range(count * self.width))
        self.search = self.slot // _int64(self.width)
        own = _gather(searches, self.search)
        self.min_length, self.max_length = _int64(own.min_length)[:, None], _int64(own.max_length)
        self.repeat_length = _int64(tf.where(own.no_repeat > 0, own.no_repeat - 1, self.steps))[:, None]
        self.sampled, self.top_p = own.temperature[:, None] > 0, own.top_p[:, None]
        self.temperature = tf.maximum(own.temperature[:, None], 1e-6)
        self.in_top_k = tf.cast(tf.range(choices) < own.top_k[:, None], tf.float32)
        self.uniforms = tf.transpose(own.uniforms)[:, :, None]

        # By choice. A finished hypothesis has one candidate, itself.
        self.is_first_choice = tf.range(choices) == 0
        self.rank_if_finished = tf.where(self.is_first_choice, _FINISHED, NEVER)

    def first_slots(self) -> _Slots:
        """One empty hypothesis in each search."""
        running = self.slot % _int64(self.width) == 0
        blank = tf.zeros([tf.size(running), self.steps], tf.int64)
        return _Slots(running, tf.where(running, 0.0, NEVER), 0 * self.slot + END, self.search, blank, blank)

    def banned_words(self, slots: _Slots, time: tf.Tensor) -> tf.Tensor:
        """[N, steps + 1], padded: the words that would repeat an n-gram, and `END` before `min_length`."""
        repeats = tf.where(slots.matches >= self.repeat_length, slots.history, _int64(PAD))
        return tf.concat([repeats, tf.where(time < self.min_length, _int64(END), _int64(PAD))], 1)

    def sample(self, log_prob: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
        """Draws one of a sampling slot's choices [N, k] by top-k and nucleus sampling, and bans the rest."""
        weight = self.in_top_k * tf.exp((log_prob - log_prob[:, :1]) / self.temperature)
        up_to = tf.cumsum(weight, 1)
        nucleus = self.is_first_choice | (up_to - weight < self.top_p * up_to[:, -1:])
        mass = tf.reduce_max(tf.where(nucleus, up_to, 0.0), 1, keepdims=True)
        reached = tf.cast(up_to >= tf.gather(self.uniforms, time) * mass, tf.float32)
        return tf.where(self.sampled & (tf.cumsum(reached, 1) != 1), NEVER, log_prob)

    def best_candidates(self, slots: _Slots, log_prob: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The ranks and positions [S, W] of the best among each search's W * k candidates."""
        so_far = slots.log_prob[:, None]
        idle = tf.where(so_far > NEVER / 2, self.rank_if_finished, NEVER)
        rank = tf.where(slots.running[:, None], so_far + log_prob, idle)
        return tf.math.top_k(tf.reshape(rank, self.by_search), self.width)

    def lowest_kept(self, slots: _Slots, log_prob: tf.Tensor) -> tf.Tensor:
        """The score [S] of a beam's last slot, once these choices [N, k] fill it. No worse word gets in."""
        return tf.gather(self.best_candidates(slots, log_prob)[0], self.last_slot, batch_dims=1) - self.margin

    def extend(
        self, slots: _Slots, log_prob: tf.Tensor, ids: tf.Tensor, live_row: tf.Tensor, length: tf.Tensor
    ) -> _Slots:
        """Fills each search's slots with its best candidates, from the choices [N, k] of all slots."""
        rank, position = self.best_candidates(slots, log_prob)
        rank = tf.reshape(rank + self.beyond_width, [-1])
        candidate = tf.reshape(_int64(position) + self.first_candidate, [-1])
        so_far, state_row, history, matches = _gather(
            (slots.log_prob, live_row, slots.history, slots.matches), candidate // self.choices
        )
        finished = rank > _FINISHED / 2
        extended = ~finished & (rank > NEVER / 2)
        word = tf.where(extended, tf.gather(tf.reshape(ids, [-1]), candidate), _int64(PAD))
        column = word[:, None]
        return _Slots(
            running=extended & (word != END) & (length < self.max_length),
            log_prob=tf.where(finished, so_far, rank),
            word=word,
            state_row=state_row,
            history=tf.concat([column, history[:, :-1]], 1),
            matches=tf.where(history == column, matches + 1, _int64(0)),
        )


def _gather(nest: Any, rows: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda part: tf.gather(part, rows), nest)


def _int64(values: tf.Tensor | int) -> tf.Tensor:
    return tf.constant(values, tf.int64) if isinstance(values, int) else tf.cast(values, tf.int64)
