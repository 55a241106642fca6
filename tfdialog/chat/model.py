"""The attribute-conditional HRED of Sankar and Ravi (2019)."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import keras
import msgspec
import tensorflow as tf

from tfdialog.chat.decoding.generator import ReplyGenerator
from tfdialog.chat.layers import likeliest, values_log_prob
from tfdialog.chat.network import HREDNetwork, Speaker
from tfdialog.chat.settings import HREDSettings, ReplySettings
from tfdialog.chat.suggestions.approved import ApprovedReplies
from tfdialog.chat.suggestions.ranker import ReplyRanker
from tfdialog.errors import InputError
from tfdialog.nn.encoder import PretrainedEncoder
from tfdialog.nn.metrics import Tally
from tfdialog.pairs import join_pairs
from tfdialog.settings.parsing import from_arguments, resolve
from tfdialog.text.datasets import whole_dialogs
from tfdialog.text.outputs import answer_rows, context_list
from tfdialog.text.screening import screened
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.word_vectors import WordVectors

_DEFAULT = HREDSettings()


def hred_loss(reply_log_prob: tf.Tensor, policy_log_prob: tf.Tensor, tag_log_prob: tf.Tensor) -> tf.Tensor:
    """The supervised loss, summed over a batch. Training divides it by the number of words.

        L = -(log p(reply | context, a) + sum_k log p(a_k | context) + sum_k log p(a_k | turn))

    The first two terms are the paper's equation 1. The third teaches the model to tag its own context.
    """
    return -(tf.reduce_sum(reply_log_prob) + tf.reduce_sum(policy_log_prob) + tf.reduce_sum(tag_log_prob))


@keras.saving.register_keras_serializable("tfdialog")
class HRED(HREDNetwork):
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

    kind = "chat"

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
        settings = from_arguments(_DEFAULT, locals())
        named = {
            key: tuple(dict.fromkeys(map(str, values))) for key, values in dict(attributes or {}).items()
        }
        check_attributes(named)
        if isinstance(encoder, str | os.PathLike):
            encoder = PretrainedEncoder.from_name(encoder)
        replies = resolve(ReplySettings(), answers or {})
        tokenizer = screened(tokenizer, replies.allow_private)
        super().__init__(tokenizer, named, settings, encoder, name)
        self.combinations = tuple(map(tuple, combinations))
        for combination in self.combinations:
            if len(combination) != len(named) or any(
                value not in values for value, values in zip(combination, named.values(), strict=True)
            ):
                raise InputError(f"The combination {combination} is not one value of each of {tuple(named)}.")
        self.answers = replies
        self.tuned = tuned
        # The pipeline adds these two, for the signature `suggest`.
        self.ranker: ReplyRanker | None = None
        self.approved: ApprovedReplies | None = None
        if vectors:
            scale = self.words.vectors.numpy().std()  # that of the random rows
            WordVectors.read(vectors).initialize(self.words.vectors, tokenizer, scale, standardize=True)
        self.mark_built()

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
        answers = answer_rows(ReplyGenerator(self, self.tuned).answer, columns)
        if error := next(filter(None, (answer["error"] for answer in answers)), ""):
            raise InputError(error)
        return answers

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. A tuned policy is given up, since the context vectors that it reads will change."""
        self.tuned = None
        return super().fit(*args, **kwargs)

    def call(self, batch: Mapping[str, Any], training: bool = False) -> tf.Tensor:
        """The log-probability of each target turn, given its context and attributes: [dialogs, turns]."""
        log_prob = self.reply_log_prob(*self._conditions_and_replies(batch, training), training, self.padded)
        return tf.scatter_nd(tf.where(batch["target"]), log_prob, tf.shape(batch["target"], tf.int64))

    def measure(self, batch: Mapping[str, Any], training: bool) -> dict[str, Tally]:
        """`hred_loss` a word, the replies' perplexity, and the accuracy of the supervised policy."""
        if training and (missing := [name for name in self.attribute_names if name not in batch["labels"]]):
            raise InputError(f"No turn of the training data has the attribute {missing[0]!r}.")
        encoded, labels, targets = self.encode_batch(batch, training)
        values, replies = tf.gather(labels, targets), tf.gather(encoded.reply_ids, targets)
        condition = (self._condition_with_dropout if training else self.condition)(encoded.context, values)
        log_prob, words = (
            self.reply_log_prob(condition, replies, training, self.padded),
            tf.size(replies.values),
        )
        perplexity = Tally(-tf.reduce_sum(log_prob), words)
        if not self.attribute_names:
            return {"loss": perplexity, "perplexity": perplexity}

        # An attribute of the context is the same on earlier replies, so their labels would give it away.
        picked = [name in self.controls for name in self.attribute_names]
        history = tf.where((labels >= 0) & picked, labels, encoded.tags)
        logits = self.policy.run(encoded.context, history, encoded.windows, training)
        loss = hred_loss(
            log_prob, values_log_prob(logits, values), values_log_prob(encoded.tag_logits, labels)
        )
        accuracy = Tally(
            tf.math.count_nonzero(likeliest(logits) == values), tf.math.count_nonzero(values >= 0)
        )
        return {"loss": Tally(loss, words), "perplexity": perplexity, "attribute_accuracy": accuracy}

    def targets_and_probabilities(self, batch: Mapping[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
        """Each word of the replies, and the probabilities that the model gave all words in its place."""
        condition, replies = self._conditions_and_replies(batch, training=False)
        packing, features = self.decode(condition, replies, padded=self.padded)
        return packing.take(replies), self.words.probabilities(features)

    def prediction_batches(self, rows: Any, batch_size: int) -> tf.data.Dataset:
        return whole_dialogs(rows, batch_size)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **msgspec.to_builtins(self.settings),
            "attributes": [list(pair) for pair in self.attributes.items()],  # JSON objects have no order
            "combinations": [list(combination) for combination in self.combinations],
            "answers": msgspec.to_builtins(self.answers),
            "tuned": self.tuned,
            "encoder": self.pretrained and keras.saving.serialize_keras_object(self.pretrained),
            "speaker": msgspec.to_builtins(self.speaker),
            "ranker": self.ranker and self.ranker.get_config(),
            "approved": self.approved and self.approved.get_config(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        speaker, ranker, approved = (config.pop(name, None) for name in ("speaker", "ranker", "approved"))
        model = super().from_config(config)
        model.speaker = msgspec.convert(speaker or {}, Speaker)
        model.ranker = ReplyRanker.restored(ranker, model.turn_vectors) if ranker else None
        model.approved = ApprovedReplies(**approved) if approved else None
        return model

    def _conditions_and_replies(
        self, batch: Mapping[str, Any], training: bool
    ) -> tuple[tf.Tensor, tf.RaggedTensor]:
        encoded, labels, targets = self.encode_batch(batch, training)
        return self.condition(encoded.context, tf.gather(labels, targets)), tf.gather(
            encoded.reply_ids, targets
        )

    def _condition_with_dropout(self, context: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        """Hides single attributes and whole conditions, so that the decoder also learns to do without."""
        if not self.settings.condition_dropout:
            return self.condition(context, values)
        shape = (tf.shape(values)[0], 1 + len(self.attribute_names))
        hidden = keras.random.uniform(shape, seed=self.seeds) < self.settings.condition_dropout
        condition = self.condition(context, tf.where(hidden[:, 1:], -1, values))
        return tf.where(hidden[:, :1], self.decoder.no_condition, condition)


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
