"""The part of a run that needs TensorFlow: fit, tune, evaluate, bless, publish."""

from tfdialog.pipeline.components.evaluator import bless, check_thresholds, evaluator
from tfdialog.pipeline.components.policy_tuner import policy_tuner
from tfdialog.pipeline.components.pusher import Candidate, push, reject
from tfdialog.pipeline.components.trainer import trainer
from tfdialog.pipeline.kinds.base import Data, Kind
from tfdialog.runs.artifacts import Prepared, Store, Trained, Tuned
from tfdialog.runs.failure import RunFailure
from tfdialog.runs.folder import RunFolder, Version
from tfdialog.runs.steps import TrainStep


def check_and_fit(
    run: RunFolder, store: Store, kind: Kind, prepared: Prepared, data: Data, earlier: Version | None
) -> Trained:
    check_thresholds(kind)
    kind.check(data)
    return trainer(store, kind, prepared, data, earlier, run.logs)


def publish(
    run: RunFolder,
    store: Store,
    kind: Kind,
    step: TrainStep,
    prepared: Prepared,
    data: Data,
    trained: Trained,
    tuned: Tuned | None = None,
) -> Version:
    """Takes a trained model to its published version, which is the present one if nothing has changed."""
    tuned = tuned or policy_tuner(store, kind, trained, data, run.logs)
    candidate = Candidate(step, prepared, trained, tuned, evaluator(store, kind, tuned, data))
    served = run.published() if run.versions else None
    same = served and served.report["artifacts"]["evaluated"]["name"] == candidate.evaluated.name
    checks = bless(kind, candidate.evaluated, prepared, None if same else served)
    if failed := [check.text for check in checks if not check.passed]:
        page = reject(run, kind, candidate, checks)
        stays = f" Version {served.number} stays." if served else ""
        raise RunFailure(
            f"The model was not published: {'; '.join(failed)}.{stays} See {page}. "
            "To publish it all the same, change the bless settings (such as --set bless.compare=false): "
            "nothing is trained again."
        )
    return served if served and same else push(run, kind, candidate, checks)
