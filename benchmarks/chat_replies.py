"""Greedy replies a second from a chat run's SavedModel, beside a PyTorch decode loop of the same size.

    python benchmarks/chat_replies.py RUN DATA --torch-python PYTHON [--beside SAVED_MODEL]

PyTorch has random weights and writes replies of the same lengths. It gets word ids and gives word ids;
the SavedModel goes from raw text to text, and also picks attributes and blocks repeats. --beside adds another
export of the same weights, such as an earlier release's.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from contest import contend, contest

CONTEXTS = 256
GREEDY = "beam=1"


def prepare(run: str, source: str, beside: str | None) -> dict[str, Any]:
    from tfdialog import load
    from tfdialog.data.corpus import open_corpus
    from tfdialog.runs.folder import RunFolder
    from tfdialog.runs.model_files import load_model
    from tfdialog.text.turns import exchanges, sample_exchanges

    version = RunFolder.open(run).published()
    model = load_model(version.model, 0)
    dialogs = open_corpus(source, shape="dialogs").evaluation_split()
    contexts = [
        e.context for e in sample_exchanges(exchanges(dialogs, model.settings.context_turns), CONTEXTS)
    ]
    replies = [row["reply"] for row in load(run).predict(contexts, "generate", options=GREEDY)]
    sizes = {name: getattr(model.settings, name) for name in ("units", "layers", "embedding_dim")}
    return {
        "saved_models": {"tfdialog": str(version.saved_model)} | ({"beside": beside} if beside else {}),
        "sizes": {"size": model.tokenizer.size, **sizes},
        "contexts": contexts,
        "ids": [model.reply_ids(context.splitlines()).to_list() for context in contexts],
        "lengths": model.reply_ids(replies).row_lengths().numpy().tolist(),
    }


def replier(name: str, data: dict[str, Any]) -> Callable[[slice], Any]:
    if name == "torch":
        from torch_hred import PackedHRED

        model = PackedHRED(**data["sizes"]).eval()
        return lambda rows: model.greedy(data["ids"][rows], data["lengths"][rows])
    import tensorflow as tf
    import tensorflow_text  # noqa: F401

    loaded = tf.saved_model.load(data["saved_models"][name])

    def reply(rows: slice) -> Any:
        contexts = data["contexts"][rows]
        inputs = {
            "context": contexts,
            "attributes": [""] * len(contexts),
            "options": [GREEDY] * len(contexts),
        }
        return loaded.signatures["generate"](**{k: tf.constant(v) for k, v in inputs.items()})[
            "reply"
        ].numpy()

    return reply


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("data")
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--beside")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.batch:  # a contender, by its name and its file
        reply = replier(args.run, json.loads(Path(args.data).read_text()))
        batches = [slice(start, start + args.batch) for start in range(0, CONTEXTS, args.batch)]
        return contend(lambda _: sum(len(reply(rows)) for rows in batches))

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "contexts.json")
        data = prepare(args.run, args.data, args.beside)
        file.write_text(json.dumps(data))
        print(f"replies of {statistics.mean(data['lengths']):.1f} words")
        for batch in (1, 64):
            print(f"batch {batch}")
            pythons = dict.fromkeys(data["saved_models"], sys.executable) | {"torch": args.torch_python}
            commands = {
                name: [python, __file__, name, file, "--batch", batch] for name, python in pythons.items()
            }
            contest(commands, args.rounds, "replies/s", [(name, "torch") for name in data["saved_models"]])


if __name__ == "__main__":
    main()
