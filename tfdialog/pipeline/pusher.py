"""Pusher: publishes a blessed model as the next version, or files the report of one that is not."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tfdialog.data.atomic import remove, staged
from tfdialog.errors import RunFailure
from tfdialog.pipeline.blessing import bless
from tfdialog.pipeline.evaluator import HELD_OUT
from tfdialog.pipeline.kind import Check, Steps
from tfdialog.pipeline.splitting import learned_warnings
from tfdialog.pipeline.transform import Transform
from tfdialog.progress import say
from tfdialog.reports.page import Chapter, Table, Text, distinct_parts, part_name, write_page
from tfdialog.runs.artifacts import Candidate
from tfdialog.runs.folder import RunFolder, Version
from tfdialog.runs.model_files import load_model
from tfdialog.runs.recipe import SOURCES, write_run_recipe
from tfdialog.runs.storage import find_damage, link, write_checksums, write_json
from tfdialog.settings.parsing import as_table, fields, flatten


class Outcome(NamedTuple):
    """The published version. `is_new` is false if nothing had changed."""

    version: Version
    is_new: bool


def pusher(run: RunFolder, steps: Steps, candidate: Candidate) -> Outcome:
    """Publishes the candidate if it is blessed, unless it is published already and undamaged.

    Raises:
        RunFailure: A check has failed. The candidate's reports are then in `rejected/`.
    """
    checks = bless(run, steps, candidate)
    served = run.published() if run.versions else None
    if failed := [check.text for check in checks if not check.passed]:
        remove(run.rejected)
        with staged(run.rejected) as record:
            _write_reports(record, run, steps, candidate, checks, None)
        stays = f" Version {served.number} stays." if served else ""
        advice = (
            "To publish it all the same, change the bless settings (such as --set bless.compare=false): "
            if not candidate.evaluated.findings("answers").metrics.get("refusal")
            else "Repeat the command with another answers.precision, or with more rows: "
        )
        raise RunFailure(
            f"The model was not published: {'; '.join(failed)}.{stays} See {run.rejected / 'report.html'}. "
            f"{advice}nothing is trained again."
        )
    if served and served.is_made_from(candidate.evaluated):
        if not (damage := find_damage(served.saved_model) or find_damage(served.path)):
            return Outcome(served, is_new=False)
        say(f"warning: {damage}. The model is published again.")

    from tfdialog.nn.export import write_saved_model  # loads TensorFlow

    version = run.next_version()
    run.mark_format()
    say(f"exporting version {version.number}")
    # The record in `versions/` is complete before the rename into `serving/` publishes the version.
    with staged(version.saved_model, beside=run.path) as saved_model:
        write_saved_model(load_model(candidate.evaluated.model, steps.kind.settings.seed), saved_model)
        write_checksums(saved_model)
        remove(version.path)  # an earlier attempt may have been killed between the two renames
        with staged(version.path) as record:
            _write_reports(record, run, steps, candidate, checks, version.number)
            link(candidate.evaluated.model, record / "model.keras")
            link(candidate.features.path / Transform.FILE, record / Transform.FILE)
            for name, path in (candidate.trained.records | candidate.evaluated.records).items():
                link(path, record / name)
            write_checksums(record)
    run.copy_published_to_top()
    remove(run.rejected)
    remove(run.logs / run.rejected.name)
    return Outcome(version, is_new=True)


def _write_reports(
    folder: Path,
    run: RunFolder,
    steps: Steps,
    candidate: Candidate,
    checks: Sequence[Check],
    number: int | None,
) -> None:
    settings, evaluated = steps.kind.settings, candidate.evaluated
    step = msgspec.structs.replace(steps.kind.step, settings=as_table(settings))
    held_out = {split: found for split in HELD_OUT if (found := evaluated.findings(split)).metrics}
    stages = {
        "answers": evaluated.findings("answers"),
        "tuning": candidate.tuned.findings(),
        "training": candidate.trained.findings(),
        "labels": candidate.features.findings(),
        "data": candidate.statistics.findings(),
        "examples": candidate.examples.findings(),
    }
    report: dict[str, Any] = {"kind": step.train, "version": number, "metric": steps.metric}
    report |= {name: found.metrics for name, found in (held_out | stages).items()}
    report |= {"traffic": candidate.traffic.source} if candidate.traffic else {}
    report |= {
        "blessed": number is not None,
        "checks": checks,
        "settings": step.settings,
        "artifacts": {a.step: {"name": a.name, **a.provenance} for a in candidate if a},
    }
    folder.mkdir()
    write_json(folder / "report.json", report)
    write_run_recipe(folder / "recipe.toml", step)

    parts = distinct_parts({split: found.metrics for split, found in held_out.items()})
    checked = [Text(f"{'Passed' if c.passed else 'Failed'}: {c.text}.", warning=not c.passed) for c in checks]
    flattered = [Text(warning, warning=True) for warning in learned_warnings(report["examples"])]
    opening = [*flattered, *steps.verdict(report), *checked]
    chapters = [Chapter("Results", opening)] if opening else []
    for name, split in reversed(parts.items()):
        chapters += [Chapter(f"{part.title} ({name})", part.blocks) for part in held_out[split].chapters]
    chapters += [chapter for found in stages.values() for chapter in found.chapters]
    names = dict.fromkeys(name for found in held_out.values() for name in found.metrics)
    figures = [[name, *(held_out[split].metrics.get(name) for split in parts.values())] for name in names]
    chapters.append(Chapter("All metrics", [Table(["metric", *parts], figures)]))
    rows = [[field.key, str(field.default), field.description] for field in fields(settings)]
    chapters.append(Chapter("Settings", [Table(["setting", "value", "meaning"], rows)]))
    title = f"{step.train.title()} model, " + (f"version {number}" if number else "not published")
    write_page(folder / "report.html", title, chapters)
    _log_result(run, steps, candidate, report, opening)


def _log_result(
    run: RunFolder, steps: Steps, candidate: Candidate, report: dict[str, Any], opening: Sequence[Text]
) -> None:
    """Gives the model its row in TensorBoard's HParams tab, with whatever figures it has."""
    from tfdialog.nn.summaries import log_result  # loads TensorFlow

    step, held_out = steps.kind.step, {split: report[split] for split in HELD_OUT if split in report}
    figures = {
        split: {name: found[name] for name in steps.metric_names if name in found}
        for split, found in held_out.items()
        if split == "validation" or not found.get("out_of_fold")
    }
    usual = flatten(as_table(type(steps.kind.settings)()))
    changes = [
        f"{key}={value}" for key, value in flatten(report["settings"]).items() if value != usual.get(key)
    ]
    sources = {name: Path(getattr(step, name)).name for name in SOURCES if name != "encoder"}
    about = {  # The tab opens with five of the settings that differ, by the alphabet.
        "changes": ", ".join(changes) or "none",
        "data": sources.pop("data"),
        "encoder": report["training"].get("encoder", "none").rpartition("/")[2],
        "judged_on": part_name("validation", held_out.get("validation", {})),
        "kind": step.train,
    }
    origin = (
        f"Its curves are in {candidate.trained.name} and {candidate.tuned.name}. "
        f"Changed settings: {about['changes']}."
    )
    folder = run.logs / (f"version-{report['version']}" if report["version"] else run.rejected.name)
    remove(folder)
    log_result(
        folder,
        report["settings"] | {"about": about, "source": sources},
        figures | {stage: report[stage] for stage in ("training", "tuning")},
        [steps.metric, *steps.metric_names],
        candidate.evaluated.findings("validation").confusions,
        [*(block.text for block in opening), origin],
    )
