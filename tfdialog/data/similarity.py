"""How alike two sentences are in meaning: by a sentence encoder, or else by TF-IDF."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfdialog.data.keys import words_of

Encode = Callable[[Sequence[str]], np.ndarray]
"""From N texts to their unit vectors [N, D]."""

_BY_ENCODER, _BY_TF_IDF = (0.7, 0.65, 0.45), (0.5, 0.45, 0.25)
_TURNS_AT_ONCE = 512
_DONE = re.compile(r"(?i)\b(?:i|we)(?:['’]ve| have| just| already)* (?:\w{3,}[^e\W]ed|sent|got)\b")
_OTHER_SENSE = 0.2


class Similarity:
    """Compares sentences without their links. `corpus` gives TF-IDF its words, if there is no encoder.

    Attributes:
        same: From this cosine on, two sentences count as wordings of one reply.
        match: From this one, a reply says much what a sentence said.
        related: From this one, the two are about the same thing.
    """

    def __init__(self, encode: Encode | None, corpus: Sequence[str]) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import, and seldom needed

        self.same, self.match, self.related = _BY_ENCODER if encode else _BY_TF_IDF
        tf_idf = TfidfVectorizer(analyzer=lambda text: words_of(text) or [text], dtype=np.float32)
        self._encode = encode or tf_idf.fit(list(map(_without_links, corpus))).transform

    def vectors(self, texts: Sequence[str]) -> Any:
        """Unit vectors [N, D], which are sparse for TF-IDF."""
        return self._encode(list(map(_without_links, texts)))

    @staticmethod
    def cosines(these: Any, those: Any) -> np.ndarray:
        """[N, M], for two sets of `vectors`."""
        from sklearn.utils.extmath import safe_sparse_dot

        return safe_sparse_dot(these, those.T, dense_output=True)

    def nearest(self, turns: Sequence[Sequence[str]], replies: Sequence[str]) -> np.ndarray:
        """[turns, replies]: each reply's cosine to the nearest of a turn's parts. Each turn has a part.

        It is lowered where only one of the two `reports_action`.
        """
        wanted, is_done, found = self.vectors(replies), np.array(list(map(reports_action, replies))), []
        for start in range(0, len(turns), _TURNS_AT_ONCE):
            batch = turns[start : start + _TURNS_AT_ONCE]
            texts = [part for parts in batch for part in parts]
            cosines = self.cosines(self.vectors(texts), wanted)
            cosines[np.array(list(map(reports_action, texts)))[:, None] != is_done] -= _OTHER_SENSE
            found.append(np.maximum.reduceat(cosines, np.cumsum([0, *map(len, batch[:-1])])))
        return np.concatenate(found)


def reports_action(text: str) -> bool:
    """Whether the writer says what they did. Encoders take "We sent you a DM" for "Send us a DM"."""
    return bool(_DONE.search(text))


def _without_links(text: str) -> str:
    """Else any two sentences with a link would seem alike."""
    return re.sub(r"\s*\{link\}", "", text) or text
