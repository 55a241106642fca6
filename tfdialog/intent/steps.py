"""How the pipeline trains and measures an intent model."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tfdialog.data.records import LABEL, NO_LABEL, Dialog
from tfdialog.errors import InputError
from tfdialog.intent import report
from tfdialog.intent.answers import Scores, has_two_requests
from tfdialog.intent.baseline import SvmBaseline, report_baseline
from tfdialog.intent.calibration import HeldOut, fit_chance, fit_threshold
from tfdialog.intent.comparison import no_worse_out_of_fold, write_answers
from tfdialog.intent.figures import answer_figures, baseline_figures, guess_figures
from tfdialog.intent.folds import Folds, hashes_of
from tfdialog.intent.kind import IntentKind
from tfdialog.intent.labels import Labelled, assign_folds
from tfdialog.intent.measures import TEXTS_AT_ONCE, Evaluator, Predictions, in_order
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.settings import Abstention
from tfdialog.intent.traffic import check_out_of_scope, check_traffic, unlearned_traffic
from tfdialog.intent.training import train_model
from tfdialog.intent.verdict import verdict
from tfdialog.nn.tuning import require_agents
from tfdialog.pipeline.blessing import no_worse
from tfdialog.pipeline.kind import Check, Data, Steps, Training
from tfdialog.reports.label_sets import confusions, set_figures
from tfdialog.reports.page import Findings, Text
from tfdialog.runs import migrate
from tfdialog.runs.artifacts import Candidate
from tfdialog.runs.folder import Version
from tfdialog.text.datasets import text_dataset

_TRAFFIC = "traffic"
_CONFUSIONS_NAMED = 3


class IntentSteps(Steps[IntentKind]):
    metric_names = (
        *("accuracy", "accuracy_low", "accuracy_high", "macro_f1", "calibration_error", "examples"),
        *("kept_fraction", "accuracy_keeping_all", "accuracy_deleting_kept", "accuracy_deleting_random"),
        *("coverage", "precision", "precision_low", "accuracy_with_abstention", "mcc"),
        *("out_of_scope_examples", "out_of_scope_auroc", "out_of_scope_recall"),
        *("majority_accuracy", "majority_macro_f1", "tfidf_accuracy", "tfidf_macro_f1"),
        *("micro_f1", "exact_match", "micro_precision", "micro_recall", "two_requests"),
        *("majority_micro_f1", "tfidf_micro_f1"),
    )

    def __init__(self, kind: IntentKind) -> None:
        super().__init__(kind)
        self.settings, self.metric = kind.settings, "micro_f1" if kind.multi_label else "accuracy"
        self._evaluator: Evaluator | None = None
        self._svm: SvmBaseline | None = None
        self._predictions: dict[str, Predictions] = {}
        self._findings: dict[str, Findings] = {}
        self._weighed: set[str] = set()  # the parts that have been searched for two requests
        self._traffic: Sequence[Dialog] = ()

    def train(self, data: Data, training: Training) -> tuple[IntentClassifier, Findings]:
        self._check(data)
        model, figures = train_model(self.settings, data, training)
        chapters = (
            [report.inputs_chapter(figures, self.metric)] if f"all_inputs_{self.metric}" in figures else []
        )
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
        self._check_labels(data)
        model.answers = Abstention(answers.coverage, answers.precision, answers.max_false_alarms)
        model.relabel(answers.relabel, answers.out_of_scope)
        self._traffic, source = unlearned_traffic(data), _source(data, "validation")
        judged = self._held_out(model, data, _TRAFFIC if self._traffic else source)
        found = self._predict(model, data, source)
        belongs_to_none = found.is_outside | np.isin(found.label, model.dropped_classes)
        own = HeldOut(found.scores, found.truth, belongs_to_none)
        if self._traffic:
            check_traffic(judged)
            calibration = fit_chance(own, judged.held_out)
        else:
            calibration = self.kind.kept_calibration or fit_chance(own)
        self._evaluator_of(model, data).look_for_requests(calibration)
        judged = self._held_out(model, data, _TRAFFIC if self._traffic else source)
        model.calibration, threshold, refusal = fit_threshold(
            model.calibration, judged.held_out, model.base_rate, model.answers, model.classifier.long_texts
        )
        judged = judged._replace(calibration=model.calibration)
        if data.cross_validated and data.evaluated:
            write_answers(data.evaluated, self._held_out(model, data, "train"), model.classes)
        reached = not refusal if answers.precision else threshold.coverage >= answers.coverage - 1e-9
        metrics = msgspec.structs.asdict(model.calibration) | {"reached": reached}
        metrics |= {"refusal": refusal} if refusal else {}
        if self._traffic:
            answered = ~self._evaluator_of(model, data).answers(judged.scores)["abstain"]
            worst = report.wrong_answers(judged, answered, model.labels)[:_CONFUSIONS_NAMED]
            metrics["worst_confusions"] = ", ".join(f"{true} for {guess} ({n})" for true, guess, n in worst)
        return Findings(metrics, [report.abstention_chapter(threshold, len(judged.truth))])

    def evaluate(self, model: IntentClassifier, data: Data, split: str) -> Findings:
        source = _TRAFFIC if split == "validation" and self._traffic else _source(data, split)
        if source not in self._findings:  # cross-validation may stand in for both parts
            self._findings[source] = self._measure(model, data, source)
        return self._findings[source]

    def verdict(self, report_json: Mapping[str, Any]) -> list[Text]:
        return verdict(report_json, self.kind.step)

    def compare(self, candidate: Candidate, served: Version) -> Check:
        if "validation" not in candidate.examples.splits:
            return no_worse_out_of_fold(self.settings, candidate, served, self.metric)
        return no_worse(self, candidate, served, self._micro_f1)

    def _micro_f1(self, model: IntentClassifier, dialogs: Sequence[Dialog]) -> float:
        """With single labels, this is the accuracy."""
        found = Evaluator(model).predict(in_order(dialogs))
        rows = (found.label != self.kind.out_of_scope) & (self.kind.multi_label | (found.label != NO_LABEL))
        return set_figures(found.label[rows], found.guessed(model.labels)[rows])["micro_f1"]

    def _check_labels(self, data: Data) -> None:
        relabel, outside = dict(self.settings.answers.relabel), self.kind.out_of_scope
        labels = {relabel.get(name, name) for name in data.labels[LABEL] if name != outside}
        if len(labels - {"", outside}) < 2:
            raise InputError(
                "Without its out-of-scope rows, this data has fewer than two classes."
                if outside in data.labels[LABEL] and not relabel
                else "With the run's renamed and dropped labels, this data has fewer than two. "
                "To take the labels of the data again, add --set answers.relabel=none."
            )
        check_out_of_scope(self.settings, data)

    def _check(self, data: Data) -> None:
        self._check_labels(data)
        if self.settings.rl.steps:
            require_agents()
        for name in ("train", "validation", "test"):
            part = data.splits.get(name, ())
            turns = (dialog.turns[-1] for dialog in part)
            if part and not any(turn.labels.get(LABEL) and turn.text.strip() for turn in turns):
                raise InputError(f"No text of the {name} data has a label.")

    def _evaluator_of(self, model: IntentClassifier, data: Data) -> Evaluator:
        if self._evaluator is None or self._evaluator.model is not model:
            self._evaluator = Evaluator(model, Folds(data.trained) if data.trained else None)
            self._predictions, self._findings, self._weighed = {}, {}, set()
        return self._evaluator

    def _predict(self, model: IntentClassifier, data: Data, source: str) -> Predictions:
        """The predictions on a part, each by a model that did not learn it."""
        evaluator = self._evaluator_of(model, data)
        if source not in self._predictions:
            dialogs = self._traffic if source == _TRAFFIC else data.splits[source]
            stored = migrate.fold_scores(data.trained) if source == "train" and data.trained else None
            if source == "train" and data.trained and not stored:
                dialogs = list(itertools.compress(dialogs, Folds(data.trained).hold_out(dialogs)))
            found = evaluator.predict(in_order(dialogs), out_of_fold=source in ("train", _TRAFFIC))
            self._predictions[source] = _with_stored_scores(found, stored, model) if stored else found
        if model.calibration.request_threshold and source not in self._weighed:
            self._predictions[source] = evaluator.with_requests(self._predictions[source])
            self._weighed.add(source)
        return self._predictions[source]._replace(calibration=model.calibration)

    def _held_out(self, model: IntentClassifier, data: Data, source: str) -> Predictions:
        """Those predictions without the classes that were dropped. Data for `evaluate` stays whole."""
        found = self._predict(model, data, source)
        counted = (
            found.is_outside | ~np.isin(found.label, model.dropped_classes) | ("train" not in data.splits)
        )
        if not counted.any():
            raise InputError(f"Every label of the {source} data was dropped, so there is nothing to measure.")
        return found.take(np.flatnonzero(counted))

    def _measure(self, model: IntentClassifier, data: Data, source: str) -> Findings:
        """The figures of the best guesses are of the rows in scope, and those of the answers of all rows."""
        if "train" not in data.splits:
            check_out_of_scope(self.settings, data)
        found, evaluator = self._held_out(model, data, source), self._evaluator_of(model, data)
        if self.kind.out_of_scope != model.out_of_scope:  # `evaluate` was given another label
            is_outside = np.isin(found.label, [self.kind.out_of_scope, NO_LABEL])
            found = found._replace(is_outside=is_outside, truth=np.where(is_outside, -1, found.truth))
        answers, inside = evaluator.answers(found.scores), found.take(np.flatnonzero(~found.is_outside))
        metrics: dict[str, Any] = {"examples": len(inside.text)}
        if len(inside.text):
            summary = guess_figures(inside, answers["probabilities"][~found.is_outside], model.labels)
            metrics = summary | metrics | {"kept_fraction": inside.kept_fraction}
        if len(inside.text) and model.calibration.request_threshold:
            metrics["two_requests"] = float(np.mean(has_two_requests(inside.scores, model.calibration)))
        off_topic = data.splits.get(f"out_of_scope_{source}")
        unlabelled = evaluator.predict(in_order(off_topic), unlabelled=True) if off_topic else None
        metrics |= answer_figures(found, answers, unlabelled and evaluator.answers(unlabelled.scores))
        if not len(inside.text):
            return Findings(metrics)
        if source == _TRAFFIC:
            metrics["on_traffic"] = True
        if source == "train":
            metrics |= {"out_of_fold": True, "accuracy_keeping_all": metrics["accuracy"]}
        if source != "train" or inside.fold.min() >= 0:  # stored scores have no models to judge masks
            metrics |= evaluator.mask_figures(inside)
        guesses = {"majority": np.repeat(model.labels[int(model.base_rate.argmax())], len(inside.text))}
        if source != _TRAFFIC:  # the frozen encoder, which the SVM reads, is no longer at hand
            guesses |= self._baseline_guesses(model, data, inside, source == "train")
        for name, guess in guesses.items():
            metrics |= {
                f"{name}_{key}": value for key, value in baseline_figures(inside, guess, model.labels).items()
            }
        metrics["baseline_reads_encoder"] = bool("tfidf" in guesses and self._svm and self._svm.vectors_of)
        chapters = report.held_out_chapters(metrics, found, answers, model.labels)
        return Findings(metrics, chapters, confusions(inside.label, inside.guessed(model.labels)))

    def _baseline_guesses(
        self, model: IntentClassifier, data: Data, found: Predictions, folded: bool
    ) -> dict[str, np.ndarray]:
        """The labels that the SVM answers, if there is one. Out of fold, it gets the model's folds."""
        if self._svm is None:
            turns = (dialog.turns[-1] for dialog in data.splits.get("train", ()))
            rows = ((turn.text, turn.labels.get(LABEL, "")) for turn in turns)
            labelled = [
                (text, model.answered_as(value))
                for text, value in rows
                if value and (model.multi_label or model.label_of.get(value))
            ]
            self._svm = report_baseline(labelled, data.trained, sample=not data.cross_validated)
        if self._svm is None:
            return {}
        if folded:
            drawn = assign_folds(Labelled(found.text, found.truth), self.settings.data.split_seed)
            labels = self._svm.out_of_fold(found.text, np.where(found.fold < 0, drawn, found.fold))
        else:
            labels = self._svm.predict(found.text)
        return {"tfidf": labels}


def _with_stored_scores(
    found: Predictions, stored: Mapping[str, np.ndarray], model: IntentClassifier
) -> Predictions:
    """The predictions for those texts that have `stored` scores, with these in the place of their own."""
    row_of = {key: row for row, key in enumerate(stored["hashes"].tolist())}
    rows = np.array([row_of.get(key, -1) for key in hashes_of(found.text).tolist()])
    scores = Scores(*(stored[name][rows[rows >= 0]] for name in Scores._fields))
    return found.take(np.flatnonzero(rows >= 0)).with_scores(scores, model)


def _source(data: Data, split: str) -> str:
    return "train" if split in data.cross_validated else split
