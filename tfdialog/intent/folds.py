"""Cross-validating an intent model that has too few texts to hold any out."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tfdialog.data.records import LABEL, Dialog, Turn
from tfdialog.intent.answers import Scores, familiarity_by_distance
from tfdialog.intent.encoder_training import Encoded, EncoderTrainer
from tfdialog.intent.labels import FOLDS, Labelled, assign_folds
from tfdialog.intent.linear import class_means
from tfdialog.intent.measures import Evaluator, Predictions, in_order
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.settings import IntentSettings
from tfdialog.nn.fitting import compile_for_fit, fit
from tfdialog.pipeline.blessing import not_compared
from tfdialog.pipeline.kind import Check
from tfdialog.pipeline.transform import Transform
from tfdialog.progress import say
from tfdialog.runs.artifacts import Candidate
from tfdialog.runs.folder import Version
from tfdialog.runs.model_files import load_model
from tfdialog.runs.trained_on import not_trained_on, text_hashes
from tfdialog.settings.base import FitSettings

FILE = "out-of-fold.npz"
"""The out-of-fold `Scores` and the `classes`. It knows the texts only by their `hashes`."""

FoldScorer = Callable[[np.ndarray, np.ndarray], Scores]
"""Fits a model to some rows, and scores others."""


def cross_validate(
    scorer: FoldScorer, texts: Labelled, classes: Sequence[str], seed: int, path: Path
) -> None:
    """Writes each text's scores by a model that was fitted to the other folds."""
    say(f"cross-validating in {FOLDS} folds")
    folds = assign_folds(texts, seed)
    held_out = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    parts = [scorer(np.flatnonzero(folds != folds[rows[0]]), rows) for rows in held_out]
    order = np.argsort(np.concatenate(held_out))
    scores = tf.nest.map_structure(lambda *pieces: np.concatenate(pieces)[order], *parts)
    hashes = text_hashes(_as_dialogs(texts, classes))
    np.savez(path, hashes=hashes, classes=np.array(classes), **scores._asdict())


def lstm_scorer(
    model: IntentClassifier,
    texts: Labelled,
    settings: FitSettings,
    batches: Callable[[Sequence[Dialog]], tf.data.Dataset],
) -> FoldScorer:
    """Trains the untrained `model` anew for each fold. Its graphs are traced only once."""
    compile_for_fit(model, settings)
    state: list[keras.Variable] = [*model.weights, *model.optimizer.variables]
    untrained, evaluator = [variable.numpy() for variable in state], Evaluator(model)

    def score(train: np.ndarray, held_out: np.ndarray) -> Scores:
        for variable, value in zip(state, untrained, strict=True):
            variable.assign(value)
        model.adapt(texts.take(train))
        dialogs = _as_dialogs(texts.take(train), model.classes)
        fit(model, None, lambda: batches(dialogs), None, settings, [], None)
        return evaluator.predict(in_order(_as_dialogs(texts.take(held_out), model.classes))).scores

    return score


def encoder_scorer(trainer: EncoderTrainer, texts: Labelled, frozen: np.ndarray) -> FoldScorer:
    """Fits the head and the class means to the vectors of the untuned encoder.

    The encoder is tuned only once, after the folds. The critic, which has little weight, is left out.
    """
    names = trainer.named_classes(Encoded(frozen, texts.truth))
    named = Encoded(trainer.encode(names.text), names.truth)

    def score(train: np.ndarray, held_out: np.ndarray) -> Scores:
        examples, vectors = Encoded(frozen[train], texts.truth[train]), frozen[held_out]
        kernel, bias = trainer.fit_head([examples, named])
        similarities = vectors @ class_means(*examples, len(trainer.classes)).T
        familiarity = familiarity_by_distance(similarities).numpy()
        return Scores(vectors @ kernel + bias, similarities, familiarity, np.zeros(len(vectors), bool))

    return score


def out_of_fold_predictions(evaluator: Evaluator, train: Sequence[Dialog], path: Path) -> Predictions:
    """The finished model's masks on the training texts, with the stored scores in the place of its own."""
    model, stored = evaluator.model, _read(path)
    row_of = {key: row for row, key in enumerate(stored["hashes"].tolist())}
    labelled = (dialog for dialog in train if model.label_of.get(dialog.turns[-1].labels.get(LABEL, "")))
    dialogs = [dialog for dialog in labelled if text_hashes([dialog])[0] in row_of]
    rows = [row_of[key] for key in text_hashes(dialogs).tolist()]
    scores = Scores(*(stored[name][rows] for name in Scores._fields)).relabelled(model.label_of)
    return evaluator.predict(in_order(dialogs))._replace(scores=Scores(*map(np.asarray, scores)))


def no_worse_out_of_fold(settings: IntentSettings, candidate: Candidate, served: Version) -> Check:
    """Compares a cross-validated classifier with `served`, on answers to texts that neither had learned.

    Where both have out-of-fold answers, only those count: a whole model would have an unfair lead over a
    fold's. The folds are drawn anew as the data changes, so the loss must also exceed its sampling error.
    """
    new = _stored_answers(candidate.trained.path / FILE)
    old = _stored_answers(served.file(FILE)) if (served.path / FILE).exists() else {}
    train = [dialog for dialog in candidate.features.splits["train"] if dialog.turns[-1].labels]
    hashed = [pair for pair in zip(text_hashes(train).tolist(), train, strict=True) if pair[0] in new]
    learned = set(Transform.read(served.file(Transform.FILE)).labels[LABEL])
    # A class that was renamed or added in the data would be an easy win for the new model.
    hashed = [(key, dialog) for key, dialog in hashed if dialog.turns[-1].labels[LABEL] in learned]
    if rows := [(key, dialog) for key, dialog in hashed if key in old]:
        old_score = _accuracy(old, rows)
    else:
        unseen = not_trained_on([dialog for _, dialog in hashed], served)
        if not unseen:
            return not_compared(f"version {served.number} has no held-out text in common")
        rows = list(zip(text_hashes(unseen).tolist(), unseen, strict=True))
        evaluator = Evaluator(load_model(served.model, settings.seed))
        old_score = float(evaluator.predict(in_order(unseen)).right.mean())
    new_score = _accuracy(new, rows)
    error = math.sqrt((new_score * (1 - new_score) + old_score * (1 - old_score)) / len(rows))
    error = max(error, 1.001 / len(rows))  # Near a perfect score, the formula would not allow even one text.
    return Check(
        old_score - new_score <= settings.bless.tolerance * old_score + error,
        f"out-of-fold accuracy is {new_score:.6g} against version {served.number}'s {old_score:.6g}, "
        f"on {len(rows):,} examples, with a sampling error of {error:.2g}",
    )


def _as_dialogs(texts: Labelled, classes: Sequence[str]) -> list[Dialog]:
    rows = zip(texts.text, texts.truth, strict=True)
    return [Dialog((Turn(text.decode(), {LABEL: classes[number]}),)) for text, number in rows]


def _accuracy(answers: Mapping[int, str], rows: Sequence[tuple[int, Dialog]]) -> float:
    return sum(answers[key] == dialog.turns[-1].labels[LABEL] for key, dialog in rows) / len(rows)


def _read(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)


def _stored_answers(path: Path) -> dict[int, str]:
    """The class that each text was given, by the text's hash."""
    stored = _read(path)
    answers = stored["classes"][stored["logits"].argmax(1)]
    return dict(zip(stored["hashes"].tolist(), answers.tolist(), strict=True))
