"""Several labels for one text, and two requests in a text of a single-label model.

    python benchmarks/intent_labels.py several [--folds 0 2 4] [--set KEY=VALUE ...] [--out FOLDER]
    python benchmarks/intent_labels.py requests [SET ...] [--part test] [--out FOLDER]
    python benchmarks/intent_labels.py time RUN [RUN ...]

`several` trains on two folds of $TFDIALOG_DATA/real/nlupp-banking, each of `--folds` and the next, and tests
on the other eighteen. `requests` counts the texts that are taken for two requests: on Banking77, pairs of
queries of different classes, single queries, and those in mail; on a set of long tickets, its texts. `time`
compares exports on one-sentence texts. Every answer comes from the exported `serving_default`.
"""

import argparse
import json
import os
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from intent_sets import SHAPES, as_mails, examples, in_shape, source
from intent_tickets import SETS, joined
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import tfdialog

QUERIES = "banking77-ten"
PAIRS = MAILS = 1000
JOINTS = (" ", " Also: ", "\n")


def show(**figures: object) -> None:
    shown = {
        key: round(100 * value, 1) if isinstance(value, float) else value for key, value in figures.items()
    }
    print(json.dumps(shown), flush=True)


def several(first_folds: list[int], settings: dict[str, str], encoder: str | None, folder: Path) -> None:
    rows = pd.read_csv(
        Path(os.environ["TFDIALOG_DATA"], "real/nlupp-banking/all.csv.gz"), keep_default_na=False
    )
    rows["labels"] = [cell.split("|") if cell else [] for cell in rows["labels"]]
    flags, scores = MultiLabelBinarizer().fit(rows["labels"]).transform, []
    for first in first_folds:
        trains = rows["fold"].isin([first, first + 1])
        train, test = rows[trains][["text", "labels"]], rows[~trains][["text", "labels"]]
        run = tfdialog.train(
            "intent", train, folder / f"folds-{first}", test=test, encoder=encoder, set=settings
        )
        answers, report = run.predict(test["text"]), run.report
        truth, given = flags(test["labels"]), flags([answer["labels"] for answer in answers])
        scores.append(f1_score(truth, given, average="micro"))
        show(
            folds=[first, first + 1],
            micro_f1=scores[-1],
            macro_f1=f1_score(truth, given, average="macro", zero_division=0),
            exact_match=(truth == given).all(1).mean(),
            reported_micro_f1=report["test"]["micro_f1"],
            out_of_fold_micro_f1=report["validation"]["micro_f1"],
            **{key: report["test"][key] for key in ("tfidf_micro_f1", "tfidf_macro_f1", "tfidf_accuracy")},
        )
    show(mean_micro_f1=float(np.mean(scores)))


def found_requests(run: tfdialog.Run, texts: list[str]) -> list[set[str]]:
    """The two labels of each text that is taken for two requests, and else none."""
    return [
        set(answer["labels"])
        if len(answer["labels"]) > 1 and answer["abstain_reason"] == "conflicting evidence"
        else set()
        for answer in run.predict(texts)
    ]


def share(run: tfdialog.Run, texts: list[str]) -> float:
    return float(np.mean(list(map(bool, found_requests(run, texts)))))


def requests_in_queries(part: str, encoder: str | None, folder: Path) -> None:
    run = tfdialog.train("intent", source(QUERIES), folder / QUERIES, encoder=encoder)
    rows, rng = list(zip(*examples(QUERIES, part), strict=True)), random.Random(0)
    drawn = (rng.sample(rows, 2) for _ in range(2 * PAIRS))
    pairs = [(one, other) for one, other in drawn if one[1] != other[1]][:PAIRS]
    ended = [text.strip() + "." * text.strip()[-1].isalnum() for (text, _), _ in pairs]
    found = found_requests(
        run, [first + rng.choice(JOINTS) + other[0] for first, (_, other) in zip(ended, pairs, strict=True)]
    )
    new, old = ([pair[side][0] for pair in pairs[:300]] for side in (0, 1))
    history = [shape for shape in SHAPES if "{old}" in SHAPES[shape][0] and "forward" not in shape]
    show(
        set=QUERIES,
        pairs_seen_as_two=float(np.mean(list(map(bool, found)))),
        with_both_labels_right=float(
            np.mean([got == {a[1], b[1]} for got, (a, b) in zip(found, pairs, strict=True)])
        ),
        false_alarms=share(run, [text for text, _ in rows]),
        as_mails=share(run, as_mails([text for text, _ in rng.sample(rows, MAILS)])),
        above_quoted_history=share(
            run,
            [
                mail
                for n, shape in enumerate(history)
                for mail in in_shape(shape, new, old)[n :: len(history)]
            ],
        ),
    )


def requests_in_tickets(name: str, encoder: str | None, folder: Path) -> None:
    (folder := folder / name).mkdir(parents=True, exist_ok=True)
    train, test = (joined(name, part, folder) for part in ("train", "test"))
    run = tfdialog.train("intent", train, folder / "run", encoder=encoder)
    show(set=name, false_alarms=share(run, list(pd.read_json(test, lines=True)["text"])))


def times(paths: list[str]) -> None:
    """The median CPU time of an answer. The runs take turns, so that a busy machine slows them alike."""
    runs, texts = list(map(tfdialog.load, paths)), examples(QUERIES, "test")[0]
    seconds = []
    for text in [text for text in texts if text[:-1].replace(" ", "").isalpha()][::4]:
        for run in runs:
            start = time.process_time()
            run.predict([text])
            seconds.append(time.process_time() - start)
    for path, median in zip(paths, np.median(np.reshape(seconds, [-1, len(runs)]), 0), strict=True):
        show(run=path, microseconds=round(median * 1e6))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["several", "requests", "time"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--folds", nargs="+", type=int, default=[0, 2, 4])
    parser.add_argument("--part", choices=["validation", "test"], default="test", help="of Banking77")
    parser.add_argument("--encoder")
    parser.add_argument("--set", action="append", default=[], help="for `several`")
    parser.add_argument("--out", type=Path, help="a folder in which the runs are kept")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.out or Path(scratch)
        if arguments.what == "several":
            several(
                arguments.folds, dict(item.split("=", 1) for item in arguments.set), arguments.encoder, folder
            )
        elif arguments.what == "time":
            times(arguments.names)
        else:
            for name in arguments.names or (QUERIES, *SETS):
                if name == QUERIES:
                    requests_in_queries(arguments.part, arguments.encoder, folder)
                else:
                    requests_in_tickets(name, arguments.encoder, folder)


if __name__ == "__main__":
    main()
