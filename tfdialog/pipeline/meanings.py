"""The computed attribute `meaning`: a k-means cluster of the turns' sentence vectors."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

import msgspec
import numpy as np

from tfdialog.data.details import recurring_plain_words
from tfdialog.data.keys import words_of
from tfdialog.data.records import MEANING, Dialog, Turn
from tfdialog.data.similarity import Encode
from tfdialog.inference.batches import batched
from tfdialog.reports.page import Cell, Chapter, Table

_SAMPLE_TURNS = 50_000
_DIALOGS_AT_ONCE = 4096
_NAME_WORDS = 6
_CENTRAL_TURNS = 3


class Meanings(msgspec.Struct, frozen=True):
    """The clusters. It can be stored as JSON.

    Attributes:
        names: The attribute's values, the commonest first.
        centres: Their unit vectors, as rows of little-endian float16.
        shares: How much of the training turns each has.
        speaker: The only speaker whose turns have a meaning; blank is everyone.
    """

    names: tuple[str, ...]
    centres: bytes
    shares: tuple[float, ...]
    speaker: str = ""

    @classmethod
    def fit(cls, train: Sequence[Dialog], speaker: str, count: int, seed: int, encode: Encode) -> Self:
        """Finds at most `count` clusters in a sample of the turns, and names each after a central one."""
        from sklearn.cluster import MiniBatchKMeans  # slow to import, and seldom needed

        turns = _sample(train, speaker, seed)
        vectors = encode(list(turns))
        count = min(count, len(np.unique(vectors.round(3), axis=0)))
        kmeans = MiniBatchKMeans(count, batch_size=4096, n_init=1, random_state=seed, reassignment_ratio=0)
        centres = kmeans.fit(vectors).cluster_centers_  # each text once, or "Yes." would take many clusters
        centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-9)
        members = _members(turns, vectors, centres)
        words = recurring_plain_words(train)
        names: list[str] = []
        for number, texts in enumerate(members.values(), 1):
            # The names are stored in the model, so they hold no private or rare word.
            safe = (text for text in texts if words.issuperset(words_of(text)[:_NAME_WORDS]))
            name = "_".join(words_of(next(safe, ""))[:_NAME_WORDS]) or MEANING
            names.append(f"{name}_{number}" if name in names else name)
        shares = tuple(_size(turns, texts) / turns.total() for texts in members.values())
        return cls(tuple(names), centres[list(members)].astype("<f2").tobytes(), shares, speaker)

    def apply(self, dialogs: Iterable[Dialog], encode: Encode) -> Iterable[Dialog]:
        """The dialogs, with the nearest meaning added to each of the speaker's turns."""
        centres = self.matrix
        for batch in batched(dialogs, _DIALOGS_AT_ONCE):
            texts = [turn.text for turn in _spoken(batch, self.speaker)]
            nearest = iter((encode(texts) @ centres.T).argmax(1) if texts else ())
            for dialog in batch:
                turns = (
                    turn.with_labels({**turn.labels, MEANING: self.names[next(nearest)]})
                    if self.speaker in ("", turn.speaker)
                    else turn
                    for turn in dialog.turns
                )
                yield Dialog(tuple(turns), dialog.id)

    def chapter(self, train: Sequence[Dialog], seed: int, encode: Encode) -> Chapter:
        """The report's table of what each value means."""
        turns = _sample(train, self.speaker, seed)
        rows: list[list[Cell]] = [
            [self.names[k], _size(turns, texts) / turns.total(), " | ".join(texts[:_CENTRAL_TURNS])]
            for k, texts in _members(turns, encode(list(turns)), self.matrix).items()
        ]
        caption = "Each meaning, with its share of the training turns and the turns nearest to its centre."
        return Chapter("Meanings", [Table([MEANING, "share", "central turns"], rows, caption)])

    @property
    def matrix(self) -> np.ndarray:
        """The centres [values, D]."""
        return np.frombuffer(self.centres, "<f2").reshape(len(self.names), -1).astype(np.float32)


def _spoken(dialogs: Iterable[Dialog], speaker: str) -> Iterable[Turn]:
    return (turn for dialog in dialogs for turn in dialog.turns if speaker in ("", turn.speaker))


def _sample(train: Sequence[Dialog], speaker: str, seed: int) -> Counter[str]:
    """How often each text stands in a sample of the speaker's turns."""
    texts = [turn.text for turn in _spoken(train, speaker)]
    return Counter(random.Random(seed).sample(texts, min(len(texts), _SAMPLE_TURNS)))


def _members(turns: Counter[str], vectors: np.ndarray, centres: np.ndarray) -> dict[int, list[str]]:
    """The texts of each cluster that has any, the most central first. The largest cluster comes first."""
    cosines, texts = vectors @ centres.T, list(turns)
    nearest = cosines.argmax(1)
    members: dict[int, list[str]] = {}
    for row in np.argsort(-cosines.max(1), kind="stable"):
        members.setdefault(int(nearest[row]), []).append(texts[row])
    return dict(sorted(members.items(), key=lambda item: -_size(turns, item[1])))


def _size(turns: Counter[str], texts: Iterable[str]) -> int:
    return sum(turns[text] for text in texts)
