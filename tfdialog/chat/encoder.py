"""The encoders of an HRED, which turn the words of turns into a vector for each context.

Shapes: N turns, M contexts, P words in all, and K attributes.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import keras
import tensorflow as tf

from tfdialog.chat.attributes import AttributeHeads, encode_windows, likeliest
from tfdialog.chat.settings import HREDSettings
from tfdialog.chat.word_table import WordTable
from tfdialog.nn.encoder.turn_vectors import TurnVectors, VectorProjection, VectorsOf
from tfdialog.nn.recurrence import Packing, Recurrence, pack
from tfdialog.text.tokenizer import END, Tokenizer
from tfdialog.text.turns import Turns, any_in_window, context_turns
from tfdialog.text.words import Words


class DialogEncoder(keras.layers.Layer):
    """A GRU over each turn's words, and another over the turns of each context."""

    def __init__(self, sizes: HREDSettings, pretrained_dim: int) -> None:
        super().__init__()
        self.over_words = Recurrence(sizes.embedding_dim, sizes.units, **sizes.recurrence)
        self.over_turns = Recurrence(sizes.units, sizes.units, **sizes.recurrence)
        self.from_pretrained = VectorProjection(pretrained_dim, sizes.units) if pretrained_dim else None
        self.built = True

    def run(
        self,
        words: tf.Tensor,
        packing: Packing,
        pretrained: tf.Tensor,
        windows: tf.RaggedTensor,
        **mode: bool,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Turn vectors [N, H] and context vectors [M, H], from packed word vectors [P, E].

        Only the contexts read `pretrained` [N, D], so tagging a candidate reply needs no pretrained encoder.
        """
        turns = self.encode_turns(words, packing, **mode)
        both = turns + self.from_pretrained(pretrained) if self.from_pretrained else turns
        return turns, encode_windows(self.over_turns, both, windows, **mode)

    def encode_turns(self, words: tf.Tensor, packing: Packing, **mode: bool) -> tf.Tensor:
        """A turn's vector is its last state plus its mean state, which gives early words a gradient too."""
        return packing.pool(self.over_words.run(words, packing, **mode), with_mean=True)


class Encoded(NamedTuple):
    """What the encoders make of N turns, and of M contexts that consist of them.

    Attributes:
        ids: [N, words], each turn closed by `END`.
        reply_ids: The same as the decoder's targets, in which a turn that was cut has no `END`.
        pretrained: [N, D]: the pretrained encoder's vectors. Without one, D is 0.
        windows: [M, turns]: the positions of each context's turns.
        context: [M, units]: the context vectors.
        tag_logits: For each attribute, [N, values]: which value the model reads in each turn.
        tags: [N, K]: the likeliest of those.
        truncated: [M]: whether any of the context was cut.
    """

    ids: tf.RaggedTensor
    reply_ids: tf.RaggedTensor
    pretrained: tf.Tensor
    windows: tf.RaggedTensor
    context: tf.Tensor
    tag_logits: list[tf.Tensor]
    tags: tf.Tensor
    truncated: tf.Tensor


@dataclasses.dataclass
class DialogReader:
    """Reads text into context vectors and each turn's tags. It is no layer: the model saves its parts."""

    tokenizer: Tokenizer
    words: WordTable
    encoder: DialogEncoder
    tagger: AttributeHeads | None
    turn_vectors: TurnVectors
    dropout: Callable[[tf.Tensor, bool], tf.Tensor]
    context_turns: int

    def encode_contexts(self, context: tf.Tensor) -> Encoded:
        """Encodes strings [M], each of turns joined by newlines."""
        turns, cut = context_turns(context, self.context_turns)
        encoded = self.encode(turns, self.turn_vectors)
        return encoded._replace(truncated=encoded.truncated | cut)

    def encode(
        self, turns: Turns, vectors_of: VectorsOf, training: bool = False, padded: bool = False
    ) -> Encoded:
        split = self.tokenizer.split(turns.text)
        ids, reply_ids = self.ids(split)
        words, packing = self.embed(ids, training)
        pretrained = vectors_of(turns.text)
        if self.turn_vectors.width:
            pretrained = self.dropout(pretrained, training)
        vectors, context = self.encoder.run(
            words, packing, pretrained, turns.windows, training=training, padded=padded
        )
        logits = self.tagger(vectors) if self.tagger else []
        tags = likeliest(logits) if logits else tf.zeros([tf.size(turns.text), 0], tf.int32)
        truncated = any_in_window(split.truncated, turns.windows)
        return Encoded(ids, reply_ids, pretrained, turns.windows, context, logits, tags, truncated)

    def tag_logits(self, ids: tf.RaggedTensor) -> list[tf.Tensor]:
        """The logits of `p(attribute | turn)`, [N, values] for each attribute."""
        return self.tagger(self.encoder.encode_turns(*self.embed(ids))) if self.tagger else []

    def ids(self, words: Words) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """The `ids` and `reply_ids` of `Encoded`. An `END` after a cut would teach stopping mid-sentence."""
        ids = self.tokenizer.ids(words.tokens)
        whole = ~words.truncated | (ids.row_lengths() == 0)
        return _with_end(ids, tf.ones_like(whole)), _with_end(ids, whole)

    def embed(self, ids: tf.RaggedTensor, training: bool = False) -> tuple[tf.Tensor, Packing]:
        """The packed word vectors [P, E] of ids [N, words]."""
        packing = pack(ids.row_lengths())
        return self.dropout(self.words.embed(packing.take(ids), training), training), packing


def _with_end(ids: tf.RaggedTensor, ends: tf.Tensor) -> tf.RaggedTensor:
    """Ids [N, words] with `END` added to each turn for which `ends` [N] is true."""
    added_before = tf.cumsum(tf.pad(tf.cast(ends, tf.int64), [[1, 0]]))
    splits = ids.row_splits + added_before
    positions = tf.range(tf.size(ids.values, tf.int64)) + tf.gather(added_before, ids.value_rowids())
    values = tf.tensor_scatter_nd_update(tf.fill([splits[-1]], END), positions[:, None], ids.values)
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)
