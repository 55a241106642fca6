"""Where a classifier's exported model is right and wrong: by class, by confusion and by unknown label."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfdialog.data.records import Dialog
from tfdialog.inference.batches import in_process
from tfdialog.inference.predictor import Predictor, context_at
from tfdialog.progress import track
from tfdialog.reports.classification import class_figures, class_numbers

_MOST_CONFUSIONS = 20


def error_breakdown(
    saved_model: Path, dialogs: Iterable[Dialog], renamed: Mapping[str, str], out_of_scope: str = ""
) -> dict[str, Any]:
    """The figures that `Run.evaluate` documents. Each turn of `dialogs` has one label or none.

    `renamed` gives the present label of a class that had another in training, or blank if it was dropped.
    """
    model = Predictor(saved_model)
    context_turns = model.description["limits"].get("context_turns")
    texts, truth = [], []
    for dialog in dialogs:
        turns = [turn.text for turn in dialog.turns]
        for index, turn in enumerate(dialog.turns):
            for label in turn.labels.values():
                texts.append(context_at(turns, index, context_turns) if context_turns else turn.text)
                truth.append(renamed.get(label) or label)
    answers = track(in_process(model.predict, texts), "classifying", len(texts))
    predicted, abstained = zip(*((answer["label"], answer.get("abstain")) for answer in answers), strict=True)
    return breakdown(model.description["labels"], truth, predicted, abstained, out_of_scope)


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
    can_abstain = caught and None not in caught
    errors = Counter(pair for pair in zip(truth, predicted, strict=True) if pair[0] != pair[1])
    seen = sorted(known.intersection([*truth, *predicted]))
    numbers = class_numbers(truth, seen), class_numbers(predicted, seen)
    figures = class_figures(*numbers, len(seen)) if rows else ()
    return {
        "accuracy_on_known": statistics.fmean(right) if right else None,
        "abstained_on_unknown": statistics.fmean(map(bool, caught)) if can_abstain else None,
        "unknown_labels": dict(Counter(true for true in truth if true not in accounted).most_common()),
        "classes": {
            label: {
                "precision": float(precision),
                "recall": float(recall),
                "f1": float(f1),
                "examples": int(n),
            }
            for label, precision, recall, f1, n in zip(seen, *figures, strict=True)
        },
        "confusions": [
            {"label": true, "predicted": guess, "count": count}
            for (true, guess), count in errors.most_common(_MOST_CONFUSIONS)
        ],
    }
