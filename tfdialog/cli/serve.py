"""`tfdialog serve`"""

import contextlib
import logging
import os
import re
import resource
from pathlib import Path

import click

from tfdialog.cli.quiet import import_tensorflow
from tfdialog.server.config import METRICS_PATH, Batching, Limits, log, read_batching, read_metrics_path
from tfdialog.server.folders import Labels, configure_models

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_PORT = click.IntRange(0, 65535)


def _parse_labels(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> Labels:
    labels: dict[str, dict[str, int]] = {}
    for value in values:
        if not (match := re.fullmatch(r"(.+):([\w.-]+)=([0-9]+)", value)):
            raise click.BadParameter(f"{value!r} is not MODEL:LABEL=VERSION, as in chat:stable=2")
        labels.setdefault(match[1], {})[match[2]] = int(match[3])
    return labels


def _raise_open_file_limit() -> None:
    """Each connection is an open file, and the usual soft limit of 1,024 is soon reached."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # macOS reports no hard limit, but refuses that value.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


label_option = click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="MODEL:LABEL=VERSION",
    callback=_parse_labels,
    help="Name a version. All versions of that model are then served.",
)


@click.command(context_settings={"show_default": True})
@click.argument("runs", metavar="RUN...", nargs=-1, type=click.Path(path_type=Path))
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
    "--timeout",
    default=Limits.timeout_seconds,
    type=click.FloatRange(0, min_open=True),
    help="Seconds that a request may take, and that a connection may stay idle.",
)
def command(
    runs: tuple[Path, ...],
    rest_api_port: int,
    port: int,
    host: str,
    labels: Labels,
    model_config_file: Path | None,
    batching_parameters_file: Path | None,
    monitoring_config_file: Path | None,
    no_batching: bool,
    max_body_bytes: int,
    max_text_bytes: int,
    timeout: float,
) -> None:
    """Serve models over TF Serving's REST and gRPC protocols, with a playground page.

    RUN is a run, or any TF Serving base folder (NAME/VERSION/saved_model.pb). Its folder's name is the
    model's name. New versions and rollbacks take effect without a restart.

    Edits to --model-config-file take effect too. On Ctrl-C or SIGTERM, it answers the requests in flight and
    exits with 0.

    Unless you have set them, it sets TF_NUM_INTRAOP_THREADS to two less than the cores (at least 1), and
    TF_FORCE_GPU_ALLOW_GROWTH to true. It raises its limit on open files, since each connection takes one.
    """
    if no_batching and batching_parameters_file:
        raise click.UsageError("give --no-batching or --batching-parameters-file, not both")
    batching = read_batching(batching_parameters_file) if batching_parameters_file else Batching()
    metrics_path = read_metrics_path(monitoring_config_file) if monitoring_config_file else METRICS_PATH
    if not model_config_file:
        configure_models(runs, labels)  # a mistyped path should not wait for TensorFlow

    # Two batches run side by side, each on a thread of its own. Threads that share an op get the other cores.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(max((os.cpu_count() or 1) - 2, 1)))
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Else TensorFlow takes all of a GPU's memory.
    _raise_open_file_limit()
    import_tensorflow()
    from tfdialog.server import Server
    from tfdialog.server.devices import NO_GPU, gpu_name

    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    with Server(
        runs,
        host=host,
        rest_api_port=rest_api_port,
        port=port,
        labels=labels,
        model_config_file=model_config_file,
        batching=None if no_batching else batching,
        limits=Limits(max_body_bytes, max_text_bytes, timeout_seconds=timeout),
        metrics_path=metrics_path,
    ) as server:
        gpu = gpu_name()
        log.info(f"Serving on the GPU: {gpu}" if gpu else f"Serving on the CPU. {NO_GPU}")
        click.echo(f"REST and playground: {server.url}\ngRPC: {server.grpc_address}")
        server.wait()
        log.info("finishing the requests in flight")
