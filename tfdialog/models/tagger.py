"""The dialog-attribute classifiers of Sankar and Ravi (2019)."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import msgspec
import tensorflow as tf

from tfdialog.data.records import LABEL
from tfdialog.errors import InputError
from tfdialog.layers.packing import pack
from tfdialog.layers.recurrence import Recurrence, prefers_padding
from tfdialog.models.base import TextModel
from tfdialog.models.metrics import Tally
from tfdialog.progress import say
from tfdialog.settings.parsing import resolve
from tfdialog.settings.tagger import TaggerNetwork
from tfdialog.text.tokenizer import RESERVED, UNKNOWN, Tokenizer
from tfdialog.text.turns import batch_labels
from tfdialog.text.word_vectors import WordVectors

_PRETRAINED_SCALE = 0.3
_REVISIONS = 2
"""How often all turns are tagged again, each from the latest guesses at the labels before it."""


class Guesses(NamedTuple):
    """Logits [M, labels] for the target turns of a batch."""

    rounds: list[tf.Tensor]
    """Each round's. They use no true label, and the last is the model's answer."""
    informed: tf.Tensor
    """Given the true labels of the earlier turns, where those are known."""
    wanted: tf.Tensor
    """[M]: the true label's position, or -1."""


@keras.saving.register_keras_serializable("tfdialog")
class Tagger(TextModel):
    """Labels each turn of a dialog from its text, from the labels of the turns before it, or from both.

    The earlier labels are not known in new data. So every turn is first tagged from its text, and then
    twice more from its text and the probabilities just given to the turns before it. Each round takes all
    turns at once, and an answer depends on the last `context_turns` turns only. Training covers each round
    as well as the true history, so the model learns how far its own guesses can be trusted.

    It trains on `dialog_dataset` batches, in which any label may be missing. Calling it on a batch gives
    probabilities [dialogs, turns, labels], and reads no label.

    Args:
        tokenizer: Saved with the model.
        labels: The values to choose among, in output order.
        attribute: The key under which a turn holds its label.
        vectors: A file of pretrained word vectors, from which the embedding starts.
        name: As in Keras.
        **settings: A tagger run's `model` settings, such as `form` and `units`.

    Example:
        >>> model = Tagger(Tokenizer.from_texts(texts), ["inform", "question"], attribute="act")
        >>> model.compile()
        >>> model.fit(dialog_dataset(dialogs, context_turns=model.context_turns - 1), epochs=5)
    """

    kind = "tagger"
    warm_start_parts = ("vectors", "over_words", "from_text", "over_labels", "from_history", "to_labels")
    shape_settings = ("form", "units", "layers", "embedding_dim", "history_units")

    def __init__(
        self,
        tokenizer: Tokenizer,
        labels: Sequence[str],
        *,
        attribute: str = LABEL,
        vectors: str | os.PathLike[str] | WordVectors | None = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        values = tuple(dict.fromkeys(map(str, labels)))
        if isinstance(labels, str) or len(values) < 2 or "" in values:
            raise InputError(f"A tagger needs a list of two labels or more, none blank, not {labels!r:.80}.")
        super().__init__(tokenizer, ("loss", "accuracy", "true_history_accuracy"), name=name)
        self.labels, self.attribute = values, attribute
        self.settings = sizes = resolve(TaggerNetwork(), settings)
        self.padded = prefers_padding()

        self.seeds = keras.random.SeedGenerator()
        if sizes.form != "history":
            normal = keras.initializers.RandomNormal(stddev=0.1)
            self.vectors = self.add_weight(
                shape=(tokenizer.size, sizes.embedding_dim), initializer=normal, name="vectors"
            )
            self.over_words = Recurrence(sizes.embedding_dim, sizes.units, sizes.layers)
            self.from_text = keras.layers.Dense(sizes.units)
            self.from_text.build((None, 2 * sizes.units))
        if sizes.form != "text":
            self.over_labels = keras.layers.GRUCell(sizes.history_units)
            self.over_labels.build((None, len(values)))
            self.from_history = keras.layers.Dense(sizes.units)
            self.from_history.build((None, sizes.history_units))
        self.to_labels = keras.layers.Dense(len(values))
        self.to_labels.build((None, sizes.units))
        if vectors:
            if sizes.form == "history":
                raise InputError("A tagger of the form `history` reads no words, so it takes no vectors.")
            found = WordVectors.read(vectors).initialize(self.vectors, tokenizer, _PRETRAINED_SCALE)
            say(f"{found:,} of {len(tokenizer.vocabulary):,} words have a pretrained vector")
        self.mark_built()

    @property
    def context_turns(self) -> int:
        """How many turns decide a label, the labelled turn included."""
        return 1 if self.settings.form == "text" else 1 + _REVISIONS * self.settings.history_turns

    def call(self, batch: Mapping[str, Any], training: bool = False) -> tf.Tensor:
        """Each target turn's probabilities, [dialogs, turns, labels]. Other turns get zeros."""
        probabilities = tf.nn.softmax(self._guess(batch, training).rounds[-1])
        shape = tf.concat([tf.shape(batch["target"], tf.int64), [len(self.labels)]], 0)
        return tf.scatter_nd(tf.where(batch["target"]), probabilities, shape)

    def measure(self, batch: Mapping[str, Any], training: bool) -> dict[str, Tally]:
        """The loss is the cross-entropy of a labelled turn, averaged over the rounds and the true history."""
        if self.attribute not in batch["labels"]:
            found = ", ".join(batch["labels"]) or "none"
            raise InputError(f"No turn has the attribute {self.attribute!r}. The data's attributes: {found}.")
        rounds, informed, wanted = self._guess(batch, training)
        log_prob = tf.reduce_mean(tf.nn.log_softmax(tf.stack([*rounds, informed])), axis=0)
        labelled = tf.math.count_nonzero(wanted >= 0)

        def right(logits: tf.Tensor) -> Tally:
            return Tally(tf.math.count_nonzero(tf.argmax(logits, 1, tf.int32) == wanted), labelled)

        targets = tf.one_hot(wanted, len(self.labels)) * (self.class_weights if training else 1.0)
        return {
            "loss": Tally(-tf.reduce_sum(log_prob * targets), labelled),
            "accuracy": right(rounds[-1]),
            "true_history_accuracy": right(informed),
        }

    def targets_and_probabilities(self, batch: Mapping[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
        rounds, _, wanted = self._guess(batch)
        return wanted, tf.nn.softmax(rounds[-1])

    # What follows is for evaluation and export, and is not public.

    def _guess(self, batch: Mapping[str, Any], training: bool = False) -> Guesses:
        real = batch["real"]
        place = tf.where(real)[:, 1]
        turns, _ = self._read(tf.boolean_mask(batch["text"], real), training, self.padded)
        rounds = self._rounds(turns, place)
        labels = batch_labels(batch, self.attribute, self.labels)
        informed = guessed = rounds[-1]
        if self.settings.form != "text":
            known = tf.where(
                labels[:, None] >= 0, tf.one_hot(labels, len(self.labels)), tf.nn.softmax(guessed)
            )
            informed = self._logits(turns + self._history(known, place))
        targets = tf.where(tf.boolean_mask(batch["target"], real))[:, 0]
        chosen = Guesses(rounds, informed, labels)
        return tf.nest.map_structure(lambda values: tf.gather(values, targets), chosen)

    def _read(
        self, text: tf.Tensor, training: bool = False, padded: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """What each text [N] adds to the hidden layer, [N, units], and whether it was cut."""
        count = tf.size(text)
        if self.settings.form == "history":
            return tf.zeros([count, self.settings.units]), tf.zeros([count], tf.bool)
        words = self.tokenizer.split(text)
        ids = self.tokenizer.ids(words.tokens)
        if training:
            ids = self._as_typed(ids)
        packing = pack(ids.row_lengths())
        vectors = self._dropped(tf.gather(self.vectors, packing.take(ids)), training)
        states = self.over_words.run(vectors, packing, training=training, padded=padded)
        # A state lies above -1, which thus stands for the maximum of a turn without words.
        peaks = tf.maximum(tf.math.unsorted_segment_max(states, packing.row, count), -1.0)
        turns = tf.concat([packing.pool(states), peaks], axis=1)
        return self.from_text(self._dropped(turns, training)), words.truncated

    def _rounds(self, turns: tf.Tensor, place: tf.Tensor) -> list[tf.Tensor]:
        """Each round's logits [N, labels]. Turns stand in order, each at its `place` [N] in a dialog."""
        rounds = [self._logits(turns)]
        for _ in range(0 if self.settings.form == "text" else _REVISIONS):
            rounds.append(self._logits(turns + self._history(tf.nn.softmax(rounds[-1]), place)))
        return rounds

    def _history(self, probabilities: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
        """What the labels [N, labels] before each turn add to the hidden layer. Zeros precede a dialog."""
        probabilities, count = tf.stop_gradient(probabilities), tf.size(place)
        state = tf.zeros([count, self.settings.history_units])
        for back in range(self.settings.history_turns, 0, -1):
            earlier = tf.pad(probabilities, [[back, 0], [0, 0]])[:count]
            state, _ = self.over_labels(tf.where(place[:, None] >= back, earlier, 0.0), [state])
        return self.from_history(state)

    def _logits(self, hidden: tf.Tensor) -> tf.Tensor:
        return self.to_labels(tf.nn.relu(hidden))

    def _as_typed(self, ids: tf.RaggedTensor) -> tf.RaggedTensor:
        """Ids [N, words] as they are outside the corpus: some words unknown, some turns unpunctuated."""
        sizes, row = self.settings, ids.value_rowids()
        marks = [False] * RESERVED + [_is_punctuation(word) for word in self.tokenizer.vocabulary]
        is_mark = tf.gather(marks, ids.values)
        bare = keras.random.uniform((ids.nrows(),), seed=self.seeds) < sizes.punctuation_dropout
        unknown = keras.random.uniform((tf.size(row),), seed=self.seeds) < sizes.word_dropout
        kept = ~(is_mark & tf.gather(bare, row))
        values = tf.boolean_mask(tf.where(unknown, UNKNOWN, ids.values), kept)
        lengths = tf.math.unsorted_segment_sum(tf.cast(kept, tf.int64), row, ids.nrows())
        return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)

    def _dropped(self, vectors: tf.Tensor, training: bool) -> tf.Tensor:
        if training and self.settings.dropout:
            return keras.random.dropout(vectors, self.settings.dropout, seed=self.seeds)
        return vectors

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **msgspec.to_builtins(self.settings),
            "labels": list(self.labels),
            "attribute": self.attribute,
        }


def _is_punctuation(word: str) -> bool:
    return all(unicodedata.category(character) == "Po" for character in word)
