"""Blessing, as TFX calls it: the checks that a model must pass before it is published."""

import difflib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from tfdialog.data.records import Dialog
from tfdialog.errors import InputError
from tfdialog.pipeline.kind import Check, Steps
from tfdialog.pipeline.transform import Transform, has_targets
from tfdialog.progress import say
from tfdialog.reports.page import part_name
from tfdialog.runs.artifacts import Candidate
from tfdialog.runs.folder import RunFolder, Version
from tfdialog.runs.model_files import load_model
from tfdialog.runs.trained_on import not_trained_on


def check_thresholds(steps: Steps) -> None:
    """Refuses a threshold on a metric that the kind does not have."""
    rules = steps.kind.settings.bless
    for name in (*rules.at_least, *rules.at_most):
        if name not in steps.metric_names:
            close = difflib.get_close_matches(name, steps.metric_names, n=1)
            hint = (
                f"Did you mean {close[0]}?" if close else f"The metrics are: {', '.join(steps.metric_names)}."
            )
            raise InputError(f"A bless threshold names {name!r}, which is not a metric. {hint}")


def bless(run: RunFolder, steps: Steps, candidate: Candidate) -> list[Check]:
    """Checks the thresholds, and compares the model with the published one, on validation data alone."""
    metrics, rules = candidate.evaluated.findings("validation").metrics, steps.kind.settings.bless
    checks = [_threshold(metrics, name, floor, math.inf) for name, floor in rules.at_least.items()]
    checks += [_threshold(metrics, name, -math.inf, ceiling) for name, ceiling in rules.at_most.items()]
    if refusal := candidate.evaluated.findings("answers").metrics.get("refusal"):
        checks.append(Check(False, str(refusal)))
    if rules.compare and run.versions and not run.published().is_made_from(candidate.tuned):
        try:
            checks.append(steps.compare(candidate, run.published()))
        except InputError as error:
            advice = "To publish without comparing, add --set bless.compare=false."
            raise InputError(f"{error} {advice}") from None
    return checks


def _threshold(metrics: Mapping[str, Any], name: str, floor: float, ceiling: float) -> Check:
    value, need = metrics.get(name), f"at least {floor:g}" if floor > -math.inf else f"at most {ceiling:g}"
    if not isinstance(value, int | float):
        return Check(False, f"{name} was not measured, and must be {need}")
    part = part_name("validation", metrics).replace(" ", "-")
    return Check(floor <= value <= ceiling, f"{part} {name} is {value:.6g}, and must be {need}")


def not_compared(reason: str) -> Check:
    return Check(True, f"{reason}, so it was not compared")


def no_worse(
    steps: Steps,
    candidate: Candidate,
    served: Version,
    score: Callable[[Any, Sequence[Dialog]], float],
    higher_is_better: bool = True,
) -> Check:
    """Scores both models on the same validation dialogs, leaving out those that `served` was trained on.

    `score` must be fair between models with different vocabularies and labels.
    """
    settings = steps.kind.settings
    new = Transform.read(candidate.features.path / Transform.FILE)
    old = Transform.read(served.file(Transform.FILE))
    if settings.classifies:
        if set(new.labels) != set(old.labels):
            return not_compared(f"version {served.number} learned another label")
        old = new
    old = msgspec.structs.replace(old, merge_speakers=new.merge_speakers, speaker=new.speaker)
    held_out = not_trained_on(candidate.examples.splits["validation"], served)
    if not has_targets(map(new.apply, held_out), settings):
        return not_compared(f"version {served.number} trained on all the validation data")
    say(f"comparing with version {served.number}")
    new_score, old_score = (
        float(score(load_model(path, settings.seed), list(map(transform.apply, held_out))))
        for path, transform in ((candidate.evaluated.model, new), (served.model, old))
    )
    worse_by = old_score - new_score if higher_is_better else new_score - old_score
    return Check(
        worse_by <= settings.bless.tolerance * abs(old_score),
        f"{steps.metric} is {new_score:.6g} against version {served.number}'s {old_score:.6g}, "
        f"on {len(held_out):,} validation examples that it did not train on",
    )
