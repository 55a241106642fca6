"""What 200 labels chosen by triage gain, and whether its groups find intents that the model lacks.

    python benchmarks/triage.py FOLDER [--out runs/triage]

FOLDER has `ten`, `backlog` and `test`, each a `.csv.gz` file with the columns `text` and `label`. The
backlog's labels stand under `withheld`. The encoder stays frozen and keeps every word, so training again
comes to fitting its head again.
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import tfdialog
from tfdialog.data.rows import Row
from tfdialog.intent.answers import Scores, decide, familiarity_by_distance
from tfdialog.intent.encoder_training import Encoded
from tfdialog.intent.linear import class_means
from tfdialog.intent.triage import Case, Model, collapse, rank
from tfdialog.text.outputs import answer_rows

NO_MASKING = {"rl.steps": 0}
FROZEN = {**NO_MASKING, "model.encoder_epochs": 0}
LABELS, BACKLOG_ROWS, SEEDS, DRAWS = 200, 5000, range(3), range(100, 120)


class CachedRun:
    """A run that answers each text only once."""

    def __init__(self, run: tfdialog.Run) -> None:
        self.run, self.description = run, run.description
        self.answers: dict[str, dict[str, Any]] = {"serving_default": {}, "embed": {}}

    def predict(self, texts: Iterable[str], signature: str = "serving_default") -> list[dict[str, Any]]:
        texts, known = list(texts), self.answers[signature]
        new = [text for text in texts if text not in known]
        known.update(zip(new, self.run.predict(new, signature), strict=True))
        return [known[text] for text in texts]

    def vectors(self, texts: Iterable[str]) -> np.ndarray:
        return np.array([answer["vector"] for answer in self.predict(texts, "embed")], np.float32)


class Refitted:
    """The run with its head and class means fitted to other rows. It keeps its calibration."""

    def __init__(self, source: CachedRun, network: Any, rows: pd.DataFrame, names: Encoded) -> None:
        self.source, self.network, self.description = source, network, source.description
        texts = encoded(source, network, rows)
        present = np.isin(names.truth, texts.truth)
        self.kernel, self.bias = network.encoder_trainer().fit_head(
            [texts, Encoded(*(part[present] for part in names))]
        )
        self.texts = texts
        self.means = class_means(*texts, len(network.labels))

    def predict(self, texts: Iterable[str], signature: str = "serving_default") -> list[dict[str, Any]]:
        if signature == "embed":
            return self.source.predict(texts, signature)
        return answer_rows(self._answer, {"text": list(texts)}, self.network.labels)

    def _answer(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        vectors = self.source.vectors(value.decode() for value in text.numpy())
        logits, similarities = tf.constant(vectors @ self.kernel + self.bias), vectors @ self.means.T
        nearest = np.zeros_like(similarities)
        np.maximum.at(nearest.T, self.texts.truth, np.sign(self.texts.vectors) @ vectors.T)
        nearest, blank = nearest / np.float32(vectors.shape[1] ** 0.5), tf.zeros(len(text))
        scores = Scores(
            logits, similarities, familiarity_by_distance(similarities), blank > 0, nearest, blank, 0 * logits
        )
        found = decide(scores, self.network.base_rate, self.network.calibration)
        label = tf.gather(self.network.labels, tf.argmax(logits, 1))
        return {**found, "label": label, "kept_text": text, "abstain_reason": tf.fill([len(text)], "")}


def encoded(source: CachedRun, network: Any, rows: pd.DataFrame) -> Encoded:
    return Encoded(source.vectors(rows.text), np.array([network.labels.index(name) for name in rows.label]))


def triage(backlog: pd.DataFrame, model: Model) -> pd.DataFrame:
    """The backlog in triage's order, with its groups. Triage sees no label."""
    cases: list[Case] = collapse(Row({"label": row.label}, "", row.text) for row in backlog.itertuples())[0]
    return pd.DataFrame(
        {**case.row.cells, "text": case.row.text, "group": case.group} for case in rank(cases, model)
    )


def least_confident(backlog: pd.DataFrame, model: Model) -> pd.DataFrame:
    return backlog.iloc[np.argsort([answer["confidence"] for answer in model.predict(backlog.text)])]


def largest_groups(ranked: pd.DataFrame) -> list[tuple[str, int, str, float]]:
    """The name, size, commonest true label and purity of the five largest groups."""
    groups = []
    for name, size in Counter(ranked.group[ranked.group != ""]).most_common(5):
        ((label, count),) = Counter(ranked.label[ranked.group == name]).most_common(1)
        groups.append((name, size, label, count / size))
    return groups


def found_intents(ranked: pd.DataFrame, removed: Sequence[str]) -> int:
    return len({label for *_, label, purity in largest_groups(ranked) if purity >= 0.8} & set(removed))


def three_intents(ten: pd.DataFrame, seed: int) -> list[str]:
    return np.random.default_rng(seed).choice(sorted(set(ten.label)), 3, replace=False).tolist()


def mean_words(rows: pd.DataFrame) -> float:
    return float(rows.text.str.split().str.len().mean())


def measure_refitted(ten: pd.DataFrame, backlog: pd.DataFrame, test: pd.DataFrame, out: Path) -> None:
    model = CachedRun(tfdialog.train("intent", ten, out / "all", encoder="minilm", set=FROZEN))
    network = keras.saving.load_model(model.run.folder / "model.keras", compile=False)
    trainer = network.encoder_trainer()
    named = trainer.named_classes(encoded(model, network, ten))
    names, truth = Encoded(trainer.encode(named.text), named.truth), encoded(model, network, test)

    def accuracy(added: pd.DataFrame) -> float:
        head = Refitted(model, network, pd.concat([ten, added]), names)
        return 100 * float(np.mean((truth.vectors @ head.kernel + head.bias).argmax(1) == truth.truth))

    print(f"test accuracy with no more labels: {accuracy(ten[:0]):.1f}")
    for seed in SEEDS:
        drawn = backlog.sample(BACKLOG_ROWS, random_state=seed)
        orders = {"random": drawn, "least confident": least_confident(drawn, model)}
        for name, rows in (orders | {"triage": triage(drawn, model)}).items():
            words = mean_words(rows[:100])
            print(f"seed {seed}, {name}: {accuracy(rows[:LABELS]):.2f}; {words:.1f} words in the first 100")

    counts: Counter[int] = Counter()
    for seed in DRAWS:
        removed = three_intents(ten, seed)
        refitted = Refitted(model, network, ten[~ten.label.isin(removed)], names)
        counts[found_intents(triage(backlog, refitted), removed)] += 1
    print(f"draws by the number of their three intents that were found: {dict(sorted(counts.items()))}")


def measure_trained(ten: pd.DataFrame, backlog: pd.DataFrame, out: Path) -> None:
    removed = three_intents(ten, 0)
    print(f"removed: {Counter(backlog.label[backlog.label.isin(removed)])}")
    for name, encoder, settings in (("encoder", "minilm", FROZEN), ("plain", None, NO_MASKING)):
        run = tfdialog.train(
            "intent", ten[~ten.label.isin(removed)], out / name, encoder=encoder, set=settings
        )
        model = CachedRun(run)
        ranked = triage(backlog, model)
        planted = [rows.label[:300].isin(removed).sum() for rows in (ranked, least_confident(backlog, model))]
        print(
            f"{name}: found {found_intents(ranked, removed)} of 3. The first 300 rows hold {planted[0]} of "
            f"their texts, and the least confident {planted[1]}. The first 100 have "
            f"{mean_words(ranked[:100]):.1f} words, and all rows {mean_words(backlog):.1f}."
        )
        for group, size, label, purity in largest_groups(ranked):
            print(f"  {size:4} rows, {purity:4.0%} {label}: {group}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/triage"))
    arguments = parser.parse_args()
    ten, backlog, test = (
        pd.read_csv(arguments.folder / f"{name}.csv.gz").rename(columns={"withheld": "label"})
        for name in ("ten", "backlog", "test")
    )
    measure_refitted(ten, backlog, test, arguments.out)
    measure_trained(ten, backlog, arguments.out)


if __name__ == "__main__":
    main()
