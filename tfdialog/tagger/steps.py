"""The tagger in the pipeline."""

from collections.abc import Sequence

import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.data.records import Dialog, Turn
from tfdialog.errors import InputError
from tfdialog.nn.warm_start import warm_start
from tfdialog.pipeline.blessing import no_worse
from tfdialog.pipeline.kind import Check, Data, Steps, Training
from tfdialog.pipeline.vocabulary import dialog_vocabulary
from tfdialog.progress import say, track
from tfdialog.reports import classification
from tfdialog.reports.label_sets import confusions
from tfdialog.reports.page import Chapter, Findings, Table, Text
from tfdialog.runs.artifacts import Candidate
from tfdialog.runs.folder import Version
from tfdialog.tagger.kind import TaggerKind
from tfdialog.tagger.model import Tagger
from tfdialog.text.datasets import dialog_dataset
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.word_vectors import WordVectors, merged_vocabulary
from tfdialog.text.words import word_lists

_DIALOGS_AT_ONCE = 128


class TaggerSteps(Steps[TaggerKind]):
    metric_names = (*classification.SUMMARY_METRICS, "true_history_accuracy", "majority_accuracy", "turns")

    def train(self, data: Data, training: Training) -> tuple[Tagger, Findings]:
        if self.kind.settings.model.form == "history" and not _has_history(data.train):
            raise InputError("model.form=history needs dialogs, and this data has single texts only.")

        def batches(model: Tagger, shuffled: bool) -> tf.data.Dataset:
            return self._dataset(model, data.train if shuffled else data.validation, shuffled)

        return training.fit(lambda: self.build(data, training), batches), Findings()

    def build(self, data: Data, training: Training) -> Tagger:
        """The untrained tagger for this data, with what the previous one has learned."""
        previous = training.previous
        ((attribute, labels),) = data.labels.items()
        network, text = self.kind.settings.model, self.kind.settings.text
        if network.form == "both" and previous:
            form = "text" if previous.settings.form == "text" else "both"
            network = msgspec.structs.replace(network, form=form)
        elif network.form == "both" and not _has_history(data.train):
            # Its history weights would be untrained, and would disturb it on dialogs.
            say("no training turn follows another, so the tagger reads text only")
            network = msgspec.structs.replace(network, form="text")
        vectors = None
        words = [] if network.form == "history" else dialog_vocabulary(data, text, training)
        if previous:
            labels = [*previous.labels, *labels]
        elif data.vectors and network.form != "history":
            # Pretrained words fill the vocabulary up, since a tagger is used on other text than its own.
            vectors = WordVectors.read(data.vectors)
            words = merged_vocabulary(words, _single_words(vectors.words))[: text.size]
        tokenizer, sizes = Tokenizer(words, text.max_tokens), msgspec.structs.asdict(network)
        model = Tagger(
            tokenizer, labels, attribute=attribute, encoder=training.encoder, vectors=vectors, **sizes
        )
        if previous:
            warm_start(model, previous)
        return model

    def _dataset(self, model: Tagger, dialogs: Sequence[Dialog], training: bool) -> tf.data.Dataset:
        model.turn_vectors.prepare(turn.text for dialog in dialogs for turn in dialog.turns)
        return dialog_dataset(
            dialogs,
            batch_size=self.kind.settings.fit.batch_size if training else _DIALOGS_AT_ONCE,
            shuffle=training,
            seed=self.kind.settings.seed,
            context_turns=model.context_turns - 1,
        )

    def evaluate(self, model: Tagger, data: Data, split: str) -> Findings:
        turns, truth, probabilities, true_history = self._tag(model, data.splits[split])
        guess = probabilities.argmax(1)
        values = [turn.labels[model.attribute] for turn in turns]
        metrics = {
            **classification.summary(truth, probabilities),
            "true_history_accuracy": float((true_history == truth).mean()),
            "majority_accuracy": float(np.unique(values, return_counts=True)[1].max() / len(values)),
            "turns": len(turns),
        }
        mistakes = [
            [turns[row].text, values[row], model.labels[guess[row]], float(probabilities[row].max())]
            for row in classification.worst_errors(truth, probabilities)
        ]
        chapters = [
            classification.classes_chapter(truth, guess, model.labels),
            classification.confidence_chapter(truth, probabilities),
            Chapter("Most confident errors", [Table(["text", "label", "tagged as", "confidence"], mistakes)]),
        ]
        if model.settings.form != "text":
            history = Text(
                f"With its own guesses at the earlier labels, as when it annotates, the tagger is right on "
                f"{metrics['accuracy']:.1%} of {len(turns):,} turns. Given their true labels, it is right on "
                f"{metrics['true_history_accuracy']:.1%}. All other figures use its own guesses."
            )
            chapters.insert(0, Chapter("Earlier labels", [history]))
        return Findings(metrics, chapters, confusions(values, (model.labels[number] for number in guess)))

    def compare(self, candidate: Candidate, served: Version) -> Check:
        return no_worse(self, candidate, served, self.score)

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
        batches = self._dataset(model, dialogs, training=False)
        guess = tf.function(model.batch_logits, input_signature=[batches.element_spec], autograph=False)
        guesses = [guess(batch) for batch in track(batches, "tagging", len(batches))]
        probabilities = tf.nn.softmax(tf.concat([part.rounds[-1] for part in guesses], 0)).numpy()
        true_history = np.concatenate([part.true_history for part in guesses]).argmax(1)
        labelled = [turns[row] for row in rows]
        truth = classification.class_numbers((t.labels[model.attribute] for t in labelled), model.labels)
        return labelled, truth, probabilities[rows], true_history[rows]


def _has_history(dialogs: Sequence[Dialog]) -> bool:
    return any(len(dialog.turns) > 1 for dialog in dialogs)


def _single_words(entries: Sequence[str]) -> list[str]:
    """Those entries of a file of vectors that the tokenizer reads as one word, as it reads them."""
    return [words[0] for words in word_lists(entries) if len(words) == 1 and words[0]]
