"""Comparing two versions of a cross-validated intent model, by their out-of-fold answers."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfdialog.data.records import LABEL, Dialog, split_labels
from tfdialog.intent.folds import hashes_of
from tfdialog.intent.measures import Evaluator, Predictions, in_order
from tfdialog.intent.settings import IntentSettings
from tfdialog.intent.targets import values_of
from tfdialog.pipeline.blessing import not_compared
from tfdialog.pipeline.kind import Check
from tfdialog.pipeline.transform import Transform
from tfdialog.reports.label_sets import set_figures
from tfdialog.runs.artifacts import Candidate
from tfdialog.runs.folder import Version
from tfdialog.runs.model_files import load_model
from tfdialog.runs.trained_on import not_trained_on, text_hashes

FILE = "out-of-fold.npz"
"""The out-of-fold `logits` and their `classes`. It knows the texts only by their `hashes`."""


def write_answers(folder: Path, found: Predictions, classes: Sequence[str]) -> None:
    arrays: dict[str, Any] = {"multi_label": True} if found.truth.ndim == 2 else {}
    np.savez(
        folder / FILE,
        hashes=hashes_of(found.text),
        classes=np.array(classes),
        logits=found.class_logits,
        **arrays,
    )


def no_worse_out_of_fold(
    settings: IntentSettings, candidate: Candidate, served: Version, metric: str
) -> Check:
    """Compares a cross-validated classifier with `served`, on answers to texts that neither had learned.

    Where both have out-of-fold answers, only those count: a whole model would have an unfair lead over a
    fold's. The folds are drawn anew as the data changes, so the loss must also exceed its sampling error.
    """
    new = _stored_answers(candidate.evaluated.path / FILE)
    old = _stored_answers(served.file(FILE)) if (served.path / FILE).exists() else {}
    train = [dialog for dialog in candidate.features.splits["train"] if dialog.turns[-1].labels]
    learned = set(Transform.read(served.file(Transform.FILE)).labels[LABEL])
    # A class that was renamed or added in the data would be an easy win for the new model.
    train = [dialog for dialog in train if learned.issuperset(split_labels(dialog.turns[-1].labels[LABEL]))]
    learnable = list(zip(text_hashes(train).tolist(), train, strict=True))
    new_rows = [(key, dialog) for key, dialog in learnable if key in new]
    old_rows = [(key, dialog) for key, dialog in learnable if key in old]
    if old_rows and new_rows:
        shared = [(key, dialog) for key, dialog in old_rows if key in new]
        # With a tuned encoder only some folds are judged, and two versions may have few of them in common.
        rows, old_rows = (
            (shared, shared) if 2 * len(shared) >= min(len(new_rows), len(old_rows)) else (new_rows, old_rows)
        )
        old_score = _micro_f1(old, old_rows)
    else:
        unseen = not_trained_on([dialog for _, dialog in new_rows], served)
        if not unseen:
            return not_compared(f"version {served.number} has no held-out text in common")
        rows = list(zip(text_hashes(unseen).tolist(), unseen, strict=True))
        model = load_model(served.model, settings.seed)
        found = Evaluator(model).predict(in_order(unseen))
        old_score = set_figures(found.label, found.guessed(model.labels))["micro_f1"]
    new_score = _micro_f1(new, rows)
    count = sum(len(split_labels(dialog.turns[-1].labels[LABEL])) or 1 for _, dialog in rows)
    error = math.sqrt((new_score * (1 - new_score) + old_score * (1 - old_score)) / count)
    error = max(error, 1.001 / count)  # Near a perfect score, the formula would not allow even one text.
    return Check(
        old_score - new_score <= settings.bless.tolerance * old_score + error,
        f"out-of-fold {metric} is {new_score:.6g} against version {served.number}'s {old_score:.6g}, "
        f"on {len(rows):,} examples, with a sampling error of {error:.2g}",
    )


def _micro_f1(answers: Mapping[int, str], rows: Sequence[tuple[int, Dialog]]) -> float:
    """With single labels, this is the accuracy."""
    truth = [dialog.turns[-1].labels[LABEL] for _, dialog in rows]
    return set_figures(truth, [answers[key] for key, _ in rows])["micro_f1"]


def _stored_answers(path: Path) -> dict[int, str]:
    """The classes that each text was given, by the text's hash."""
    with np.load(path) as arrays:
        stored = dict(arrays)
    guess = stored["logits"] > 0 if "multi_label" in stored else stored["logits"].argmax(1)
    answers = values_of(guess, stored["classes"].tolist())
    return dict(zip(stored["hashes"].tolist(), answers.tolist(), strict=True))
