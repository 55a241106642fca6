"""How well a chat run ranks and suggests replies, beside TF-IDF and, if it has one, its frozen encoder.

    python benchmarks/chat_suggestions.py RUN DATA [--split validation] [--off-topic dailydialog] [--show 100]

RUN needs approved replies. The ranking uses every reply of the split, and the rest a fixed sample.
"""

import argparse
import re
import statistics
import time
from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import tfdialog
from tfdialog.chat.measures import first_among_candidates
from tfdialog.chat.suggestions.ranker import ReplyRanker
from tfdialog.data.corpus import open_corpus
from tfdialog.data.placeholders import Placeholders
from tfdialog.runs.folder import RunFolder
from tfdialog.runs.model_files import load_model
from tfdialog.text.turns import Exchange, context_turns, exchanges, sample_exchanges
from tfdialog.text.words import as_tensor

SAMPLE, OFF_TOPIC, TIMED = 1000, 500, 60


def ranking(ranker: ReplyRanker, held_out: Sequence[Exchange], train: Sequence[str]) -> dict[str, float]:
    turns, _ = context_turns(as_tensor([e.context for e in held_out]), ranker.turns)
    heard = ranker.features(turns.text)
    contexts = ranker.context_vectors(heard, turns.windows).numpy()
    written = [e.reply for e in held_out]
    templates = list(map(Placeholders.from_texts(train).apply, written))
    replies = ranker.text_features(written)
    tf_idf = TfidfVectorizer(sublinear_tf=True, dtype=np.float32).fit(train)
    last_three = [" ".join(e.context.splitlines()[-3:]) for e in held_out]
    vectors = {
        "TF-IDF": (tf_idf.transform(last_three).toarray(), tf_idf.transform(written).toarray(), written),
        "ranker": (contexts, ranker.reply_vectors(replies).numpy(), written),
        "ranker, with placeholders": (
            contexts,
            ranker.reply_vectors(ranker.text_features(templates)).numpy(),
            templates,
        ),
    }
    if ranker.turn_vectors.encoder:
        last = [window[-1] for window in turns.windows.to_list()]
        vectors["frozen encoder"] = (heard.encoded.numpy()[last], replies.encoded.numpy(), written)
    return {f"first among 100: {name}": first_among_candidates(*own) for name, own in vectors.items()}


def answers(run: tfdialog.Run, sample: Sequence[Exchange], show: int) -> dict[str, float]:
    contexts = [e.context for e in sample]
    rows = run.predict(contexts, suggest=True)
    figures = {"answered": statistics.fmean(not row["abstain"] for row in rows)}
    for name in run.description["attributes"]:
        for count in (1, 3):
            figures[f"true {name} in the first {count}"] = statistics.fmean(
                e.labels.get(name) in [own[name] for own in row["attributes"][:count]]
                for e, row in zip(sample, rows, strict=True)
            )
    figures["written replies with a number that the conversation lacks"] = statistics.fmean(
        any(number not in context for number in re.findall(r"\d+", row["reply"]))
        for context, row in zip(contexts, run.predict(contexts, "generate"), strict=True)
    )
    for number, (context, row) in enumerate(zip(contexts[:show], rows, strict=False), 1):
        print(f"{number}.", " / ".join(context.splitlines()), "[abstains]" * row["abstain"])
        print("   =>", " | ".join(row["suggestions"]))
    return figures


def milliseconds(run: tfdialog.Run, signature: str, sample: Sequence[Exchange]) -> float:
    """The median time of a request with one context."""
    times = []
    for exchange in sample[:TIMED]:
        started = time.perf_counter()
        run.predict([exchange.context], signature)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    parser.add_argument("--off-topic", help="Dialogs on which the model should abstain.")
    parser.add_argument(
        "--show", type=int, default=0, help="Print this many contexts with their suggestions."
    )
    arguments = parser.parse_args()

    version, run = RunFolder.open(arguments.run, "chat").published(), tfdialog.load(arguments.run)
    ranker, splits = load_model(version.model, 0).ranker, open_corpus(arguments.data, shape="dialogs").splits
    found = exchanges(splits[arguments.split], ranker.turns, getattr(version.settings.data, "reply_as", ""))
    replies = [exchange for exchange in found if exchange.context]
    held_out = sample_exchanges(replies, len(replies))
    figures = ranking(ranker, held_out, [turn.text for dialog in splits["train"] for turn in dialog.turns])
    figures |= answers(run, held_out[:SAMPLE], arguments.show)
    if arguments.off_topic:
        others = exchanges(
            open_corpus(arguments.off_topic, shape="dialogs").splits[arguments.split], ranker.turns
        )
        rows = run.predict([e.context for e in sample_exchanges(others, OFF_TOPIC)], suggest=True)
        figures["off-topic contexts that abstain"] = statistics.fmean(row["abstain"] for row in rows)
    for name, share in figures.items():
        print(f"{name}: {share:.1%}")
    for signature in ("suggest", "generate"):
        print(f"one {signature} request: {milliseconds(run, signature, held_out):.1f} ms")


if __name__ == "__main__":
    main()
