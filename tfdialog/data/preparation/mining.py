"""Finding the replies that a log's speakers give again and again."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
import numpy as np

from tfdialog.data.preparation.placeholders import PLACEHOLDER, Placeholders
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


class _Wording:
    """The turns that have the same words, once their facts are placeholders."""

    def __init__(self) -> None:
        self.spellings: Counter[str] = Counter()
        self.labels: Counter[tuple[str, str]] = Counter()
        self.dialogs: set[str | int] = set()


def reply_words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.casefold()))


def mine_replies(dialogs: Sequence[Dialog], speaker: str, attributes: Sequence[str]) -> list[CommonReply]:
    """The commonest replies of `speaker`, or of all if that is blank, with near-duplicates merged."""
    placeholders = Placeholders.from_texts(turn.text for dialog in dialogs for turn in dialog.turns)
    wordings: dict[tuple[str, ...], _Wording] = defaultdict(_Wording)
    for number, dialog in enumerate(dialogs):
        for turn in dialog.turns:
            if speaker in ("", turn.speaker):
                text = " ".join(placeholders.apply(turn.text).split())
                wording = wordings[reply_words(text)]
                wording.spellings[text] += 1
                wording.labels.update(pair for pair in turn.labels.items() if pair[0] in attributes)
                wording.dialogs.add(dialog.id or number)  # the branches of one thread count once

    # A rare word could be a name without its capital, so a wording that has one is left out.
    dialogs_with: dict[str, set[str | int]] = defaultdict(set)
    for words, wording in wordings.items():
        for word in words:
            if len(dialogs_with[word]) < FEWEST_DIALOGS:
                dialogs_with[word] |= wording.dialogs
    comparable = defaultdict(list)
    for words in sorted(wordings, key=lambda words: -len(wordings[words].dialogs)):
        says_something = any(not re.fullmatch(PLACEHOLDER, word) for word in words)
        if says_something and all(len(dialogs_with[word]) >= FEWEST_DIALOGS for word in words):
            comparable[_must_agree(words)].append(words)

    groups = (
        [wordings[words] for words in group] for group in _near_duplicates(comparable.values(), wordings)
    )
    found = [_merged(g) for g in groups if len(set().union(*(w.dialogs for w in g))) >= FEWEST_DIALOGS]
    return sorted(found, key=lambda reply: (-reply.count, reply.text))[:MOST_REPLIES]


def _must_agree(words: Sequence[str]) -> tuple[frozenset[str], bool]:
    """Replies that state other kinds of fact, or of which only one denies, are never merged."""
    kinds = frozenset(word for word in words if re.fullmatch(PLACEHOLDER, word))
    return kinds, any(map(_NEGATION.fullmatch, words))


def _near_duplicates(
    comparable: Iterable[list[tuple[str, ...]]], wordings: Mapping[tuple[str, ...], _Wording]
) -> Iterator[list[tuple[str, ...]]]:
    """Groups by TF-IDF cosine. A group begins with its commonest wording, or else with its most typical.

    Two wordings that are each common stay apart if a word is swapped, as in `checking` and `savings`.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import, and seldom needed
    from sklearn.neighbors import radius_neighbors_graph

    if not any(wordings):
        return
    tf_idf = TfidfVectorizer(analyzer=list, dtype=np.float32).fit(list(wordings))
    for candidates in comparable:
        vectors = tf_idf.transform(candidates[:_MOST_COMPARED])
        near = radius_neighbors_graph(vectors, 1 - _LEAST_COSINE, metric="cosine", include_self=True)
        counts = np.array([len(wordings[words].dialogs) for words in candidates[:_MOST_COMPARED]])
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


def _nested(these: Sequence[str], those: Sequence[str]) -> bool:
    """Whether one wording only adds words to the other."""
    return set(these) <= set(those) or set(those) <= set(these)


def _merged(group: Sequence[_Wording]) -> CommonReply:
    """The group in its commonest wording. Of several, it takes the one with the fewest placeholders."""
    labels = sum((wording.labels for wording in group), Counter())
    commonest = dict(pair for pair, _ in reversed(labels.most_common()))
    count = sum(wording.spellings.total() for wording in group)
    texts = [
        wording.spellings.most_common(1)[0][0]
        for wording in group
        if len(wording.dialogs) == len(group[0].dialogs)
    ]
    return CommonReply(min(texts, key=lambda text: text.count("{")), dict(sorted(commonest.items())), count)
