"""`log p(reply)`: the likelihood of a reply with no context and no attributes.

With no context, replies that begin alike pass through the same decoder states. So they are laid out as a
prefix tree, and each distinct prefix is computed once. For the beams of a batch that saves most of the work.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import tensorflow as tf

from tfdialog.nn.packing import Packing, concatenated, pack, scan
from tfdialog.text.tokenizer import END

if TYPE_CHECKING:
    from tfdialog.chat.network import HREDNetwork

_HASHES = 2**52  # small enough that the sum over a reply fits in an int64


class _PrefixTree(NamedTuple):
    """The D distinct prefixes that stand before the P words of packed replies, shortest first."""

    prefix: tf.Tensor
    """[P]: the one before each word."""
    last_word: tf.Tensor
    """[D]. `END` stands for the empty prefix."""
    parent: tf.Tensor
    """[D]: its position, less its last word, among the prefixes of that length."""
    sizes: tf.Tensor
    """[steps]: how many there are of each length."""


def prior_log_prob(model: HREDNetwork, replies: tf.RaggedTensor) -> tf.Tensor:
    """`log p(reply)` [M] of ids [M, words]. The model has learned it through `condition_dropout`."""
    packing = pack(replies.row_lengths())
    words = packing.take(replies)
    tree = _prefix_tree(words, packing)
    decoder_step, first_states = model.decoder.start(model.decoder.no_condition[None])
    inputs, width = model.words.embed(tree.last_word), model.settings.embedding_dim

    def step(time: tf.Tensor, rows: slice, states: list[tf.Tensor]) -> Any:
        features, states = decoder_step(tf.constant([0]), inputs[rows], states)
        return states, [features]

    _, (features,) = scan(step, tree.sizes, first_states, [width], parents=tree.parent)

    # A word after a prefix is also scored once, however many replies have it there.
    size = model.tokenizer.size
    pairs, pair = tf.unique(tf.cast(tree.prefix, tf.int64) * size + tf.cast(words, tf.int64))
    features = tf.gather(concatenated(features, width), pairs // size)
    return packing.sum(tf.gather(model.words.log_prob(features, tf.cast(pairs % size, tf.int32)), pair))


def _prefix_tree(words: tf.Tensor, packing: Packing) -> _PrefixTree:
    """A prefix is known by the sum of the hashes of its words with their positions."""
    cells, shape = (
        tf.stack([packing.row, packing.step], 1),
        [tf.size(packing.lengths), tf.size(packing.sizes)],
    )
    names = tf.strings.as_string(words) + "@" + tf.strings.as_string(packing.step)
    hashes = tf.scatter_nd(cells, tf.strings.to_hash_bucket_fast(names, _HASHES), shape)
    distinct, prefix = tf.unique(tf.gather_nd(tf.cumsum(hashes, 1, exclusive=True), cells))

    # Each prefix is described by the first word that it stands before, and by that word's predecessor.
    first = tf.math.unsorted_segment_min(tf.range(tf.size(words)), prefix, tf.size(distinct))
    length = tf.gather(packing.step, first)
    shorter = tf.maximum(length - 1, 0)
    previous = tf.maximum(first - tf.gather(packing.sizes, shorter), 0)
    sizes = tf.math.unsorted_segment_sum(tf.ones_like(length), length, tf.size(packing.sizes))
    parent = tf.gather(prefix, previous) - tf.gather(tf.cumsum(sizes, exclusive=True), shorter)
    return _PrefixTree(prefix, tf.where(length > 0, tf.gather(words, previous), END), parent, sizes)
