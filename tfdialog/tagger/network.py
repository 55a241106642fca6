"""The layers of a tagger, and the steps that training, evaluation and export share."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfdialog.nn.encoder import PretrainedEncoder
from tfdialog.nn.model import TextModel
from tfdialog.nn.packing import pack
from tfdialog.nn.recurrence import Recurrence, prefers_padding
from tfdialog.nn.turn_vectors import TurnVectors, VectorProjection
from tfdialog.tagger.settings import TaggerModelSettings
from tfdialog.text.tokenizer import RESERVED, UNKNOWN, Tokenizer
from tfdialog.text.turns import any_in_window, batch_labels, context_turns

NO_TURN = "The context has no turn to tag."

_REVISIONS = 2
"""How often all turns are tagged again, each from the latest guesses at the labels before it."""


class TurnLogits(NamedTuple):
    """Logits [M, labels] for the target turns of a batch."""

    rounds: list[tf.Tensor]
    """Each round's. They use no true label, and the last is the model's answer."""
    true_history: tf.Tensor
    """Given the true labels of the earlier turns, where those are known."""
    targets: tf.Tensor
    """[M]: the true label's position, or -1."""


class TaggerNetwork(TextModel):
    """The part of `Tagger` that works on tensors. It is the package's own interface, and is not public."""

    warm_start_parts = (
        *("vectors", "over_words", "from_text", "from_pretrained"),
        *("over_labels", "from_history", "to_labels"),
    )
    shape_settings = ("form", "units", "layers", "embedding_dim", "history_units")

    def __init__(
        self,
        tokenizer: Tokenizer,
        labels: Sequence[str],
        attribute: str,
        settings: TaggerModelSettings,
        pretrained: PretrainedEncoder | None,
        name: str | None,
    ) -> None:
        super().__init__(tokenizer, ("loss", "accuracy", "true_history_accuracy"), name=name)
        self.labels, self.attribute = labels, attribute
        self.settings = sizes = settings
        self.padded = prefers_padding()
        self.pretrained, self.turn_vectors = pretrained, TurnVectors(pretrained)

        self.seeds = keras.random.SeedGenerator()
        if sizes.form != "history":
            normal = keras.initializers.RandomNormal(stddev=0.1)
            self.vectors = self.add_weight(
                shape=(tokenizer.size, sizes.embedding_dim), initializer=normal, name="vectors"
            )
            self.over_words = Recurrence(sizes.embedding_dim, sizes.units, sizes.layers)
            self.from_text = keras.layers.Dense(sizes.units)
            self.from_text.build((None, 2 * sizes.units))
        if pretrained:
            self.from_pretrained = VectorProjection(pretrained.width, sizes.units)
        if sizes.form != "text":
            self.over_labels = keras.layers.GRUCell(sizes.history_units)
            self.over_labels.build((None, len(labels)))
            self.from_history = keras.layers.Dense(sizes.units)
            self.from_history.build((None, sizes.history_units))
        self.to_labels = keras.layers.Dense(len(labels))
        self.to_labels.build((None, sizes.units))

    @property
    def context_turns(self) -> int:
        """How many turns decide a label, the labelled turn included."""
        return 1 if self.settings.form == "text" else 1 + _REVISIONS * self.settings.history_turns

    def answer(self, context: tf.Tensor) -> dict[str, tf.Tensor]:
        """The outputs of the `serving_default` signature, which tags the last turn of each context [B]."""
        (text, windows), cut = context_turns(context, self.context_turns)
        turns, too_long = self._encode(text)  # once for a turn that stands in several contexts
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
            "error": tf.where(empty, NO_TURN, ""),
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

    def _encode(
        self, text: tf.Tensor, training: bool = False, padded: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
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
        sizes, row = self.settings, ids.value_rowids()
        marks = [False] * RESERVED + [_is_punctuation(word) for word in self.tokenizer.vocabulary]
        is_mark = tf.gather(marks, ids.values)
        bare = keras.random.uniform((ids.nrows(),), seed=self.seeds) < sizes.punctuation_dropout
        unknown = keras.random.uniform((tf.size(row),), seed=self.seeds) < sizes.word_dropout
        kept = ~(is_mark & tf.gather(bare, row))
        values = tf.boolean_mask(tf.where(unknown, UNKNOWN, ids.values), kept)
        lengths = tf.math.unsorted_segment_sum(tf.cast(kept, tf.int64), row, ids.nrows())
        return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)

    def _dropout(self, vectors: tf.Tensor, training: bool) -> tf.Tensor:
        return keras.random.dropout(vectors, self.settings.dropout if training else 0.0, seed=self.seeds)


def _is_punctuation(word: str) -> bool:
    return all(unicodedata.category(character) == "Po" for character in word)
