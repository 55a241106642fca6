"""What a model that learned from a bot builder's examples does on that bot's live traffic.

    python benchmarks/intent_traffic.py [SET ...] [--draws 3] [--encoder auto] [--out FOLDER]

A set is a folder in $TFDIALOG_DATA/real with labelled.csv.gz and traffic.csv.gz, in which NO_NODES_DETECTED
is out of scope. It prints lines of JSON, with shares in percent.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from intent_quality import columns, mean_risk

import tfdialog
from tfdialog.data.rows import Row
from tfdialog.intent.calibration import fit_chance, fit_threshold
from tfdialog.intent.figures import answer_figures
from tfdialog.intent.folds import Folds
from tfdialog.intent.measures import Evaluator, Predictions
from tfdialog.intent.settings import Abstention
from tfdialog.intent.triage import Case, judge
from tfdialog.runs.artifacts import Trained
from tfdialog.runs.folder import RunFolder
from tfdialog.runs.model_files import load_model

SETS = ("sofmattress", "powerplay11")
OUTSIDE = "NO_NODES_DETECTED"
GIVEN_ROWS, PROMISING_ROWS, PROMISES = 150, 200, 200
SHOWN = ("mcc", "accuracy_with_abstention", "coverage", "precision", "out_of_scope_recall", "accuracy")


def show(name: str, step: str, figures: dict[str, Any]) -> None:
    rounded = {key: round(100 * v, 1) if isinstance(v, float) else v for key, v in figures.items()}
    print(json.dumps({"set": name, "step": step, **rounded}), flush=True)


def on(run: tfdialog.Run, traffic: pd.DataFrame) -> dict[str, float]:
    found = run.evaluate(traffic, out_of_scope=OUTSIDE)
    return {key: found[key] for key in SHOWN}


def unseen(run: tfdialog.Run, traffic: pd.DataFrame) -> dict[str, Any]:
    """The default threshold, how the score ranks the errors in scope, and what triage's `scope` says."""
    inside, cases = (traffic.label != OUTSIDE).to_numpy(), [Case(Row({}, "", text)) for text in traffic.text]
    found = columns(run, list(traffic.text[inside]))
    right = found["label"] == traffic.label[inside].to_numpy()
    judge(cases, run)
    scope = np.array([case.scope for case in cases])
    return on(run, traffic) | {
        "own_precision": run.report["validation"]["precision"],
        "risk_by_uncertainty": mean_risk(found["uncertainty"], right),
        "risk_by_confidence": mean_risk(-found["confidence"], right),
        **{f"in_scope_if_marked_{mark}": inside[scope == mark].mean() for mark in ("in", "out")},
    }


def promises(run: tfdialog.Run, examples: pd.DataFrame, traffic: pd.DataFrame, precision: float) -> dict:
    """Fits the calibration and the threshold as `export --validation` does, to many draws of the traffic."""
    version = RunFolder.open(run.folder).published()
    model, folds = load_model(version.model, 0), Folds(version.artifact(Trained).path)
    model.relabel((), OUTSIDE)
    evaluator = Evaluator(model, folds)

    def predicted(rows: pd.DataFrame) -> Predictions:
        batch = tuple(np.array([cell.encode() for cell in rows[name]], object) for name in ("text", "label"))
        return evaluator.predict([batch], out_of_fold=rows is examples)

    own, live, rng = predicted(examples), predicted(traffic), np.random.default_rng(0)
    own, published = own.take(np.flatnonzero(own.fold >= 0)), []
    for _ in range(PROMISES):
        given, rest = (
            live.take(np.sort(p)) for p in np.split(rng.permutation(len(traffic)), [PROMISING_ROWS])
        )
        chance, wanted = fit_chance(own.held_out, given.held_out), Abstention(precision=precision)
        model.calibration, _, refusal = fit_threshold(chance, given.held_out, model.base_rate, wanted)
        if not refusal:
            published.append(answer_figures(rest, evaluator.answers(rest.scores)))
    return {
        "refused": 1 - len(published) / PROMISES,
        "fell_short": sum((found["precision"] or 1) < precision for found in published) / PROMISES,
        "answered_if_published": np.mean([found["coverage"] for found in published]) if published else None,
    }


def exported(run: tfdialog.Run, rows: pd.DataFrame, folder: Path) -> tuple[tfdialog.Run, int]:
    """A copy of the run after `export --validation`, and the seconds that the command took."""
    shutil.copytree(run.folder, folder)
    rows.to_csv(sample := folder.with_suffix(".csv"), index=False)
    command, start = ["export", folder, "--validation", sample, "--out-of-scope", OUTSIDE], time.monotonic()
    subprocess.run([sys.executable, "-m", "tfdialog", *command], check=True, capture_output=True)
    return tfdialog.Run(folder), round(time.monotonic() - start)


def measure(name: str, draws: int, encoder: str, out: Path, scratch: Path) -> None:
    source = Path(os.environ["TFDIALOG_DATA"], "real", name)
    examples, traffic = (
        pd.read_csv(source / f"{part}.csv.gz", keep_default_na=False) for part in ("labelled", "traffic")
    )
    run = tfdialog.train("intent", examples, out / name, encoder=encoder)
    show(name, "no traffic seen", unseen(run, traffic))
    for precision in (0.8, 0.7, 0.6):
        show(name, f"precision {precision}", promises(run, examples, traffic, precision))
    show(name, "500 rows", {"seconds": exported(run, traffic[:500], scratch / name)[1]})
    for draw in range(draws):
        given = traffic.sample(GIVEN_ROWS, random_state=draw)
        rest, both = traffic.drop(given.index), pd.concat([examples, given])
        show(name, "export --validation", on(exported(run, given, scratch / f"{name}-{draw}")[0], rest))
        learned = tfdialog.train(
            "intent", both, out / f"{name}-{draw}", encoder=encoder, out_of_scope=OUTSIDE
        )
        show(name, "train on them", on(learned, rest))
        show(name, "both", on(exported(learned, given, scratch / f"{name}-{draw}-both")[0], rest))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--draws", type=int, default=3, help="samples of 150 rows to learn from")
    parser.add_argument("--encoder", default="auto")
    parser.add_argument("--out", type=Path, help="a folder in which the runs are kept")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.sets:
            measure(name, given.draws, given.encoder, given.out or Path(scratch, "runs"), Path(scratch))


if __name__ == "__main__":
    main()
