"""The commands' own costs.

    python benchmarks/commands.py start          start-up time beside `import tensorflow`
    python benchmarks/commands.py chat           how `train chat` grows with DailyDialog, ten times over
    python benchmarks/commands.py mail           how `train intent` grows from 2,400 to 24,000 long texts
    python benchmarks/commands.py predict RUN    `predict` to CSV beside the intent model's own rate

Training takes few steps or a tiny model, so that reading, batching and fitting are what is measured.
"""

import argparse
import csv
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from tfdialog.data.corpus import open_corpus
from tfdialog.data.dialog_files import write_dialogs
from tfdialog.data.records import Dialog, Turn
from tfdialog.runs.folder import find_saved_model
from tfdialog.startup import import_tensorflow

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


def growth(train: Callable[[Path, int], list[str]]) -> None:
    """`train` writes a multiple of its data into a folder, and gives the command's arguments."""
    found = []
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            found.append(measured([*TFDIALOG, "train", *train(Path(folder), times), f"--out={folder}/run"]))
        print(f"{times}x the data: {found[-1][0]:.0f} s, peak {found[-1][1]:,.0f} MB")
    print(f"time {found[1][0] / found[0][0]:.1f}x, memory {found[1][1] / found[0][1]:.2f}x")


def chat(folder: Path, times: int) -> list[str]:
    """DailyDialog's training part, with each copy marked as distinct."""
    dialogs = open_corpus("dailydialog").splits["train"]
    copies = (
        Dialog(tuple(Turn(f"{turn.text} {copy}", turn.labels) for turn in dialog.turns))
        for copy in range(times)
        for dialog in dialogs
    )
    write_dialogs(folder / "dialogs.jsonl", copies)
    return ["chat", f"{folder}/dialogs.jsonl", *(f"--set={key}={value}" for key, value in TINY.items())]


def mail(folder: Path, times: int) -> list[str]:
    """Texts of 300 words, each made of DailyDialog's turns of one act."""
    chance, by_act, rows = random.Random(0), dict[str, list[str]](), [("text", "label")]
    for dialog in open_corpus("dailydialog").splits["train"]:
        for turn in (turn for turn in dialog.turns if "act" in turn.labels):
            by_act.setdefault(turn.labels["act"], []).append(turn.text)
    for act in chance.choices(sorted(by_act), k=2400 * times):
        rows.append((" ".join(" ".join(chance.choices(by_act[act], k=60)).split()[:300]), act))
    write_csv(folder / "mail.csv", rows)
    return ["intent", f"{folder}/mail.csv", "--encoder=none", "--set=fit.max_steps=3", "--set=rl.steps=2"]


def write_csv(path: Path, rows: Iterable[Iterable[str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def predict(run: Path, rows: int) -> None:
    """CLINC150's queries. The model's own rate is that of its signature, on batches of 256 texts."""
    import_tensorflow()
    import tensorflow as tf

    texts = [dialog.turns[0].text for dialog in open_corpus("clinc150").splits["test"]]
    random.Random(0).shuffle(texts)
    loaded = tf.saved_model.load(str(find_saved_model(run)))
    batches = itertools.cycle([texts[start : start + 256] for start in range(0, len(texts) - 255, 256)])

    def model_rate(seconds: float) -> float:
        started, done = time.perf_counter(), 0
        while time.perf_counter() < started + seconds:
            done += len(
                loaded.signatures["serving_default"](text=tf.constant(next(batches)))["label"].numpy()
            )
        return done / (time.perf_counter() - started)

    def seconds(count: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            write_csv(Path(folder, "in.csv"), zip(["text", *itertools.islice(itertools.cycle(texts), count)]))
            return measured([*TFDIALOG, "predict", str(run), f"{folder}/in.csv", f"--out={folder}/out.csv"])[
                0
            ]

    model_rate(1)
    rounds = [(model_rate(5), seconds(1), seconds(rows)) for _ in range(3)]
    rate, start, whole = map(statistics.median, zip(*rounds, strict=True))
    print(f"the model: {rate:,.0f} texts/s; predict: {start:.1f} s for one row, {whole:.1f} s for {rows:,}")
    print(f"share of the model's rate: {rows / whole / rate:.2f} with start-up (target 0.8), ", end="")
    print(f"{rows / (whole - start) / rate:.2f} once started")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["start", "chat", "mail", "predict"])
    parser.add_argument("run", type=Path, nargs="?", help="for predict")
    parser.add_argument("--rows", type=int, default=200_000, help="for predict")
    arguments = parser.parse_args()
    if arguments.part == "predict":
        predict(arguments.run or parser.error("predict needs a run"), arguments.rows)
    elif arguments.part == "start":
        start_up()
    else:
        growth(chat if arguments.part == "chat" else mail)
