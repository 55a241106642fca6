"""The vocabulary of a chat model or a tagger: only words that its files may hold as text."""

import itertools
from collections.abc import Callable, Iterable

from tfdialog.data.details import turns_by_origin
from tfdialog.data.records import Dialog, Turn
from tfdialog.pipeline.kind import Data, Training
from tfdialog.progress import say
from tfdialog.runs import migrate
from tfdialog.runs.artifacts import Features
from tfdialog.settings.base import VocabularySettings
from tfdialog.text.tokenizer import WordCounts, count_words
from tfdialog.text.word_vectors import merged_vocabulary

_MANY_UNKNOWN = 0.2  # of the running words


def dialog_vocabulary(
    data: Data,
    settings: VocabularySettings,
    training: Training,
    texts_of: Callable[[Turn], Iterable[str]] = lambda turn: [turn.text],
    allow_private: bool = False,
) -> list[str]:
    """The commonest words that stand in two training dialogs or more, after the previous model's.

    `texts_of` gives the forms in which the model meets a turn.
    """

    def counted(dialogs: Iterable[Dialog]) -> WordCounts:
        texts = ((origin, text) for origin, turn in turns_by_origin(dialogs) for text in texts_of(turn))
        return count_words(texts, settings.max_tokens)

    found = counted(data.train)
    words = found.storable(found.ranked(settings.min_count), allow_private)[: settings.size]
    rare = sum(count for key, count in found.counts.items() if key not in found.recurring)
    if rare > _MANY_UNKNOWN * found.counts.total():
        say(
            f"warning: {rare / found.counts.total():.0%} of the text is words that stand in only one dialog. "
            "They may be private, so the model neither reads nor writes them. It needs more varied dialogs."
        )
    if training.previous is None:
        return words
    earlier = list(training.previous.tokenizer.vocabulary)
    if training.earlier and migrate.stores_every_word(training.earlier.report):
        before = training.earlier.artifact(Features, checked=False).splits.get("train", ())
        kept = set(counted(itertools.chain(before, data.train)).storable(earlier, allow_private))
        say(f"{len(earlier) - len(kept):,} rare or private words of the earlier model are left out")
        earlier = [word if word in kept else "" for word in earlier]  # the others keep their ids
    return merged_vocabulary(earlier, words)
