"""Blessing, as TFX calls it: the checks that a model must pass before it is published."""

import difflib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from tfdialog.data import LABEL, Dialog
from tfdialog.errors import InputError
from tfdialog.intent import out_of_fold
from tfdialog.pipeline.kind import Kind
from tfdialog.pipeline.transform import Transform, has_targets
from tfdialog.progress import say
from tfdialog.runs.artifacts import Candidate
from tfdialog.runs.folder import RunFolder, Version
from tfdialog.runs.model_files import load_model
from tfdialog.runs.trained_on import not_trained_on, text_hashes


class Check(msgspec.Struct, frozen=True):
    """One condition of a blessing, in words."""

    passed: bool
    text: str


def check_thresholds(kind: Kind) -> None:
    """Refuses a threshold on a metric that the kind does not have."""
    for name in (*kind.settings.bless.at_least, *kind.settings.bless.at_most):
        if kind.metric_names and name not in kind.metric_names:
            close = difflib.get_close_matches(name, kind.metric_names, n=1)
            hint = (
                f"Did you mean {close[0]}?" if close else f"The metrics are: {', '.join(kind.metric_names)}."
            )
            raise InputError(f"A bless threshold names {name!r}, which is not a metric. {hint}")


def bless(run: RunFolder, kind: Kind, candidate: Candidate) -> list[Check]:
    """Checks the thresholds, and compares the model with the published one, on validation data alone."""
    metrics, rules = candidate.evaluated.findings("validation").metrics, kind.settings.bless
    checks = [_threshold(metrics, name, floor, math.inf) for name, floor in rules.at_least.items()]
    checks += [_threshold(metrics, name, -math.inf, ceiling) for name, ceiling in rules.at_most.items()]
    if rules.compare and run.versions and not run.published().is_made_from(candidate.tuned):
        compare = _no_worse if "validation" in candidate.examples.splits else _no_worse_out_of_fold
        try:
            checks.append(compare(kind, candidate, run.published()))
        except InputError as error:
            raise InputError(
                f"{error} To publish without comparing, add --set bless.compare=false."
            ) from None
    return checks


def _threshold(metrics: Mapping[str, Any], name: str, floor: float, ceiling: float) -> Check:
    value, need = metrics.get(name), f"at least {floor:g}" if floor > -math.inf else f"at most {ceiling:g}"
    if not isinstance(value, int | float):
        return Check(False, f"{name} was not measured, and must be {need}")
    return Check(floor <= value <= ceiling, f"validation {name} is {value:.6g}, and must be {need}")


def _no_worse(kind: Kind, candidate: Candidate, served: Version) -> Check:
    """Scores both models on the same dialogs, leaving out those that `served` was trained on."""
    new = Transform.read(candidate.features.path / Transform.FILE)
    old = Transform.read(served.file(Transform.FILE))
    if kind.settings.classifies:
        if set(new.labels) != set(old.labels):
            return Check(True, f"version {served.number} learned another label, so it was not compared")
        old = new
    elif len({getattr(each.data, "placeholders", False) for each in (kind.settings, served.settings)}) > 1:
        # A placeholder is much easier to predict than the fact that it stands for.
        return Check(
            True, f"only one of this and version {served.number} has placeholders, so it was not compared"
        )
    old = msgspec.structs.replace(old, merge_speakers=new.merge_speakers, speaker=new.speaker)
    held_out = not_trained_on(candidate.examples.splits["validation"], served)
    if not has_targets(map(new.apply, held_out), kind.settings):
        return Check(
            True, f"version {served.number} trained on all the validation data, so it was not compared"
        )
    say(f"comparing with version {served.number}")
    new_score, old_score = (
        float(kind.score(load_model(path, kind.settings.seed), list(map(transform.apply, held_out))))
        for path, transform in ((candidate.evaluated.model, new), (served.model, old))
    )
    worse_by = old_score - new_score if kind.higher_is_better else new_score - old_score
    return Check(
        worse_by <= kind.settings.bless.tolerance * abs(old_score),
        f"{kind.metric} is {new_score:.6g} against version {served.number}'s {old_score:.6g}, "
        f"on {len(held_out):,} validation examples that it did not train on",
    )


def _no_worse_out_of_fold(kind: Kind, candidate: Candidate, served: Version) -> Check:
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
            return Check(
                True, f"version {served.number} has no held-out text in common, so it was not compared"
            )
        rows = list(zip(text_hashes(unseen).tolist(), unseen, strict=True))
        old_score = kind.score(load_model(served.model, kind.settings.seed), unseen)
    new_score = _accuracy(new, rows)
    error = math.sqrt((new_score * (1 - new_score) + old_score * (1 - old_score)) / len(rows))
    error = max(error, 1.001 / len(rows))  # Near a perfect score, the formula would not allow even one text.
    return Check(
        old_score - new_score <= kind.settings.bless.tolerance * old_score + error,
        f"out-of-fold {kind.metric} is {new_score:.6g} against version {served.number}'s {old_score:.6g}, "
        f"on {len(rows):,} examples, with a sampling error of {error:.2g}",
    )


def _accuracy(answers: Mapping[int, str], rows: Sequence[tuple[int, Dialog]]) -> float:
    return sum(answers[key] == dialog.turns[-1].labels[LABEL] for key, dialog in rows) / len(rows)
