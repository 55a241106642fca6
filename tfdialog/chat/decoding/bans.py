"""The words that no reply holds."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from tfdialog.chat.settings import ReplySettings
from tfdialog.chat.word_table import NEVER
from tfdialog.data.preparation.details import is_private
from tfdialog.data.preparation.placeholders import Placeholders
from tfdialog.errors import InputError
from tfdialog.text.tokenizer import PAD, RESERVED, UNKNOWN, Tokenizer
from tfdialog.text.words import word_lists


def check_block_list(block: Sequence[str]) -> None:
    for entry, words in zip(block, word_lists(block), strict=True):
        if len(words) != 1:
            raise InputError(f"answers.block takes single words, and {entry!r} reads as {len(words)}.")


def is_fact(word: str, placeholders: Placeholders) -> bool:
    """Whether a word has a digit of any script, or is one that a placeholder stands for."""
    has_digit = any(unicodedata.category(character)[0] == "N" for character in word)
    return has_digit or (word[:1] != "_" and placeholders.apply(word.lower()) != word.lower())


def word_penalties(
    tokenizer: Tokenizer, settings: ReplySettings, placeholders: Placeholders | None = None
) -> np.ndarray:
    """`NEVER` for each banned id, and 0 for the others. With `placeholders`, all facts are banned."""
    check_block_list(settings.block)
    banned = np.zeros(tokenizer.size, bool)
    banned[RESERVED:] = [
        not word or (is_private(word) and not settings.allow_private) for word in tokenizer.vocabulary
    ]
    if placeholders:
        banned[RESERVED:] |= np.array([is_fact(word, placeholders) for word in tokenizer.vocabulary], bool)
    banned[[PAD, UNKNOWN, *tokenizer.ids(tokenizer.split(settings.block).tokens).values.numpy()]] = True
    return np.where(banned, NEVER, 0).astype(np.float32)
