"""The keys by which an intent model knows words and their character n-grams. It stores only their hashes."""

import base64
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text as tf_text

from tfdialog.data.details import has_detail, has_long_number
from tfdialog.text.words import as_tensor, fold

NUMBER = r"[0-9]+(?:[.,:][0-9]+)*"

# Marks are dropped only where people leave them out. In Devanagari or Thai, they are vowels.
_PLAIN = (
    (r"([\p{Latin}\p{Greek}\p{Cyrillic}\p{Arabic}\p{Hebrew}])\p{Mn}+", r"\1"),
    (r"(.)[\x{1F3FB}-\x{1F3FF}\x{FE0F}\x{640}]+", r"\1"),  # skin tones, emoji style and Arabic stretching
    ("\u0131", "i"),  # the Turkish dotless i, whose capital is an ordinary I
    (r"^\.\.\.$", "."),
)
_NGRAM_SIZES = (3, 4, 5)
_SPELLED = 20  # a longer word's later characters make no n-grams
_HASHES = 2**62  # so many that no two keys meet


def plain_spelling(words: tf.Tensor) -> tf.Tensor:
    """Case-folded words without accents, Arabic or Hebrew vowel marks, or skin tones."""
    words = tf_text.normalize_utf8(words, "NFKD")
    for pattern, spelling in _PLAIN:
        words = tf.strings.regex_replace(words, pattern, spelling)
    return tf.ensure_shape(tf_text.normalize_utf8(words, "NFKC"), [None])


def number_shape(words: tf.Tensor) -> tf.Tensor:
    """Words with each digit written as 0, and each run of four digits or more as four."""
    return tf.strings.regex_replace(tf.strings.regex_replace(words, "[0-9]", "0"), "0{5,}", "0000")


def hashed(keys: Any) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(keys, _HASHES)


def word_hashes(words: Sequence[str]) -> np.ndarray:
    """The hashes by which pretrained vectors are looked up."""
    return hashed(fold(as_tensor(words))).numpy()


def keys_of(words: tf.Tensor, ngrams: bool, plain: bool) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Each word between spaces, then its n-grams: [F] keys, which are whole, and their words' places."""
    spaced = tf.strings.join([" ", words, " "])
    sizes = _NGRAM_SIZES if ngrams else ()
    spans = [(start, size) for size in sizes for start in range(_SPELLED + 3 - size)]
    start, size = tf.unstack(tf.constant([(0, 0), *spans]), axis=1)
    length = tf.strings.length(spaced, unit="UTF8_CHAR")
    fits = (start + size <= length[:, None]) & (size < length[:, None])
    if plain:  # a number has two keys, and its shape takes the place of the first n-gram
        number = tf.strings.regex_full_match(words, NUMBER)
        fits = tf.where(number[:, None], tf.range(1 + len(spans)) < 2, fits)
    owner, span = tf.unstack(tf.cast(tf.where(fits), tf.int32), 2, axis=1)
    size = tf.where(span == 0, tf.gather(length, owner), tf.gather(size, span))
    keys = tf.strings.substr(tf.gather(spaced, owner), tf.gather(start, span), size, unit="UTF8_CHAR")
    if not plain:
        return keys, span == 0, owner
    shapes = tf.strings.join(["# ", number_shape(words)])
    shaped = tf.gather(number, owner) & (span == 1)
    return tf.where(shaped, tf.gather(shapes, owner), keys), (span == 0) | shaped, owner


def choose_keys(
    vocabulary: Sequence[str], subwords: int, plain: bool, keep_details: bool = False
) -> np.ndarray:
    """The hashes of the keys that get rows: the words, and the `subwords` n-grams that the most words have.

    A hash can be undone by trying every short string, or every number. So unless `keep_details` is set, a
    long number has no key but its shape, and an address, link or @name has only the n-grams that it shares.
    """
    with tf.init_scope():
        words = fold(as_tensor(vocabulary))
        found = keys_of(plain_spelling(words) if plain else words, subwords > 0, plain)
        keys, whole, owner = (part.numpy() for part in found)
        ngrams = Counter(keys[~whole])
        chosen = dict.fromkeys([*keys[whole], *(key for key, _ in ngrams.most_common(subwords))])
        if not keep_details:
            private = np.array(list(map(has_detail, vocabulary)), bool)[owner]
            revealing = {key for key in keys[private] if ngrams[key] == 1 or has_long_number(key.decode())}
            chosen = {key: None for key in chosen if key not in revealing}
        return hashed(as_tensor(chosen)).numpy()


def pack_hashes(hashes: np.ndarray) -> str:
    """Hashes as one string for a config, since Keras would walk a list each time that it looks for layers."""
    return base64.b64encode(hashes.astype("<i8").tobytes()).decode()


def unpack_hashes(packed: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(packed), "<i8")
