"""How well a chat run with approved replies suggests, on its own held-out dialogs.

    python benchmarks/chat_suggestions.py RUN [--split validation] [--off-topic dailydialog] [--show 50]

Every figure of the model comes from the signature `suggest`. MiniLM judges, whatever the run's own encoder.
"""

import argparse
import statistics
import time
from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import tfdialog
from tfdialog.chat.measures import CANDIDATES, first_among_candidates
from tfdialog.chat.suggestions.fitting import ListFitter
from tfdialog.chat.suggestions.model import SuggestionModel
from tfdialog.chat.suggestions.suggester import Suggester
from tfdialog.data.corpus import open_corpus
from tfdialog.data.mining import CommonReply
from tfdialog.data.placeholders import Placeholders
from tfdialog.data.records import Dialog
from tfdialog.data.sentences import sentences
from tfdialog.data.similarity import Similarity
from tfdialog.pipeline.encoder_choice import encoder_of
from tfdialog.runs.artifacts import Features
from tfdialog.runs.folder import RunFolder
from tfdialog.runs.model_files import load_model
from tfdialog.text.outputs import answer_rows
from tfdialog.text.turns import Exchange, exchanges, sample_exchanges

SAMPLE, OFF_TOPIC, TIMED, TURNS = 1000, 500, 60, 12
Figures = Iterator[tuple[str, float]]


def shuffled(dialogs: Sequence[Dialog], speaker: str) -> list[Exchange]:
    found = [exchange for exchange in exchanges(dialogs, TURNS, speaker) if exchange.context]
    return sample_exchanges(found, len(found))


def matching(
    run: tfdialog.Run,
    model: SuggestionModel,
    sample: Sequence[Exchange],
    placeholders: Placeholders,
    show: int,
) -> Figures:
    """A reply matches if its cosine to a sentence of the real turn is 0.65 or more. Links are left out."""
    assert model.approved
    rows = run.predict([exchange.context for exchange in sample], suggest=True)
    similarity = Similarity(encoder_of("minilm", None), [])
    real = [sentences(placeholders.apply(exchange.reply)) or [exchange.reply] for exchange in sample]

    def matching_turn(own: Sequence[str], replies: Sequence[str]) -> np.ndarray:
        templates = list(map(placeholders.apply, replies))
        return (similarity.vectors(own) @ similarity.vectors(templates).T).max(0) >= similarity.match

    wanted = similarity.vectors(list(map(placeholders.apply, model.approved.texts)))
    listed = np.array([(similarity.vectors(own) @ wanted.T).max(0) >= similarity.match for own in real])
    matches = np.array([matching_turn(own, row["suggestions"]) for own, row in zip(real, rows, strict=True)])
    answered, any_match = ~np.array([row["abstain"] for row in rows]), matches.any(1)
    yield "turns that hold an approved reply", listed.any(1).mean()
    yield "one of the list's first three matches", listed[:, :3].any(1).mean()
    yield (
        "one of the best three fixed replies matches",
        listed[:, list(model.approved.commonest)].any(1).mean(),
    )
    yield "the first suggestion matches", matches[:, 0].mean()
    yield "one of three suggestions matches", any_match.mean()
    yield "the same, with silence as a miss", (any_match & answered).mean()
    yield "answered", answered.mean()
    if not answered.all():
        yield "one of three would have matched where it is silent", any_match[~answered].mean()
    for name in run.description["attributes"]:
        for count in (1, 3):
            found = [[own[name] for own in row["attributes"][:count]] for row in rows]
            is_true = (e.labels.get(name) in own for e, own in zip(sample, found, strict=True))
            yield f"true {name} in the first {count}", statistics.fmean(is_true)
    for number, (exchange, row) in enumerate(zip(sample[:show], rows, strict=False), 1):
        print(f"{number}.", " / ".join(exchange.context.splitlines()[-3:]), "[silent]" * row["abstain"])
        print("   =>", " | ".join(row["suggestions"]))


def ranking(fitter: ListFitter, model: SuggestionModel, held_out: Sequence[Exchange]) -> Figures:
    """Each 100 real replies are made an approved list, as `export --replies` would make them one."""
    replies, is_first = [exchange.reply for exchange in held_out], []
    for start in range(0, len(held_out) - CANDIDATES + 1, CANDIDATES):
        group = held_out[start : start + CANDIDATES]
        approved = fitter.fit([CommonReply(text) for text in dict.fromkeys(e.reply for e in group)])
        blank = [""] * len(group)
        columns = {"context": [e.context for e in group], "attributes": blank, "options": blank}
        rows = answer_rows(Suggester(model.space, fitter.ranker, approved, model.answers).answer, columns)
        is_first += [row["suggestions"][0] == e.reply for e, row in zip(group, rows, strict=True)]
    yield f"the true reply first among 100, of {len(is_first):,}", statistics.fmean(is_first)
    tf_idf = TfidfVectorizer(sublinear_tf=True, dtype=np.float32).fit(e.reply for e in fitter.log)
    last_three = tf_idf.transform(" ".join(e.context.splitlines()[-3:]) for e in held_out)
    yield (
        "the same by TF-IDF",
        first_among_candidates((last_three @ tf_idf.transform(replies).T).toarray(), replies),
    )


def milliseconds(run: tfdialog.Run, sample: Sequence[Exchange]) -> float:
    """The median time of a request with one context."""
    times = []
    for exchange in sample[:TIMED]:
        started = time.perf_counter()
        run.predict([exchange.context], suggest=True)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--split", default="test")
    parser.add_argument("--off-topic", help="Dialogs on which the model should abstain.")
    parser.add_argument("--show", type=int, default=0, help="Print this many contexts, with suggestions.")
    arguments = parser.parse_args()

    version, run = RunFolder.open(arguments.run, "chat").published(), tfdialog.load(arguments.run)
    model, splits = load_model(version.model, 0), version.artifact(Features).splits
    speaker = version.settings.data.labelling.speaker
    held_out, validation = shuffled(splits[arguments.split], speaker), shuffled(splits["validation"], speaker)
    fitter = ListFitter(model.ranker, model.space, splits["train"], validation[:SAMPLE], speaker)
    placeholders = Placeholders.from_dialogs(splits["train"], speaker)
    figures = dict(matching(run, model, held_out[:SAMPLE], placeholders, arguments.show))
    figures |= ranking(fitter, model, held_out)
    if arguments.off_topic:
        others = shuffled(open_corpus(arguments.off_topic, shape="dialogs").splits[arguments.split], "")
        rows = run.predict([e.context for e in others[:OFF_TOPIC]], suggest=True)
        figures["off-topic contexts that abstain"] = statistics.fmean(row["abstain"] for row in rows)
    print(f"{len(model.approved.replies):,} approved replies, {len(held_out[:SAMPLE]):,} turns")
    for name, share in figures.items():
        print(f"{name}: {share:.1%}")
    print(f"one request: {milliseconds(run, held_out):.1f} ms")


if __name__ == "__main__":
    main()
