"""Accuracy, CPU time and memory on long tickets, beside one linear SVM on TF-IDF and a frozen MiniLM.

    python benchmarks/intent_tickets.py [SET ...] [--seeds 0 1 2] [--out FOLDER]

A set is a folder in $TFDIALOG_DATA/real with train.csv.gz and test.csv.gz, whose columns other than `label`
are joined into the text. Both contestants run in a process of their own, from start-up to the answers for the
test part. tfdialog's is `tfdialog train` with default settings, so it also exports the model.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

SETS = ("vscode", "tensorflow", "newsgroups", "complaints")


def joined(name: str, part: str, folder: Path) -> Path:
    rows = pd.read_csv(
        Path(os.environ["TFDIALOG_DATA"], "real", name, f"{part}.csv.gz"), keep_default_na=False
    )
    text = rows.drop(columns="label").astype(str).agg("\n".join, axis=1)
    pd.DataFrame({"text": text, "label": rows["label"]}).to_json(
        path := folder / f"{part}.jsonl", orient="records", lines=True
    )
    return path


def peer_accuracy(train_file: str, test_file: str) -> float:
    import tensorflow as tf
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union
    from sklearn.svm import LinearSVC

    from tfdialog.nn.encoder.layer import PretrainedEncoder

    train, test = (pd.read_json(file, lines=True) for file in (train_file, test_file))
    encoder = PretrainedEncoder.from_name("minilm")
    words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True)
    tf_idf = make_union(words, TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True))

    def features(counts: Any, rows: pd.DataFrame) -> Any:
        return sparse.hstack([counts, encoder.encode(tf.constant(rows["text"]))[0].numpy()], "csr")

    svm = LinearSVC().fit(features(tf_idf.fit_transform(train["text"]), train), train["label"])
    return svm.score(features(tf_idf.transform(test["text"]), test), test["label"])


def measured(*arguments: Any) -> tuple[str, dict[str, int]]:
    """What a Python process prints, with its CPU time and its peak memory."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return printed, {
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime),
        "megabytes": usage.ru_maxrss // 1024,
    }


def measure(name: str, seeds: list[int], folder: Path) -> None:
    folder.mkdir(parents=True)
    train, test = (joined(name, part, folder) for part in ("train", "test"))
    printed, peer = measured(__file__, "--peer", train, test)
    print(
        json.dumps({"set": name, "model": "svm", "accuracy": round(100 * float(printed), 1), **peer}),
        flush=True,
    )
    for seed in seeds:
        run = folder / str(seed)
        flags = ["--test", test, "--out", run, "--set", f"seed={seed}", "--set", f"data.split_seed={seed}"]
        _, cost = measured("-m", "tfdialog", "train", "intent", train, *flags)
        report = json.loads((run / "report.json").read_text())
        shares = {
            "accuracy": report["test"]["accuracy"],
            "out_of_fold_accuracy": report["validation"]["accuracy"],
            "confidence_error": report["test"]["calibration_error"],
            "kept": report["test"]["kept_fraction"],
            **{key: value for key, value in report["training"].items() if key.endswith("_accuracy")},
        }
        figures = {key: float(np.round(100 * value, 1)) for key, value in shares.items()}
        cost["times_svm"] = round(cost["cpu_seconds"] / peer["cpu_seconds"], 1)
        print(json.dumps({"set": name, "model": "tfdialog", "seed": seed, **cost, **figures}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="a new folder in which the runs are kept")
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        print(peer_accuracy(*arguments.peer))
        return
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.sets:
            measure(name, arguments.seeds, (arguments.out or Path(scratch)) / name)


if __name__ == "__main__":
    main()
