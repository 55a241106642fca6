"""The layers of an HRED, and the steps that training, decoding, evaluation and policy tuning share.

Shapes: N turns, M contexts or replies, P words in all, and K attributes. An attribute's value is its
position among that attribute's values, and -1 stands for none.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import msgspec
import tensorflow as tf

from tfdialog.chat.layers import (
    AttributeEmbedding,
    AttributeHeads,
    AttributePolicy,
    DialogEncoder,
    ReplyDecoder,
    likeliest,
)
from tfdialog.chat.settings import HREDSettings
from tfdialog.chat.word_table import WordTable
from tfdialog.data.preparation.placeholders import PLACEHOLDER, Placeholders
from tfdialog.nn.encoder import PretrainedEncoder
from tfdialog.nn.model import NamedAxis, TextModel
from tfdialog.nn.packing import Packing, pack
from tfdialog.nn.recurrence import prefers_padding
from tfdialog.nn.turn_vectors import TurnVectors, VectorsOf
from tfdialog.text.tokenizer import END, Tokenizer
from tfdialog.text.turns import Turns, any_in_window, batch_labels, batch_turns, context_turns
from tfdialog.text.words import Words, as_tensor

_RULED_OUT = -1000.0  # beyond the reach of sampling, yet small enough that logits can be added to it


class Speaker(msgspec.Struct, frozen=True):
    """What the pipeline found out about the side whose replies are learned.

    Attributes:
        placeholders: Whether its facts are written as placeholders.
        names: The words that then count as names in any case.
        german: Whether it writes German, in which a capital alone marks no name.
        choices: By attribute, the values that it has. With no entry, it has all.
        context_attributes: Those that only the other side has. They are read from the context, not picked.
    """

    placeholders: bool = False
    names: tuple[str, ...] = ()
    choices: dict[str, list[str]] = {}
    context_attributes: tuple[str, ...] = ()
    german: bool = False

    @property
    def fact_finder(self) -> Placeholders:
        return Placeholders(self.names, self.german)


class Encoded(NamedTuple):
    """What the encoders make of N turns, and of M contexts that consist of them."""

    ids: tf.RaggedTensor
    """[N, words], each turn closed by `END`."""
    reply_ids: tf.RaggedTensor
    """The same as the decoder's targets, as `reply_ids` gives them."""
    pretrained: tf.Tensor
    """[N, D]: the pretrained encoder's vectors. Without one, D is 0."""
    windows: tf.RaggedTensor
    """[M, turns]: the positions of each context's turns."""
    context: tf.Tensor
    """[M, units]"""
    tag_logits: list[tf.Tensor]
    """For each attribute, [N, values]: which value the model reads in each turn."""
    tags: tf.Tensor
    """[N, K]: the likeliest of those."""
    truncated: tf.Tensor
    """[M]"""


class HREDNetwork(TextModel):
    """The part of `HRED` that works on tensors. It is the package's own interface, and is not public.

    Where a method takes `padded`, that asks for Keras's GRUs on padded batches, which on a GPU means cuDNN.
    Training and validation do so beside a GPU. An export never does, so that it runs on any device.
    """

    warm_start_parts = ("words", "encoder", "decoder", "attribute_vectors", "tagger", "policy")
    shape_settings = ("units", "layers", "embedding_dim", "attribute_dim", "mlp_units", "cutoffs")

    def __init__(
        self,
        tokenizer: Tokenizer,
        attributes: Mapping[str, Sequence[str]],
        settings: HREDSettings,
        pretrained: PretrainedEncoder | None,
        name: str | None,
    ) -> None:
        measures = ("loss", "perplexity", *(["attribute_accuracy"] if attributes else []))
        super().__init__(tokenizer, measures, name=name)
        self.attribute_names, self.attribute_values = tuple(attributes), tuple(attributes.values())
        self.settings = sizes = settings
        self.padded = prefers_padding()
        self.speaker = Speaker()
        self.pretrained, self.turn_vectors = pretrained, TurnVectors(pretrained)

        recurrence = {"layers": sizes.layers, "dropout": sizes.weight_dropout, "precision": sizes.precision}
        condition_dim = sizes.units + len(attributes) * sizes.attribute_dim
        self.seeds = keras.random.SeedGenerator()
        self.words = WordTable(tokenizer.size, sizes.embedding_dim, sizes.cutoffs, sizes.precision)
        encoder_sizes = (sizes.embedding_dim, sizes.units, recurrence, self.turn_vectors.width)
        self.encoder = DialogEncoder(*encoder_sizes)
        self.decoder = ReplyDecoder(sizes.embedding_dim, sizes.units, condition_dim, recurrence)
        if attributes:
            counts = [len(values) for values in attributes.values()]
            self.attribute_vectors = AttributeEmbedding(counts, sizes.attribute_dim)
            self.tagger = AttributeHeads(sizes.units, sizes.mlp_units, counts)
            self.policy = AttributePolicy(sizes.units, sizes.mlp_units, counts, sizes.attribute_dim)
            # REINFORCE changes only these copies, so it cannot change the language or its own reward.
            self.tuned_policy = AttributePolicy(sizes.units, sizes.mlp_units, counts, sizes.attribute_dim)
            self.tuned_encoder = DialogEncoder(*encoder_sizes)
            self.tuned_policy.trainable = self.tuned_encoder.trainable = False

    @property
    def attributes(self) -> dict[str, list[str]]:
        """The values of each attribute, by its name."""
        return {n: list(v) for n, v in zip(self.attribute_names, self.attribute_values, strict=True)}

    @property
    def controls(self) -> dict[str, list[str]]:
        """The attributes that the model picks, with the values that it picks from."""
        picked = [name for name in self.attribute_names if name not in self.speaker.context_attributes]
        return {name: self.speaker.choices.get(name, self.attributes[name]) for name in picked}

    @property
    def placeholders(self) -> Placeholders | None:
        return self.speaker.fact_finder if self.speaker.placeholders else None

    def named_axes(self) -> list[NamedAxis]:
        if not self.attribute_names:
            return []
        values = [(name, value) for name, own in self.attributes.items() for value in own]
        with_none = [(name, value) for name, own in self.attributes.items() for value in (None, *own)]
        outputs = [*self.tagger.logits.weights, *self.policy.heads.logits.weights]
        embeddings = [self.attribute_vectors.vectors, self.policy.embedding.vectors]
        return [*((w, -1, values) for w in outputs), *((w, 0, with_none) for w in embeddings)]

    def reply_ids(self, text: tf.Tensor | Sequence[str]) -> tf.RaggedTensor:
        """The ids [N, words] by which texts [N] are learned and scored as replies.

        `END` closes each, unless it was cut at the tokenizer's `max_tokens`. An `END` there would teach the
        model to stop in mid-sentence.
        """
        if self.speaker.placeholders:
            text = tf.strings.regex_replace(as_tensor(text), PLACEHOLDER, r" _\1_ ")
        return self._ids(self.tokenizer.split(text))[1]

    def encode_contexts(self, context: tf.Tensor, vectors_of: VectorsOf | None = None) -> Encoded:
        """Encodes strings [M], each of turns joined by newlines. `vectors_of` stands for `turn_vectors`."""
        turns, cut = context_turns(context, self.settings.context_turns)
        encoded = self._encode(turns, vectors_of or self.turn_vectors)
        return encoded._replace(truncated=encoded.truncated | cut)

    def encode_batch(self, batch: Mapping[str, Any], training: bool) -> tuple[Encoded, tf.Tensor, tf.Tensor]:
        """Encodes a `dialog_dataset` batch. Also gives its labels [N, K] and its replies' positions [M].

        If the batch has `reply`, turns are read as they stand in `text` but learned as they stand there.
        """
        turns, targets = batch_turns(batch, self.settings.context_turns)
        heard = tf.math.unsorted_segment_sum(
            tf.ones_like(turns.windows.values), turns.windows.values, tf.size(turns.text)
        )
        # A dialog's last turn is in no context, so the pretrained encoder is spared it.
        encoded = self._encode(
            turns, lambda text: self.turn_vectors(tf.where(heard > 0, text, "")), training, self.padded
        )
        if "reply" in batch:
            encoded = encoded._replace(
                reply_ids=self.reply_ids(tf.boolean_mask(batch["reply"], batch["real"]))
            )
        labels = [batch_labels(batch, name, values) for name, values in self.attributes.items()]
        return encoded, tf.stack(labels, axis=1) if labels else encoded.tags, targets

    def tag_logits(self, ids: tf.RaggedTensor) -> list[tf.Tensor]:
        """The logits of `p(attribute | turn)`, [N, values] for each attribute."""
        packing, words = self._embed(ids)
        return self.tagger(self.encoder.encode_turns(words, packing))

    def policy_logits(self, encoded: Encoded, tuned: str | None) -> list[tf.Tensor]:
        """The logits of `p(attribute | context)`, [M, values] for each attribute. `tuned` is as in `HRED`."""
        if not self.attribute_names:
            return []
        context = encoded.context
        if tuned == "encoders":
            packing, words = self._embed(encoded.ids)
            context = self.tuned_encoder.run(words, packing, encoded.pretrained, encoded.windows)[1]
        policy = self.tuned_policy if tuned else self.policy
        return self.among_choices(policy.run(context, encoded.tags, encoded.windows))

    def action_logits(self, encoded: Encoded, tuned: str | None) -> list[tf.Tensor]:
        """As `policy_logits`, but an attribute of the context is fixed at the value read there."""
        logits = self.policy_logits(encoded, tuned)
        if not self.speaker.context_attributes:
            return logits
        read = self.policy_logits(encoded, None) if tuned else logits
        return [
            own if name in self.controls else tf.one_hot(tf.argmax(part, 1), part.shape[1], 0.0, _RULED_OUT)
            for name, own, part in zip(self.attribute_names, logits, read, strict=True)
        ]

    def among_choices(self, logits: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The logits of each attribute, without the values that the replying speaker never has."""
        choices = self.speaker.choices
        return [
            part + [_RULED_OUT * (value not in choices[name]) for value in values]
            if name in choices
            else part
            for (name, values), part in zip(self.attributes.items(), logits, strict=True)
        ]

    def condition(self, context: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        """The decoder's condition [M, C] for context vectors [M, units] and values [M, K].

        c = [context; v(value 1); ...; v(value K)]
        """
        return tf.concat([context, self.attribute_vectors(values)], 1) if self.attribute_names else context

    def decode(
        self, condition: tf.Tensor, replies: tf.RaggedTensor, training: bool = False, padded: bool = False
    ) -> tuple[Packing, tf.Tensor]:
        """The decoder's features [P, E] before each word of the replies, by teacher forcing."""
        packing = pack(replies.row_lengths())
        # Shifting all ids by one gives each word its predecessor. A reply's first word gets `END` instead.
        previous = packing.take(replies.with_values(tf.concat([[END], replies.values], 0)[:-1]))
        words = self.words.embed(tf.where(packing.step == 0, END, previous), training)
        words = self._dropout(words, training)
        features = self.decoder.run(words, packing, condition, training=training, padded=padded)
        return packing, self._dropout(features, training)

    def reply_log_prob(
        self, condition: tf.Tensor, replies: tf.RaggedTensor, training: bool = False, padded: bool = False
    ) -> tf.Tensor:
        """`log p(reply | condition)` [M], summed over each reply's ids."""
        packing, features = self.decode(condition, replies, training, padded)
        return packing.sum(self.words.log_prob(features, packing.take(replies), training))

    def _encode(
        self, turns: Turns, vectors_of: VectorsOf, training: bool = False, padded: bool = False
    ) -> Encoded:
        split = self.tokenizer.split(turns.text)
        ids, reply_ids = self._ids(split)
        packing, words = self._embed(ids, training)
        pretrained = vectors_of(turns.text)
        if self.pretrained:
            pretrained = self._dropout(pretrained, training)
        vectors, context = self.encoder.run(
            words, packing, pretrained, turns.windows, training=training, padded=padded
        )
        logits = self.tagger(vectors) if self.attribute_names else []
        tags = likeliest(logits) if logits else tf.zeros([tf.size(turns.text), 0], tf.int32)
        truncated = any_in_window(split.truncated, turns.windows)
        return Encoded(ids, reply_ids, pretrained, turns.windows, context, logits, tags, truncated)

    def _ids(self, words: Words) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """The encoder's ids and the decoder's."""
        ids = self.tokenizer.ids(words.tokens)
        whole = ~words.truncated | (ids.row_lengths() == 0)
        return _with_end(ids, tf.ones_like(whole)), _with_end(ids, whole)

    def _embed(self, ids: tf.RaggedTensor, training: bool = False) -> tuple[Packing, tf.Tensor]:
        packing = pack(ids.row_lengths())
        return packing, self._dropout(self.words.embed(packing.take(ids), training), training)

    def _dropout(self, vectors: tf.Tensor, training: bool) -> tf.Tensor:
        return keras.random.dropout(vectors, self.settings.dropout if training else 0.0, seed=self.seeds)


def _with_end(ids: tf.RaggedTensor, ends: tf.Tensor) -> tf.RaggedTensor:
    """Ids [N, words] with `END` after each turn that `ends` [N]."""
    added_before = tf.cumsum(tf.pad(tf.cast(ends, tf.int64), [[1, 0]]))
    splits = ids.row_splits + added_before
    positions = tf.range(tf.size(ids.values, tf.int64)) + tf.gather(added_before, ids.value_rowids())
    values = tf.tensor_scatter_nd_update(tf.fill([splits[-1]], END), positions[:, None], ids.values)
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)
