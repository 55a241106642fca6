"""Control accuracy: how often a tagger finds a forced attribute in the reply."""

from collections.abc import Callable, Sequence

from tfdialog.decoding.generator import ReplyGenerator
from tfdialog.decoding.scorer import Scorer
from tfdialog.models.hred import HRED
from tfdialog.progress import track

ReplyTagger = Callable[[Sequence[str], Sequence[str]], Sequence[str]]
"""From contexts and their replies to each reply's value."""


def control_accuracy(
    generator: ReplyGenerator, name: str, values: Sequence[str], contexts: Sequence[str], tagger: ReplyTagger
) -> dict[str, float]:
    """For each value, forced in every context, the share of replies in which `tagger` finds it."""
    shares = {}
    for value in track(values, f"forcing each {name}"):
        replies, _, _ = generator.replies(contexts, [f"{name}={value}"] * len(contexts))
        shares[value] = list(tagger(contexts, replies)).count(value) / len(contexts)
    return shares


def own_tagger(model: HRED, scorer: Scorer, name: str) -> ReplyTagger:
    """The model's own tagging of turns. It was trained beside the decoder, so it may flatter it."""
    column, values = model.attribute_names.index(name), model.attributes[name]
    return lambda _, replies: [values[tag] if tag >= 0 else "" for tag in scorer.tags(replies)[:, column]]
