"""The attribute-conditional HRED of Sankar and Ravi (2019).

Shapes: N turns, M contexts or replies, and K attributes.
"""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import keras
import msgspec
import tensorflow as tf

from tfdialog.chat.attributes import (
    AttributeEmbedding,
    AttributeHeads,
    AttributePolicy,
    MeaningPrior,
    likeliest,
    values_log_prob,
)
from tfdialog.chat.decoder import LanguageModel, ReplyDecoder
from tfdialog.chat.decoding.generator import ReplyGenerator
from tfdialog.chat.encoder import DialogEncoder, DialogReader, Encoded
from tfdialog.chat.settings import HREDSettings
from tfdialog.chat.suggestions.model import SuggestionModel
from tfdialog.chat.word_table import WordTable
from tfdialog.data.placeholders import PLACEHOLDER
from tfdialog.data.records import MEANING
from tfdialog.errors import InputError
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.model import NamedAxis, Tally
from tfdialog.pairs import join_pairs
from tfdialog.settings.parsing import from_arguments
from tfdialog.text.datasets import whole_dialogs
from tfdialog.text.outputs import answer_rows, context_list
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.turns import batch_labels, batch_turns
from tfdialog.text.word_vectors import WordVectors
from tfdialog.text.words import as_tensor

_DEFAULT = HREDSettings()
_MEANING_MMI = 0.5


def hred_loss(reply_log_prob: tf.Tensor, policy_log_prob: tf.Tensor, tag_log_prob: tf.Tensor) -> tf.Tensor:
    """The supervised loss, summed over a batch. Training divides it by the number of words.

        L = -(log p(reply | context, a) + sum_k log p(a_k | context) + sum_k log p(a_k | turn))

    The first two terms are the paper's equation 1. The third teaches the model to tag its own context.
    """
    return -(tf.reduce_sum(reply_log_prob) + tf.reduce_sum(policy_log_prob) + tf.reduce_sum(tag_log_prob))


@keras.saving.register_keras_serializable("tfdialog")
class HRED(SuggestionModel):
    """Picks the next turn's attributes, then writes the reply.

    It trains on `dialog_dataset` batches, in which any label may be missing. It also learns to tag turns,
    so that it needs only text to answer. Calling it on a batch, or `predict` on a list of dialogs, gives each
    turn's log-probability, [dialogs, turns].

    Args:
        tokenizer: Saved with the model. If `from_texts` made it, the model leaves out words that look like a
            customer's details, and words that stand in only one text or dialog.
        attributes: The values of each attribute. With none, this is a plain HRED.
        encoder: A pretrained sentence encoder: `minilm`, `multilingual`, a name on the Hugging Face hub or a
            folder. It stays frozen, gives each turn a vector beside the model's own, and is saved with it.
        vectors: A file of pretrained word vectors, from which the embedding starts.
        units: The width of each GRU's state.
        layers: The layers in each of the three GRUs.
        embedding_dim: The width of a word vector.
        attribute_dim: The width of an attribute value's vector.
        mlp_units: The width of the attribute predictors.
        context_turns: How many earlier turns are read. Give `dialog_dataset` the same number.
        dropout: On word vectors and on the decoder's output.
        weight_dropout: On the hidden-to-hidden weights, with one mask for a batch.
        condition_dropout: The share of replies learned without context or attributes, which the options
            `mmi` and `emphasis` need.
        cutoffs: The word ranks at which the adaptive softmax's clusters begin; `()` is a plain softmax.
        precision: Of training's large matrix products.
        combinations: The only combinations of values to pick, each in the order of `attributes`.
        answers: Defaults for writing replies, such as `{"beam": 1, "block": ["darn"]}`.
        tuned: Set by `tune_policy`: the part of the policy for which a tuned copy is in use.
        name: As in Keras.

    Example:
        >>> from tfdialog import HRED, Tokenizer, dialog_dataset
        >>> dialog = [{"text": "Tea?", "act": "question"}, {"text": "Yes, please.", "act": "inform"}]
        >>> tokenizer = Tokenizer.from_texts(turn["text"] for turn in dialog)
        >>> model = HRED(tokenizer, {"act": ["inform", "question"]}, units=16, embedding_dim=16)
        >>> model.compile(run_eagerly=True)  # for so few steps, quicker than tracing
        >>> sorted(model.fit(dialog_dataset([dialog]), verbose=0).history)
        ['attribute_accuracy', 'loss', 'perplexity']
    """

    warm_start_parts = (
        "words",
        "encoder",
        "decoder",
        "attribute_vectors",
        "tagger",
        "policy",
        "meaning_prior",
    )
    shape_settings = ("units", "layers", "embedding_dim", "attribute_dim", "mlp_units", "cutoffs")

    def __init__(
        self,
        tokenizer: Tokenizer,
        attributes: Mapping[str, Sequence[str]] | None = None,
        *,
        encoder: str | os.PathLike[str] | PretrainedEncoder | None = None,
        vectors: str | os.PathLike[str] | WordVectors | None = None,
        units: int = _DEFAULT.units,
        layers: int = _DEFAULT.layers,
        embedding_dim: int = _DEFAULT.embedding_dim,
        attribute_dim: int = _DEFAULT.attribute_dim,
        mlp_units: int = _DEFAULT.mlp_units,
        context_turns: int = _DEFAULT.context_turns,
        dropout: float = _DEFAULT.dropout,
        weight_dropout: float = _DEFAULT.weight_dropout,
        condition_dropout: float = _DEFAULT.condition_dropout,
        cutoffs: Sequence[int] = _DEFAULT.cutoffs,
        precision: Literal["float32", "bfloat16"] = _DEFAULT.precision,
        combinations: Sequence[Sequence[str]] = (),
        answers: Mapping[str, Any] | None = None,
        tuned: Literal["heads", "encoders"] | None = None,
        name: str | None = None,
    ) -> None:
        sizes = msgspec.structs.asdict(from_arguments(_DEFAULT, locals()))
        super().__init__(
            tokenizer,
            attributes,
            encoder=encoder,
            combinations=combinations,
            answers=answers,
            name=name,
            **sizes,
        )
        self.tuned = tuned
        self.meaning_prior: MeaningPrior | None = None  # the pipeline sets it
        if vectors:
            scale = self.words.vectors.numpy().std()  # that of the random rows
            WordVectors.read(vectors).initialize(self.words.vectors, self.tokenizer, scale, standardize=True)

    def _make_layers(self, sizes: HREDSettings) -> None:
        counts = [len(values) for values in self.attribute_values]
        self.words = WordTable(self.tokenizer.size, sizes.embedding_dim, sizes.cutoffs, sizes.precision)
        self.encoder = DialogEncoder(sizes, self.turn_vectors.width)
        self.decoder = ReplyDecoder(sizes, condition_dim=sizes.units + len(counts) * sizes.attribute_dim)
        self.attribute_vectors = AttributeEmbedding(counts, sizes.attribute_dim) if counts else None
        self.tagger = AttributeHeads(sizes.units, sizes.mlp_units, counts) if counts else None
        if counts:
            self.policy = AttributePolicy(sizes, counts)
            # REINFORCE changes only these copies, so it cannot change the language or its own reward.
            self.tuned_policy = AttributePolicy(sizes, counts)
            self.tuned_encoder = DialogEncoder(sizes, self.turn_vectors.width)
            self.tuned_policy.trainable = self.tuned_encoder.trainable = False
        words, dropout = self.words, self._dropout
        self.reader = DialogReader(
            self.tokenizer, words, self.encoder, self.tagger, self.turn_vectors, dropout, sizes.context_turns
        )
        has_prior = sizes.condition_dropout > 0
        self.language = LanguageModel(words, self.decoder, self.attribute_vectors, dropout, has_prior)

    def generate(
        self,
        contexts: Iterable[str | Sequence[str]],
        attributes: Mapping[str, Any] | None = None,
        **options: float,
    ) -> list[dict[str, Any]]:
        """Writes a reply to each context, as the export's `generate` signature would, with no export.

        It runs eagerly, on the model as it is now. For many replies, an export is faster.

        Args:
            contexts: Each is a list of turns, or its turns joined by newlines. A blank one gets an opening.
            attributes: Values to force, by attribute. The policy picks the others.
            **options: `beam`, `temperature`, `top_k`, `top_p`, `samples`, `seed`, `min_length`, `max_length`,
                `no_repeat`, `mmi`, `steer` and `emphasis`. Their defaults are the model's `answers`.

        Returns:
            For each context, a dict of `reply`, `attributes`, `log_prob`, `reply_cut`, `candidates`,
            `candidate_scores`, `truncated` and a blank `error`.

        Raises:
            InputError: An attribute, value or option is unknown, or the options allow no reply.

        Example:
            >>> from tfdialog import HRED, Tokenizer
            >>> model = HRED(Tokenizer(["yes", "why", "?"]), {"act": ["inform", "question"]}, units=16)
            >>> (answer,) = model.generate(["Tea?"], {"act": "question"}, temperature=0.8, max_length=4)
            >>> answer["attributes"]
            {'act': 'question'}
        """
        if not isinstance(attributes, Mapping | None):
            raise InputError(
                f"attributes takes a dict such as {{'act': 'question'}}, not {attributes!r:.60}."
            )
        rows = context_list(contexts)
        forced = join_pairs({name: str(value) for name, value in (attributes or {}).items()})
        given = join_pairs({name: value for name, value in options.items() if value is not None})
        columns = {"context": rows, "attributes": [forced] * len(rows), "options": [given] * len(rows)}
        answers = answer_rows(self.generator(self.tuned).answer, columns)
        if error := next(filter(None, (answer["error"] for answer in answers)), ""):
            raise InputError(error)
        return answers

    def generator(self, tuned: str | None) -> ReplyGenerator:
        """What writes replies with the present `answers`. `tuned` says which copy of the policy picks."""
        policy = functools.partial(self.action_logits, tuned=tuned)
        return ReplyGenerator(self.reader, policy, self.space, self.language, self.answers, self.placeholders)

    def policy_logits(self, encoded: Encoded, tuned: str | None = None) -> list[tf.Tensor]:
        """The logits of `p(attribute | context)`, [M, values] for each attribute."""
        if not self.attribute_names:
            return []
        context = encoded.context
        if tuned == "encoders":
            words, packing = self.reader.embed(encoded.ids)
            context = self.tuned_encoder.run(words, packing, encoded.pretrained, encoded.windows)[1]
        policy = self.tuned_policy if tuned else self.policy
        logits = self._with_meaning_prior(policy.run(context, encoded.tags, encoded.windows), encoded)
        return self.space.among_choices(logits)

    def action_logits(self, encoded: Encoded, tuned: str | None) -> list[tf.Tensor]:
        """As `policy_logits`, but an attribute of the context is fixed at the value read there.

        A meaning is picked by `log p(meaning | context) - 0.5 * log p(meaning)`, or else "Yes." would
        nearly always win among so many.
        """
        logits = self.policy_logits(encoded, tuned)
        if self.meaning_prior:
            logits[self.attribute_names.index(MEANING)] -= _MEANING_MMI * self.meaning_prior.log_shares
        if not self.speaker.context_attributes:
            return logits
        return self.space.with_context_fixed(logits, self.policy_logits(encoded) if tuned else logits)

    def reply_ids(self, text: tf.Tensor | Sequence[str]) -> tf.RaggedTensor:
        """The ids [N, words] by which texts [N] are learned and scored as replies."""
        if self.speaker.placeholders:
            text = tf.strings.regex_replace(as_tensor(text), PLACEHOLDER, r" _\1_ ")
        return self.reader.ids(self.tokenizer.split(text))[1]

    def encode_batch(self, batch: Mapping[str, Any], training: bool) -> tuple[Encoded, tf.Tensor, tf.Tensor]:
        """Encodes a `dialog_dataset` batch. Also gives its labels [N, K] and its replies' positions [M].

        If the batch has `reply`, the encoder reads each turn's `text` and the decoder learns its `reply`.
        """
        turns, targets = batch_turns(batch, self.settings.context_turns)
        uses = tf.math.unsorted_segment_sum(
            tf.ones_like(turns.windows.values), turns.windows.values, tf.size(turns.text)
        )
        # A dialog's last turn is in no context, so the pretrained encoder is spared it.
        encoded = self.reader.encode(
            turns, lambda text: self.turn_vectors(tf.where(uses > 0, text, "")), training, self.padded
        )
        if "reply" in batch:
            replies = tf.boolean_mask(batch["reply"], batch["real"])
            encoded = encoded._replace(reply_ids=self.reply_ids(replies))
        labels = [batch_labels(batch, name, values) for name, values in self.attributes.items()]
        return encoded, tf.stack(labels, axis=1) if labels else encoded.tags, targets

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. A tuned policy is given up, since the context vectors that it reads will change."""
        self.tuned = None
        return super().fit(*args, **kwargs)

    def call(self, batch: Mapping[str, Any], training: bool = False) -> tf.Tensor:
        """The log-probability of each target turn, given its context and attributes: [dialogs, turns]."""
        condition, replies = self._conditions_and_replies(batch, training)
        log_prob = self.language.log_prob(condition, replies, training, self.padded)
        return tf.scatter_nd(tf.where(batch["target"]), log_prob, tf.shape(batch["target"], tf.int64))

    def measure(self, batch: Mapping[str, Any], training: bool) -> dict[str, Tally]:
        """`hred_loss` a word, the replies' perplexity, and the accuracy of the supervised policy."""
        if training and (missing := [name for name in self.attribute_names if name not in batch["labels"]]):
            raise InputError(f"No turn of the training data has the attribute {missing[0]!r}.")
        encoded, labels, targets = self.encode_batch(batch, training)
        values, replies = tf.gather(labels, targets), tf.gather(encoded.reply_ids, targets)
        condition = self._condition_with_dropout(encoded.context, values, training)
        log_prob = self.language.log_prob(condition, replies, training, self.padded)
        words = tf.size(replies.values)
        perplexity = Tally(-tf.reduce_sum(log_prob), words)
        if not self.attribute_names:
            return {"loss": perplexity, "perplexity": perplexity}

        # An attribute of the context is the same on earlier replies, so their labels would give it away.
        history = tf.where((labels >= 0) & self.space.is_control, labels, encoded.tags)
        logits = self.policy.run(encoded.context, history, encoded.windows, training)
        logits = self._with_meaning_prior(logits, encoded)
        tag_log_prob = values_log_prob(encoded.tag_logits, labels)
        loss = hred_loss(log_prob, values_log_prob(logits, values), tag_log_prob)
        right = tf.math.count_nonzero(likeliest(logits) == values)
        accuracy = Tally(right, tf.math.count_nonzero(values >= 0))
        return {"loss": Tally(loss, words), "perplexity": perplexity, "attribute_accuracy": accuracy}

    def targets_and_probabilities(self, batch: Mapping[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
        """Each word of the replies, and the probabilities that the model gave all words in its place."""
        condition, replies = self._conditions_and_replies(batch, training=False)
        packing, features = self.language.decode(condition, replies, padded=self.padded)
        return packing.take(replies), self.words.probabilities(features)

    def prediction_batches(self, rows: Any, batch_size: int) -> tf.data.Dataset:
        return whole_dialogs(rows, batch_size)

    def named_axes(self) -> list[NamedAxis]:
        if not (self.tagger and self.attribute_vectors):
            return []
        values = [(name, value) for name, own in self.attributes.items() for value in own]
        with_none = [(name, value) for name, own in self.attributes.items() for value in (None, *own)]
        outputs = [*self.tagger.logits.weights, *self.policy.heads.logits.weights]
        embeddings = [self.attribute_vectors.vectors, self.policy.embedding.vectors]
        return [*((w, -1, values) for w in outputs), *((w, 0, with_none) for w in embeddings)]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "tuned": self.tuned, "meanings": bool(self.meaning_prior)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        model = super().from_config({name: value for name, value in config.items() if name != "meanings"})
        if config.get("meanings"):
            model.meaning_prior = MeaningPrior(len(model.attributes[MEANING]), model.turn_vectors.width)
        return model

    def _with_meaning_prior(self, logits: list[tf.Tensor], encoded: Encoded) -> list[tf.Tensor]:
        if self.meaning_prior:
            added = self.meaning_prior.run(encoded.pretrained, encoded.windows)
            logits[self.attribute_names.index(MEANING)] += added
        return logits

    def _conditions_and_replies(
        self, batch: Mapping[str, Any], training: bool
    ) -> tuple[tf.Tensor, tf.RaggedTensor]:
        encoded, labels, targets = self.encode_batch(batch, training)
        condition = self.language.condition(encoded.context, tf.gather(labels, targets))
        return condition, tf.gather(encoded.reply_ids, targets)

    def _condition_with_dropout(self, context: tf.Tensor, values: tf.Tensor, training: bool) -> tf.Tensor:
        """Hides single attributes and whole conditions, so that the decoder also learns to do without."""
        if not (training and self.settings.condition_dropout):
            return self.language.condition(context, values)
        shape = (tf.shape(values)[0], 1 + len(self.attribute_names))
        hidden = keras.random.uniform(shape, seed=self.seeds) < self.settings.condition_dropout
        condition = self.language.condition(context, tf.where(hidden[:, 1:], -1, values))
        return tf.where(hidden[:, :1], self.decoder.no_condition, condition)
