"""Counting a corpus's words, choosing how each is spelled in a reply, and which a model may store."""

import dataclasses
import itertools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

import tensorflow as tf

from tfdialog.data.preparation.details import MAIL_HANDLE_OR_LINK, Recurrence, is_plain
from tfdialog.progress import track
from tfdialog.text.words import as_tensor, fold, respell, split_words

SENTENCE_ENDS = (".", "!", "?")

_TEXTS_AT_ONCE = 4096


@dataclasses.dataclass
class WordCounts:
    """What was counted of a corpus, by each word's lookup key. It holds rare words, and is never saved.

    Attributes:
        counts: How often each word occurs.
        spellings: Each word as the corpus most often writes it.
        recurring: The words that stand in more than one dialog or text.
        outside_links: The words that occur outside addresses and links, which may be split into words.
    """

    counts: Counter[bytes]
    spellings: dict[bytes, str]
    recurring: set[Hashable]
    outside_links: set[bytes]

    def ranked(self, min_count: int) -> list[str]:
        """The words that occur at least `min_count` times, the most frequent first."""
        keys = (key for key, count in self.counts.items() if key and count >= min_count)
        return [self.spellings[key] for key in sorted(keys, key=lambda key: (-self.counts[key], key))]

    def storable(self, words: Iterable[str], allow_private: bool = False) -> list[str]:
        """Those `words` that recur and, unless `allow_private`, are not shaped like a customer's details."""
        words = list(words)
        pairs = zip(words, fold(as_tensor(words)).numpy(), strict=True)
        return [
            word
            for word, key in pairs
            if key in self.recurring and (allow_private or (key in self.outside_links and is_plain(word)))
        ]


def count_words(texts: Iterable[tuple[Hashable, str]], max_tokens: int) -> WordCounts:
    """Counts the words of (origin, text) pairs. An origin stands for the dialog or the row that holds a text.

    The first word of a sentence says nothing about its case, so a word seen only there is lower-cased.
    """
    everywhere: Counter[bytes] = Counter()
    inside: Counter[bytes] = Counter()
    outside_links: set[bytes] = set()
    recurrence, ends = Recurrence(), {end.encode() for end in SENTENCE_ENDS}
    remaining = iter(track(texts, "Counting words"))
    while batch := list(itertools.islice(remaining, _TEXTS_AT_ONCE)):
        origins, strings = zip(*batch, strict=True)
        text = as_tensor(strings)
        split = split_words(text, max_tokens)
        unlinked = tf.strings.regex_replace(text, rf"\S*{MAIL_HANDLE_OR_LINK}\S*", " ")
        outside_links.update(tf.unique(split_words(unlinked, max_tokens).tokens.values)[0].numpy())
        for origin, words, keys in zip(origins, split.written.to_list(), split.tokens.to_list(), strict=True):
            everywhere.update(words)
            inside.update(word for before, word in itertools.pairwise(words) if before not in ends)
            recurrence.add(origin, keys)

    written = as_tensor(list(everywhere))
    counts: Counter[bytes] = Counter()
    spellings: dict[bytes, Counter[str]] = defaultdict(Counter)
    for word, key, respelled in zip(everywhere, fold(written).numpy(), respell(written).numpy(), strict=True):
        spelling = unicodedata.normalize("NFC", respelled.decode())
        counts[key] += everywhere[word]
        if inside[word]:
            spellings[key][spelling] += inside[word]
        else:
            spellings[key][spelling.lower() if spelling.istitle() else spelling] += 0
    if b"'m" in counts and b"i" in counts:  # English, even if the corpus is lower-cased
        spellings[b"i"] = Counter("I")

    usual = {key: min(found, key=lambda s: (-found[s], s.swapcase())) for key, found in spellings.items()}
    return WordCounts(counts, usual, recurrence.recurring, outside_links)
