"""Keeping customers' details out of the vocabulary of a chat model or a tagger that a Keras script builds.

`Tokenizer.from_texts` knows only texts. Which of them form a dialog becomes known in `fit`.
"""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tfdialog.data.preparation.details import turns_by_origin
from tfdialog.text.datasets import source_dialogs
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.vocabulary import count_words
from tfdialog.text.words import as_tensor, fold


def screened(tokenizer: Tokenizer, allow_private: bool = False) -> Tokenizer:
    """A counted tokenizer's copy without private words and those of only one text. Any other is kept."""
    if tokenizer.counted is None:
        return tokenizer
    copy = Tokenizer(tokenizer.counted.storable(tokenizer.vocabulary, allow_private), tokenizer.max_tokens)
    copy.counted = tokenizer.counted
    return copy


def screen_by_dialog(tokenizer: Tokenizer, datasets: Iterable[Any]) -> bool:
    """Blanks the words that were counted only in one dialog of `datasets`, and says whether there were any.

    A word that was counted more often than it occurs here also stands elsewhere, so it stays.
    """
    if (counted := tokenizer.counted) is None:
        return False
    given = (dataset for dataset in datasets if isinstance(dataset, tf.data.Dataset))
    turns = turns_by_origin(dialog for dataset in given for dialog in source_dialogs(dataset))
    found = count_words(((origin, turn.text) for origin, turn in turns), tokenizer.max_tokens)
    keys = fold(as_tensor(tokenizer.vocabulary)).numpy()
    doubtful = {key for key in keys if key and key not in found.recurring}
    rare = {key for key in doubtful if found.counts[key] >= counted.counts[key]}
    if rare:
        words = zip(tokenizer.vocabulary, keys, strict=True)
        tokenizer.vocabulary = tuple("" if key in rare else word for word, key in words)
    if rare == doubtful:  # nothing is left for a later `fit` to decide
        tokenizer.counted = None
    return bool(rare)
