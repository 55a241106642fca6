"""The one decode loop. Greedy search, beam search and sampling differ only in a search's settings."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfdialog.layers.word_table import NEVER, Floor
from tfdialog.text.tokenizer import END, PAD

Step = Callable[[tf.Tensor, tf.Tensor, Any, tf.Tensor, Floor], tuple[tf.Tensor, tf.Tensor, Any]]
"""From L hypotheses' searches, last words and states, a count k and a floor: the log-probabilities and ids of
each one's k likeliest next words [L, k], and the new states. It may leave out words below the floor."""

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
    """[S, steps]: one draw for each word. Its width is the most steps that any search takes."""


class Hypotheses(NamedTuple):
    search: tf.Tensor
    """[L]"""
    ids: tf.Tensor
    """[L, steps], padded. A finished one ends in `END`, unless it was cut at `max_length`."""
    log_prob: tf.Tensor
    """[L], summed."""


def search(step: Step, states: Any, searches: Searches) -> Hypotheses:
    """Up to `width` finished hypotheses for each search, from its first `states` [S, ...].

    Only live hypotheses are computed: a finished one leaves the batch, and narrows its search's beam.
    """
    count, steps = tf.size(searches.width), tf.shape(searches.uniforms)[1]
    widest = tf.maximum(tf.reduce_max(searches.width), 1)
    samples = searches.temperature > 0
    choices = tf.maximum(tf.reduce_max(tf.where(samples, searches.top_k, 1)), widest)
    any_samples, places = tf.reduce_any(samples), tf.range(steps)

    def advance(
        t: tf.Tensor,
        live: Hypotheses,
        slot: tf.Tensor,  # [L]: a hypothesis's place in its beam
        last: tf.Tensor,
        echo: tf.Tensor,  # [L, steps]: how many words before each place equal the words before `t`
        states: Any,
        room: tf.Tensor,  # [S]
        done: Hypotheses,
    ) -> tuple[Any, ...]:
        # Each hypothesis's best allowed words.
        order = tf.gather(searches.no_repeat, live.search)[:, None]
        repeats = tf.where((order > 0) & (echo >= order - 1), live.ids, PAD)
        early = tf.where(t < tf.gather(searches.min_length, live.search), END, PAD)
        banned = tf.concat([repeats, early[:, None]], 1)
        spare = tf.reduce_max(tf.reduce_sum(tf.sign(banned), 1))
        cell = tf.stack([live.search, slot], 1)

        def allowed(log_prob: tf.Tensor, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            log_prob = tf.where(tf.reduce_any(ids[:, :, None] == banned[:, None], 2), NEVER, log_prob)
            return tf.math.top_k(log_prob, choices)

        def best_of_search(total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            table = tf.tensor_scatter_nd_update(tf.fill([count, widest, widest], NEVER), cell, total)
            return tf.math.top_k(tf.reshape(table, [count, widest * widest]), widest)

        def floor(log_prob: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
            """These words already fill the beam down to some total, which any other would have to beat."""
            total, _ = best_of_search(live.log_prob[:, None] + allowed(log_prob, ids)[0][:, :widest])
            worst = tf.gather_nd(total, tf.stack([live.search, tf.gather(room, live.search) - 1], 1))
            return tf.where(tf.gather(samples, live.search), NEVER, worst - live.log_prob - _ROUNDING)

        log_prob, ids, states = step(live.search, last, states, choices + spare, floor)
        log_prob, best = allowed(log_prob, ids)
        drawn = tf.cond(any_samples, lambda: _draw(log_prob, searches, live.search, t), lambda: 0 * last)
        column = tf.minimum(drawn[:, None] + tf.range(widest), choices - 1)
        log_prob = tf.gather(log_prob, column, batch_dims=1)
        ids = tf.gather(ids, tf.gather(best, column, batch_dims=1), batch_dims=1)
        own = tf.range(widest) < tf.gather(searches.width, live.search)[:, None]
        total = tf.where(own, live.log_prob[:, None] + log_prob, NEVER)

        # Each search's best continuations.
        total, choice = best_of_search(total)
        kept = tf.cast(tf.where((tf.range(widest) < room[:, None]) & (total > NEVER / 2)), tf.int32)
        owner, slot = tf.unstack(kept, 2, axis=1)
        choice = tf.gather_nd(choice, kept)
        parents = tf.scatter_nd(cell, tf.range(tf.size(last)), [count, widest])
        parent = tf.gather_nd(parents, tf.stack([owner, choice // widest], 1))
        word = tf.gather_nd(ids, tf.stack([parent, choice % widest], 1))
        before = tf.gather(live.ids, parent)
        grown = Hypotheses(owner, tf.where(places == t, word[:, None], before), tf.gather_nd(total, kept))
        echo = tf.where(before == word[:, None], tf.gather(echo, parent) + 1, 0)
        echo = tf.pad(echo, [[0, 0], [1, 0]])[:, :-1]

        ended = (word == END) | (t + 1 >= tf.gather(searches.max_length, owner))
        over, on = tf.where(ended)[:, 0], tf.where(~ended)[:, 0]
        done = tf.nest.map_structure(lambda old, new: tf.concat([old, tf.gather(new, over)], 0), done, grown)
        room -= tf.math.unsorted_segment_sum(tf.cast(ended, tf.int32), owner, count)
        return t + 1, *_rows((grown, slot, word, echo), on), _rows(states, tf.gather(parent, on)), room, done

    blank, zero = tf.zeros([count, steps], tf.int32), tf.zeros([count], tf.int32)
    first = Hypotheses(tf.range(count), blank, tf.zeros([count]))
    start = (tf.constant(0), first, zero, zero + END, blank, states, searches.width, _rows(first, zero[:0]))
    shapes = tf.nest.map_structure(lambda part: tf.TensorShape([None] * part.shape.rank), start)
    shapes = (
        *shapes[:5],
        tf.nest.map_structure(lambda s: tf.TensorShape([None, *s.shape[1:]]), states),
        *shapes[6:],
    )
    return tf.while_loop(
        lambda t, live, *_: tf.size(live.search) > 0, advance, start, shapes, parallel_iterations=1
    )[-1]


def _draw(log_prob: tf.Tensor, searches: Searches, owner: tf.Tensor, t: tf.Tensor) -> tf.Tensor:
    """A column [L] of the sorted `log_prob` [L, k] by top-k and nucleus sampling; 0 at temperature 0."""
    temperature, top_k, top_p, uniform = (
        tf.gather(values, owner)[:, None]
        for values in (searches.temperature, searches.top_k, searches.top_p, searches.uniforms[:, t])
    )
    rank = tf.range(tf.shape(log_prob)[1])
    weight = tf.exp((log_prob - log_prob[:, :1]) / tf.maximum(temperature, 1e-6))
    weight = tf.where(rank < tf.where(temperature > 0, top_k, 1), weight, 0.0)
    so_far = tf.cumsum(weight, 1)
    nucleus = (rank == 0) | (so_far - weight < top_p * so_far[:, -1:])
    mass = tf.reduce_max(tf.where(nucleus, so_far, 0.0), 1, keepdims=True)
    return tf.reduce_sum(tf.cast(so_far < uniform * mass, tf.int32), 1)


def _rows(nest: Any, indices: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda part: tf.gather(part, indices), nest)
