"""Where a classifier's exported model is right and wrong: by class, by confusion and by unknown label."""

import itertools
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tfdialog.data.records import NO_LABEL, Dialog, join_labels, split_labels
from tfdialog.inference.batches import in_process
from tfdialog.inference.predictor import Predictor, context_at
from tfdialog.progress import track
from tfdialog.reports.classification import class_figures, class_numbers
from tfdialog.reports.label_sets import label_figures

_MOST_CONFUSIONS = 20


def error_breakdown(
    saved_model: Path, dialogs: Iterable[Dialog], renamed: Callable[[str], str], out_of_scope: str = ""
) -> dict[str, Any]:
    """The figures that `Run.evaluate` documents. Each turn of `dialogs` has one value or none.

    `renamed` gives the present label of a class that had another in training.
    """
    model = Predictor(saved_model)
    context_turns = model.description["limits"].get("context_turns")
    texts, truth = [], []
    for dialog in dialogs:
        turns = [turn.text for turn in dialog.turns]
        for index, turn in enumerate(dialog.turns):
            for label in turn.labels.values():
                texts.append(context_at(turns, index, context_turns) if context_turns else turn.text)
                truth.append(renamed(label))
    answers = track(in_process(model.predict, texts), "classifying", len(texts))
    several = model.description.get("multi_label")
    guesses = ((join_labels(a["labels"]) if several else a["label"], a.get("abstain")) for a in answers)
    predicted, abstained = zip(*guesses, strict=True)
    if several:
        return set_breakdown(model.description["labels"], truth, predicted, abstained)
    truth = [out_of_scope if value == NO_LABEL else value for value in truth]
    return breakdown(model.description["labels"], truth, predicted, abstained, out_of_scope)


def set_breakdown(
    labels: Sequence[str], truth: Sequence[str], predicted: Sequence[str], abstained: Sequence[bool]
) -> dict[str, Any]:
    """As `breakdown`, for values of `join_labels`. A confusion is a missed label and a wrong one."""
    known, unknown, errors = set(labels), Counter[str](), Counter[tuple[str, str]]()
    right, caught = [], []
    for true, guess, abstains in zip(truth, predicted, abstained, strict=True):
        has, got = set(split_labels(true)), set(split_labels(guess))
        unknown.update(sorted(has - known))
        errors.update(itertools.product(sorted(has - got), sorted(got - has)))
        if has <= known:
            right.append(has == got)
        else:
            caught.append(abstains)
    classes = {label: row for label, row in label_figures(truth, predicted).items() if label in known}
    return _figures(right, caught, unknown, classes, errors)


def breakdown(
    labels: Sequence[str],
    truth: Sequence[str],
    predicted: Sequence[str],
    abstained: Sequence[bool | None],
    out_of_scope: str = "",
) -> dict[str, Any]:
    """`labels` are those that the model has. `abstained` holds None for a model that cannot abstain.

    A row whose label is `out_of_scope` counts only if it was answered, and then against that answer.
    """
    known = set(labels) - {out_of_scope}
    rows = [row for row, true in enumerate(truth) if not (true == out_of_scope and abstained[row])]
    truth, predicted = [truth[row] for row in rows], [predicted[row] for row in rows]
    abstained = [abstained[row] for row in rows]
    accounted = known | {out_of_scope}
    right = [true == guess for true, guess in zip(truth, predicted, strict=True) if true in known]
    caught = [flag for true, flag in zip(truth, abstained, strict=True) if true not in accounted]
    errors = Counter(pair for pair in zip(truth, predicted, strict=True) if pair[0] != pair[1])
    seen = sorted(known.intersection([*truth, *predicted]))
    numbers = class_numbers(truth, seen), class_numbers(predicted, seen)
    figures = class_figures(*numbers, len(seen)) if rows else ()
    classes = {
        label: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "examples": int(n)}
        for label, precision, recall, f1, n in zip(seen, *figures, strict=True)
    }
    return _figures(right, caught, Counter(true for true in truth if true not in accounted), classes, errors)


def _figures(
    right: list[bool],
    caught: Sequence[bool | None],
    unknown: Counter[str],
    classes: dict[str, Any],
    errors: Counter[tuple[str, str]],
) -> dict[str, Any]:
    return {
        "accuracy_on_known": statistics.fmean(right) if right else None,
        "abstained_on_unknown": statistics.fmean(map(bool, caught))
        if caught and None not in caught
        else None,
        "unknown_labels": dict(unknown.most_common()),
        "classes": classes,
        "confusions": [
            {"label": true, "predicted": guess, "count": count}
            for (true, guess), count in errors.most_common(_MOST_CONFUSIONS)
        ],
    }
