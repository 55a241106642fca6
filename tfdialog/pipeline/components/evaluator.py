"""Evaluator: measures a model, and blesses it if it may be published."""

import difflib
import math
from collections.abc import Mapping
from typing import Any

import msgspec

from tfdialog.errors import InputError
from tfdialog.pipeline.components.transform import Transform, has_targets
from tfdialog.pipeline.kinds.base import Data, Kind
from tfdialog.progress import say
from tfdialog.runs.artifacts import Evaluated, Prepared, Store, Tuned
from tfdialog.runs.folder import RunFolder, Version
from tfdialog.runs.model_files import load_model
from tfdialog.runs.storage import write_json
from tfdialog.runs.trained_on import unseen

HELD_OUT = ("validation", "test")


class Check(msgspec.Struct, frozen=True):
    """One condition of a blessing, in words."""

    passed: bool
    text: str


def evaluator(store: Store, kind: Kind, tuned: Tuned, data: Data) -> Evaluated:
    def write(draft: Evaluated) -> None:
        model = load_model(tuned.model, kind.settings.seed)
        write_json(draft.path / "answers.json", kind.calibrate(model, data))
        model.save(draft.model)
        for split in HELD_OUT:
            if data.splits.get(split):
                say(f"evaluating on the {split} data")
                write_json(draft.path / f"{split}.json", kind.evaluate(model, data, split))

    answers = msgspec.to_builtins(kind.settings.answers)
    if taggers := answers.get("taggers"):  # known by their content, like all other inputs
        answers["taggers"] = {
            name: RunFolder.open(run, "tagger").published().digest for name, run in taggers.items()
        }
    return store.make(Evaluated, {"tuned": tuned, "answers": answers}, write)


def check_thresholds(kind: Kind) -> None:
    """Refuses a threshold on a metric that the kind does not have."""
    for name in (*kind.settings.bless.at_least, *kind.settings.bless.at_most):
        if kind.metric_names and name not in kind.metric_names:
            close = difflib.get_close_matches(name, kind.metric_names, n=1)
            hint = (
                f"Did you mean {close[0]}?" if close else f"The metrics are: {', '.join(kind.metric_names)}."
            )
            raise InputError(f"A bless threshold names {name!r}, which is not a metric. {hint}")


def bless(kind: Kind, evaluated: Evaluated, prepared: Prepared, served: Version | None) -> list[Check]:
    """Holds the model against the thresholds and against `served`, on validation data alone."""
    metrics, rules = evaluated.findings("validation").metrics, kind.settings.bless
    checks = [_threshold(metrics, name, floor, math.inf) for name, floor in rules.at_least.items()]
    checks += [_threshold(metrics, name, -math.inf, ceiling) for name, ceiling in rules.at_most.items()]
    if served and rules.compare:
        checks.append(_no_worse(kind, evaluated, prepared, served))
    return checks


def _threshold(metrics: Mapping[str, Any], name: str, floor: float, ceiling: float) -> Check:
    value, need = metrics.get(name), f"at least {floor:g}" if floor > -math.inf else f"at most {ceiling:g}"
    if not isinstance(value, int | float):
        return Check(False, f"{name} was not measured, and must be {need}")
    return Check(floor <= value <= ceiling, f"validation {name} is {value:.6g}, and must be {need}")


def _no_worse(kind: Kind, evaluated: Evaluated, prepared: Prepared, served: Version) -> Check:
    """Scores both on the same dialogs. Those that `served` trained on would flatter it, and are left out."""
    new, old = (
        Transform.read(prepared.features.path / Transform.FILE),
        Transform.read(served.file(Transform.FILE)),
    )
    if kind.settings.classifies:
        if set(new.labels) != set(old.labels):
            return Check(True, f"version {served.number} learned another label, so it was not compared")
        old = new
    old = msgspec.structs.replace(old, merge_speakers=new.merge_speakers)
    fair = unseen(prepared.examples.splits["validation"], served)
    if not has_targets(map(new.apply, fair), kind.settings):
        return Check(
            True, f"version {served.number} trained on all the validation data, so it was not compared"
        )
    say(f"comparing with version {served.number}")
    ours, theirs = (
        float(kind.score(load_model(path, kind.settings.seed), [transform.apply(dialog) for dialog in fair]))
        for path, transform in ((evaluated.model, new), (served.model, old))
    )
    loss = theirs - ours if kind.higher_is_better else ours - theirs
    return Check(
        loss <= kind.settings.bless.tolerance * abs(theirs),
        f"{kind.metric} is {ours:.6g} against version {served.number}'s {theirs:.6g}, "
        f"on {len(fair):,} validation examples that it did not train on",
    )
