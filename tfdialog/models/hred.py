"""The attribute-conditional HRED of Sankar and Ravi (2019)."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import keras
import msgspec
import tensorflow as tf

from tfdialog.errors import InputError
from tfdialog.layers.attributes import (
    AttributeEmbedding,
    AttributeHeads,
    AttributePolicy,
    likeliest,
    values_log_prob,
)
from tfdialog.layers.dialog_encoder import DialogEncoder
from tfdialog.layers.packing import Packing, pack
from tfdialog.layers.recurrence import prefers_padding
from tfdialog.layers.reply_decoder import ReplyDecoder
from tfdialog.layers.word_table import WordTable
from tfdialog.models.base import NamedAxis, TextModel
from tfdialog.models.metrics import Tally
from tfdialog.settings.chat import HREDSettings, ReplySettings
from tfdialog.settings.parsing import resolve
from tfdialog.text.tokenizer import END, Tokenizer
from tfdialog.text.turns import Turns, any_in_window, batch_labels, batch_turns, context_turns
from tfdialog.text.word_vectors import WordVectors


class Reading(NamedTuple):
    """What the model makes of N turns and M contexts."""

    ids: tf.RaggedTensor
    """[N, words], each turn closed by `END`."""
    windows: tf.RaggedTensor
    context: tf.Tensor
    """[M, units]"""
    tag_logits: list[tf.Tensor]
    """For each attribute, [N, values]."""
    tags: tf.Tensor
    """[N, K]"""
    truncated: tf.Tensor
    """[M]"""


@keras.saving.register_keras_serializable("tfdialog")
class HRED(TextModel):
    """Picks the next turn's attributes, then writes the reply.

    It trains on `dialog_dataset` batches, in which any label may be missing. It also learns to tag turns,
    so that its export needs only text. Calling it on a batch gives each turn's log-probability.

    Args:
        tokenizer: Saved with the model.
        attributes: The values of each attribute. With none, this is a plain HRED.
        vectors: A file of pretrained word vectors, from which the embedding starts.
        combinations: The only combinations of values to pick, each in the order of `attributes`.
        answers: Defaults for writing replies, such as `{"beam": 1, "block": ["darn"]}`.
        tuned: Set by `tune_policy`: the part of the policy for which a tuned copy is in use.
        name: As in Keras.
        **settings: A chat run's `model` settings, such as `units`, `layers` and `context_turns`.

    Example:
        >>> model = HRED(Tokenizer.from_texts(texts), {"act": ["inform", "question"]}, units=128)
        >>> model.compile()
        >>> model.fit(dialog_dataset(dialogs), epochs=5)
    """

    kind = "chat"
    warm_start_parts = ("words", "encoder", "decoder", "attribute_vectors", "tagger", "policy")
    shape_settings = ("units", "layers", "embedding_dim", "attribute_dim", "mlp_units", "cutoffs")

    def __init__(
        self,
        tokenizer: Tokenizer,
        attributes: Mapping[str, Sequence[str]] | None = None,
        *,
        vectors: str | os.PathLike[str] | WordVectors | None = None,
        combinations: Sequence[Sequence[str]] = (),
        answers: Mapping[str, Any] | None = None,
        tuned: Literal["heads", "encoders"] | None = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        named = {
            name: tuple(dict.fromkeys(map(str, values))) for name, values in dict(attributes or {}).items()
        }
        check_attributes(named)
        measures = ("loss", "perplexity", *(["attribute_accuracy"] if named else []))
        super().__init__(tokenizer, measures, name=name)
        self.attribute_names, self.attribute_values = tuple(named), tuple(named.values())
        self.combinations = tuple(map(tuple, combinations))
        for combination in self.combinations:
            if len(combination) != len(named) or any(
                value not in values for value, values in zip(combination, named.values(), strict=True)
            ):
                raise InputError(f"The combination {combination} is not one value of each of {tuple(named)}.")
        self.answers = resolve(ReplySettings(), answers or {})
        self.settings = sizes = resolve(HREDSettings(), settings)
        self.tuned = tuned
        self.padded = prefers_padding()

        recurrence = {"layers": sizes.layers, "dropout": sizes.weight_dropout, "precision": sizes.precision}
        condition_dim = sizes.units + len(named) * sizes.attribute_dim
        self.seeds = keras.random.SeedGenerator()
        self.words = WordTable(tokenizer.size, sizes.embedding_dim, sizes.cutoffs, sizes.precision)
        self.encoder = DialogEncoder(sizes.embedding_dim, sizes.units, recurrence)
        self.decoder = ReplyDecoder(sizes.embedding_dim, sizes.units, condition_dim, recurrence)
        if named:
            counts = [len(values) for values in named.values()]
            self.attribute_vectors = AttributeEmbedding(counts, sizes.attribute_dim)
            self.tagger = AttributeHeads(sizes.units, sizes.mlp_units, counts)
            self.policy = AttributePolicy(sizes.units, sizes.mlp_units, counts, sizes.attribute_dim)
            # REINFORCE changes only these copies, so it cannot change the language or its own reward.
            self.tuned_policy = AttributePolicy(sizes.units, sizes.mlp_units, counts, sizes.attribute_dim)
            self.tuned_encoder = DialogEncoder(sizes.embedding_dim, sizes.units, recurrence)
            self.tuned_policy.trainable = self.tuned_encoder.trainable = False
        if vectors:
            scale = self.words.vectors.numpy().std()  # that of the random rows
            WordVectors.read(vectors).initialize(self.words.vectors, tokenizer, scale, standardize=True)
        self.mark_built()

    @property
    def attributes(self) -> dict[str, list[str]]:
        """The values of each attribute."""
        return {n: list(v) for n, v in zip(self.attribute_names, self.attribute_values, strict=True)}

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. A tuned policy is given up, since the context vectors that it reads will change."""
        self.tuned = None
        return super().fit(*args, **kwargs)

    def call(self, batch: Mapping[str, Any], training: bool = False) -> tf.Tensor:
        """The log-probability of each target turn, given its context and attributes: [dialogs, turns]."""
        reading, labels, targets = self._read_batch(batch, training)
        condition = self._condition(reading.context, tf.gather(labels, targets))
        log_prob = self._log_prob(condition, tf.gather(reading.ids, targets), training, self.padded)
        return tf.scatter_nd(tf.where(batch["target"]), log_prob, tf.shape(batch["target"], tf.int64))

    def measure(self, batch: Mapping[str, Any], training: bool) -> dict[str, Tally]:
        """The loss is `-(log p(reply | a, context) + log p(a | context) + log p(a | reply))` a word."""
        if training and (missing := [name for name in self.attribute_names if name not in batch["labels"]]):
            raise InputError(f"No turn of the training data has the attribute {missing[0]!r}.")
        reading, labels, targets = self._read_batch(batch, training)
        wanted, replies = tf.gather(labels, targets), tf.gather(reading.ids, targets)
        if training and self.settings.condition_dropout:
            # The decoder also learns to do without an attribute, and without any condition.
            shape = (tf.size(targets), 1 + len(self.attribute_names))
            hidden = keras.random.uniform(shape, seed=self.seeds) < self.settings.condition_dropout
            condition = self._condition(reading.context, tf.where(hidden[:, 1:], -1, wanted))
            condition = tf.where(hidden[:, :1], self.decoder.no_condition, condition)
        else:
            condition = self._condition(reading.context, wanted)
        loss = -tf.reduce_sum(self._log_prob(condition, replies, training, self.padded))
        words = tf.size(replies.values)
        tallies = {"perplexity": Tally(loss, words)}
        if self.attribute_names:
            history = tf.where(labels >= 0, labels, reading.tags)
            logits = self.policy.run(reading.context, history, reading.windows, training)
            loss -= tf.reduce_sum(values_log_prob(logits, wanted))
            loss -= tf.reduce_sum(values_log_prob(reading.tag_logits, labels))
            right, labelled = likeliest(logits) == wanted, wanted >= 0
            tallies["attribute_accuracy"] = Tally(
                tf.math.count_nonzero(right), tf.math.count_nonzero(labelled)
            )
        return {"loss": Tally(loss, words), **tallies}

    def targets_and_probabilities(self, batch: Mapping[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
        reading, labels, targets = self._read_batch(batch, training=False)
        replies = tf.gather(reading.ids, targets)
        condition = self._condition(reading.context, tf.gather(labels, targets))
        packing, features = self._decode(condition, replies, False, self.padded)
        return packing.take(replies), self.words.probabilities(features)

    def named_axes(self) -> list[NamedAxis]:
        if not self.attribute_names:
            return []
        values = [(name, value) for name, values in self.attributes.items() for value in values]
        or_none = [(name, value) for name, values in self.attributes.items() for value in (None, *values)]
        return [
            *((table.vectors, 0, or_none) for table in (self.attribute_vectors, self.policy.embedding)),
            *(
                (weight, -1, values)
                for heads in (self.tagger, self.policy.heads)
                for weight in heads.logits.weights
            ),
        ]

    # What follows is for decoding, evaluation and policy tuning, and is not public.

    def _read_contexts(self, context: tf.Tensor) -> Reading:
        turns, cut = context_turns(context, self.settings.context_turns)
        reading = self._read(turns)
        return reading._replace(truncated=reading.truncated | cut)

    def _read_batch(self, batch: Mapping[str, Any], training: bool) -> tuple[Reading, tf.Tensor, tf.Tensor]:
        """The reading of a batch, all its turns' labels [N, K], and the targets' positions [M]."""
        turns, targets = batch_turns(batch, self.settings.context_turns)
        reading = self._read(turns, training, self.padded)
        labels = [batch_labels(batch, name, values) for name, values in self.attributes.items()]
        return reading, tf.stack(labels, axis=1) if labels else reading.tags, targets

    def _reply_ids(self, reply: tf.Tensor) -> tf.RaggedTensor:
        return close_turns(self.tokenizer.ids(self.tokenizer.split(reply).tokens))

    def _read(self, turns: Turns, training: bool = False, padded: bool = False) -> Reading:
        words = self.tokenizer.split(turns.text)
        ids = close_turns(self.tokenizer.ids(words.tokens))
        vectors, context = self._encode(self.encoder, ids, turns.windows, training, padded)
        logits = self.tagger(vectors) if self.attribute_names else []
        tags = likeliest(logits) if logits else tf.zeros([tf.size(turns.text), 0], tf.int32)
        return Reading(
            ids, turns.windows, context, logits, tags, any_in_window(words.truncated, turns.windows)
        )

    def _encode(
        self,
        encoder: DialogEncoder,
        ids: tf.RaggedTensor,
        windows: tf.RaggedTensor,
        training: bool = False,
        padded: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        packing = pack(ids.row_lengths())
        words = self._dropped(self.words.embed(packing.take(ids), training), training)
        return encoder.run(words, packing, windows, training=training, padded=padded)

    def _tag_logits(self, ids: tf.RaggedTensor) -> list[tf.Tensor]:
        """Each attribute's logits [N, values] for turns that have no context."""
        packing = pack(ids.row_lengths())
        return self.tagger(self.encoder.read_turns(self.words.embed(packing.take(ids)), packing))

    def _next_logits(self, reading: Reading, tuned: str | None) -> list[tf.Tensor]:
        """The policy's logits for each attribute, [M, values], from the model's own tags."""
        if not self.attribute_names:
            return []
        context = reading.context
        if tuned == "encoders":
            context = self._encode(self.tuned_encoder, reading.ids, reading.windows)[1]
        return (self.tuned_policy if tuned else self.policy).run(context, reading.tags, reading.windows)

    def _condition(self, context: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return tf.concat([context, self.attribute_vectors(values)], 1) if self.attribute_names else context

    def _log_prob(
        self, condition: tf.Tensor, replies: tf.RaggedTensor, training: bool = False, padded: bool = False
    ) -> tf.Tensor:
        """The summed log-probability [M] of each reply's ids, given its condition [M, C]."""
        packing, features = self._decode(condition, replies, training, padded)
        return packing.sum(self.words.log_prob(features, packing.take(replies), training))

    def _decode(
        self, condition: tf.Tensor, replies: tf.RaggedTensor, training: bool, padded: bool
    ) -> tuple[Packing, tf.Tensor]:
        packing = pack(replies.row_lengths())
        before = packing.take(replies.with_values(tf.concat([[END], replies.values], 0)[:-1]))
        words = self._dropped(self.words.embed(tf.where(packing.step == 0, END, before), training), training)
        features = self.decoder.run(words, packing, condition, training=training, padded=padded)
        return packing, self._dropped(features, training)

    def _dropped(self, vectors: tf.Tensor, training: bool) -> tf.Tensor:
        if training and self.settings.dropout:
            return keras.random.dropout(vectors, self.settings.dropout, seed=self.seeds)
        return vectors

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **msgspec.to_builtins(self.settings),
            "attributes": [list(pair) for pair in self.attributes.items()],  # JSON objects have no order
            "combinations": [list(combination) for combination in self.combinations],
            "answers": msgspec.to_builtins(self.answers),
            "tuned": self.tuned,
        }


def close_turns(ids: tf.RaggedTensor) -> tf.RaggedTensor:
    """Ids [N, words] with `END` after each turn."""
    splits = ids.row_splits + tf.range(ids.nrows() + 1)
    places = tf.range(tf.size(ids.values, tf.int64)) + ids.value_rowids()
    values = tf.tensor_scatter_nd_update(tf.fill([splits[-1]], END), places[:, None], ids.values)
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def check_attributes(attributes: Mapping[str, Sequence[str]]) -> None:
    """Refuses attributes that a request, which spells them `name=value;name=value`, could not ask for."""
    for name, values in attributes.items():
        if not name or name != name.strip() or set(name) & set("=;"):
            raise InputError(f"The attribute name {name!r} is blank, or has `=`, `;` or spaces round it.")
        if not values:
            raise InputError(f"The attribute {name!r} has no values.")
        for value in values:
            if not value or value != value.strip() or ";" in value:
                raise InputError(f"The value {value!r} of {name!r} is blank, or has `;` or spaces round it.")
