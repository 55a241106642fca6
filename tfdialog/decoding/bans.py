"""The words that no reply holds."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from tfdialog.data.preparation.placeholders import Placeholders
from tfdialog.errors import InputError
from tfdialog.layers.word_table import NEVER
from tfdialog.settings.chat import ReplySettings
from tfdialog.text.tokenizer import PAD, RESERVED, UNKNOWN, Tokenizer
from tfdialog.text.words import word_lists

# Some corpora split an address into words, as in `www . a . com`. Banning these parts stops that too.
_ADDRESS = re.compile(r".*@.*|(?:https?://|www\.).*|https?|www|com|org", re.IGNORECASE)
_PUBLIC_NUMBER = re.compile(r"\d\d?[,.]?0[0,.]*|(?:19|20)\d\ds?|\d\d?[:.]\d\d")  # round, a year, a time


def is_private(word: str) -> bool:
    """Whether a word is an e-mail address, URL or @name, or could be part of a phone or account number."""
    long_number = sum(map(str.isdigit, word)) >= 3 and not _PUBLIC_NUMBER.fullmatch(word)
    return long_number or bool(_ADDRESS.fullmatch(word))


def check_block_list(block: Sequence[str]) -> None:
    for entry, words in zip(block, word_lists(block), strict=True):
        if len(words) != 1:
            raise InputError(f"answers.block takes single words, and {entry!r} reads as {len(words)}.")


def is_fact(word: str, placeholders: Placeholders) -> bool:
    """Whether a word has a digit of any script, or is one that a placeholder stands for."""
    has_digit = any(unicodedata.category(character)[0] == "N" for character in word)
    return has_digit or (word[0] != "_" and placeholders.apply(word.lower()) != word.lower())


def word_penalties(
    tokenizer: Tokenizer, settings: ReplySettings, placeholders: Placeholders | None = None
) -> np.ndarray:
    """`NEVER` for each banned id, and 0 for the others. With `placeholders`, all facts are banned."""
    check_block_list(settings.block)
    banned = np.zeros(tokenizer.size, bool)
    if not settings.allow_private:
        banned[RESERVED:] = [is_private(word) for word in tokenizer.vocabulary]
    if placeholders:
        banned[RESERVED:] |= np.array([is_fact(word, placeholders) for word in tokenizer.vocabulary], bool)
    banned[[PAD, UNKNOWN, *tokenizer.ids(tokenizer.split(settings.block).tokens).values.numpy()]] = True
    return np.where(banned, NEVER, 0).astype(np.float32)
