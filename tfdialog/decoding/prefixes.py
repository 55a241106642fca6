"""The likelihood of replies with no context, in which each beginning that they share is computed once."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfdialog.models.hred import HRED
from tfdialog.text.tokenizer import END, PAD


class _Tree(NamedTuple):
    """E edges, each a word after a distinct beginning, and the P steps that replies take along them."""

    features: tf.Tensor
    """[E, dim]: the decoder's, before the word."""
    word: tf.Tensor
    """[E]"""
    reply: tf.Tensor
    """[P]"""
    edge: tf.Tensor
    """[P]"""


def generic_log_prob(model: HRED, ids: tf.Tensor) -> tf.Tensor:
    """`log p(reply)` [L] of padded ids [L, steps]."""
    count, size = tf.shape(ids)[0], model.tokenizer.size
    columns = tf.transpose(tf.pad(ids, [[0, 0], [0, 1]], constant_values=PAD))
    fixed, first_states = model.decoder.start(model.decoder.no_condition[None])

    def advance(
        t: tf.Tensor,
        reply: tf.Tensor,  # [R]: those that have a word at `t`
        node: tf.Tensor,  # [R]: which of the N distinct beginnings each has
        last: tf.Tensor,  # [N]
        states: list[tf.Tensor],
        tree: _Tree,
    ) -> tuple[Any, ...]:
        features, states = model.decoder.step(model.words.embed(last), fixed, states)
        pairs, edge = tf.unique(
            tf.cast(node, tf.int64) * size + tf.cast(tf.gather(columns[t], reply), tf.int64)
        )
        parent, word = pairs // size, tf.cast(pairs % size, tf.int32)
        grown = _Tree(tf.gather(features, parent), word, reply, edge + tf.size(tree.word))
        tree = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), tree, grown)

        on = tf.where(tf.gather(columns[t + 1], reply) != PAD)
        kept, node = tf.unique(tf.gather_nd(edge, on))
        states = [tf.gather(state, tf.gather(parent, kept)) for state in states]
        return t + 1, tf.gather_nd(reply, on), node, tf.gather(word, kept), states, tree

    none = tf.zeros([0], tf.int32)
    bare = _Tree(tf.zeros([0, model.settings.embedding_dim]), none, none, none)
    start = (tf.range(count), tf.zeros([count], tf.int32), tf.constant([END]), first_states, bare)
    shapes = tf.nest.map_structure(lambda part: tf.TensorShape([None, *part.shape[1:]]), start)
    tree = tf.while_loop(
        lambda t, reply, *_: tf.size(reply) > 0,
        advance,
        (0, *start),
        (tf.TensorShape([]), *shapes),
        parallel_iterations=1,
    )[-1]
    log_prob = tf.gather(model.words.log_prob(tree.features, tree.word), tree.edge)
    return tf.math.unsorted_segment_sum(log_prob, tree.reply, count)
