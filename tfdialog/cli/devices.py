"""`tfdialog devices`"""

import os
from pathlib import Path

import click

from tfdialog.cli.quiet import import_tensorflow
from tfdialog.cli.shared import PATH, print_table
from tfdialog.errors import InputError
from tfdialog.reports.blocks import Table
from tfdialog.runs.folder import find_saved_model

_BATCH_SIZES = (1, 64)


@click.command()
@click.argument("run", type=PATH)
def command(run: Path) -> None:
    """Compare the answers and the speed of RUN's published model on the CPU and on the GPU.

    The model is loaded on each as `serve` loads it, and each signature is given the same built-in texts.
    With no GPU, the command says so and exits with 1.
    """
    saved_model = find_saved_model(run)
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # A server may be using the same GPU.
    import_tensorflow()
    from tfdialog.server import devices
    from tfdialog.server.servable import load_servable

    if not (gpu := devices.gpu_name()):
        raise click.ClickException(f"Nothing was compared. {devices.NO_GPU}")
    on_cpu, on_gpu = (load_servable("", 0, saved_model, cpu_only) for cpu_only in (True, False))
    rows = []
    for name, signature in devices.text_signatures(on_cpu).items():
        pair, inputs = (signature, on_gpu.signature(name)), devices.sample_inputs(signature)
        found = devices.agreement(*(each.run(inputs) for each in pair))
        times = [f"{devices.milliseconds(each, size):.1f}" for size in _BATCH_SIZES for each in pair]
        rows.append([name, f"{found.same_rows} of {found.rows}", f"{found.largest_difference:.1e}", *times])
    if not rows:
        raise InputError(f"{saved_model} has no signature that takes `text` or `context`.")
    timings = [f"{device} ms, batch of {size}" for size in _BATCH_SIZES for device in ("CPU", "GPU")]
    click.echo(f"GPU: {gpu}")
    print_table(Table(["signature", "same answers", "largest difference", *timings], rows))
