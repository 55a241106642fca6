"""Cross-validating an intent model that has too few texts to hold any out."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tfdialog.data.records import LABEL, Dialog, Turn
from tfdialog.intent import building as intent_model
from tfdialog.intent import out_of_fold
from tfdialog.intent.adapting import Labelled
from tfdialog.intent.distance import class_means
from tfdialog.intent.encoder_head import Encoded, encode, fit_head, named_classes
from tfdialog.intent.inference import Scores, fade_out, relabelled
from tfdialog.intent.measures import Evaluator, Predictions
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
from tfdialog.text.datasets import text_dataset

FOLDS = 5

FoldScorer = Callable[[np.ndarray, np.ndarray], Scores]
"""Fits a model to some rows, and scores others."""


def as_dialogs(texts: Labelled, classes: Sequence[str]) -> list[Dialog]:
    rows = zip(texts.text, texts.truth, strict=True)
    return [Dialog((Turn(text.decode(), {LABEL: classes[number]}),)) for text, number in rows]


def assign_folds(texts: Labelled, seed: int) -> np.ndarray:
    """Each row's fold [N]. Every class is dealt out evenly, and copies of a text stay together."""
    keys = [b" ".join(text.decode().casefold().encode().split()) for text in texts.text]
    drawn = sorted(
        zip(texts.truth, (hashlib.sha256(b"%d %s" % (seed, key)).digest() for key in keys), keys, strict=True)
    )
    distinct = dict.fromkeys(key for _, _, key in drawn)
    fold = {key: number % FOLDS for number, key in enumerate(distinct)}
    return np.array([fold[key] for key in keys])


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
    out_of_fold.write(path, text_hashes(as_dialogs(texts, classes)), classes, scores._asdict())


def lstm_scorer(model: IntentClassifier, texts: Labelled, settings: IntentSettings) -> FoldScorer:
    """Trains the untrained `model` anew for each fold. Its graphs are traced only once."""
    compile_for_fit(model, settings.fit)
    state: list[keras.Variable] = [*model.weights, *model.optimizer.variables]
    untrained, evaluator = [variable.numpy() for variable in state], Evaluator(model)

    def score(train: np.ndarray, held_out: np.ndarray) -> Scores:
        for variable, value in zip(state, untrained, strict=True):
            variable.assign(value)
        model.adapt(texts.take(train))
        dialogs = as_dialogs(texts.take(train), model.classes)
        fit(
            model,
            None,
            lambda: intent_model.training_batches(settings, dialogs),
            None,
            settings.fit,
            [],
            None,
        )
        return evaluator.predict(_batches(as_dialogs(texts.take(held_out), model.classes))).scores

    return score


def encoder_scorer(model: IntentClassifier, texts: Labelled, frozen: np.ndarray) -> FoldScorer:
    """Fits the head and the class means to the vectors of the untuned encoder, which is tuned only once.

    The critic, which has little say beside an encoder, is left out.
    """
    names = named_classes(model, Encoded(frozen, texts.truth))
    named = Encoded(encode(model, names.text), names.truth)

    def score(train: np.ndarray, held_out: np.ndarray) -> Scores:
        examples, vectors = Encoded(frozen[train], texts.truth[train]), frozen[held_out]
        kernel, bias = fit_head(model, [examples, named])
        similarities = vectors @ class_means(*examples, len(model.classes)).T
        familiarity = fade_out(similarities.max(1)).numpy()
        return Scores(vectors @ kernel + bias, similarities, familiarity, np.zeros(len(vectors), bool))

    return score


def out_of_fold_predictions(evaluator: Evaluator, train: Sequence[Dialog], path: Path) -> Predictions:
    """The finished model's masks on the training texts, with the stored scores in the place of its own."""
    model, stored = evaluator.model, out_of_fold.read(path)
    row_of = {key: row for row, key in enumerate(stored["hashes"].tolist())}
    labelled = (dialog for dialog in train if model.label_of.get(dialog.turns[-1].labels.get(LABEL, "")))
    dialogs = [dialog for dialog in labelled if text_hashes([dialog])[0] in row_of]
    rows = [row_of[key] for key in text_hashes(dialogs).tolist()]
    scores = relabelled(model, Scores(*(stored[name][rows] for name in Scores._fields)))
    return evaluator.predict(_batches(dialogs))._replace(scores=Scores(*map(np.asarray, scores)))


def _batches(dialogs: Sequence[Dialog]) -> tf.data.Dataset:
    return text_dataset(dialogs, batch_size=intent_model.TEXTS_AT_ONCE, shuffle=False)


def no_worse_out_of_fold(settings: IntentSettings, candidate: Candidate, served: Version) -> Check:
    """Compares a cross-validated classifier with `served`, on answers to texts that neither had learned.

    Where both have out-of-fold answers, only those count: a whole model would have an unfair lead over a
    fold's. The folds are drawn anew as the data changes, so the loss must also exceed its sampling error.
    """
    new = out_of_fold.answers(candidate.trained.path / out_of_fold.FILE)
    has_folds = (served.path / out_of_fold.FILE).exists()
    old = out_of_fold.answers(served.file(out_of_fold.FILE)) if has_folds else {}
    train = [dialog for dialog in candidate.features.splits["train"] if dialog.turns[-1].labels]
    hashed = [pair for pair in zip(text_hashes(train).tolist(), train, strict=True) if pair[0] in new]
    learned = set(Transform.read(served.file(Transform.FILE)).labels[LABEL])
    # A class that was renamed or added in the data would be an easy win for the new model.
    hashed = [(key, dialog) for key, dialog in hashed if dialog.turns[-1].labels[LABEL] in learned]
    if shared := [(key, dialog) for key, dialog in hashed if key in old]:
        rows = shared
        old_score = _accuracy(old, rows)
    else:
        unseen = not_trained_on([dialog for _, dialog in hashed], served)
        if not unseen:
            return not_compared(f"version {served.number} has no held-out text in common")
        rows = list(zip(text_hashes(unseen).tolist(), unseen, strict=True))
        evaluator = Evaluator(load_model(served.model, settings.seed))
        old_score = float(evaluator.predict(_batches(unseen)).right.mean())
    new_score = _accuracy(new, rows)
    error = math.sqrt((new_score * (1 - new_score) + old_score * (1 - old_score)) / len(rows))
    error = max(error, 1.001 / len(rows))  # Near a perfect score, the formula would not allow even one text.
    return Check(
        old_score - new_score <= settings.bless.tolerance * old_score + error,
        f"out-of-fold accuracy is {new_score:.6g} against version {served.number}'s {old_score:.6g}, "
        f"on {len(rows):,} examples, with a sampling error of {error:.2g}",
    )


def _accuracy(answers: Mapping[int, str], rows: Sequence[tuple[int, Dialog]]) -> float:
    return sum(answers[key] == dialog.turns[-1].labels[LABEL] for key, dialog in rows) / len(rows)
