"""Start-up time beside `import tensorflow`, and how `train` grows with its data.

    python benchmarks/commands.py [--times 10]

The larger corpus is DailyDialog's training part many times over, with each copy marked as distinct.
The model is tiny, so that reading and batching are what is measured.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tfdialog.data.corpus import open_corpus
from tfdialog.data.dialog_files import write_dialogs
from tfdialog.data.records import Dialog, Turn

TFDIALOG = [sys.executable, "-m", "tfdialog"]
TINY = {
    **{f"model.{name}": 8 for name in ("units", "embedding_dim", "attribute_dim", "mlp_units")},
    **{"text.size": 200, "fit.epochs": 1, "fit.batch_size": 128, "rl.steps": 0, "data.max_held_out": 100},
    **{"answers.measured_replies": 10, "answers.forced_replies": 0},
}


def measured(command: list[str]) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def start_up() -> None:
    for arguments in (["--help"], ["data", "show", "trec"]):
        commands = [*TFDIALOG, *arguments], [sys.executable, "-c", "import tensorflow"]
        rounds = [[measured(command) for command in commands] for _ in range(5)]
        ratios = [ours[0] / theirs[0] for ours, theirs in rounds]
        print(
            f"tfdialog {' '.join(arguments)}: {statistics.median(ratios):.2f} of import tensorflow's time "
            f"({min(ratios):.2f} to {max(ratios):.2f}), "
            f"peak {rounds[0][0][1]:.0f} MB against {rounds[0][1][1]:.0f}"
        )


def growth(times: int) -> None:
    dialogs, found = open_corpus("dailydialog").splits["train"], []
    for count in (1, times):
        with tempfile.TemporaryDirectory() as folder:
            copies = (
                Dialog(tuple(Turn(f"{turn.text} {copy}", turn.labels) for turn in dialog.turns))
                for copy in range(count)
                for dialog in dialogs
            )
            write_dialogs(Path(folder, "dialogs.jsonl"), copies)
            settings = [f"--set={key}={value}" for key, value in TINY.items()]
            found.append(
                measured(
                    [*TFDIALOG, "train", "chat", f"{folder}/dialogs.jsonl", f"--out={folder}/run", *settings]
                )
            )
        print(f"{count}x DailyDialog: {found[-1][0]:.0f} s, peak {found[-1][1]:,.0f} MB")
    print(f"time {found[1][0] / found[0][0]:.1f}x, memory {found[1][1] / found[0][1]:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=10)
    start_up()
    growth(parser.parse_args().times)
