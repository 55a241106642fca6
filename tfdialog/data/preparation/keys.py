"""Words and hashes by which texts are compared."""

import hashlib
import re
import string
import unicodedata
from functools import lru_cache

from tfdialog.data.records import Dialog

_IGNORED = re.compile(rf"[\s{re.escape(string.punctuation)}\u2010-\u2027\u3001\u3002]+")
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_CLITIC = re.compile(r" ?['’] ?(?=(?:s|m|d|t|re|ve|ll)\b)")
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+")


def words_of(text: str) -> list[str]:
    """Folded words without punctuation. In a script without spaces, each character is one."""
    return _WORD.findall(_CLITIC.sub("", unicodedata.normalize("NFKC", text).casefold()))


@lru_cache(maxsize=256)  # a turn is asked for with its dialog, as a reply, and as what is replied to
def _gist(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _IGNORED.sub("", folded) or "".join(folded.split())  # `:)` and `:(` are nothing but punctuation


def _hash(*texts: str) -> int:
    joined = "\n".join(map(_gist, texts)).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(joined, digest_size=8).digest(), signed=True)


def pair_key(previous: str, text: str) -> int:
    """A signed 64-bit hash of a turn and the one before it, blind to case, spacing and punctuation."""
    return _hash(previous, text)


def dialog_key(dialog: Dialog) -> int:
    return _hash(*(turn.text for turn in dialog.turns))
