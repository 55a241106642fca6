"""Finding the replies that a log's speakers give again and again."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from tfdialog.data.placeholders import PLACEHOLDER, Placeholders
from tfdialog.data.records import Dialog

FEWEST_DIALOGS = 5
"""A mined reply, and each of its words, stands in at least this many dialogs."""
MOST_REPLIES = 1000

_LEAST_COSINE = 0.7
_MOST_COMPARED = 20_000
_WORD = re.compile(r"\{[a-z_]+\}|[\u3040-\u9fff\u0e00-\u0e7f]|\w+(?:['’]\w+)*|[^\s\x00-\x7f]")
_NEGATION = re.compile(r"no|not|never|cannot|unable|.*n['’]t|dont|doesnt|cant|isnt")


class CommonReply(msgspec.Struct, frozen=True):
    """A reply's wording, the values of its attributes that are known, and how many turns it stands for."""

    text: str
    attributes: Mapping[str, str] = {}
    count: int = 0


@dataclass
class _Wording:
    """The turns that have the same words, once their facts are placeholders."""

    words: tuple[str, ...]
    spellings: Counter[str] = field(default_factory=Counter)
    labels: Counter[tuple[str, str]] = field(default_factory=Counter)
    dialogs: set[str | int] = field(default_factory=set)


def reply_words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.casefold()))


def mine_replies(dialogs: Sequence[Dialog], speaker: str, attributes: Sequence[str]) -> list[CommonReply]:
    """The commonest replies of `speaker`, or of all if that is blank, with near-duplicates merged."""
    placeholders = Placeholders.from_texts(turn.text for dialog in dialogs for turn in dialog.turns)
    wordings: dict[tuple[str, ...], _Wording] = {}
    for number, dialog in enumerate(dialogs):
        for turn in dialog.turns:
            if speaker in ("", turn.speaker):
                text = " ".join(placeholders.apply(turn.text).split())
                if (words := reply_words(text)) not in wordings:
                    wordings[words] = _Wording(words)
                wording = wordings[words]
                wording.spellings[text] += 1
                wording.labels.update(pair for pair in turn.labels.items() if pair[0] in attributes)
                wording.dialogs.add(dialog.id or number)  # the branches of one thread count once
    groups = _near_duplicates(list(wordings.values()))
    found = [_merged(g) for g in groups if len(set().union(*(w.dialogs for w in g))) >= FEWEST_DIALOGS]
    return sorted(found, key=lambda reply: (-reply.count, reply.text))[:MOST_REPLIES]


def _comparable(wordings: Sequence[_Wording]) -> Iterable[list[_Wording]]:
    """The sets of wordings that may be merged, each with its commonest first.

    Replies that state other kinds of fact, or of which only one denies, are never merged. A rare word could
    be a name without its capital, so a wording that has one is left out.
    """
    dialogs_with: dict[str, set[str | int]] = defaultdict(set)
    for wording in wordings:
        for word in wording.words:
            if len(dialogs_with[word]) < FEWEST_DIALOGS:
                dialogs_with[word] |= wording.dialogs
    comparable = defaultdict(list)
    for wording in sorted(wordings, key=lambda wording: -len(wording.dialogs)):
        words = wording.words
        kinds = frozenset(word for word in words if re.fullmatch(PLACEHOLDER, word))
        if set(words) - kinds and all(len(dialogs_with[word]) >= FEWEST_DIALOGS for word in words):
            comparable[kinds, any(map(_NEGATION.fullmatch, words))].append(wording)
    return (candidates[:_MOST_COMPARED] for candidates in comparable.values())


def _near_duplicates(wordings: Sequence[_Wording]) -> Iterator[list[_Wording]]:
    """Groups by TF-IDF cosine. A group begins with its commonest wording, or else with its most typical.

    Two wordings that are each common stay apart if a word is swapped, as in `checking` and `savings`.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import, and seldom needed
    from sklearn.neighbors import radius_neighbors_graph

    if not any(wording.words for wording in wordings):
        return
    tf_idf = TfidfVectorizer(analyzer=lambda wording: wording.words, dtype=np.float32).fit(wordings)
    for candidates in _comparable(wordings):
        vectors = tf_idf.transform(candidates)
        near = radius_neighbors_graph(vectors, 1 - _LEAST_COSINE, metric="cosine", include_self=True)
        counts = np.array([len(wording.dialogs) for wording in candidates])
        free = np.ones(len(counts), bool)
        for first in np.lexsort((-(near @ counts), -counts)):
            if free[first]:
                free[first] = False
                others = [
                    n
                    for n in near.indices[near.indptr[first] : near.indptr[first + 1]]
                    if free[n] and (counts[n] < FEWEST_DIALOGS or _nested(candidates[first], candidates[n]))
                ]
                free[others] = False
                yield [candidates[n] for n in (first, *others)]


def _nested(one: _Wording, other: _Wording) -> bool:
    """Whether one wording only adds words to the other."""
    return set(one.words) <= set(other.words) or set(other.words) <= set(one.words)


def _merged(group: Sequence[_Wording]) -> CommonReply:
    """The group in its commonest wording. Of several, it takes the one with the fewest placeholders."""
    labels = sum((wording.labels for wording in group), Counter())
    commonest = dict(pair for pair, _ in reversed(labels.most_common()))
    count = sum(wording.spellings.total() for wording in group)
    tied = [wording for wording in group if len(wording.dialogs) == len(group[0].dialogs)]
    texts = [wording.spellings.most_common(1)[0][0] for wording in tied]
    return CommonReply(min(texts, key=lambda text: text.count("{")), dict(sorted(commonest.items())), count)
