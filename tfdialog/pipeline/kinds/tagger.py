"""The tagger in the pipeline."""

from collections.abc import Sequence

import keras
import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.data.records import Dialog, Turn
from tfdialog.errors import InputError
from tfdialog.evaluation.classification import class_numbers, summary
from tfdialog.models.tagger import Tagger
from tfdialog.pipeline.kinds.base import Data, Kind
from tfdialog.progress import say, track
from tfdialog.reports.blocks import Chapter, Findings, Table, Text
from tfdialog.reports.classifier import classes_chapter, confidence_chapter, worst_errors
from tfdialog.settings.tagger import TaggerNetwork, TaggerSettings
from tfdialog.text.datasets import dialog_dataset
from tfdialog.text.tokenizer import RESERVED, Tokenizer
from tfdialog.text.vectors import along_principal_axes, read_vectors

_DIALOGS_AT_ONCE = 128
_PRETRAINED_SCALE = 0.3
"""The root mean square to which pretrained vectors are scaled, whatever file they come from."""


class TaggerKind(Kind[TaggerSettings]):
    metric = "accuracy"
    metric_names = (
        "accuracy",
        "accuracy_low",
        "accuracy_high",
        "macro_f1",
        "calibration_error",
        "true_history_accuracy",
        "majority_accuracy",
        "turns",
    )

    def check(self, data: Data) -> None:
        if self.settings.model.form == "history" and not _has_history(data.train):
            raise InputError("model.form=history needs dialogs, and this data has single texts only.")

    def build(self, data: Data, previous: keras.Model | None) -> Tagger:
        ((attribute, labels),) = data.labels.items()
        network, text = self.settings.model, self.settings.text
        if network.form == "both" and not _has_history(data.train):
            # Its history weights would be untrained, and would disturb it on dialogs.
            say("no training turn follows another, so the tagger reads text only")
            network = msgspec.structs.replace(network, form="text")
        texts = (turn.text for dialog in data.train for turn in dialog.turns if network.form != "history")
        tokenizer = Tokenizer.from_texts(texts, text.size, text.min_count, text.max_tokens)
        if previous:
            return _continued(previous, tokenizer, labels, attribute, self.settings.model)
        if not data.vectors or network.form == "history":
            return Tagger(tokenizer, labels, attribute=attribute, **msgspec.structs.asdict(network))

        # Pretrained words fill the vocabulary up, since a tagger is used on other text than it learned from.
        words, vectors = read_vectors(data.vectors)
        tokenizer = _with_words(tokenizer, words, text.size)
        model = Tagger(tokenizer, labels, attribute=attribute, **msgspec.structs.asdict(network))
        _start_from_vectors(model, words, vectors)
        return model

    def dataset(self, model: Tagger, dialogs: Sequence[Dialog], training: bool) -> tf.data.Dataset:
        return dialog_dataset(
            dialogs,
            batch_size=self.settings.fit.batch_size if training else _DIALOGS_AT_ONCE,
            shuffle=training,
            seed=self.settings.seed,
            context_turns=model.context_turns - 1,
        )

    def evaluate(self, model: Tagger, data: Data, split: str) -> Findings:
        turns, truth, probabilities, informed = self._tag(model, data.splits[split])
        guess = probabilities.argmax(1)
        values = [turn.labels[model.attribute] for turn in turns]
        metrics = {
            **summary(truth, probabilities),
            "true_history_accuracy": float((informed == truth).mean()),
            "majority_accuracy": float(np.unique(values, return_counts=True)[1].max() / len(values)),
            "turns": len(turns),
        }
        mistakes = Table(
            ["text", "label", "tagged as", "confidence"],
            [
                [turns[row].text, values[row], model.labels[guess[row]], float(probabilities[row].max())]
                for row in worst_errors(truth, probabilities)
            ],
        )
        chapters = [
            classes_chapter(truth, guess, model.labels),
            confidence_chapter(truth, probabilities),
            Chapter("Most confident errors", [mistakes]),
        ]
        if model.settings.form != "text":
            history = Text(
                f"With its own guesses at the earlier labels, as when it annotates, the tagger is right on "
                f"{metrics['accuracy']:.1%} of {len(turns):,} turns. Given their true labels, it is right on "
                f"{metrics['true_history_accuracy']:.1%}. All other figures use its own guesses."
            )
            chapters.insert(0, Chapter("Earlier labels", [history]))
        return Findings(metrics, chapters)

    def score(self, model: Tagger, dialogs: Sequence[Dialog]) -> float:
        _, truth, probabilities, _ = self._tag(model, dialogs)
        return float((probabilities.argmax(1) == truth).mean())

    def _tag(
        self, model: Tagger, dialogs: Sequence[Dialog]
    ) -> tuple[list[Turn], np.ndarray, np.ndarray, np.ndarray]:
        """The labelled turns, with their class numbers, probabilities and guesses given the true history."""
        turns = [turn for dialog in dialogs for turn in dialog.turns]
        rows = [row for row, turn in enumerate(turns) if turn.labels.get(model.attribute)]
        if not rows:
            raise InputError(f"No turn has the label {model.attribute!r}, so there is nothing to measure.")
        batches = self.dataset(model, dialogs, training=False)
        guess = tf.function(model._guess, input_signature=[batches.element_spec], autograph=False)
        guesses = [guess(batch) for batch in track(batches, "tagging", len(batches))]
        probabilities = tf.nn.softmax(tf.concat([part.rounds[-1] for part in guesses], 0)).numpy()
        informed = np.concatenate([part.informed for part in guesses]).argmax(1)
        labelled = [turns[row] for row in rows]
        truth = class_numbers((turn.labels[model.attribute] for turn in labelled), model.labels)
        return labelled, truth, probabilities[rows], informed[rows]


def _has_history(dialogs: Sequence[Dialog]) -> bool:
    return any(len(dialog.turns) > 1 for dialog in dialogs)


def _with_words(tokenizer: Tokenizer, words: Sequence[str], size: int) -> Tokenizer:
    """`tokenizer`, followed by those of `words` that it lacks, up to `size` words in all."""
    tokens = tokenizer.split(words).tokens
    whole = tf.ragged.boolean_mask(tokens, tokens.row_lengths() == 1)
    lacking = tf.boolean_mask(whole.values, tokenizer.ids(whole).values < RESERVED).numpy()
    vocabulary = [*tokenizer.vocabulary, *(word.decode() for word in dict.fromkeys(lacking) if word)]
    return Tokenizer(vocabulary[:size], tokenizer.max_tokens)


def _start_from_vectors(model: Tagger, words: Sequence[str], vectors: np.ndarray) -> None:
    """Gives each word its pretrained vector, reduced to the model's width along the principal axes."""
    ids = model.tokenizer.ids(model.tokenizer.split(words).tokens).to_list()
    rows = {
        own[0]: row for row, own in reversed(list(enumerate(ids))) if len(own) == 1 and own[0] >= RESERVED
    }
    say(f"{len(rows):,} of {len(model.tokenizer.vocabulary):,} words have a pretrained vector")
    if not rows:
        return
    table, found = model.vectors.numpy(), vectors[list(rows.values())]
    if found.shape[1] > table.shape[1]:
        found = along_principal_axes(found, table.shape[1])
    table[list(rows), : found.shape[1]] = found * _PRETRAINED_SCALE / (np.sqrt(np.mean(found**2)) or 1.0)
    model.vectors.assign(table)


def _continued(
    previous: Tagger, tokenizer: Tokenizer, labels: Sequence[str], attribute: str, network: TaggerNetwork
) -> Tagger:
    """`previous` with the new words and labels after its own, so that its weights keep their places."""
    if network.form == "both" and previous.settings.form == "text":
        network = msgspec.structs.replace(network, form="text")
    for name in ("form", "units", "layers", "embedding_dim", "history_units"):
        if getattr(network, name) != (before := getattr(previous.settings, name)):
            raise InputError(f"model.{name} must stay {before}, as in the run that training starts from.")
    old = Tokenizer(previous.tokenizer.vocabulary, tokenizer.max_tokens)
    model = Tagger(
        _with_words(old, tokenizer.vocabulary, old.size + tokenizer.size),
        [*previous.labels, *labels],
        attribute=attribute,
        **msgspec.structs.asdict(network),
    )
    for weight, earlier in zip(model.weights, previous.weights, strict=True):
        values = weight.numpy()
        values[tuple(map(slice, earlier.shape))] = earlier.numpy()
        weight.assign(values)
    return model
