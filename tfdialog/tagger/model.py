"""The dialog-attribute classifiers of Sankar and Ravi (2019), and their signatures."""

import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import keras
import tensorflow as tf

from tfdialog.data.records import LABEL
from tfdialog.errors import InputError
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.encoder.turn_vectors import VectorProjection
from tfdialog.nn.export import describe, signature
from tfdialog.nn.model import DialogModel, Tally, built_dense
from tfdialog.nn.recurrence import Recurrence, pack
from tfdialog.progress import say
from tfdialog.settings.parsing import from_arguments
from tfdialog.tagger.settings import TaggerModelSettings
from tfdialog.text.outputs import answer_rows, context_list
from tfdialog.text.tokenizer import RESERVED, UNKNOWN, Tokenizer
from tfdialog.text.turns import any_in_window, batch_labels, context_turns
from tfdialog.text.word_vectors import WordVectors
from tfdialog.text.words import as_tensor

_DEFAULT = TaggerModelSettings()
_PRETRAINED_SCALE = 0.3  # the root mean square of pretrained word vectors, whatever file they come from
_REVISIONS = 2  # how often all turns are tagged again, from the latest guesses at the labels before them


class TurnLogits(NamedTuple):
    """Logits [M, labels] for the target turns of a batch."""

    rounds: list[tf.Tensor]
    """Each round's. They use no true label, and the last is the model's answer."""
    true_history: tf.Tensor
    """Given the true labels of the earlier turns, where those are known."""
    targets: tf.Tensor
    """[M]: the true label's position, or -1."""


@keras.saving.register_keras_serializable("tfdialog")
class Tagger(DialogModel):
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
        >>> import keras
        >>> from tfdialog import Tagger, Tokenizer, dialog_dataset
        >>> dialog = [{"text": "Tea?", "act": "question"}, {"text": "Yes.", "act": "answer"}]
        >>> model = Tagger(Tokenizer(["tea", "yes", "?", "."]), ["answer", "question"], attribute="act")
        >>> model.compile(keras.optimizers.Adam(0.01), run_eagerly=True)  # tracing takes longer than 6 steps
        >>> dataset = dialog_dataset([dialog] * 96, context_turns=model.context_turns - 1)
        >>> sorted(model.fit(dataset, verbose=0).history)
        ['accuracy', 'loss', 'true_history_accuracy']
        >>> [answer["label"] for answer in model.classify(["Tea?", ["Tea?", "Yes."]])]
        ['question', 'answer']
    """

    kind = "tagger"
    warm_start_parts = (
        *("vectors", "over_words", "from_text", "from_pretrained"),
        *("over_labels", "from_history", "to_labels"),
    )
    shape_settings = ("form", "units", "layers", "embedding_dim", "history_units")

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
        if settings.form == "history" and (encoder or vectors):
            given = "encoder" if encoder else "vectors"
            raise InputError(f"A tagger of the form `history` reads no words, so it takes no {given}.")
        measures = ("loss", "accuracy", "true_history_accuracy")
        super().__init__(tokenizer.screened(), measures, settings, encoder, name)
        self.labels, self.attribute = values, attribute
        if settings.form != "history":
            shape = (self.tokenizer.size, settings.embedding_dim)
            self.vectors = self.add_weight(shape, keras.initializers.RandomNormal(stddev=0.1), name="vectors")
            self.over_words = Recurrence(settings.embedding_dim, settings.units, settings.layers)
            self.from_text = built_dense(2 * settings.units, settings.units)
        if encoder:
            self.from_pretrained = VectorProjection(self.turn_vectors.width, settings.units)
        if settings.form != "text":
            self.over_labels = keras.layers.GRUCell(settings.history_units)
            self.over_labels.build((None, len(values)))
            self.from_history = built_dense(settings.history_units, settings.units)
        self.to_labels = built_dense(settings.units, len(values))
        if vectors:
            found = WordVectors.read(vectors).initialize(self.vectors, self.tokenizer, _PRETRAINED_SCALE)
            say(f"{found:,} of {len(self.tokenizer.vocabulary):,} words have a pretrained vector")
        self.mark_built()

    @property
    def context_turns(self) -> int:
        """How many turns decide a label, the labelled turn included."""
        return 1 if self.settings.form == "text" else 1 + _REVISIONS * self.settings.history_turns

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
        return {**super().get_config(), "labels": list(self.labels), "attribute": self.attribute}

    def answer(self, context: tf.Tensor) -> dict[str, tf.Tensor]:
        """The outputs of the `serving_default` signature, which tags the last turn of each context [B]."""
        (text, windows), cut = context_turns(context, self.context_turns)  # each distinct turn once
        turns, too_long = self._encode(text, training=False, padded=False)
        row = windows.value_rowids()
        position = tf.range(tf.size(row, tf.int64)) - tf.gather(windows.row_starts(), row)
        logits = self._round_logits(tf.gather(turns, windows.values), position)[-1]

        # A row of zeros comes first, for the contexts that have no turn.
        empty = windows.row_lengths() == 0
        last = tf.where(empty, tf.constant(0, tf.int64), windows.row_limits())
        probabilities = tf.gather(tf.pad(tf.nn.softmax(logits), [[1, 0], [0, 0]]), last)
        return {
            "label": tf.where(empty, "", tf.gather(list(self.labels), tf.argmax(probabilities, axis=1))),
            "confidence": tf.reduce_max(probabilities, axis=1),
            "probabilities": probabilities,
            "error": tf.where(empty, "The context has no turn to tag.", ""),
            "truncated": cut | any_in_window(too_long, windows),
        }

    def batch_logits(self, batch: Mapping[str, Any], training: bool = False) -> TurnLogits:
        """The logits of the target turns of a `dialog_dataset` batch."""
        real = batch["real"]
        position = tf.where(real)[:, 1]
        turns, _ = self._encode(tf.boolean_mask(batch["text"], real), training, self.padded)
        rounds = self._round_logits(turns, position)
        labels = batch_labels(batch, self.attribute, self.labels)
        true_history = own = rounds[-1]
        if self.settings.form != "text":
            known = tf.where(labels[:, None] >= 0, tf.one_hot(labels, len(self.labels)), tf.nn.softmax(own))
            true_history = self._logits(turns + self._encode_history(known, position))
        rows = tf.where(tf.boolean_mask(batch["target"], real))[:, 0]
        chosen = TurnLogits(rounds, true_history, labels)
        return tf.nest.map_structure(lambda values: tf.gather(values, rows), chosen)

    def _encode(self, text: tf.Tensor, training: bool, padded: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """What each text [N] adds to the hidden layer, [N, units], and whether it was cut."""
        count = tf.size(text)
        if self.settings.form == "history":
            return tf.zeros([count, self.settings.units]), tf.zeros([count], tf.bool)
        words = self.tokenizer.split(text)
        ids = self.tokenizer.ids(words.tokens)
        if training:
            ids = self._with_noise(ids)
        packing = pack(ids.row_lengths())
        vectors = self._dropout(tf.gather(self.vectors, packing.take(ids)), training)
        states = self.over_words.run(vectors, packing, training=training, padded=padded)
        # No GRU state is below -1, so that is a neutral maximum for a turn without words.
        peaks = tf.maximum(tf.math.unsorted_segment_max(states, packing.row, count), -1.0)
        turns = tf.concat([packing.pool(states), peaks], axis=1)
        hidden = self.from_text(self._dropout(turns, training))
        if self.pretrained:
            hidden += self.from_pretrained(self._dropout(self.turn_vectors(text), training))
        return hidden, words.truncated

    def _round_logits(self, turns: tf.Tensor, position: tf.Tensor) -> list[tf.Tensor]:
        """Each round's logits [N, labels]. Turns stand in order, each at its `position` [N] in a dialog."""
        rounds = [self._logits(turns)]
        for _ in range(0 if self.settings.form == "text" else _REVISIONS):
            rounds.append(self._logits(turns + self._encode_history(tf.nn.softmax(rounds[-1]), position)))
        return rounds

    def _encode_history(self, probabilities: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        """What the labels [N, labels] before each turn add to the hidden layer. Zeros precede a dialog."""
        probabilities, count = tf.stop_gradient(probabilities), tf.size(position)
        state = tf.zeros([count, self.settings.history_units])
        for back in range(self.settings.history_turns, 0, -1):
            earlier = tf.pad(probabilities, [[back, 0], [0, 0]])[:count]
            state, _ = self.over_labels(tf.where(position[:, None] >= back, earlier, 0.0), [state])
        return self.from_history(state)

    def _logits(self, hidden: tf.Tensor) -> tf.Tensor:
        return self.to_labels(tf.nn.relu(hidden))

    def _with_noise(self, ids: tf.RaggedTensor) -> tf.RaggedTensor:
        """Makes some words of the ids [N, words] unknown, and takes the punctuation out of some turns."""
        settings, row = self.settings, ids.value_rowids()
        marks = [False] * RESERVED + [_is_punctuation(word) for word in self.tokenizer.vocabulary]
        is_mark = tf.gather(marks, ids.values)
        bare = keras.random.uniform((ids.nrows(),), seed=self.seeds) < settings.punctuation_dropout
        unknown = keras.random.uniform((tf.size(row),), seed=self.seeds) < settings.word_dropout
        kept = ~(is_mark & tf.gather(bare, row))
        values = tf.boolean_mask(tf.where(unknown, UNKNOWN, ids.values), kept)
        lengths = tf.math.unsorted_segment_sum(tf.cast(kept, tf.int64), row, ids.nrows())
        return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)


def _is_punctuation(word: str) -> bool:
    return all(unicodedata.category(character) == "Po" for character in word)


def signatures(model: Tagger) -> dict[str, Any]:
    own = {"attribute": model.attribute, "labels": list(model.labels), "defaults": {}}
    return {
        "serving_default": signature("context")(lambda context: model.answer(context)),
        "describe": describe(model.description(model.context_turns, **own)),
    }
