"""Words and hashes by which texts are compared."""

import hashlib
import re
import string
import unicodedata
from functools import lru_cache

from tfdialog.data.records import Dialog

_SPACE_AND_PUNCTUATION = re.compile(rf"[\s{re.escape(string.punctuation)}\u2010-\u2027\u3001\u3002]+")
SCRIPTS_WITHOUT_SPACES = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_CLITIC = re.compile(r" ?['’] ?(?=(?:s|m|d|t|re|ve|ll)\b)")
_WORD = re.compile(
    rf"[{SCRIPTS_WITHOUT_SPACES}]|"
    rf"(?:[^\W{SCRIPTS_WITHOUT_SPACES}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+"
)


def words_of(text: str) -> list[str]:
    """Folded words without punctuation. In a script without spaces, each character is one."""
    return _WORD.findall(_CLITIC.sub("", unicodedata.normalize("NFKC", text).casefold()))


@lru_cache(maxsize=256)  # each turn is hashed three times in a row: in its dialog, and in two pairs
def _normalised(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    # Texts such as `:)` and `:(` are nothing but punctuation, and so keep it.
    return _SPACE_AND_PUNCTUATION.sub("", folded) or "".join(folded.split())


def _hash(*texts: str) -> int:
    joined = "\n".join(map(_normalised, texts)).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(joined, digest_size=8).digest(), signed=True)


def pair_key(previous: str, text: str) -> int:
    """A hash of a reply with the turn before it, apart from case, spacing and punctuation.

    It is a signed 64-bit number, the same in every process.

    >>> pair_key("Tea?", "Yes, please.") == pair_key("tea", "yes please")
    True
    """
    return _hash(previous, text)


def dialog_key(dialog: Dialog) -> int:
    return _hash(*(turn.text for turn in dialog.turns))
