"""HRED training in reply tokens a second, beside stock Keras and PyTorch.

    python benchmarks/chat_training.py --torch-python PYTHON

All train a plain HRED of the default size with tied embeddings, dropout and clipped Adam, on the same
Chit-Chat replies in steps of 128. The peers get word ids; tfdialog gets raw text. The peers have an exact
softmax, so tfdialog runs both with that and with its default, the adaptive softmax.
PyTorch needs an environment of its own, since TF-Agents pins an older typing-extensions.
"""

import argparse
import importlib
import json
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from contest import WARM_UP_ROUNDS, contend, contest

SIZES = ("units", "layers", "embedding_dim", "dropout")
WORDS, REPLIES, MAX_TOKENS, STEPS_A_ROUND = 10_000, 128, 48, 12
EXACT = "tfdialog, exact softmax"


def prepare(rounds: int) -> dict[str, Any]:
    """Each step's dialogs, as text and as (context, reply) pairs of ids."""
    from tfdialog import Tokenizer
    from tfdialog.chat.settings import HREDSettings
    from tfdialog.data.corpus import open_corpus
    from tfdialog.text.datasets import PIECE_TURNS
    from tfdialog.text.tokenizer import END

    dialogs = [[turn.text for turn in dialog.turns] for dialog in open_corpus("chitchat").splits["train"]]
    tokenizer = Tokenizer.from_texts((text for turns in dialogs for text in turns), WORDS, 1, MAX_TOKENS)
    pieces = [turns[i : i + PIECE_TURNS] for turns in dialogs for i in range(0, len(turns), PIECE_TURNS)]
    random.Random(0).shuffle(pieces)
    steps = []
    for _ in range((rounds + WARM_UP_ROUNDS) * STEPS_A_ROUND):
        texts, pairs = [], []
        while len(pairs) < REPLIES:
            texts.append(pieces.pop()[: REPLIES - len(pairs)])
            ids = [[*row, END] for row in tokenizer.ids(tokenizer.split(texts[-1]).tokens).to_list()]
            pairs += [(ids[max(i - 2, 0) : i], reply) for i, reply in enumerate(ids)]
        steps.append({"dialogs": texts, "pairs": pairs, "tokens": sum(len(reply) for _, reply in pairs)})
    sizes = {"size": tokenizer.size} | {name: getattr(HREDSettings(), name) for name in SIZES}
    return {"vocabulary": tokenizer.vocabulary, "sizes": sizes, "steps": steps}


def ours(data: dict[str, Any], **settings: Any) -> Callable[[int], int]:
    import tensorflow as tf

    from tfdialog import HRED, Tokenizer, dialog_dataset

    model = HRED(Tokenizer(data["vocabulary"], MAX_TOKENS), **settings)
    model.compile()
    model.optimizer.build(model.trainable_weights)
    datasets = [dialog_dataset(step["dialogs"], batch_size=REPLIES) for step in data["steps"]]
    batches = [next(iter(dataset)) for dataset in datasets]
    train = tf.function(model.train_step, input_signature=[datasets[0].element_spec], autograph=False)

    def step(number: int) -> int:
        train(batches[number])["loss"].numpy()
        return data["steps"][number]["tokens"]

    return step


def stepper(name: str, data: dict[str, Any]) -> Callable[[int], int]:
    if name.startswith("tfdialog"):
        return ours(data, **({"cutoffs": ()} if name == EXACT else {}))
    peer = importlib.import_module(f"{name}_hred")
    return peer.trainer(data, **data["sizes"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--contender", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.contender:
        data = json.loads(Path(args.contender[1]).read_text())
        train = stepper(args.contender[0], data)
        return contend(
            lambda number: sum(map(train, range(number * STEPS_A_ROUND, (number + 1) * STEPS_A_ROUND)))
        )

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "steps.json")
        file.write_text(json.dumps(prepare(args.rounds)))
        names = ("tfdialog", EXACT, "keras", "torch")
        commands = {
            name: [
                args.torch_python if "torch" in name else sys.executable,
                __file__,
                "--contender",
                name,
                file,
            ]
            for name in names
        }
        pairs = [(own, peer) for own in names[:2] for peer in names[2:]]
        contest(commands, args.rounds, "reply tokens/s", pairs)


if __name__ == "__main__":
    main()
