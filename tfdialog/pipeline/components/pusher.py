"""Pusher: publishes a blessed model as the next version, or files the report of one that is not."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfdialog.data.storage.atomic import remove, staged
from tfdialog.pipeline.components.evaluator import HELD_OUT, Check
from tfdialog.pipeline.components.transform import Transform
from tfdialog.pipeline.kinds.base import Kind
from tfdialog.progress import say
from tfdialog.reports.blocks import Chapter, Table, Text
from tfdialog.reports.page import write_page
from tfdialog.runs import trained_on
from tfdialog.runs.artifacts import Artifact, Evaluated, Prepared, Trained, Tuned
from tfdialog.runs.folder import RunFolder, Version
from tfdialog.runs.model_files import load_model
from tfdialog.runs.steps import TrainStep, write_run_recipe
from tfdialog.runs.storage import link, write_json
from tfdialog.settings.parsing import as_table, fields


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A model that asks to be published, with all that it was made from."""

    step: TrainStep
    prepared: Prepared
    trained: Trained
    tuned: Tuned
    evaluated: Evaluated

    @property
    def artifacts(self) -> list[Artifact]:
        return [*self.prepared, self.trained, self.tuned, self.evaluated]


def push(run: RunFolder, kind: Kind, candidate: Candidate, checks: Sequence[Check]) -> Version:
    """The version's record is complete before its SavedModel appears in `serving/`, in one rename."""
    version = run.next_version()
    run.mark_format()
    say(f"exporting version {version.number}")
    with staged(version.saved_model, beside=run.path) as saved_model:
        kind.export(load_model(candidate.evaluated.model, kind.settings.seed), saved_model)
        remove(version.path)  # the record of an attempt that died before it was published
        with staged(version.path) as record:
            record.mkdir()
            link(candidate.evaluated.model, record / "model.keras")
            link(candidate.prepared.features.path / Transform.FILE, record / Transform.FILE)
            link(candidate.trained.path / trained_on.FILE, record / trained_on.FILE)
            _write_reports(record, run, kind, candidate, checks, version.number)
    run.show_published()
    remove(run.path / "rejected")
    return version


def reject(run: RunFolder, kind: Kind, candidate: Candidate, checks: Sequence[Check]) -> Path:
    """Files the reports in `rejected/`, and returns the page."""
    remove(run.path / "rejected")
    with staged(run.path / "rejected") as record:
        record.mkdir()
        _write_reports(record, run, kind, candidate, checks, None)
    return run.path / "rejected" / "report.html"


def _write_reports(
    folder: Path,
    run: RunFolder,
    kind: Kind,
    candidate: Candidate,
    checks: Sequence[Check],
    number: int | None,
) -> None:
    evaluated = candidate.evaluated
    held_out = {split: found for split in HELD_OUT if (found := evaluated.findings(split)).metrics}
    stages = {
        "answers": evaluated.findings("answers"),
        "tuning": candidate.tuned.findings(),
        "training": candidate.trained.findings(),
        "labels": candidate.prepared.features.findings(),
        "data": candidate.prepared.statistics.findings(),
        "examples": candidate.prepared.examples.findings(),
    }
    report: dict[str, Any] = {"kind": run.kind, "version": number, "metric": kind.metric}
    report |= {name: found.metrics for name, found in (held_out | stages).items()}
    report |= {
        "blessed": number is not None,
        "checks": checks,
        "settings": as_table(kind.settings),
        "artifacts": {a.step: {"name": a.name, **a.provenance} for a in candidate.artifacts},
    }
    write_json(folder / "report.json", report)
    write_run_recipe(folder / "recipe.toml", candidate.step)

    names = dict.fromkeys(name for found in held_out.values() for name in found.metrics)
    figures = [[name, *(found.metrics.get(name) for found in held_out.values())] for name in names]
    verdicts = [
        Text(f"{'Passed' if c.passed else 'Failed'}: {c.text}.", warning=not c.passed) for c in checks
    ]
    chapters = [Chapter("Results", [*verdicts, Table(["metric", *held_out], figures)])]
    for split, found in reversed(held_out.items()):
        chapters += [Chapter(f"{chapter.title} ({split})", chapter.blocks) for chapter in found.chapters]
    chapters += [chapter for found in stages.values() for chapter in found.chapters]
    settings = [[field.key, str(field.default), field.description] for field in fields(kind.settings)]
    chapters.append(Chapter("Settings", [Table(["setting", "value", "meaning"], settings)]))
    title = f"{run.kind.title()} model, " + (f"version {number}" if number else "not published")
    write_page(folder / "report.html", title, chapters)
