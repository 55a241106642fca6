"""An intent model's speed from raw text, beside fastText's and that of MiniLM alone.

    python benchmarks/intent_speed.py RUN --python PEER_PYTHON

A run with an encoder meets sentence-transformers and ONNX Runtime, on CLINC150's queries and on e-mails. A
run without one meets fastText and sentence-transformers. fastText needs
the `benchmarks` extra, and PEER_PYTHON needs sentence-transformers and onnxruntime.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import encoder_peers
from contest import contend, contest
from intent_peers import fit_fasttext, spaced

ROUNDS, SECONDS = 5, 1.5
BATCH, MAIL_BATCH, MAIL_WORDS = 256, 64, 100
OURS = "SavedModel"
ENCODERS = {
    "sentence-transformers": encoder_peers.sentence_transformers,
    "ONNX Runtime": encoder_peers.onnx_runtime,
}


def queries() -> list[str]:
    from intent_sets import examples

    texts = examples("clinc150", "test")[0]
    return random.Random(0).sample(texts, len(texts) // BATCH * BATCH)


def mails(texts: list[str]) -> list[str]:
    """Each query among DailyDialog's turns. No turn comes twice, since tfdialog would encode it only once."""
    from tfdialog.data.corpus import open_corpus

    dialogs = open_corpus("dailydialog").splits["train"]
    turns = iter(dict.fromkeys(turn.text for dialog in dialogs for turn in dialog.turns))
    written = []
    for text in texts:
        words = f"{next(turns)} {text}.".split()
        while len(words) < MAIL_WORDS:
            words += next(turns).split()
        written.append(" ".join(words[:MAIL_WORDS]))
    return written


def prepare(contender: str, saved_model: str, batches: list[list[str]]) -> Callable[[], int]:
    """A function that does a little of the contender's work, and says how much."""
    raw = itertools.cycle(batches)
    if contender in ENCODERS:
        encode = ENCODERS[contender]()
        return lambda: len(encode(next(raw)))
    if contender == "fastText":
        from intent_sets import examples

        # Its texts are tokenised beforehand, off the clock. Its speed does not depend on how long it trained.
        peer = fit_fasttext(*examples("clinc150", "train"), epochs=2)
        prepared = itertools.cycle([list(map(spaced, batch)) for batch in batches])
        return lambda: len(peer.predict(next(prepared))[0])

    import tensorflow as tf
    import tensorflow_text  # noqa: F401

    loaded = tf.saved_model.load(saved_model)
    return lambda: len(loaded.signatures["serving_default"](text=tf.constant(next(raw)))["label"].numpy())


def for_a_while(work: Callable[[], int]) -> int:
    end, done = time.perf_counter() + SECONDS, 0
    while time.perf_counter() < end:
        done += work()
    return done


def race(saved_model: Path, texts: list[str], size: int, peers: list[str], python: str) -> float:
    """Prints the rates and ratios on batches of `size` texts, and returns the SavedModel's rate."""
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump([texts[start : start + size] for start in range(0, len(texts), size)], file)
        file.flush()
        commands = {
            name: [
                python if name in ENCODERS else sys.executable,
                __file__,
                saved_model,
                "--contender",
                name,
                file.name,
            ]
            for name in (OURS, *peers)
        }
        return contest(commands, ROUNDS, "texts/s", [(OURS, peer) for peer in peers])[OURS]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--contender", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contender:
        name, file = arguments.contender
        work = prepare(name, str(arguments.run), json.loads(Path(file).read_text()))
        contend(lambda _: for_a_while(work))
        return

    import tfdialog
    from tfdialog.runs.folder import find_saved_model

    saved_model, texts = find_saved_model(arguments.run), queries()
    if "encoder" in tfdialog.load(arguments.run).description:
        print("queries")
        race(saved_model, texts, BATCH, list(ENCODERS), arguments.python)
        print("e-mails")
        race(saved_model, mails(texts[: 8 * MAIL_BATCH]), MAIL_BATCH, list(ENCODERS), arguments.python)
    else:
        race(saved_model, texts, BATCH, ["fastText", "sentence-transformers"], arguments.python)


if __name__ == "__main__":
    main()
