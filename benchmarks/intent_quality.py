"""The intent model's quality: accuracy, e-mails, off-topic texts and other languages.

    python benchmarks/intent_quality.py model SET [--encoder minilm] [--seed N] [--unlabelled] [--teacher RUN]
    python benchmarks/intent_quality.py languages XSID_FOLDER

Each prints a line of JSON, with shares in percent. Runs are kept under --out, so a second call only measures.
intent_peers.py measures the peers, and intent_sets.py says where the data comes from.
"""

import argparse
import json
import re
import resource
from pathlib import Path
from typing import Any

import numpy as np
from intent_sets import SETS, SHAPES, as_mails, examples, few_shot, in_shape, off_topic, source
from sklearn.metrics import roc_auc_score

import tfdialog

MOST_MAILS = 1000
SHAPED = 100


def columns(run: tfdialog.Run, texts: list[str]) -> dict[str, np.ndarray]:
    answers = run.predict(texts)
    found = {
        key: np.array([row[key] for row in answers]) for key in ("label", "confidence", "vacuity", "abstain")
    }
    return found | {"uncertainty": found["vacuity"] + [row["dissonance"] for row in answers]}


def mean_risk(doubt: np.ndarray, right: np.ndarray) -> float:
    """The area under the risk-coverage curve, when the texts with the least doubt are answered first."""
    return float(np.mean(np.cumsum(~right[np.argsort(doubt)]) / np.arange(1, len(right) + 1)))


def sentence_filter(run: tfdialog.Run, train: list[str], mails: list[str]) -> list[str]:
    """The baseline of the mask: each e-mail without the sentences that are far from all training texts.

    Far is below the 2nd percentile of the training texts' cosines to their nearest neighbours. The nearest
    sentence always stays. `run` must keep every word.
    """

    def embed(texts: list[str]) -> np.ndarray:
        return np.array([row["vector"] for row in run.predict(texts, "embed")], np.float32)

    known = embed(train)
    far = np.quantile(np.sort(known @ known.T)[:, -2], 0.02)
    sentences = [re.split(r"(?<=[.!?])\s+|\n+", mail) for mail in mails]
    distinct = list({sentence for mail in sentences for sentence in mail})
    nearness = dict(zip(distinct, (embed(distinct) @ known.T).max(1), strict=True))
    return [
        " ".join(part for part in mail if nearness[part] >= min(far, max(map(nearness.__getitem__, mail))))
        for mail in sentences
    ]


def deletion_figures(run: tfdialog.Run, texts: list[str]) -> dict[str, float]:
    """The share of labels that change when a text loses the heaviest fifth of its words, or a random one."""
    rng, explained = np.random.default_rng(0), run.predict(texts, "explain")

    def changed(weights: list[np.ndarray]) -> float:
        shortened = []
        for text, row, weight in zip(texts, explained, weights, strict=True):
            for word in sorted(np.argsort(-weight)[: max(round(len(weight) / 5), 1)], reverse=True):
                text = text[: row["begin"][word]] + text[row["end"][word] :]
            shortened.append(text)
        return np.mean(columns(run, shortened)["label"] != [row["label"] for row in explained])

    return {
        "changed_by_heaviest": changed([np.array(row["weight"]) for row in explained]),
        "changed_by_random": changed([rng.random(row["length"]) for row in explained]),
    }


def shape_figures(run: tfdialog.Run, texts: list[str], labels: list[str]) -> dict[str, float]:
    """The accuracy on some queries, bare and in each shape of mail, whose history is of another class."""
    rng = np.random.default_rng(0)
    rows, truth = rng.permutation(len(texts))[:SHAPED], np.array(labels)
    new = [texts[row] for row in rows]
    old = [texts[rng.choice(np.flatnonzero(truth != truth[row]))] for row in rows]
    shaped = {"bare": new} | {shape: in_shape(shape, new, old) for shape in SHAPES}
    return {
        f"shape_{name}": np.mean(columns(run, mails)["label"] == truth[rows])
        for name, mails in shaped.items()
    }


def measure_model(arguments: argparse.Namespace) -> dict[str, Any]:
    name, part = arguments.set, arguments.part
    kind = [
        arguments.encoder or "plain",
        *(flag for flag in ("unlabelled", "teacher") if vars(arguments)[flag]),
    ]
    folder = arguments.out / "-".join([name, *kind, str(arguments.seed)])
    settings: dict[str, Any] = {
        "seed": arguments.seed,
        **dict(pair.split("=", 1) for pair in arguments.settings),
    }
    sources = {
        "encoder": arguments.encoder or "none",
        "teacher": arguments.teacher,
        "test": few_shot(name, part) if name.endswith("-ten") else None,
        "unlabelled": few_shot(name, "backlog") if arguments.unlabelled or arguments.teacher else None,
    }
    run = tfdialog.train("intent", source(name), folder, set=settings | {"bless.compare": False}, **sources)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    cost = {"cpu_seconds": round(usage.ru_utime + usage.ru_stime), "megabytes": usage.ru_maxrss // 1024}
    figures = {"run": folder.name, **(cost if run.is_new else {})}
    if name == "posts":
        return figures | {key: run.report["validation"][key] for key in ("accuracy", "tfidf_accuracy")}

    texts, labels = examples(name, part)
    found, whole = columns(run, texts), run.report["test" if name.endswith("-ten") else part]
    right, step = found["label"] == labels, -(-len(texts) // MOST_MAILS)
    figures |= {
        key: whole[key] for key in ("accuracy", "tfidf_accuracy", "accuracy_keeping_all", "kept_fraction")
    }
    figures |= {
        "reported_accuracy": run.report["validation"]["accuracy"],
        "calibration_error": whole["calibration_error"],
        "coverage": 1 - found["abstain"].mean(),
        "risk_by_uncertainty": mean_risk(found["uncertainty"], right),
        "risk_by_confidence": mean_risk(-found["confidence"], right),
        "sample_bare": right[::step].mean(),
        "sample_as_mails": np.mean(columns(run, as_mails(texts[::step]))["label"] == labels[::step]),
    }
    figures |= deletion_figures(run, texts[:: 2 * step])
    figures |= {key: value for key, value in run.report["training"].items() if key.endswith("_accuracy")}
    if name != "trec":
        outside, threshold = columns(run, off_topic(part)), np.quantile(found["uncertainty"], 0.95)
        is_outside = np.repeat([0, 1], [len(texts), len(outside["label"])])
        figures |= {
            "off_topic_auroc": roc_auc_score(is_outside, np.append(found["vacuity"], outside["vacuity"])),
            "off_topic_abstained": outside["abstain"].mean(),
            "off_topic_caught_at_95": np.mean(outside["uncertainty"] > threshold),
        }
    if name == "banking77-ten":
        mailed = columns(run, as_mails(off_topic(part)))["uncertainty"]
        figures["off_topic_mails_caught_at_95"] = np.mean(mailed > threshold)
        figures |= shape_figures(run, texts, labels)
    if arguments.sentence_filter:
        settings |= {"rl.steps": 0, "bless.compare": False}
        unmasked = tfdialog.train("intent", source(name), folder, set=settings, **sources)
        mails = as_mails(texts[::step])
        filtered = sentence_filter(unmasked, examples(name, "train")[0], mails)
        figures["mails_unmasked"] = np.mean(columns(unmasked, mails)["label"] == labels[::step])
        figures["mails_filtered"] = np.mean(columns(unmasked, filtered)["label"] == labels[::step])
    return figures


def measure_languages(arguments: argparse.Namespace) -> dict[str, Any]:
    """Trains on the 300 English rows of xSID's validation part (mainlp/xsid, data/xSID-0.7)."""

    def rows(name: str) -> list[dict[str, str]]:
        blocks = (arguments.folder / f"{name}.conll").read_text("utf-8").strip().split("\n\n")
        fields = (dict(re.findall(r"(?m)^# (text|intent)(?: =|:) (.*)$", block)) for block in blocks)
        return [{"text": found["text"], "label": found["intent"]} for found in fields]

    figures = {}
    for name, settings in {"frozen": {"model.encoder_epochs": 0, "rl.steps": 0}, "default": {}}.items():
        folder = arguments.out / f"xsid-{name}"
        run = tfdialog.train("intent", rows("en.valid"), folder, encoder="multilingual", set=settings)
        for language in ("en", "it", "ar"):
            test = rows(f"{language}.test")
            guesses = columns(run, [row["text"] for row in test])["label"]
            figures[f"{name}_{language}"] = np.mean(guesses == [row["label"] for row in test])
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("runs/quality"))
    commands = parser.add_subparsers(required=True)
    model, languages = map(commands.add_parser, ("model", "languages"))
    model.set_defaults(measure=measure_model)
    model.add_argument("set", choices=SETS)
    model.add_argument("--encoder")
    model.add_argument("--seed", type=int, default=0)
    model.add_argument("--teacher")
    model.add_argument("--unlabelled", action="store_true")
    model.add_argument("--sentence-filter", action="store_true", help="also measure the mask's baseline")
    model.add_argument("--part", choices=("validation", "test"), default="test")
    model.add_argument("--set", dest="settings", action="append", default=[], metavar="KEY=VALUE")
    languages.set_defaults(measure=measure_languages)
    languages.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    figures = arguments.measure(arguments)
    print(json.dumps({key: round(100 * v, 2) if isinstance(v, float) else v for key, v in figures.items()}))


if __name__ == "__main__":
    main()
