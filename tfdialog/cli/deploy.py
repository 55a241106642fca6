"""`tfdialog deploy`"""

import shlex
from pathlib import Path

import click

from tfdialog.cli.serve import label_option
from tfdialog.server.deployment import write_deployment
from tfdialog.server.folders import Labels, configure_models


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder to write."
)
@label_option
@click.option("--copy-models", is_flag=True, help="Build the models into the image, with no mounts.")
@click.option("--force", is_flag=True, help="Replace files in the folder that differ.")
def command(runs: tuple[Path, ...], out: Path, labels: Labels, copy_models: bool, force: bool) -> None:
    """Write what stock TF Serving needs to serve the runs, on CPU or GPU.

    The folder gets a Dockerfile, compose files, and model, batching and Prometheus configs. The
    containers mount the runs, so later versions need no new deployment. With --copy-models, the image
    holds the versions that are served now, and runs anywhere.
    """
    write_deployment(configure_models(runs, labels), out, force=force, copy_models=copy_models)
    if copy_models:
        click.echo(f"Image: docker build --tag my-models {shlex.quote(str(out))}")
    for device, name in (("CPU", "compose.yaml"), ("GPU", "compose.gpu.yaml")):
        click.echo(f"{device}: docker compose -f {shlex.quote(str(out / name))} up --build")
