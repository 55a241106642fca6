"""One spelling for the forms of a word that people use in place of each other."""

import tensorflow as tf
import tensorflow_text as tf_text

NUMBER = r"[0-9]+(?:[.,:][0-9]+)*"

# Marks are dropped only where people leave them out. In Devanagari or Thai, they are vowels.
_PLAIN = (
    (r"([\p{Latin}\p{Greek}\p{Cyrillic}\p{Arabic}\p{Hebrew}])\p{Mn}+", r"\1"),
    (r"(.)[\x{1F3FB}-\x{1F3FF}\x{FE0F}\x{640}]+", r"\1"),  # skin tones, emoji style and Arabic stretching
    ("\u0131", "i"),  # the Turkish dotless i, whose capital is an ordinary I
    (r"^\.\.\.$", "."),
)


def plain_spelling(words: tf.Tensor) -> tf.Tensor:
    """Case-folded words without accents, Arabic or Hebrew vowel marks, or skin tones."""
    words = tf_text.normalize_utf8(words, "NFKD")
    for pattern, spelling in _PLAIN:
        words = tf.strings.regex_replace(words, pattern, spelling)
    return tf.ensure_shape(tf_text.normalize_utf8(words, "NFKC"), [None])


def number_shape(words: tf.Tensor) -> tf.Tensor:
    """Words with each digit written as 0, and each run of four digits or more as four."""
    return tf.strings.regex_replace(tf.strings.regex_replace(words, "[0-9]", "0"), "0{5,}", "0000")
