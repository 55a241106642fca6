"""The classifiers that a team could use in tfdialog's place, on the same rows.

    python benchmarks/intent_peers.py SET {svm,fasttext,minilm,setfit} [--seed N]

Each prints a line of JSON, with shares in percent. fastText needs the `benchmarks` extra. The last two need
`pip install setfit`, which is best done in an environment of its own: name that one's Python with --python.
"""

import argparse
import json
import pickle
import random
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MOST_MAILS = 1000

Predict = Callable[[list[str]], Any]


def spaced(text: str) -> str:
    """As fastText's tutorial prepares text: in lower case, with punctuation set apart."""
    return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))


def fit_fasttext(texts: list[str], labels: list[str], epochs: int = 25, seed: int = 0) -> Any:
    """With word pairs and subwords, on shuffled lines, since some corpora are sorted by label."""
    import fasttext

    lines = [f"__label__{label} {spaced(text)}\n" for text, label in zip(texts, labels, strict=True)]
    random.Random(seed).shuffle(lines)
    options = {"lr": 1.0, "wordNgrams": 2, "minn": 3, "maxn": 5, "bucket": 500_000, "thread": 1, "verbose": 0}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.txt").write_text("".join(lines), "utf-8")
        return fasttext.train_supervised(f"{folder}/train.txt", epoch=epochs, **options)


def fasttext_peer(texts: list[str], labels: list[str], seed: int) -> Predict:
    """Few texts get more epochs, as fastText's tutorial advises: it is far from fitted after 25."""
    model = fit_fasttext(texts, labels, max(25, 250_000 // len(texts)), seed)
    return lambda new: [
        best.removeprefix("__label__") for (best,) in model.predict(list(map(spaced, new)))[0]
    ]


def svm_peer(texts: list[str], labels: list[str], seed: int) -> Predict:
    from tfdialog.intent.baseline import SvmBaseline

    return SvmBaseline(np.array(texts, object), np.array(labels, object)).predict


def tuned_head() -> Any:
    """Logistic regression whose penalty is chosen by cross-validation. The default C of 1 does far worse."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV

    return GridSearchCV(LogisticRegression(max_iter=300), {"C": [10, 100]}, cv=3)


def minilm_peer(texts: list[str], labels: list[str], seed: int) -> Predict:
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(MINILM)
    head = tuned_head().fit(encoder.encode(texts), labels)
    return lambda new: head.predict(encoder.encode(new))


def setfit_peer(texts: list[str], labels: list[str], seed: int) -> Predict:
    """The 20 pair iterations of SetFit's paper, its default step size and batch, and the tuned head."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(MINILM)
    with tempfile.TemporaryDirectory() as folder:
        options = TrainingArguments(
            folder, num_iterations=20, seed=seed, save_strategy="no", report_to="none"
        )
        Trainer(model, options, Dataset.from_dict({"text": texts, "label": labels})).train()
    head = tuned_head().fit(model.encode(texts), labels)
    return lambda new: head.predict(model.encode(new))


PEERS = {"svm": svm_peer, "fasttext": fasttext_peer, "minilm": minilm_peer, "setfit": setfit_peer}


def measure(peer: str, seed: int, train: Any, test: Any, mails: list[str]) -> dict[str, Any]:
    predict, usage = PEERS[peer](*train, seed), resource.getrusage(resource.RUSAGE_SELF)
    (texts, labels), step = test, -(-len(test[0]) // MOST_MAILS)
    right = np.array(predict(texts)) == labels
    return {
        "accuracy": round(100 * right.mean(), 2),
        "sample_bare": round(100 * right[::step].mean(), 2),
        "sample_as_mails": round(100 * np.mean(np.array(predict(mails)) == labels[::step]), 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime),
        "megabytes": usage.ru_maxrss // 1024,
    }


def main() -> None:
    if sys.argv[1:] == ["--measure"]:  # in the peer's own environment, which has no tfdialog
        print(json.dumps(measure(*pickle.load(sys.stdin.buffer))))
        return
    from intent_sets import SETS, as_mails, examples

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("set", choices=[name for name in SETS if name != "posts"])
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--python", default=sys.executable)
    arguments = parser.parse_args()
    test = examples(arguments.set, "test")
    mails = as_mails(test[0][:: -(-len(test[0]) // MOST_MAILS)])
    job = pickle.dumps((arguments.peer, arguments.seed, examples(arguments.set, "train"), test, mails))
    done = subprocess.run(
        [arguments.python, __file__, "--measure"], input=job, stdout=subprocess.PIPE, check=True
    )
    figures = json.loads(done.stdout.splitlines()[-1])
    print(json.dumps({"set": arguments.set, "peer": arguments.peer, "seed": arguments.seed, **figures}))


if __name__ == "__main__":
    main()
