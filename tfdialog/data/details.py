"""Customers' details, known by their shape, and what counts as one dialog when rare words are left out."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

from tfdialog.data.keys import dialog_key, words_of
from tfdialog.data.records import Dialog, Turn

LINK_ENDING = r"(?:com|org|net|gov|edu|io|co\.uk)\b"
MAIL_HANDLE_OR_LINK = rf"(?i:@\w|://|\bwww\.|\w\.[a-z]{{2,}}/\w|\w\.{LINK_ENDING})"
"""Matches a part of any address, @name or link, even one without a scheme. TensorFlow reads it too."""

_LONG_NUMBER_DIGITS = 7
_ROUTINE_COPIES = 5
# Some corpora split an address into words, as in `www . a . com`. Its parts are private too.
_ADDRESS = re.compile(r".*@.*|(?:https?://|www\.).*|https?|www|com|org", re.IGNORECASE)
_PUBLIC_NUMBER = re.compile(r"\d\d?[,.]?0[0,.]*|(?:19|20)\d\ds?|\d\d?[:.]\d\d")  # round, a year, a time


def has_long_number(text: str) -> bool:
    return sum(map(str.isdigit, text)) >= _LONG_NUMBER_DIGITS


def has_detail(text: str) -> bool:
    """Whether a word or a short value holds an e-mail address, a link, an @name or a long number."""
    return has_long_number(text) or bool(re.search(MAIL_HANDLE_OR_LINK, unicodedata.normalize("NFKC", text)))


def is_private(word: str) -> bool:
    """Whether a word is an e-mail address, URL or @name, or could be part of a phone or account number."""
    long_number = sum(map(str.isdigit, word)) >= 3 and not _PUBLIC_NUMBER.fullmatch(word)
    return long_number or bool(_ADDRESS.fullmatch(word))


def is_plain(word: str) -> bool:
    """Whether a word is neither a detail nor a possible part of one."""
    return not (has_detail(word) or is_private(word))


def turns_by_origin(dialogs: Iterable[Dialog]) -> Iterator[tuple[Hashable, Turn]]:
    """Each turn, with a key for the conversation in which it was said.

    The branches of a thread are one conversation. So are the copies of a dialog, as of a ticket that was
    exported twice, until the fifth shows it to be a routine exchange. Where a dialog begins with the turns
    that end the one before it, as in rows of context and reply, those keep their key.
    """
    first_origin: dict[int, Hashable] = {}
    copies: Counter[int] = Counter()
    before: list[tuple[Hashable, Turn]] = []
    for number, dialog in enumerate(dialogs):
        content, own = dialog_key(dialog), dialog.id or number
        copies[content] += 1
        origin = first_origin.setdefault(content, own) if copies[content] < _ROUTINE_COPIES else own
        texts, earlier = [turn.text for turn in dialog.turns], [turn.text for _, turn in before]
        sizes = range(min(len(texts) - 1, len(earlier)), 0, -1)
        overlap = next(
            (size for size in sizes if earlier[-size] == texts[0] and earlier[-size:] == texts[:size]), 0
        )
        origins = [key for key, _ in before[len(before) - overlap :]] + [origin] * (len(texts) - overlap)
        before = list(zip(origins, dialog.turns, strict=True))
        yield from before


class Recurrence:
    """Finds the items, such as words, that stand in more than one conversation.

    Attributes:
        recurring: Those found so far.
    """

    def __init__(self) -> None:
        self.recurring: set[Hashable] = set()
        self._first_origin: dict[Hashable, Hashable] = {}

    def add(self, origin: Hashable, items: Iterable[Hashable]) -> None:
        for item in set(items) - self.recurring:
            if self._first_origin.setdefault(item, origin) != origin:
                self.recurring.add(item)


def recurring_plain_words(dialogs: Iterable[Dialog]) -> set[Hashable]:
    """The words that may name a cluster in a stored model: those of two conversations that are no details."""
    words = Recurrence()
    for origin, turn in turns_by_origin(dialogs):
        words.add(origin, words_of(" ".join(filter(is_plain, turn.text.split()))))
    return words.recurring
