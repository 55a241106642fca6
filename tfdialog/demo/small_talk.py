"""The demo's dialogs: short exchanges from the BYU Chit-Chat corpus.

On whole conversations, a model of the demo's size learns that a lone turn is a greeting. So it gets single
exchanges: a short turn, and the first sentence of the reply to it. Where both are questions, the two
people were typing at once, so the exchange is left out.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from tfdialog.data.sources import locate

SPEAKER = "bot"

_VOCABULARY = 2500
_MOST_TURN_WORDS, _MOST_REPLY_WORDS = 20, 9
_OPENINGS = 500
_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)?")
_QUESTION = re.compile(r"(?i)(?:what|where|who|why|how|which)(?:'?s)?\b|(?:do|did|are|have) you\b")
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+")


def small_talk() -> list[list[dict[str, str]]]:
    """The exchanges as records for `train`, and some opening lines. A reply has only common words."""
    conversations = json.loads(locate("chitchat").paths[0].read_bytes()).values()
    dialogs = [[_sentences(turn) for turn in each["messages"]] for each in conversations]
    counts = Counter(word for turns in dialogs for turn in turns for word in _words(" ".join(turn)))
    common = {word for word, _ in counts.most_common(_VOCABULARY)}

    def can_be_learned(turn: Sequence[str]) -> bool:
        words = _words(turn[0]) if turn else []
        return 0 < len(words) <= _MOST_REPLY_WORDS and common.issuperset(words)

    exchanges = [
        [{"speaker": "user", "text": " ".join(said)}, {"speaker": SPEAKER, "text": _tidy(reply[0])}]
        for turns in dialogs
        for said, reply in itertools.pairwise(turns)
        if 0 < len(_words(" ".join(said))) <= _MOST_TURN_WORDS and can_be_learned(reply)
        if not (_asks(said[-1]) and _asks(reply[0]))
    ]
    openings = [turns[0][0] for turns in dialogs if len(turns) > 1 and can_be_learned(turns[0])]
    return exchanges + [[{"speaker": SPEAKER, "text": _tidy(text)}] for text in openings[:_OPENINGS]]


def _sentences(messages: Sequence[Mapping[str, str]]) -> list[str]:
    parts = (part.strip() for message in messages for part in _SENTENCE_END.split(message["text"]))
    return [part.replace("’", "'") for part in parts if _WORD.search(part)]


def _tidy(reply: str) -> str:
    """The reply with a capital and an end mark. What it answers stays as typed, as a user's turn will be."""
    return reply[0].upper() + reply[1:] + ("?" if _asks(reply) else ".") * reply[-1].isalnum()


def _asks(sentence: str) -> bool:
    """People often leave out the question mark."""
    return sentence.endswith("?") or bool(_QUESTION.match(sentence))


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())
