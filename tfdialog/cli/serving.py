"""The commands that serve models or prepare for it. Each imports what is slow to load only when it runs."""

import contextlib
import json
import logging
import os
import re
import resource
import shlex
from pathlib import Path
from typing import Any

import click

from tfdialog.cli.printing import print_table
from tfdialog.errors import InputError
from tfdialog.reports.page import Table
from tfdialog.server.config import (
    METRICS_PATH,
    Batching,
    Labels,
    Limits,
    configure_models,
    log,
    read_batching,
    read_metrics_path,
)
from tfdialog.startup import leave_cores_for_two_batches, start_tensorflow

_PATH = click.Path(path_type=Path)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_PORT = click.IntRange(0, 65535)
_BATCH_SIZES = (1, 64)
_SHOWN = ("reply", "attributes", "label", "confidence", "kept_text", "vacuity", "abstain", "abstain_reason")


def _parse_labels(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> Labels:
    labels: dict[str, dict[str, int]] = {}
    for value in values:
        if not (match := re.fullmatch(r"(.+):([\w.-]+)=([0-9]+)", value)):
            raise click.BadParameter(f"{value!r} is not MODEL:LABEL=VERSION, as in chat:stable=2")
        labels.setdefault(match[1], {})[match[2]] = int(match[3])
    return labels


label_option = click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="MODEL:LABEL=VERSION",
    callback=_parse_labels,
    help="Name a version. All versions of that model are then served.",
)


@click.command(context_settings={"show_default": True})
@click.argument("runs", metavar="RUN...", nargs=-1, type=_PATH)
@click.option("--rest-api-port", default=8501, type=_PORT, help="For REST and the playground; 0 picks one.")
@click.option("--port", default=8500, type=_PORT, help="For gRPC; 0 picks one.")
@click.option("--host", default="127.0.0.1", help="The address to listen on. There is no authentication.")
@label_option
@click.option(
    "--model-config-file", type=_FILE, help="TF Serving's model config, in place of RUN and --label."
)
@click.option("--batching-parameters-file", type=_FILE, help="TF Serving's batching config.")
@click.option("--monitoring-config-file", type=_FILE, help="TF Serving's monitoring config.")
@click.option("--no-batching", is_flag=True, help="Run each request alone.")
@click.option(
    "--max-body-bytes", default=Limits.max_body_bytes, type=click.IntRange(1), help="The largest request."
)
@click.option(
    "--max-text-bytes", default=Limits.max_text_bytes, type=click.IntRange(1), help="The longest string."
)
@click.option(
    "--max-work",
    default=Limits.max_work,
    type=click.IntRange(1),
    help="The most work in a request, in units of about a millisecond of one core.",
)
@click.option(
    "--timeout",
    default=Limits.timeout_seconds,
    type=click.FloatRange(0, min_open=True),
    help="Seconds that a request, or each slice of a large one, may take, and a connection stay idle.",
)
def serve_command(
    batching_parameters_file: Path | None,
    monitoring_config_file: Path | None,
    no_batching: bool,
    max_body_bytes: int,
    max_text_bytes: int,
    max_work: int,
    timeout: float,
    runs: tuple[Path, ...],
    **flags: Any,
) -> None:
    """Serve models over TF Serving's REST and gRPC protocols, with a playground page.

    RUN is a run, or any TF Serving base folder (NAME/VERSION/saved_model.pb). Its folder's name is the
    model's name. New versions and rollbacks take effect without a restart.

    Edits to --model-config-file take effect too. On Ctrl-C or SIGTERM, it answers the requests in flight and
    exits with 0.

    Unless you have set them, it sets TF_NUM_INTRAOP_THREADS to two less than the cores (at least 1), and
    turns on TF_FORCE_GPU_ALLOW_GROWTH and TF_ONEDNN_USE_SYSTEM_ALLOCATOR. It raises its limit on open files.
    """
    if no_batching and batching_parameters_file:
        raise click.UsageError("give --no-batching or --batching-parameters-file, not both")
    default_batching = None if no_batching else Batching()
    batching = read_batching(batching_parameters_file) if batching_parameters_file else default_batching
    metrics_path = read_metrics_path(monitoring_config_file) if monitoring_config_file else METRICS_PATH
    if not flags["model_config_file"]:
        configure_models(runs, flags["labels"])  # a mistyped path should not wait for TensorFlow

    leave_cores_for_two_batches()
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Else TensorFlow takes all of a GPU's memory.
    os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")  # oneDNN's own never gives memory back.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # macOS reports no hard limit, but refuses that value.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    start_tensorflow()
    from tfdialog.server import Server
    from tfdialog.server.devices import NO_GPU, gpu_name

    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    limits = Limits(max_body_bytes, max_text_bytes, timeout_seconds=timeout, max_work=max_work)
    with Server(runs, batching=batching, limits=limits, metrics_path=metrics_path, **flags) as server:
        gpu = gpu_name()
        log.info(f"Serving on the GPU: {gpu}" if gpu else f"Serving on the CPU. {NO_GPU}")
        click.echo(f"REST and playground: {server.url}\ngRPC: {server.grpc_address}")
        server.wait()
        log.info("finishing the requests in flight")


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=_PATH)
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder to write."
)
@label_option
@click.option("--copy-models", is_flag=True, help="Build the models into the image, with no mounts.")
@click.option("--force", is_flag=True, help="Replace files in the folder that differ.")
def deploy_command(runs: tuple[Path, ...], out: Path, labels: Labels, copy_models: bool, force: bool) -> None:
    """Write what stock TF Serving needs to serve the runs, on CPU or GPU.

    The folder gets a Dockerfile, compose files, and model, batching and Prometheus configs. The
    containers mount the runs, so later versions need no new deployment. With --copy-models, the image
    holds the versions that are served now, and runs anywhere.
    """
    from tfdialog.server.deployment import write_deployment

    write_deployment(configure_models(runs, labels), out, force=force, copy_models=copy_models)
    if copy_models:
        click.echo(f"Image: docker build --tag my-models {shlex.quote(str(out))}")
    for device, name in (("CPU", "compose.yaml"), ("GPU", "compose.gpu.yaml")):
        click.echo(f"{device}: docker compose -f {shlex.quote(str(out / name))} up --build")


@click.command()
@click.argument("run", type=_PATH)
def devices_command(run: Path) -> None:
    """Compare the answers and the speed of RUN's published model on the CPU and on the GPU.

    The model is loaded on each as `serve` loads it, and each signature is given the same built-in texts.
    With no GPU, the command says so and exits with 1.
    """
    from tfdialog.runs.folder import find_saved_model

    saved_model = find_saved_model(run)
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # A server may be using the same GPU.
    start_tensorflow()
    from tfdialog.server import devices
    from tfdialog.server.servable import load_servable

    if not (gpu := devices.gpu_name()):
        raise click.ClickException(f"Nothing was compared. {devices.NO_GPU}")
    on_cpu, on_gpu = (load_servable("", 0, saved_model, cpu_only) for cpu_only in (True, False))
    rows = []
    for name, signature in on_cpu.text_signatures().items():
        pair, inputs = (signature, on_gpu.signature(name)), devices.sample_inputs(signature)
        found = devices.agreement(*(each.run(inputs) for each in pair))
        times = [f"{devices.milliseconds(each, size):.1f}" for size in _BATCH_SIZES for each in pair]
        rows.append([name, f"{found.same_rows} of {found.rows}", f"{found.largest_difference:.1e}", *times])
    if not rows:
        raise InputError(f"{saved_model} has no signature that takes `text` or `context`.")
    timings = [f"{device} ms, batch of {size}" for size in _BATCH_SIZES for device in ("CPU", "GPU")]
    click.echo(f"GPU: {gpu}")
    print_table(Table(["signature", "same answers", "largest difference", *timings], rows))


@click.command(context_settings={"show_default": True})
@click.option("--out", default="runs/demo", metavar="DIR", type=_PATH, help="The folder for both runs.")
@click.option("--no-serve", is_flag=True, help="Exit after the sample requests, and keep no playground open.")
@click.option("--quick", is_flag=True, help="Train just enough to check an installation. Answers are poor.")
@click.option("--rest-api-port", default=0, type=_PORT, help="For REST and the playground; 0 picks one.")
def demo_command(out: Path, no_serve: bool, quick: bool, rest_api_port: int) -> None:
    """Train a chat model and an intent model, serve them, and show real requests and their answers.

    Chat learns from the BYU Chit-Chat conversations, and intent from model-written posts. Both use the
    encoder minilm, which is a download of 90 MB.

    If the model hub cannot be reached, they go without it. In a clone, `make demo
    ARGS="--quick --no-serve"` passes these flags on.
    """
    from tfdialog import demo

    demo.train_models(out, quick)
    from tfdialog.server import Server

    with Server([out / "chat", out / "intent"], rest_api_port=rest_api_port, port=0) as server:
        for model, signature, row in demo.REQUESTS:
            _show_request(f"{server.url}/v1/models/{model}:predict", signature, row)
        click.echo(f"Reports: {out / 'chat' / 'report.html'} and {out / 'intent' / 'report.html'}")
        if not no_serve:
            click.secho(f"Playground: {server.url}  (Ctrl-C stops it)", bold=True)
            server.wait()


def _show_request(url: str, signature: str, row: dict[str, str]) -> None:
    """Sends one row, and prints the same request for curl with the main keys of its answer."""
    import urllib3

    body: dict[str, Any] = {"instances": list(row.values())}
    if signature != "serving_default":
        body = {"signature_name": signature, "instances": [row]}
    response = urllib3.request("POST", url, json=body, timeout=60)
    if response.status != 200:
        raise click.ClickException(f"{url} answered {response.status}: {response.data.decode()}")
    (answer,) = response.json()["predictions"]
    shown = {
        key: round(v, 2) if isinstance(v := answer[key], float) else v for key in _SHOWN if key in answer
    }
    click.secho(f"$ curl {url} -d '{json.dumps(body)}'", dim=True)
    click.echo(f"{json.dumps(shown, ensure_ascii=False)[:-1]}, ...}}\n")
