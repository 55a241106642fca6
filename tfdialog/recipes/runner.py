"""Runs a recipe's steps in order. What is finished is skipped, so running again resumes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tfdialog.errors import InputError, full_disk_explained
from tfdialog.pipeline.cluster import Cluster
from tfdialog.pipeline.training import check_step, run_pipeline
from tfdialog.progress import say
from tfdialog.recipes.planning import Job, plan
from tfdialog.recipes.summary import summarize
from tfdialog.reports.blocks import Table
from tfdialog.runs.artifacts import Store
from tfdialog.runs.recipe import SOURCES, AnnotateStep, map_sources, read_recipe
from tfdialog.runs.storage import locked
from tfdialog.tagger.annotator import annotator, check_annotation


def run_recipe(path: Path, out: Path, changes: Mapping[str, str], only: Sequence[str] = ()) -> Table:
    """Runs every job of the recipe at `path` into a folder below `out`, and returns the summary."""
    recipe = read_recipe(path)
    jobs = plan(recipe, changes, only)
    if Cluster.current().is_shared:
        raise InputError("TF_CONFIG names several workers. They run `tfdialog train`; a recipe runs on one.")
    if (out / "run.json").exists():
        raise InputError(f"{out} is the run of one model. A recipe needs a folder of its own.")
    with full_disk_explained(out), locked(out):
        for job in {job.name: job for job in reversed(jobs)}.values():
            _check_early(job, out)
        made: dict[str, Path] = {}
        results = []
        for number, job in enumerate(jobs, 1):
            say(f"[{number}/{len(jobs)}] {job.folder}")
            step = map_sources(job.step, lambda _, source: str(made.get(source, source)))
            if isinstance(step, AnnotateStep):
                made[f"@{job.name}"] = annotator(Store(out / job.folder), step).corpus
                continue
            other_stores = [*out.glob("*/artifacts"), *out.glob("*/*/artifacts")]
            outcome = run_pipeline(step, out / job.folder, other_stores)
            assert outcome, "only the workers of a cluster have no outcome"
            made[f"@{job.name}"] = out / job.folder
            results.append((job, outcome.version.report))
        return summarize(results, recipe.summary, recipe.title or path.stem, out)


def _check_early(job: Job, out: Path) -> None:
    """Reads all data that exists already, so that a fault in the last step does not wait for the first."""
    step = job.step
    if isinstance(step, AnnotateStep):
        check_annotation(step)
    elif not any(getattr(step, field).startswith("@") for field in SOURCES):
        check_step(step, out / job.folder)
