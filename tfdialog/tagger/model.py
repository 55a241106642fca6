"""The dialog-attribute classifiers of Sankar and Ravi (2019)."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import keras
import msgspec
import tensorflow as tf

from tfdialog.data.records import LABEL
from tfdialog.errors import InputError
from tfdialog.nn.encoder import PretrainedEncoder
from tfdialog.nn.metrics import Tally
from tfdialog.progress import say
from tfdialog.settings.parsing import from_arguments
from tfdialog.tagger.network import TaggerNetwork
from tfdialog.tagger.settings import TaggerModelSettings
from tfdialog.text.outputs import answer_rows, context_list
from tfdialog.text.screening import screened
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.word_vectors import WordVectors
from tfdialog.text.words import as_tensor

_DEFAULT = TaggerModelSettings()
_PRETRAINED_SCALE = 0.3
"""The root mean square to which pretrained vectors are scaled, whatever file they come from."""


@keras.saving.register_keras_serializable("tfdialog")
class Tagger(TaggerNetwork):
    """Labels each turn of a dialog from its text, from the labels of the turns before it, or from both.

    The earlier labels are not known in new data. So every turn is first tagged from its text, and then
    twice more from its text and the probabilities just given to the turns before it. Each round takes all
    turns at once, and an answer depends on the last `context_turns` turns only. Training covers each round
    as well as the true history, so the model learns how far its own guesses can be trusted.

    It trains on `dialog_dataset` batches, in which any label may be missing. Calling it on a batch gives
    probabilities [dialogs, turns, labels], and reads no label. `predict` on a list of contexts, as `classify`
    takes them, gives those of each one's last turn, [contexts, labels].

    Args:
        tokenizer: Saved with the model, which leaves out the same words as an `HRED` does.
        labels: The values to choose among, in output order.
        attribute: The key under which a turn holds its label.
        encoder: A pretrained sentence encoder: `minilm`, `multilingual`, a name on the Hugging Face hub or a
            folder. It stays frozen, gives each turn a vector beside the model's own, and is saved with it.
        vectors: A file of pretrained word vectors, from which the embedding starts.
        form: What a label is predicted from: the turn's `text`, the `history` of labels, or `both`.
        units: The width of the GRU over words, and of the hidden layer.
        layers: The layers in the GRU over words.
        embedding_dim: The width of a word vector. Wider pretrained ones are reduced to it.
        history_turns: How many earlier turns' labels are read.
        history_units: The width of the GRU over those labels.
        dropout: On word vectors and turn vectors.
        word_dropout: The share of training words that are read as unknown.
        punctuation_dropout: The share of training turns that are read without punctuation, as chat is typed.
        name: As in Keras.

    Example:
        >>> from tfdialog import Tagger, Tokenizer, dialog_dataset
        >>> dialog = [{"text": "Tea?", "act": "question"}, {"text": "Yes.", "act": "answer"}]
        >>> model = Tagger(Tokenizer.from_texts(["Tea?", "Yes."]), ["answer", "question"], attribute="act")
        >>> model.compile(run_eagerly=True)  # for so few steps, quicker than tracing
        >>> dataset = dialog_dataset([dialog], context_turns=model.context_turns - 1)
        >>> sorted(model.fit(dataset, verbose=0).history)
        ['accuracy', 'loss', 'true_history_accuracy']
    """

    kind = "tagger"

    def __init__(
        self,
        tokenizer: Tokenizer,
        labels: Sequence[str],
        *,
        attribute: str = LABEL,
        encoder: str | os.PathLike[str] | PretrainedEncoder | None = None,
        vectors: str | os.PathLike[str] | WordVectors | None = None,
        form: Literal["text", "history", "both"] = _DEFAULT.form,
        units: int = _DEFAULT.units,
        layers: int = _DEFAULT.layers,
        embedding_dim: int = _DEFAULT.embedding_dim,
        history_turns: int = _DEFAULT.history_turns,
        history_units: int = _DEFAULT.history_units,
        dropout: float = _DEFAULT.dropout,
        word_dropout: float = _DEFAULT.word_dropout,
        punctuation_dropout: float = _DEFAULT.punctuation_dropout,
        name: str | None = None,
    ) -> None:
        settings = from_arguments(_DEFAULT, locals())
        values = tuple(dict.fromkeys(map(str, labels)))
        if isinstance(labels, str) or len(values) < 2 or "" in values:
            raise InputError(f"A tagger needs a list of two labels or more, none blank, not {labels!r:.80}.")
        if encoder and settings.form == "history":
            raise InputError("A tagger of the form `history` reads no words, so it takes no encoder.")
        if isinstance(encoder, str | os.PathLike):
            encoder = PretrainedEncoder.from_name(encoder)
        tokenizer = screened(tokenizer)
        super().__init__(tokenizer, values, attribute, settings, encoder, name)
        if vectors:
            if settings.form == "history":
                raise InputError("A tagger of the form `history` reads no words, so it takes no vectors.")
            found = WordVectors.read(vectors).initialize(self.vectors, tokenizer, _PRETRAINED_SCALE)
            say(f"{found:,} of {len(tokenizer.vocabulary):,} words have a pretrained vector")
        self.mark_built()

    def classify(self, contexts: Iterable[str | Sequence[str]]) -> list[dict[str, Any]]:
        """Tags the last turn of each context, as the export would, with no export.

        Args:
            contexts: Each is a list of turns, or its turns joined by newlines.

        Returns:
            For each context, a dict of `label`, `confidence`, `probabilities` by label, `truncated`, and
            `error`, which is blank unless the context has no turn.

        Example:
            >>> from tfdialog import Tagger, Tokenizer
            >>> model = Tagger(Tokenizer(["tea", "yes", "?"]), ["answer", "question"])
            >>> (answer,) = model.classify([["Tea?", "Yes."]])
            >>> list(answer["probabilities"])
            ['answer', 'question']
        """
        return answer_rows(self.answer, {"context": context_list(contexts)}, self.labels)

    def call(self, batch: Mapping[str, Any] | tf.Tensor, training: bool = False) -> tf.Tensor:
        """The probabilities of a batch's target turns, and zeros elsewhere. Or those of contexts [B]."""
        if not isinstance(batch, Mapping):
            return self.answer(as_tensor(batch))["probabilities"]
        probabilities = tf.nn.softmax(self.batch_logits(batch, training).rounds[-1])
        shape = tf.concat([tf.shape(batch["target"], tf.int64), [len(self.labels)]], 0)
        return tf.scatter_nd(tf.where(batch["target"]), probabilities, shape)

    def measure(self, batch: Mapping[str, Any], training: bool) -> dict[str, Tally]:
        """The loss is the cross-entropy of a labelled turn, averaged over the rounds and the true history."""
        if self.attribute not in batch["labels"]:
            found = ", ".join(batch["labels"]) or "none"
            raise InputError(f"No turn has the attribute {self.attribute!r}. The data's attributes: {found}.")
        rounds, true_history, targets = self.batch_logits(batch, training)
        log_prob = tf.reduce_mean(tf.nn.log_softmax(tf.stack([*rounds, true_history])), axis=0)
        labelled = tf.math.count_nonzero(targets >= 0)

        def right(logits: tf.Tensor) -> Tally:
            return Tally(tf.math.count_nonzero(tf.argmax(logits, 1, tf.int32) == targets), labelled)

        one_hot = tf.one_hot(targets, len(self.labels)) * (self.class_weights if training else 1.0)
        return {
            "loss": Tally(-tf.reduce_sum(log_prob * one_hot), labelled),
            "accuracy": right(rounds[-1]),
            "true_history_accuracy": right(true_history),
        }

    def targets_and_probabilities(self, batch: Mapping[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
        rounds, _, targets = self.batch_logits(batch)
        return targets, tf.nn.softmax(rounds[-1])

    def prediction_batches(self, rows: Any, batch_size: int) -> tf.data.Dataset:
        return super().prediction_batches(context_list(rows), batch_size)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **msgspec.to_builtins(self.settings),
            "labels": list(self.labels),
            "attribute": self.attribute,
            "encoder": self.pretrained and keras.saving.serialize_keras_object(self.pretrained),
        }
