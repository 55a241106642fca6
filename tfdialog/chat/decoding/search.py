"""Decoding. Greedy search, beam search and sampling differ only in a search's settings.

S independent searches run together. Each has W slots for hypotheses, N = S * W in all, so the search's own
tensors keep their shapes from step to step. Only the model skips rows: it computes the L slots that are still
running. Integers are int64, since TensorFlow keeps int32 tensors in host memory beside a GPU.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import tensorflow as tf

from tfdialog.chat.word_table import NEVER, Threshold
from tfdialog.nn.recurrence import apart, bundled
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


class _Said(NamedTuple):
    """The words of N hypotheses so far."""

    history: tf.Tensor
    """[N, steps], newest first."""
    matches: tf.Tensor
    """[N, steps]: at position d, how many of the newest words in a row equal the words d + 1 before them."""

    def then(self, word: tf.Tensor) -> "_Said":
        """With one more word [N, 1]."""
        matches = tf.where(self.history == word, self.matches + 1, _int64(0))
        return _Said(tf.concat([word, self.history[:, :-1]], 1), matches)

    def hypotheses(self, steps: tf.Tensor, search: tf.Tensor, log_prob: tf.Tensor) -> Hypotheses:
        """Those that are possible, after so many steps."""
        ids = tf.cast(self.history[:, : tf.cast(steps, tf.int32)][:, ::-1], tf.int32)
        filled = tf.where(log_prob > NEVER / 2)[:, 0]
        return _gather(Hypotheses(tf.cast(search, tf.int32), ids, log_prob), filled)


class _Limits(NamedTuple):
    """What N hypotheses must keep to."""

    min_length: tf.Tensor
    max_length: tf.Tensor
    repeat_length: tf.Tensor

    @classmethod
    def of(cls, own: Searches) -> Self:
        repeat_length = tf.where(own.no_repeat > 0, own.no_repeat - 1, tf.shape(own.uniforms)[1])
        return cls(_int64(own.min_length)[:, None], _int64(own.max_length), _int64(repeat_length)[:, None])

    def banned_words(self, said: _Said, time: tf.Tensor) -> tf.Tensor:
        """[N, steps + 1], padded: the words that would repeat an n-gram, and `END` before `min_length`."""
        repeats = tf.where(said.matches >= self.repeat_length, said.history, _int64(PAD))
        return tf.concat([repeats, tf.where(time < self.min_length, _int64(END), _int64(PAD))], 1)


class _Slots(NamedTuple):
    """What the loop carries for each of the N slots."""

    running: tf.Tensor
    log_prob: tf.Tensor
    """Summed so far, or `NEVER` in an empty slot."""
    word: tf.Tensor
    state_row: tf.Tensor
    """Which row of the model's states led to `word`."""
    said: _Said


def search(step: Step, states: Any, searches: Searches) -> Hypotheses:
    """Up to `width` hypotheses for each search, from the model's first `states` [S, ...].

    A hypothesis that finishes keeps its slot, and so narrows the beam of its search.
    """
    return tf.cond(
        searches.choices > 1,
        apart(lambda: _beam_search(step, states, searches)),
        lambda: _greedy(step, states, searches),
    )


def _greedy(step: Step, states: Any, searches: Searches) -> Hypotheses:
    """What `_beam_search` finds when no search has a choice, without the ops that rank hypotheses."""
    count = tf.size(searches.width)
    fixed = bundled((_Limits.of(searches), _int64(tf.stack([count, 1]))))

    def advance(
        time: tf.Tensor, live: tf.Tensor, word: tf.Tensor, total: tf.Tensor, said: _Said, states: Any
    ) -> Any:
        limits, shape = fixed()
        banned = tf.gather_nd(limits.banned_words(said, time), live)
        log_prob, ids, states = step(tf.squeeze(live, 1), word, states, banned, lambda best: best)
        total = tf.tensor_scatter_nd_add(total, live, log_prob)
        said = said.then(tf.scatter_nd(live, ids, shape))
        time, word = time + 1, tf.reshape(ids, [-1])
        going = tf.where((word != END) & (time < tf.gather_nd(limits.max_length, live)))
        live, word, states = tf.nest.map_structure(
            lambda part: tf.gather_nd(part, going), (live, word, states)
        )
        return time, live, word, total, said, states

    every, blank = _int64(tf.range(count)), tf.zeros(tf.shape(searches.uniforms), tf.int64)
    start = (_int64(0), every[:, None], 0 * every + END, tf.zeros([count, 1]), _Said(blank, blank), states)
    steps, _, _, total, said, _ = _loop(lambda _, live, *__: tf.size(live) > 0, advance, start)
    return said.hypotheses(steps, every, total[:, 0])


def _beam_search(step: Step, states: Any, searches: Searches) -> Hypotheses:
    first = _Beams(searches)
    fixed = bundled(vars(first))

    def advance(time: tf.Tensor, slots: _Slots, states: Any) -> tuple[Any, ...]:
        beams, live = first.holding(fixed()), tf.reshape(tf.where(slots.running), [-1])
        live_row = tf.maximum(tf.cumsum(tf.cast(slots.running, tf.int64)) - 1, 0)  # of each running slot
        owner, word, state_row, banned = _gather(
            (beams.search, slots.word, slots.state_row, beams.limits.banned_words(slots.said, time)), live
        )

        def threshold(log_prob: tf.Tensor) -> tf.Tensor:
            lowest = tf.gather(beams.lowest_kept(slots, tf.gather(log_prob, live_row)), owner)
            return tf.maximum((lowest - tf.gather(slots.log_prob, live))[:, None], log_prob[:, -1:])

        log_prob, ids, states = step(owner, word, _gather(states, state_row), banned, threshold)
        log_prob, ids = _gather((log_prob, ids), live_row)
        log_prob = tf.cond(
            beams.any_sampled, lambda: first.holding(fixed()).sample(log_prob, time), lambda: log_prob
        )
        return time + 1, beams.extend(slots, log_prob, ids, live_row, time + 1), states

    start = (_int64(0), first.first_slots(), states)
    steps, slots, _ = _loop(lambda _, slots, __: tf.reduce_any(slots.running), advance, start)
    return slots.said.hypotheses(steps, first.search, slots.log_prob)


class _Beams:
    """The steps of the search. The tensors that stay the same from step to step are computed once."""

    def __init__(self, searches: Searches) -> None:
        count = tf.size(searches.width)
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
        self.search = _int64(tf.range(count * self.width) // self.width)
        own = _gather(searches, self.search)
        self.limits = _Limits.of(own)
        self.sampled, self.top_p = own.temperature[:, None] > 0, own.top_p[:, None]
        self.temperature = tf.maximum(own.temperature[:, None], 1e-6)
        self.in_top_k = tf.cast(tf.range(choices) < own.top_k[:, None], tf.float32)
        self.uniforms = tf.transpose(own.uniforms)[:, :, None]

        # By choice. A finished hypothesis has one candidate, itself.
        self.is_first_choice = tf.range(choices) == 0
        self.rank_if_finished = tf.where(self.is_first_choice, _FINISHED, NEVER)

    def holding(self, tensors: dict[str, Any]) -> Self:
        """A copy that reads these tensors in place of its own."""
        beams = copy.copy(self)
        vars(beams).update(tensors)
        return beams

    def first_slots(self) -> _Slots:
        """One empty hypothesis in each search."""
        running = tf.range(tf.size(self.search)) % self.width == 0
        blank = tf.zeros([tf.size(running), tf.shape(self.uniforms)[0]], tf.int64)
        log_prob = tf.where(running, 0.0, NEVER)
        return _Slots(running, log_prob, 0 * self.search + END, self.search, _Said(blank, blank))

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
        so_far, state_row, said = _gather((slots.log_prob, live_row, slots.said), candidate // self.choices)
        finished = rank > _FINISHED / 2
        extended = ~finished & (rank > NEVER / 2)
        word = tf.where(extended, tf.gather(tf.reshape(ids, [-1]), candidate), _int64(PAD))
        running = extended & (word != END) & (length < self.limits.max_length)
        return _Slots(running, tf.where(finished, so_far, rank), word, state_row, said.then(word[:, None]))


def _loop(goes_on: Callable[..., tf.Tensor], advance: Callable[..., Any], start: tuple[Any, ...]) -> Any:
    """A loop whose tensors may change their number of rows."""
    shapes = tf.nest.map_structure(
        lambda part: tf.TensorShape([None, *part.shape[1:]][: part.shape.rank]), start
    )
    return tf.while_loop(goes_on, advance, start, shapes, parallel_iterations=1)


def _gather(nest: Any, rows: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda part: tf.gather(part, rows), nest)


def _int64(values: tf.Tensor | int) -> tf.Tensor:
    return tf.constant(values, tf.int64) if isinstance(values, int) else tf.cast(values, tf.int64)
