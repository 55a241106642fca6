"""How the pipeline trains and measures an intent model."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf
from sklearn.metrics import roc_auc_score

from tfdialog.data.dialog_files import Selection
from tfdialog.data.records import LABEL, Dialog
from tfdialog.errors import InputError
from tfdialog.intent import folds, report
from tfdialog.intent.kind import IntentKind
from tfdialog.intent.labels import Labelled, assign_folds, labelled_texts
from tfdialog.intent.linear import SvmBaseline
from tfdialog.intent.measures import TEXTS_AT_ONCE, Evaluator, Predictions, in_order
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.settings import Abstention, IntentSettings
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.model import warm_start
from tfdialog.nn.tuning import require_agents
from tfdialog.pipeline.blessing import no_worse
from tfdialog.pipeline.kind import Check, Data, Steps, Training
from tfdialog.progress import say
from tfdialog.reports import classification
from tfdialog.reports.page import Findings
from tfdialog.runs.artifacts import Candidate
from tfdialog.runs.folder import Version
from tfdialog.text.datasets import text_dataset
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.word_keys import choose_keys, pack_hashes

_EPOCH_TEXTS = 1500  # an epoch goes through fewer texts several times, but at most `_MOST_PASSES` times
_MOST_PASSES = 8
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

        def adapted() -> IntentClassifier:
            model = build(settings, data, earlier)
            if encoder is None and sum(model.counts) < _FEW_TEXTS:
                say(
                    "hint: with this few texts, --encoder minilm (or multilingual) "
                    "is usually much more accurate"
                )
            model.adapt(_training_texts(data, model.labels))
            return model

        def batches(model: IntentClassifier, shuffled: bool) -> tf.data.Dataset | None:
            if shuffled:
                return self._training_batches(data.splits.get("distilled", data.train))
            return in_order(data.validation) if data.validation else None

        model = training.fit(adapted, batches)
        if training.folder is None:
            return model, Findings()
        texts = _training_texts(data, model.labels)
        if encoder is not None:
            model = _with_encoder(model, encoder, earlier)
            frozen = model.encoder_trainer().encode(texts.text)
        if data.cross_validated:
            if encoder is None:
                scorer = folds.lstm_scorer(
                    build(settings, data, None), texts, settings.fit, self._training_batches
                )
            else:
                scorer = folds.encoder_scorer(model.encoder_trainer(), texts, frozen)
            folds.cross_validate(
                scorer, texts, model.classes, settings.data.split_seed, training.folder / folds.FILE
            )
        if encoder is None:
            return model, Findings()
        unlabelled = [dialog.turns[-1].text for dialog in data.splits.get("unlabelled", ())]
        model.adapt(texts, frozen, unlabelled)
        chapter = report.encoder_chapter(encoder.source, settings.model.encoder_epochs > 0, len(unlabelled))
        return model, Findings({}, [chapter])

    def tune(self, model: IntentClassifier, data: Data, checkpoint_dir: Path, log_dir: Path) -> Findings:
        if not self.settings.rl.steps:
            return Findings()
        require_agents()
        from tfdialog.intent.policy import reinforce_words, tuning_metrics  # imports TF-Agents

        train = text_dataset(data.train, batch_size=TEXTS_AT_ONCE, seed=self.settings.seed)
        validation = in_order(data.validation) if data.validation else None
        history = reinforce_words(model, train, validation, self.settings.rl, log_dir, checkpoint_dir)
        chapter = report.tuning_chapter(history, held_out=validation is not None)
        return Findings(tuning_metrics(history), [chapter])

    def calibrate(self, model: IntentClassifier, data: Data) -> Findings:
        answers = self.settings.answers
        model.answers = Abstention(answers.coverage, answers.precision)
        model.relabel(answers.relabel)
        self._evaluator = None
        found = self._held_out(model, data, "validation")
        threshold = self._evaluator_of(model).calibrate(found)
        metrics = {**msgspec.structs.asdict(model.calibration), "reached": not threshold.warning}
        return Findings(metrics, [report.abstention_chapter(threshold, len(found.text))])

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
            scores = evaluator.predict(in_order(off_topic), unlabelled=True).scores
            outside = evaluator.answers(scores)
            is_outside = np.repeat([False, True], [len(found.text), len(off_topic)])
            vacuity = np.concatenate([answers["vacuity"], outside["vacuity"]])
            metrics["out_of_scope_auroc"] = float(roc_auc_score(is_outside, vacuity))
            metrics["out_of_scope_recall"] = float(outside["abstain"].mean())
        for name, guess in self._baseline_guesses(model, data, found, folded).items():
            metrics[f"{name}_accuracy"] = float((guess == found.truth).mean())
            metrics[f"{name}_macro_f1"] = classification.macro_f1(found.truth, guess)
        return Findings(metrics, report.held_out_chapters(metrics, found, answers, model.labels))

    verdict = staticmethod(report.verdict)

    def compare(self, candidate: Candidate, served: Version) -> Check:
        if "validation" not in candidate.examples.splits:
            return folds.no_worse_out_of_fold(self.settings, candidate, served)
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

    def _training_batches(self, dialogs: Sequence[Dialog]) -> tf.data.Dataset:
        rows = [row for row, dialog in enumerate(dialogs) if dialog.turns[-1].labels.get(LABEL)]
        rows *= min(max(round(_EPOCH_TEXTS / len(rows)), 1), _MOST_PASSES)
        size, seed = self.settings.fit.batch_size, self.settings.seed
        return text_dataset(Selection(dialogs, rows), batch_size=size, seed=seed)

    def _evaluator_of(self, model: IntentClassifier) -> Evaluator:
        if self._evaluator is None or self._evaluator.model is not model:
            self._evaluator, self._predictions = Evaluator(model), {}
        return self._evaluator

    def _held_out(self, model: IntentClassifier, data: Data, split: str) -> Predictions:
        """The predictions on a part, or those that stand in for it. They do not depend on the calibration."""
        evaluator, key = self._evaluator_of(model), "train" if split in data.cross_validated else split
        if key not in self._predictions:
            self._predictions[key] = (
                folds.out_of_fold_predictions(evaluator, data.train, data.trained / folds.FILE)
                if key == "train" and data.trained
                else evaluator.predict(in_order(_undropped(model.label_of, data, split)))
            )
        return self._predictions[key]

    def _baseline_guesses(
        self, model: IntentClassifier, data: Data, found: Predictions, folded: bool
    ) -> dict[str, np.ndarray]:
        """The class numbers that each baseline answers. Out of fold, the SVM gets the model's folds."""
        guesses = {"majority": np.full(len(found.text), model.base_rate.argmax())}
        if self._svm is None:
            turns = (dialog.turns[-1] for dialog in data.splits.get("train", ()))
            rows = ((turn.text, model.label_of.get(turn.labels.get(LABEL, ""))) for turn in turns)
            self._svm = SvmBaseline([(text, label) for text, label in rows if label])
        if folded:
            fold = assign_folds(Labelled(found.text, found.truth), self.settings.data.split_seed)
            labels = self._svm.out_of_fold(found.text, found.label, fold)
        else:
            labels = self._svm.predict(found.text)
        if labels is not None:
            guesses["tfidf"] = classification.class_numbers(labels, model.labels)
        return guesses


def build(settings: IntentSettings, data: Data, previous: IntentClassifier | None) -> IntentClassifier:
    """A model for the data, new or grown from `previous`. It gets its encoder once the LSTM is fitted."""
    counts: Counter[str] = Counter()

    def counted() -> Iterator[str]:
        for turn in (dialog.turns[-1] for dialog in data.train):
            if label := turn.labels.get(LABEL):
                counts[label] += 1
                yield turn.text

    tokenizer = Tokenizer.from_texts(counted(), **msgspec.structs.asdict(settings.text))
    sizes = msgspec.structs.asdict(settings.model)
    if previous is None:
        return IntentClassifier(tokenizer, counts, vectors=data.vectors, **sizes)

    if absent := [label for label in previous.labels if label not in counts]:
        say(
            f"warning: the model keeps labels that the new data lacks: {', '.join(absent):.300}. "
            "If they were renamed or removed, use `tfdialog export --rename OLD=NEW` or `--drop-label NAME` "
            "on the earlier run first."
        )
    keys = choose_keys(tokenizer.vocabulary, settings.model.subwords, settings.model.plain_spelling)
    saved: dict[str, Any] = {"keys": pack_hashes(np.union1d(previous.features.keys, keys))}
    counts = Counter(dict.fromkeys(previous.labels, 1) | counts)
    if data.vectors:
        model = IntentClassifier(tokenizer, counts, vectors=data.vectors, _saved=saved, **sizes)
        if model.features.vector_dim != previous.features.vector_dim:
            raise InputError(
                f"The run that --init-from names has {previous.features.vector_dim or 'no'} numbers in a "
                f"pretrained vector, but {data.vectors} has {model.features.vector_dim}. Leave out --vectors."
            )
    else:
        saved["vector_keys"] = pack_hashes(previous.features.vector_keys)
        saved["vector_dim"] = previous.features.vector_dim
        model = IntentClassifier(tokenizer, counts, _saved=saved, **sizes)
        if previous.features.vector_dim:
            model.features.pretrained.assign(previous.features.pretrained)
    warm_start(model, previous)
    if previous.encoder is None:
        _inherit_means(model, previous)
    return model


def _with_encoder(
    model: IntentClassifier, encoder: PretrainedEncoder, previous: IntentClassifier | None
) -> IntentClassifier:
    """A copy of `model` that holds the encoder, and the class means of a `previous` model that held it."""
    config = model.get_config()
    config.update(tokenizer=model.tokenizer, encoder=encoder)
    joined = IntentClassifier(**config)
    for name in ("features", "pairs", "cell", "critic", "tf_idf"):
        if layer := getattr(model, name):
            getattr(joined, name).set_weights(layer.get_weights())
    if previous is not None and previous.encoder is not None:
        _inherit_means(joined, previous)
    return joined


def _inherit_means(model: IntentClassifier, previous: IntentClassifier) -> None:
    """Copies the class means, so that a class that the new data lacks is still near to its own texts."""
    if previous.measures_distance:
        labels = list(previous.label_of.values())
        rows = [row for row, label in enumerate(labels) if label]
        classes = np.array([model.classes.index(labels[row]) for row in rows])
        model.class_means.adapt(previous.class_means.means.numpy()[rows], classes)


def _training_texts(data: Data, labels: Sequence[str]) -> Labelled:
    """The labelled training texts, or of very many a random sample."""
    return labelled_texts(text_dataset(data.train, batch_size=TEXTS_AT_ONCE), labels)


def _accuracy(model: IntentClassifier, dialogs: Sequence[Dialog]) -> float:
    return float(Evaluator(model).predict(in_order(dialogs)).right.mean())


def _undropped(label_of: Mapping[str, str], data: Data, split: str) -> Sequence[Dialog]:
    """A run's own held-out part, without the classes that were dropped. Data for `evaluate` stays whole."""
    dropped = {name for name, label in label_of.items() if not label}
    if not dropped or "train" not in data.splits:
        return data.splits[split]
    return [dialog for dialog in data.splits[split] if dialog.turns[-1].labels.get(LABEL) not in dropped]
