"""PolicyTuner: the REINFORCE stage."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from tfdialog.pipeline.kinds.base import Data, Kind
from tfdialog.reports.blocks import Findings
from tfdialog.runs.artifacts import Store, Trained, Tuned
from tfdialog.runs.failure import RunFailure
from tfdialog.runs.model_files import load_model
from tfdialog.runs.storage import digest, write_json
from tfdialog.training.devices import op_determinism

_ADVICE = "Try a lower rl.learning_rate, or smaller weights on the rewards."


def policy_tuner(store: Store, kind: Kind, trained: Trained, data: Data, logs: Path) -> Tuned:
    made_from = {"trained": trained, "rl": kind.settings.rl, "files": list(map(digest, kind.tuning_files()))}
    target = store.locate(Tuned, made_from)

    @op_determinism(kind.settings.deterministic)
    def write(draft: Tuned) -> None:
        model = load_model(trained.model, kind.settings.seed)
        checkpoints = store.workspace(target)
        checkpoints.mkdir(exist_ok=True)
        try:
            findings = kind.tune(model, data, checkpoints, logs / target.name)
        except tf.errors.InvalidArgumentError as error:
            if "CheckNumerics" not in error.message:  # TF-Agents' check of its loss
                raise
            raise RunFailure(f"The policy's loss was not finite, so tuning stopped. {_ADVICE}") from error
        if not all(np.isfinite(weight).all() for weight in model.get_weights()):
            raise RunFailure(f"Policy tuning left weights that are not finite. {_ADVICE}")
        model.save(draft.model)
        write_json(draft.path / "findings.json", findings or Findings())

    return store.make(Tuned, made_from, write)
