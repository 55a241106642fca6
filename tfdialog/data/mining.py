"""Finding what a log's speakers say again and again: whole turns that recur, and sentences of one meaning."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tfdialog.data.details import turns_by_origin
from tfdialog.data.placeholders import FEWEST_DIALOGS, PLACEHOLDER, Placeholders, facts
from tfdialog.data.records import Dialog, Turn
from tfdialog.data.sentences import sentences
from tfdialog.data.similarity import Encode, Similarity, reports_action

MOST_REPLIES = 1000

_MOST_COMPARED = 20_000
_FEWEST_WORDS = 3  # "Oh no!" is no reply, unless it recurs as a whole turn
_MOST_PLACEHOLDERS = 4  # a sentence with more tells of one customer's case, unless it recurs
_ROWS_AT_ONCE = 1024
_WORD = re.compile(r"\{[a-z_]+\}|[\u3040-\u9fff\u0e00-\u0e7f]|\w+(?:['’]\w+)*|[^\s\x00-\x7f]")
_NEGATION = re.compile(r"no|not|never|cannot|unable|.*n['’]t|dont|doesnt|cant|isnt")
_BROKEN_OFF = re.compile(r"^\W*(?:\.\.|…)|(?:\.\.|…|[,;])\W*(?:\{link\}\W*)*$")
_LEANS_BACK = re.compile(r"(?i)(?:also|and|but|or|so|then|if (?:so|not)|however|otherwise)\b")
_ENDED = re.compile(r"[.!?。！？؟।]|\{link\}")
_LINK, _NAME = "{link}", "{name}"


class CommonReply(msgspec.Struct, frozen=True):
    """A reply's wording, the values of its attributes that are known, and how many turns it stands for."""

    text: str
    attributes: Mapping[str, str] = {}
    count: int = 0


class MinedReply(NamedTuple):
    """A reply, and what its `{link}` stood for in five dialogs or more. A model never stores that."""

    reply: CommonReply
    link: str


@dataclass
class _Wording:
    """The turns or sentences that have the same words, once their facts are placeholders."""

    words: tuple[str, ...]
    spellings: Counter[str] = field(default_factory=Counter)
    labels: Counter[tuple[str, str]] = field(default_factory=Counter)
    dialogs: set[Hashable] = field(default_factory=set)
    links: set[tuple[str, Hashable]] = field(default_factory=set)

    @property
    def text(self) -> str:
        return max(self.spellings, key=lambda text: (_is_tidy(text), self.spellings[text]))

    @property
    def recurs(self) -> bool:
        return len(self.dialogs) >= FEWEST_DIALOGS


def reply_words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.casefold().replace("’", "'")))


def mine_replies(
    dialogs: Sequence[Dialog], speaker: str, attributes: Sequence[str], encode: Encode | None = None
) -> list[MinedReply]:
    """The commonest replies of `speaker`, or of all if that is blank. With no `encode`, TF-IDF groups."""
    placeholders = Placeholders.from_dialogs(dialogs, speaker)
    spoken = [
        (origin, turn, placeholders.apply(turn.text))
        for origin, turn in turns_by_origin(dialogs)
        if speaker in ("", turn.speaker)
    ]
    wordings = sorted(_wordings(spoken, attributes), key=lambda wording: -len(wording.dialogs))
    groups = _groups(wordings[:_MOST_COMPARED], _common_words(wordings), encode)
    found = sorted(map(_merged, groups), key=lambda mined: (-mined.reply.count, mined.reply.text))
    return found[:MOST_REPLIES]


def _wordings(spoken: Sequence[tuple[Hashable, Turn, str]], attributes: Sequence[str]) -> Iterable[_Wording]:
    """The turns that recur whole, and the sentences of all others."""
    parts = [sentences(text) or [text] for _, _, text in spoken]
    wholes = [" ".join(own) for own in parts]
    dialogs_with = defaultdict(set)
    for (origin, _, _), whole in zip(spoken, wholes, strict=True):
        dialogs_with[reply_words(whole)].add(origin)
    wordings: dict[tuple[str, ...], _Wording] = {}
    for (origin, turn, _), whole, own in zip(spoken, wholes, parts, strict=True):
        stays_whole, links = len(dialogs_with[reply_words(whole)]) >= FEWEST_DIALOGS, facts("link", turn.text)
        for text in [whole] if stays_whole else own:
            words, count = reply_words(text), text.count(_LINK)
            link, links = " ".join(links[:count]), links[count:]
            if stays_whole or len(words) - count >= _FEWEST_WORDS:
                wording = wordings.setdefault(words, _Wording(words))
                wording.spellings[text] += 1
                wording.labels.update(pair for pair in turn.labels.items() if pair[0] in attributes)
                wording.dialogs.add(origin)
                wording.links.add((link, origin))
    return wordings.values()


def _common_words(wordings: Sequence[_Wording]) -> set[str]:
    """Any other word could be a name without its capital."""
    dialogs_with: dict[str, set[Hashable]] = defaultdict(set)
    for wording in wordings:
        for word in wording.words:
            if len(dialogs_with[word]) < FEWEST_DIALOGS:
                dialogs_with[word] |= wording.dialogs
    return {word for word, dialogs in dialogs_with.items() if len(dialogs) >= FEWEST_DIALOGS}


def _can_be_shown(wording: _Wording, common: set[str]) -> bool:
    """Whether a wording holds nobody's details, and is no fragment."""
    text = wording.text
    if not (common.issuperset(wording.words) and re.search(r"\w", re.sub(PLACEHOLDER, "", text))):
        return False
    if wording.recurs:
        return True
    doubtful_name = _NAME in text and (len(wording.dialogs) == 1 or text.startswith(_NAME))
    is_one_case = len(re.findall(PLACEHOLDER, text)) > _MOST_PLACEHOLDERS
    return not (doubtful_name or is_one_case or _BROKEN_OFF.search(text) or _LEANS_BACK.match(text))


def _is_tidy(text: str) -> bool:
    return not text[0].islower() and bool(_ENDED.search(text[-8:]))


def _groups(
    wordings: Sequence[_Wording], common: set[str], encode: Encode | None
) -> Iterator[list[_Wording]]:
    """Covers the wordings greedily. Each group is a wording that can be shown, and then those near to it.

    The wordings that recur come first. Two of them stay apart if a word is swapped, as in `checking` and
    `savings`. Of the others, the one whose free neighbours stand in the most dialogs comes next.
    """
    shown = [n for n, wording in enumerate(wordings) if _can_be_shown(wording, common)]
    if 2 * len(tidy := [n for n in shown if wordings[n].recurs or _is_tidy(wordings[n].text)]) > len(shown):
        shown = tidy  # but some teams type without capitals and full stops
    near = dict(zip(shown, _neighbours(wordings, shown, encode), strict=True))
    free = np.ones(len(wordings), bool)

    def members(first: int) -> list[int]:
        others = (n for n in near[first][free[near[first]]].tolist() if n != first)
        return [
            first,
            *(n for n in others if not wordings[n].recurs or _nested(wordings[first], wordings[n])),
        ]

    def rank(first: int) -> tuple[int, int, int]:
        dialogs = set().union(*(wordings[n].dialogs for n in members(first)))
        return -len(wordings[first].dialogs) * wordings[first].recurs, -len(dialogs), first

    heapq.heapify(queue := list(map(rank, shown)))
    while queue:
        before = heapq.heappop(queue)
        if not free[first := before[2]] or -(now := rank(first))[1] < FEWEST_DIALOGS:
            continue
        if now == before:
            free[group := members(first)] = False
            yield [wordings[n] for n in group]
        else:
            heapq.heappush(queue, now)


def _neighbours(wordings: Sequence[_Wording], rows: Sequence[int], encode: Encode | None) -> Iterator[Any]:
    """For each of `rows`, the wordings that mean the same, state the same kinds of fact, and deny alike."""
    if not rows:
        return
    texts, kinds = [wording.text for wording in wordings], dict[Hashable, int]()
    kind = np.array([kinds.setdefault(_kind(wording), len(kinds)) for wording in wordings])
    similarity = Similarity(encode, texts)
    vectors = similarity.vectors(texts)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        chosen = rows[start : start + _ROWS_AT_ONCE]
        near = similarity.cosines(vectors[chosen], vectors) >= similarity.same
        yield from map(np.flatnonzero, near & (kind[chosen, None] == kind))


def _kind(wording: _Wording) -> Hashable:
    placeholders = frozenset(word for word in wording.words if re.fullmatch(PLACEHOLDER, word))
    return placeholders - {_LINK}, any(map(_NEGATION.fullmatch, wording.words)), reports_action(wording.text)


def _nested(one: _Wording, other: _Wording) -> bool:
    """Whether one wording only adds words to the other."""
    return set(one.words) <= set(other.words) or set(other.words) <= set(one.words)


def _merged(group: Sequence[_Wording]) -> MinedReply:
    labels = sum((wording.labels for wording in group), Counter())
    commonest = dict(pair for pair, _ in reversed(labels.most_common()))
    text, count = group[0].text, sum(wording.spellings.total() for wording in group)
    uses = set().union(*(wording.links for wording in group)) if _LINK in text else set()
    links = Counter(sorted(link for link, _ in uses if link))
    link = next((link for link, dialogs in links.most_common(1) if dialogs >= FEWEST_DIALOGS), "")
    return MinedReply(CommonReply(text, dict(sorted(commonest.items())), count), link)
