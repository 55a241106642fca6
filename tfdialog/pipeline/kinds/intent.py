"""How the pipeline trains and measures an intent model."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf
from sklearn.metrics import roc_auc_score

from tfdialog.data.records import LABEL, Dialog
from tfdialog.data.storage.dialog_files import Selection
from tfdialog.errors import InputError
from tfdialog.evaluation import abstention, classification
from tfdialog.evaluation.baselines import tfidf_svm
from tfdialog.evaluation.intent import Observed, Observer
from tfdialog.models.intent import IntentClassifier
from tfdialog.pipeline.kinds import intent_model
from tfdialog.pipeline.kinds.base import Data, Kind
from tfdialog.progress import say
from tfdialog.reports import classifier as classifier_report
from tfdialog.reports import intent as intent_report
from tfdialog.reports.blocks import Findings
from tfdialog.rl import require_agents
from tfdialog.settings.intent import IntentSettings
from tfdialog.text.datasets import text_dataset

_EPOCH_TEXTS = 4000  # fewer texts are gone through several times an epoch, up to the next figure
_MOST_PASSES = 8
_BASELINE_TEXTS = 20_000
_TEXTS_AT_ONCE = 512


class IntentKind(Kind[IntentSettings]):
    metric = "accuracy"
    metric_names = (
        *("accuracy", "accuracy_low", "accuracy_high", "macro_f1", "calibration_error", "examples"),
        *("kept_fraction", "accuracy_keeping_all", "accuracy_deleting_kept", "accuracy_deleting_random"),
        *("coverage", "precision", "accuracy_with_abstention", "out_of_scope_auroc", "out_of_scope_recall"),
        *("majority_accuracy", "majority_macro_f1", "tfidf_accuracy", "tfidf_macro_f1"),
    )

    def __init__(self, settings: IntentSettings) -> None:
        super().__init__(settings)
        self._svm: Any = None
        self._observer: Observer | None = None

    def check(self, data: Data) -> None:
        if self.settings.rl.steps:
            require_agents()
        for name in ("train", "validation", "test"):
            turns = (dialog.turns[-1] for dialog in data.splits.get(name, ()))
            if data.splits.get(name) and not any(
                turn.labels.get(LABEL) and turn.text.strip() for turn in turns
            ):
                raise InputError(f"No text of the {name} data has a label.")

    def build(self, data: Data, previous: IntentClassifier | None) -> IntentClassifier:
        return intent_model.build(self.settings, data, previous)

    def dataset(self, model: IntentClassifier, dialogs: Sequence[Dialog], training: bool) -> tf.data.Dataset:
        if not training:
            return text_dataset(dialogs, batch_size=_TEXTS_AT_ONCE, shuffle=False)
        rows = [row for row, dialog in enumerate(dialogs) if dialog.turns[-1].labels.get(LABEL)]
        rows *= min(max(round(_EPOCH_TEXTS / len(rows)), 1), _MOST_PASSES)
        return text_dataset(
            Selection(dialogs, rows), batch_size=self.settings.fit.batch_size, seed=self.settings.seed
        )

    def tune(
        self, model: IntentClassifier, data: Data, checkpoint_dir: Path, log_dir: Path
    ) -> Findings | None:
        if not self.settings.rl.steps:
            return None
        from tfdialog.rl.word_policy import reinforce_words, tuning_metrics

        train = text_dataset(data.train, batch_size=_TEXTS_AT_ONCE, seed=self.settings.seed)
        validation = self.dataset(model, data.validation, training=False)
        history = reinforce_words(model, train, validation, self.settings.rl, log_dir, checkpoint_dir)
        return Findings(tuning_metrics(history), [intent_report.tuning_chapter(history)])

    def calibrate(self, model: IntentClassifier, data: Data) -> Findings:
        model.answers = self.settings.answers
        observer, seen = self._observe(model, data.validation)
        threshold = abstention.calibrate(observer, seen)
        if threshold.warning:
            say(f"warning: {threshold.warning}")
        metrics = {**msgspec.structs.asdict(model._calibration), "reached": not threshold.warning}
        return Findings(metrics, [intent_report.abstention_chapter(threshold, len(seen.text))])

    def evaluate(self, model: IntentClassifier, data: Data, split: str) -> Findings:
        observer, seen = self._observe(model, data.splits[split])
        found = observer.verdicts(seen)
        probabilities, answered = found["probabilities"], ~found["abstain"]
        metrics: dict[str, Any] = {
            **classification.summary(seen.truth, probabilities),
            "examples": len(seen.text),
            **observer.mask_figures(seen),
            "coverage": float(answered.mean()),
            "precision": float(seen.right[answered].mean()) if answered.any() else None,
            "accuracy_with_abstention": float((seen.right & answered).mean()),
        }
        if strays := data.splits.get(f"out_of_scope_{split}"):
            outside = observer.verdicts(self._observe(model, strays, unlabelled=True)[1])
            is_outside = np.repeat([False, True], [len(seen.text), len(strays)])
            vacuity = np.concatenate([found["vacuity"], outside["vacuity"]])
            metrics["out_of_scope_auroc"] = float(roc_auc_score(is_outside, vacuity))
            metrics["out_of_scope_recall"] = float(outside["abstain"].mean())
        for name, guess in self._baselines(model, data, seen).items():
            metrics[f"{name}_accuracy"] = float((guess == seen.truth).mean())
            metrics[f"{name}_macro_f1"] = classification.macro_f1(seen.truth, guess)
        chapters = [
            intent_report.accuracy_chapter(metrics),
            classifier_report.classes_chapter(seen.truth, seen.logits.argmax(1), model.labels),
            classifier_report.confidence_chapter(seen.truth, probabilities),
            intent_report.words_chapter(metrics, seen, model.labels),
            intent_report.errors_chapter(seen, probabilities, model.labels),
        ]
        return Findings(metrics, chapters)

    def score(self, model: IntentClassifier, dialogs: Sequence[Dialog]) -> float:
        return float(self._observe(model, dialogs)[1].right.mean())

    def _observe(
        self, model: IntentClassifier, dialogs: Sequence[Dialog], unlabelled: bool = False
    ) -> tuple[Observer, Observed]:
        if self._observer is None or self._observer.model is not model:
            self._observer = Observer(model)
        return self._observer, self._observer.observe(
            self.dataset(model, dialogs, training=False), unlabelled
        )

    def _baselines(self, model: IntentClassifier, data: Data, seen: Observed) -> dict[str, np.ndarray]:
        """Each baseline's guesses. The SVM needs the training data, of which it takes an even sample."""
        guesses = {"majority": np.full(len(seen.text), model._base_rate.argmax())}
        if self._svm is None and (train := data.splits.get("train")):
            turns = [dialog.turns[-1] for dialog in train if dialog.turns[-1].labels.get(LABEL)]
            turns = turns[:: math.ceil(len(turns) / _BASELINE_TEXTS)]
            if len({turn.labels[LABEL] for turn in turns}) > 1:
                self._svm = tfidf_svm([turn.text for turn in turns], [turn.labels[LABEL] for turn in turns])
        if self._svm is not None:
            guesses["tfidf"] = classification.class_numbers(self._svm.predict(seen.text), model.labels)
        return guesses
