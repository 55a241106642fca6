"""The intent model's speed beside fastText's, answering from raw text.

    python benchmarks/intent_speed.py RUN

RUN is the result of `tfdialog train intent clinc150 --out RUN`. Needs the `benchmarks` extra.
"""

import argparse
import csv
import itertools
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from contest import contend, contest
from intent_peers import fit_fasttext, spaced
from intent_sets import examples

ROUNDS, SECONDS = 5, 1.5
BATCH = 256
PREDICTED_ROWS = 200_000


def test_texts() -> list[str]:
    texts = examples("clinc150", "test")[0]
    return random.Random(0).sample(texts, len(texts) // BATCH * BATCH)


def prepare(contender: str, run: Path) -> Callable[[], int]:
    """A function that does a little of the contender's work, and says how much."""
    texts = test_texts()
    batches = [texts[start : start + BATCH] for start in range(0, len(texts), BATCH)]
    if contender == "fastText":
        # Its texts are tokenised beforehand, off the clock. Its speed does not depend on how long it trained.
        peer = fit_fasttext(*examples("clinc150", "train"), epochs=2)
        prepared = itertools.cycle([list(map(spaced, batch)) for batch in batches])
        return lambda: len(peer.predict(next(prepared))[0])

    import tensorflow as tf

    from tfdialog.runs.folder import find_saved_model

    loaded, raw = tf.saved_model.load(str(find_saved_model(run))), itertools.cycle(batches)
    return lambda: len(loaded.signatures["serving_default"](text=tf.constant(next(raw)))["label"].numpy())


def for_a_while(work: Callable[[], int]) -> int:
    end, done = time.perf_counter() + SECONDS, 0
    while time.perf_counter() < end:
        done += work()
    return done


def time_predict(run: Path, texts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "texts.csv")
        with source.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(
                [["text"], *zip(itertools.islice(itertools.cycle(texts), PREDICTED_ROWS))]
            )
        started = time.perf_counter()
        command = ["predict", str(run), str(source), "--out", f"{folder}/answers.csv"]
        subprocess.run([sys.executable, "-m", "tfdialog", *command], check=True, capture_output=True)
    print(f"tfdialog predict, {PREDICTED_ROWS:,} rows to CSV: {time.perf_counter() - started:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contender:
        work = prepare(arguments.contender, arguments.run)
        contend(lambda _: for_a_while(work))
        return
    pair = ("SavedModel", "fastText")
    commands = {name: [sys.executable, __file__, arguments.run, "--contender", name] for name in pair}
    contest(commands, ROUNDS, "texts/s", [pair])
    time_predict(arguments.run, test_texts())


if __name__ == "__main__":
    main()
