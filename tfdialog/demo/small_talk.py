"""The demo's dialogs: short exchanges from the BYU Chit-Chat corpus.

On whole conversations, a model of the demo's size learns that a lone turn is a greeting. So it gets single
exchanges: the end of a turn, and a short sentence of the reply to it. A reply that only echoes is left out.
So is a question after a question, where the two people were typing at once.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tfdialog.data.similarity import Encode
from tfdialog.data.sources import locate

Dialogs = list[list[dict[str, str]]]

SPEAKER = "bot"

_VOCABULARY = 2500
_MOST_TURN_WORDS, _MOST_REPLY_WORDS = 20, 6
_OPENINGS = 500
_REPLIES_A_WORDING = 20
_COMMON_BONUS = 0.03  # in cosine; a sentence that many people typed is seldom misspelled
_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)?")
_QUESTION = re.compile(r"(?i)(?:what|where|who|why|how|which)(?:'?s)?\b|(?:do|did|are|have) you\b")
_SENTENCE_END = re.compile(r"(?<=[.?!])(?<!\b(?:St|Dr|Mr|Ms)\.)\s+")


def small_talk() -> Dialogs:
    """The exchanges as records for `train`, and some opening lines. A reply has only common words."""
    conversations = json.loads(locate("chitchat").paths[0].read_bytes()).values()
    dialogs = [[_sentences(turn) for turn in each["messages"]] for each in conversations]
    counts = Counter(word for turns in dialogs for turn in turns for word in _words(" ".join(turn)))
    common = {word for word, _ in counts.most_common(_VOCABULARY)}

    def can_be_learned(sentence: str) -> bool:
        words = _words(sentence)
        return len(words) <= _MOST_REPLY_WORDS and common.issuperset(words)

    def reply_of(turn: Sequence[str], answers: bool) -> str:
        """The first sentence. A mere "Nice." that answers no question gives way to the second."""
        first, *rest = turn
        skips = not answers and len(_words(first)) == 1 and rest and can_be_learned(rest[0])
        return rest[0] if skips else first if can_be_learned(first) else ""

    records = []
    for turns in dialogs:
        for said, turn in itertools.pairwise(turns):
            while len(_words(" ".join(said))) > _MOST_TURN_WORDS:
                said = said[1:]
            if said and turn:
                reply = reply_of(turn, answers=_asks(said[-1]))
                echoes = len(words := _words(reply)) > 1 and set(words) <= set(_words(" ".join(said)))
                if reply and not (echoes or (_asks(said[-1]) and _asks(reply))):
                    records.append([{"speaker": "user", "text": " ".join(said)}, _spoken(reply)])
    openings = [turns[0][0] for turns in dialogs if len(turns) > 1 and turns[0]]
    return records + [[_spoken(text)] for text in list(filter(can_be_learned, openings))[:_OPENINGS]]


def with_typical_wordings(dialogs: Dialogs, encode: Encode) -> Dialogs:
    """Puts in each reply's place the most typical of the replies that are like it, and ask if it asks.

    A rare meaning has some dozens of replies, no two alike. A small decoder would blend them into "I'm a
    nap", so it is given a few real sentences to learn instead.
    """
    from sklearn.cluster import MiniBatchKMeans  # slow to import
    from sklearn.preprocessing import normalize

    counts = Counter(dialog[-1]["text"] for dialog in dialogs)
    typical: dict[str, str] = {}
    for asks in (False, True):
        texts = [text for text in counts if text.endswith("?") == asks]
        vectors, count = encode(texts), len(texts) // _REPLIES_A_WORDING + 1
        kmeans = MiniBatchKMeans(count, batch_size=4096, n_init=1, random_state=0, reassignment_ratio=0)
        cluster = kmeans.fit_predict(vectors)
        centres = normalize(kmeans.cluster_centers_)[cluster]
        score = np.sum(vectors * centres, 1) + _COMMON_BONUS * np.log([counts[text] for text in texts])
        best = {cluster[row]: texts[row] for row in np.argsort(score)}
        typical |= {text: best[k] for text, k in zip(texts, cluster, strict=True)}
    return [[*dialog[:-1], _spoken(typical[dialog[-1]["text"]])] for dialog in dialogs]


def _sentences(messages: Sequence[Mapping[str, str]]) -> list[str]:
    parts = (part.strip() for message in messages for part in _SENTENCE_END.split(message["text"]))
    return [part.replace("’", "'") for part in parts if _WORD.search(part)]


def _spoken(reply: str) -> dict[str, str]:
    """The reply with a capital and an end mark. What it answers stays as typed, as a user's turn will be."""
    mark = ("?" if _asks(reply) else ".") if reply[-1].isalnum() else ""
    return {"speaker": SPEAKER, "text": reply[0].upper() + reply[1:] + mark}


def _asks(sentence: str) -> bool:
    """People often leave out the question mark."""
    return sentence.endswith("?") or bool(_QUESTION.match(sentence))


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())
