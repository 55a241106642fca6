"""How the pipeline trains and measures an intent model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from sklearn.metrics import roc_auc_score

from tfdialog.data.records import LABEL, Dialog
from tfdialog.errors import InputError
from tfdialog.intent import report
from tfdialog.intent.answers import Scores
from tfdialog.intent.baseline import SvmBaseline, report_baseline
from tfdialog.intent.comparison import no_worse_out_of_fold, write_answers
from tfdialog.intent.folds import Folds, hashes_of
from tfdialog.intent.kind import IntentKind
from tfdialog.intent.labels import Labelled, assign_folds
from tfdialog.intent.measures import TEXTS_AT_ONCE, Evaluator, Predictions, in_order
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.settings import Abstention
from tfdialog.intent.training import train_model
from tfdialog.nn.tuning import require_agents
from tfdialog.pipeline.blessing import no_worse
from tfdialog.pipeline.kind import Check, Data, Steps, Training
from tfdialog.reports import classification
from tfdialog.reports.page import Findings
from tfdialog.runs import migrate
from tfdialog.runs.artifacts import Candidate
from tfdialog.runs.folder import Version
from tfdialog.text.datasets import text_dataset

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
        self._check(data)
        model, figures = train_model(self.settings, data, training)
        chapters = [report.inputs_chapter(figures)] if "all_inputs_accuracy" in figures else []
        if model.encoder is not None:
            backlog = len(data.splits.get("unlabelled", ()))
            chapters.append(
                report.encoder_chapter(model.encoder.source, figures.get("encoder_tuned"), backlog)
            )
        if self.kind.encoder_problem:
            figures["encoder_problem"] = self.kind.encoder_problem
        return model, Findings(figures, chapters)

    def tune(self, model: IntentClassifier, data: Data, checkpoint_dir: Path, log_dir: Path) -> Findings:
        if not self.settings.rl.steps:
            return Findings()
        require_agents()
        from tfdialog.intent.policy import reinforce_words, tuning_metrics  # imports TF-Agents

        train = text_dataset(data.train, batch_size=TEXTS_AT_ONCE, seed=self.settings.seed)
        validation = in_order(data.validation) if data.validation else None
        folds = Folds(data.trained) if data.trained and validation is None else None
        history = reinforce_words(model, train, validation, self.settings.rl, log_dir, checkpoint_dir, folds)
        return Findings(tuning_metrics(history), [report.tuning_chapter(history)])

    def calibrate(self, model: IntentClassifier, data: Data) -> Findings:
        answers = self.settings.answers
        model.answers = Abstention(answers.coverage, answers.precision)
        model.relabel(answers.relabel)
        self._evaluator = None
        found = self._held_out(model, data, "validation")
        threshold = self._evaluator_of(model, data).calibrate(found)
        if data.cross_validated and data.evaluated:
            write_answers(data.evaluated, self._held_out(model, data, data.cross_validated[0]), model.classes)
        metrics = {**msgspec.structs.asdict(model.calibration), "reached": not threshold.warning}
        return Findings(metrics, [report.abstention_chapter(threshold, len(found.text))])

    def evaluate(self, model: IntentClassifier, data: Data, split: str) -> Findings:
        found, evaluator = self._held_out(model, data, split), self._evaluator_of(model, data)
        answers, folded = evaluator.answers(found.scores), split in data.cross_validated
        answered = ~answers["abstain"]
        metrics: dict[str, Any] = {
            **classification.summary(found.truth, answers["probabilities"]),
            "examples": len(found.text),
            "kept_fraction": found.kept_fraction,
            "coverage": float(answered.mean()),
            "precision": float(found.right[answered].mean()) if answered.any() else None,
            "accuracy_with_abstention": float((found.right & answered).mean()),
        }
        if folded:
            metrics |= {"out_of_fold": True, "accuracy_keeping_all": metrics["accuracy"]}
        if not folded or found.fold.min() >= 0:  # stored scores, without their models, cannot judge masks
            metrics |= evaluator.mask_figures(found)
        if off_topic := data.splits.get(f"out_of_scope_{split}"):
            scores = evaluator.predict(in_order(off_topic), unlabelled=True).scores
            outside = evaluator.answers(scores)
            is_outside = np.repeat([False, True], [len(found.text), len(off_topic)])
            vacuity = np.concatenate([answers["vacuity"], outside["vacuity"]])
            metrics["out_of_scope_auroc"] = float(roc_auc_score(is_outside, vacuity))
            metrics["out_of_scope_recall"] = float(outside["abstain"].mean())
        for name, guess in self._baseline_guesses(model, data, found, folded).items():
            metrics[f"{name}_accuracy"] = float((guess == found.truth).mean())
            metrics[f"{name}_macro_f1"] = classification.macro_f1(found.truth, guess)
        metrics["baseline_reads_encoder"] = bool(self._svm and self._svm.vectors_of)
        return Findings(metrics, report.held_out_chapters(metrics, found, answers, model.labels))

    verdict = staticmethod(report.verdict)

    def compare(self, candidate: Candidate, served: Version) -> Check:
        if "validation" not in candidate.examples.splits:
            return no_worse_out_of_fold(self.settings, candidate, served)
        return no_worse(self, candidate, served, _accuracy)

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
            part = data.splits.get(name, ())
            turns = (dialog.turns[-1] for dialog in part)
            if part and not any(turn.labels.get(LABEL) and turn.text.strip() for turn in turns):
                raise InputError(f"No text of the {name} data has a label.")

    def _evaluator_of(self, model: IntentClassifier, data: Data) -> Evaluator:
        if self._evaluator is None or self._evaluator.model is not model:
            self._evaluator, self._predictions = (
                Evaluator(model, Folds(data.trained) if data.trained else None),
                {},
            )
        return self._evaluator

    def _held_out(self, model: IntentClassifier, data: Data, split: str) -> Predictions:
        """The predictions on a part, or those that stand in for it. They do not depend on the calibration."""
        evaluator, key = self._evaluator_of(model, data), "train" if split in data.cross_validated else split
        if key not in self._predictions:
            batches = in_order(_undropped(model.label_of, data, key))
            stored = migrate.fold_scores(data.trained) if key == "train" and data.trained else None
            found = evaluator.predict(batches, out_of_fold=key == "train" and not stored)
            self._predictions[key] = _with_stored_scores(found, stored, model.label_of) if stored else found
        return self._predictions[key]

    def _baseline_guesses(
        self, model: IntentClassifier, data: Data, found: Predictions, folded: bool
    ) -> dict[str, np.ndarray]:
        """The class numbers that each baseline answers. Out of fold, the SVM gets the model's folds."""
        guesses = {"majority": np.full(len(found.text), model.base_rate.argmax())}
        if self._svm is None:
            turns = (dialog.turns[-1] for dialog in data.splits.get("train", ()))
            rows = ((turn.text, model.label_of.get(turn.labels.get(LABEL, ""))) for turn in turns)
            labelled = [(text, label) for text, label in rows if label]
            self._svm = report_baseline(labelled, data.trained, sample=not data.cross_validated)
        if self._svm is None:
            return guesses
        if folded:
            drawn = assign_folds(Labelled(found.text, found.truth), self.settings.data.split_seed)
            labels = self._svm.out_of_fold(found.text, np.where(found.fold < 0, drawn, found.fold))
        else:
            labels = self._svm.predict(found.text)
        return guesses | {"tfidf": classification.class_numbers(labels, model.labels)}


def _with_stored_scores(
    found: Predictions, stored: Mapping[str, np.ndarray], label_of: Mapping[str, str]
) -> Predictions:
    """The predictions for those texts that have `stored` scores, with these in the place of their own."""
    row_of = {key: row for row, key in enumerate(stored["hashes"].tolist())}
    rows = np.array([row_of.get(key, -1) for key in hashes_of(found.text).tolist()])
    scores = Scores(*(stored[name][rows[rows >= 0]] for name in Scores._fields))
    return found.take(np.flatnonzero(rows >= 0)).with_scores(scores, label_of)


def _accuracy(model: IntentClassifier, dialogs: Sequence[Dialog]) -> float:
    return float(Evaluator(model).predict(in_order(dialogs)).right.mean())


def _undropped(label_of: Mapping[str, str], data: Data, split: str) -> Sequence[Dialog]:
    """A run's own held-out part, without the classes that were dropped. Data for `evaluate` stays whole."""
    dropped = {name for name, label in label_of.items() if not label}
    if not dropped or "train" not in data.splits:
        return data.splits[split]
    return [dialog for dialog in data.splits[split] if dialog.turns[-1].labels.get(LABEL) not in dropped]
