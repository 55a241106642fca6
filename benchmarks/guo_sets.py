"""Writes the two named sets of pipelines/guo-2023.toml that have no download into $TFDIALOG_DATA.

    git clone https://github.com/autoreleasefool/rumoureval
    python benchmarks/guo_sets.py rumoureval

That repository holds RumourEval 2017 as its organisers gave it out, with a JSON file for each tweet.
"""

import argparse
import csv
import json
import os
from collections.abc import Iterable
from pathlib import Path

from intent_sets import as_mails, examples


def write(name: str, rows: Iterable[tuple[str, str]]) -> None:
    path = Path(os.environ["TFDIALOG_DATA"], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clone", type=Path)
    data = parser.parse_args().clone / "data"
    if not os.environ.get("TFDIALOG_DATA") or not (data / "train-annotations").is_dir():
        parser.error("Set TFDIALOG_DATA to a folder for data sets, and name a clone of that repository.")
    tweets = {path.stem: path for path in sorted(data.rglob("*.json"))}
    for number, (part, name) in enumerate({"train": "train", "validation": "dev", "test": "test"}.items()):
        stances = json.loads((data / f"{name}-annotations/subtaskA.json").read_bytes())
        texts = [json.loads(tweets[tweet].read_bytes())["text"] for tweet in stances]
        write(f"rumours/{part}.csv", zip(texts, stances.values(), strict=True))
        queries, intents = examples("snips", part)
        write(f"snips-mails/{part}.csv", zip(as_mails(queries, number), intents, strict=True))


if __name__ == "__main__":
    main()
