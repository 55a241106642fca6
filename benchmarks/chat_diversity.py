"""How varied an attribute policy can make a chat model's replies, and what that costs in relevance.

    python benchmarks/chat_diversity.py label dailydialog clusters.jsonl --dialogs 4000 --clusters 64
    python benchmarks/chat_diversity.py bound RUN DATA
    python benchmarks/chat_diversity.py tune RUN DATA [--split test] [--seeds 3] [--set rewards.variety=5 ...]

`label` gives each turn the attribute `meaning`: the k-means cluster of its minilm vector. `bound` writes the
reply of every action in every context, and searches that table for the best choices, which no policy need be
able to learn. `tune` runs REINFORCE with the run's `rl` settings and the changes given. Both print the
replies' distinct-1, distinct-2, length and minilm cosine to the true reply.
"""

import argparse
import itertools
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import log_softmax
from sklearn.cluster import MiniBatchKMeans

from tfdialog import HRED, rewards
from tfdialog.chat.decoding.generator import FIXED_SEED
from tfdialog.chat.measures import distinct
from tfdialog.chat.policy import tune_attribute_policy
from tfdialog.data.corpus import open_corpus
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.encoder.turn_vectors import TurnVectors
from tfdialog.pairs import join_pairs
from tfdialog.pipeline.splitting import subset
from tfdialog.runs.folder import RunFolder
from tfdialog.runs.model_files import load_model
from tfdialog.settings.parsing import assignments, resolve
from tfdialog.text.turns import MOST_EXCHANGES, Exchange, exchanges, sample_exchanges
from tfdialog.text.words import as_tensor, word_lists

HELD_OUT_DIALOGS = 300
WEIGHTS = (0.0, 0.02, 0.05, 0.1, 0.2, 0.4)


class Judge:
    """Measures replies against the true ones."""

    def __init__(self) -> None:
        self._vectors = TurnVectors(PretrainedEncoder.from_name("minilm"))

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        self._vectors.prepare(texts)
        return self._vectors(as_tensor(texts)).numpy()

    def show(self, name: str, replies: Sequence[str], held_out: Sequence[Exchange]) -> None:
        words = word_lists(replies)
        cosine = (self.vectors(replies) * self.vectors([e.reply for e in held_out])).sum(1).mean()
        figures = f"{distinct(words, 1):.4f} {distinct(words, 2):.4f} {np.mean(list(map(len, words))):5.1f}"
        print(f"{name:44} {figures} {cosine:.3f}", flush=True)


def label(arguments: argparse.Namespace) -> None:
    judge, splits = Judge(), open_corpus(arguments.data, shape="dialogs").splits
    kmeans = MiniBatchKMeans(arguments.clusters, batch_size=4096, n_init=1, random_state=0)
    with Path(arguments.out).open("w", encoding="utf-8") as file:
        for split in ("train", "validation", "test"):
            dialogs = subset(splits[split], arguments.dialogs if split == "train" else HELD_OUT_DIALOGS, 0)
            vectors = judge.vectors([turn.text for dialog in dialogs for turn in dialog.turns])
            found = iter((kmeans.fit(vectors) if split == "train" else kmeans).predict(vectors))
            for dialog in dialogs:
                turns = [{"text": t.text, **t.labels, "meaning": f"c{next(found)}"} for t in dialog.turns]
                print(json.dumps({"split": split, "turns": turns}), file=file)


def best_choices(replies: np.ndarray, bonus: np.ndarray) -> list[str]:
    """A reply from each row [contexts, actions], by coordinate ascent on `variety + bonus`."""
    grams = [[[*words, *itertools.pairwise(words)] for words in word_lists(row)] for row in replies.tolist()]
    choice = bonus.argmax(1)
    uses = Counter(gram for row, action in zip(grams, choice, strict=True) for gram in set(row[action]))
    for _, (context, row) in itertools.product(range(4), enumerate(grams)):
        uses.subtract(set(row[choice[context]]))
        variety = [sum(1 / (1 + uses[gram]) for gram in own) / max(len(own), 1) for own in row]
        choice[context] = np.argmax(variety + bonus[context])
        uses.update(set(row[choice[context]]))
    return replies[np.arange(len(replies)), choice].tolist()


def bound(model: HRED, judge: Judge, held_out: Sequence[Exchange]) -> None:
    contexts, generator = [e.context for e in held_out], model.generator(None)
    combinations = list(model.combinations or itertools.product(*model.attribute_values))
    actions = [join_pairs(dict(zip(model.attribute_names, own, strict=True))) for own in combinations]
    rows, shape = np.repeat(contexts, len(actions)).tolist(), (len(contexts), len(actions))
    written = generator.replies(rows, actions * len(contexts), f"{FIXED_SEED};steer=0;emphasis=0")[0]
    policy = model.policy_logits(model.reader.encode_contexts(as_tensor(contexts)))
    bonuses = {
        "relevance": np.reshape(rewards.relevance(model)(rows, written), shape),
        "log p(action)": sum(
            log_softmax(logits.numpy(), 1)[:, [values.index(own[k]) for own in combinations]]
            for k, (logits, values) in enumerate(zip(policy, model.attribute_values, strict=True))
        ),
    }
    for (name, bonus), weight in itertools.product(bonuses.items(), WEIGHTS):
        chosen = best_choices(np.array(written, object).reshape(shape), weight * bonus)
        judge.show(f"best of {len(actions)}: variety + {weight:g} {name}", chosen, held_out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    labelling = commands.add_parser("label")
    labelling.add_argument("data")
    labelling.add_argument("out")
    labelling.add_argument("--dialogs", type=int, default=4000)
    labelling.add_argument("--clusters", type=int, default=64)
    for name in ("bound", "tune"):
        command = commands.add_parser(name)
        command.add_argument("run")
        command.add_argument("data")
        command.add_argument("--split", default="validation")
        command.add_argument("--contexts", type=int, default=500)
    command.add_argument("--seeds", type=int, default=1)
    command.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    if arguments.command == "label":
        return label(arguments)

    version, judge = RunFolder.open(arguments.run, "chat").published(), Judge()
    model, splits = load_model(version.model, 0), open_corpus(arguments.data, shape="dialogs").splits

    def sample(split: str, count: int) -> list[Exchange]:
        return sample_exchanges(exchanges(splits[split], model.settings.context_turns), count)

    held_out = sample(arguments.split, arguments.contexts)
    contexts = [e.context for e in held_out]
    judge.show("supervised", model.generator(None).replies(contexts)[0], held_out)
    if arguments.command == "bound":
        return bound(model, judge, held_out)
    for seed in range(arguments.seeds):
        settings = resolve(version.settings.rl, assignments(arguments.set) | {"seed": seed})
        train, validation = (
            sample("train", MOST_EXCHANGES),
            sample("validation", settings.validation_contexts),
        )
        tuning = tune_attribute_policy(model, train, validation, settings)
        replies = model.generator(model.tuned).replies(contexts)[0]
        judge.show(f"seed {seed}, update {tuning.metrics['step']}", replies, held_out)


if __name__ == "__main__":
    main()
