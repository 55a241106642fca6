"""How the pipeline trains and measures an intent model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf
from sklearn.metrics import roc_auc_score

from tfdialog.data.records import LABEL, Dialog
from tfdialog.errors import InputError
from tfdialog.intent import abstention
from tfdialog.intent import building as intent_model
from tfdialog.intent import folds as intent_folds
from tfdialog.intent import report as intent_report
from tfdialog.intent import report as intent_verdict
from tfdialog.intent.adapting import Labelled
from tfdialog.intent.baselines import SvmBaseline
from tfdialog.intent.encoder_head import encode
from tfdialog.intent.kind import IntentKind
from tfdialog.intent.measures import Evaluator, Predictions
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.out_of_fold import FILE
from tfdialog.intent.settings import Abstention
from tfdialog.nn.tuning import require_agents
from tfdialog.pipeline.blessing import no_worse
from tfdialog.pipeline.kind import Check, Data, Steps, Training
from tfdialog.progress import say
from tfdialog.reports import classification
from tfdialog.reports.blocks import Findings, Text
from tfdialog.runs.artifacts import Candidate
from tfdialog.runs.folder import Version
from tfdialog.text.datasets import text_dataset

_FEW_TEXTS = 2000
_MASK_FIGURES = ("accuracy_keeping_all", "accuracy_deleting_kept", "accuracy_deleting_random")


class IntentSteps(Steps[IntentKind]):
    metric_names = (
        *("accuracy", "accuracy_low", "accuracy_high", "macro_f1", "calibration_error", "examples"),
        *("kept_fraction", *_MASK_FIGURES),
        *("coverage", "precision", "accuracy_with_abstention", "out_of_scope_auroc", "out_of_scope_recall"),
        *("majority_accuracy", "majority_macro_f1", "tfidf_accuracy", "tfidf_macro_f1"),
    )

    def __init__(self, kind: IntentKind) -> None:
        super().__init__(kind)
        self.settings = kind.settings
        self._evaluator: Evaluator | None = None
        self._svm: SvmBaseline | None = None
        self._predictions: dict[str, Predictions] = {}

    def train(self, data: Data, training: Training) -> tuple[IntentClassifier, Findings]:
        """Fits the LSTM, and then the encoder, if there is one."""
        self._check(data)
        settings, earlier, encoder = self.settings, training.previous, training.encoder

        def build() -> IntentClassifier:
            model = intent_model.build(settings, data, earlier)
            if encoder is None and sum(model.counts) < _FEW_TEXTS:
                say(
                    "hint: with this few texts, --encoder minilm (or multilingual) "
                    "is usually much more accurate"
                )
            model.adapt(intent_model.training_texts(model, data.train))
            return model

        def batches(model: IntentClassifier, shuffled: bool) -> tf.data.Dataset | None:
            if shuffled:
                return intent_model.training_batches(settings, data.splits.get("distilled", data.train))
            return _in_order(data.validation) if data.validation else None

        model = training.fit(build, batches)
        if training.folder is None:
            return model, Findings()
        texts, out_of_fold = intent_model.training_texts(model, data.train), training.folder / FILE
        if encoder is not None:
            model = intent_model.with_encoder(model, encoder, earlier)
            frozen = encode(model, texts.text)
        if data.cross_validated:
            scorer = (
                intent_folds.lstm_scorer(intent_model.build(settings, data, None), texts, settings)
                if encoder is None
                else intent_folds.encoder_scorer(model, texts, frozen)
            )
            intent_folds.cross_validate(scorer, texts, model.classes, settings.data.split_seed, out_of_fold)
        if encoder is None:
            return model, Findings()
        unlabelled = [dialog.turns[-1].text for dialog in data.splits.get("unlabelled", ())]
        model.adapt(texts, frozen=frozen, unlabelled=unlabelled)
        return model, Findings({}, [intent_report.encoder_chapter(model, len(unlabelled))])

    def tune(self, model: IntentClassifier, data: Data, checkpoint_dir: Path, log_dir: Path) -> Findings:
        if not self.settings.rl.steps:
            return Findings()
        require_agents()
        from tfdialog.intent.policy import reinforce_words, tuning_metrics

        train = text_dataset(data.train, batch_size=intent_model.TEXTS_AT_ONCE, seed=self.settings.seed)
        validation = _in_order(data.validation) if data.validation else None
        history = reinforce_words(model, train, validation, self.settings.rl, log_dir, checkpoint_dir)
        chapter = intent_report.tuning_chapter(history, held_out=validation is not None)
        return Findings(tuning_metrics(history), [chapter])

    def calibrate(self, model: IntentClassifier, data: Data) -> Findings:
        answers = self.settings.answers
        model.answers = Abstention(answers.coverage, answers.precision)
        model.relabel(answers.relabel)
        self._evaluator = None
        found = self._held_out(model, data, "validation")
        threshold = abstention.calibrate(self._evaluator_of(model), found)
        if threshold.warning:
            say(f"warning: {threshold.warning}")
        metrics = {**msgspec.structs.asdict(model.calibration), "reached": not threshold.warning}
        return Findings(metrics, [intent_report.abstention_chapter(threshold, len(found.text))])

    def evaluate(self, model: IntentClassifier, data: Data, split: str) -> Findings:
        found, evaluator = self._held_out(model, data, split), self._evaluator_of(model)
        answers, folded = evaluator.answers(found.scores), split in data.cross_validated
        answered = ~answers["abstain"]
        metrics: dict[str, Any] = {
            **classification.summary(found.truth, answers["probabilities"]),
            "examples": len(found.text),
            "kept_fraction": found.kept_fraction,
            # The folds' models read every word, and the finished one has learned all these texts.
            **(dict.fromkeys(_MASK_FIGURES) if folded else evaluator.mask_figures(found)),
            "coverage": float(answered.mean()),
            "precision": float(found.right[answered].mean()) if answered.any() else None,
            "accuracy_with_abstention": float((found.right & answered).mean()),
        }
        if folded:
            metrics |= {"accuracy_keeping_all": metrics["accuracy"], "out_of_fold": True}
        if off_topic := data.splits.get(f"out_of_scope_{split}"):
            scores = evaluator.predict(_in_order(off_topic), unlabelled=True).scores
            outside = evaluator.answers(scores)
            is_outside = np.repeat([False, True], [len(found.text), len(off_topic)])
            vacuity = np.concatenate([answers["vacuity"], outside["vacuity"]])
            metrics["out_of_scope_auroc"] = float(roc_auc_score(is_outside, vacuity))
            metrics["out_of_scope_recall"] = float(outside["abstain"].mean())
        for name, guess in self._baseline_guesses(model, data, found, folded).items():
            metrics[f"{name}_accuracy"] = float((guess == found.truth).mean())
            metrics[f"{name}_macro_f1"] = classification.macro_f1(found.truth, guess)
        return Findings(metrics, intent_report.held_out_chapters(metrics, found, answers, model))

    def verdict(self, report: Mapping[str, Any]) -> list[Text]:
        return intent_verdict.verdict(report)

    def compare(self, candidate: Candidate, served: Version) -> Check:
        if "validation" not in candidate.examples.splits:
            return intent_folds.no_worse_out_of_fold(self.settings, candidate, served)
        return no_worse(self, candidate, served, accuracy)

    def _check(self, data: Data) -> None:
        relabel = dict(self.settings.answers.relabel)
        if len({relabel.get(name, name) for name in data.labels[LABEL]} - {""}) < 2:
            raise InputError(
                "With the run's renamed and dropped labels, this data has fewer than two. "
                "To take the labels of the data again, add --set answers.relabel=none."
            )
        if self.settings.rl.steps:
            require_agents()
        for name in ("train", "validation", "test"):
            turns = (dialog.turns[-1] for dialog in data.splits.get(name, ()))
            if data.splits.get(name) and not any(
                turn.labels.get(LABEL) and turn.text.strip() for turn in turns
            ):
                raise InputError(f"No text of the {name} data has a label.")

    def _evaluator_of(self, model: IntentClassifier) -> Evaluator:
        if self._evaluator is None or self._evaluator.model is not model:
            self._evaluator, self._predictions = Evaluator(model), {}
        return self._evaluator

    def _held_out(self, model: IntentClassifier, data: Data, split: str) -> Predictions:
        """The predictions on a part, or those that stand in for it. They do not depend on the calibration."""
        evaluator, key = self._evaluator_of(model), "train" if split in data.cross_validated else split
        if key not in self._predictions:
            self._predictions[key] = (
                intent_folds.out_of_fold_predictions(evaluator, data.train, data.trained / FILE)
                if key == "train" and data.trained
                else evaluator.predict(_in_order(_undropped(model, data, split)))
            )
        return self._predictions[key]

    def _baseline_guesses(
        self, model: IntentClassifier, data: Data, found: Predictions, folded: bool
    ) -> dict[str, np.ndarray]:
        """The SVM needs the training data. Out of fold, it gets the same folds as the model."""
        guesses = {"majority": np.full(len(found.text), model.base_rate.argmax())}
        if self._svm is None:
            turns = (dialog.turns[-1] for dialog in data.splits.get("train", ()))
            rows = ((turn.text, model.label_of.get(turn.labels.get(LABEL, ""))) for turn in turns)
            self._svm = SvmBaseline([(text, label) for text, label in rows if label])
        if folded:
            folds = intent_folds.assign_folds(
                Labelled(found.text, found.truth), self.settings.data.split_seed
            )
            labels = self._svm.out_of_fold(found.text, found.label, folds)
        else:
            labels = self._svm.predict(found.text)
        return guesses | (
            {} if labels is None else {"tfidf": classification.class_numbers(labels, model.labels)}
        )


def accuracy(model: IntentClassifier, dialogs: Sequence[Dialog]) -> float:
    return float(Evaluator(model).predict(_in_order(dialogs)).right.mean())


def _in_order(dialogs: Sequence[Dialog]) -> tf.data.Dataset:
    return text_dataset(dialogs, batch_size=intent_model.TEXTS_AT_ONCE, shuffle=False)


def _undropped(model: IntentClassifier, data: Data, split: str) -> Sequence[Dialog]:
    """A run's own held-out part, without the classes that were dropped. Data for `evaluate` stays whole."""
    dropped = {name for name, label in model.label_of.items() if not label}
    if not dropped or "train" not in data.splits:
        return data.splits[split]
    return [dialog for dialog in data.splits[split] if dialog.turns[-1].labels.get(LABEL) not in dropped]
