"""The demo's dialogs: short exchanges from the BYU Chit-Chat corpus, whose reply keeps to the subject.

On whole conversations, a model of the demo's size learns that a lone turn is a greeting, and that
"That's cool" may follow anything. So it gets single exchanges, with replies that are related to them.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tfdialog.data.sources import locate
from tfdialog.startup import start_tensorflow

SPEAKER = "bot"

_VOCABULARY = 2500
_MOST_WORDS = 14
_REPLY_WORDS = range(3, 12)
_LATEST_SENTENCES = 3
_KNOWN_WORDS = 6000
_SMOOTHING = 1e-3
# The bounds of the cosine between a reply and what it follows. An answer need share little with its question.
_ANSWER_COSINE, _RELATED_COSINE, _ECHO_COSINE = 0.1, 0.3, 0.9
_OPENINGS = 500
_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)?")
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+")


class SmallTalk:
    """Chooses the exchanges. Without an encoder it cannot judge them, and keeps all the short ones."""

    def __init__(self, encoder: str | None) -> None:
        conversations = json.loads(locate("chitchat").paths[0].read_bytes()).values()
        self._dialogs = [[_sentences(turn) for turn in each["messages"]] for each in conversations]
        sentences = (text for turns in self._dialogs for turn in turns for text in turn)
        counts = Counter(word for text in sentences for word in _words(text))
        known = [word for word, _ in counts.most_common(_KNOWN_WORDS)]
        self._common = set(known[:_VOCABULARY])
        self._vectors = _word_vectors(encoder, known) if encoder else {}
        total = counts.total()
        # These are smooth inverse frequency weights, so that a sentence's vector stands for its subject.
        self._weighted = {
            word: vector * _SMOOTHING / (_SMOOTHING + counts[word] / total)
            for word, vector in self._vectors.items()
        }

    def dialogs(self) -> list[list[dict[str, str]]]:
        """The exchanges as records for `train`, and some opening lines."""
        pairs = [pair for turns in self._dialogs for pair in self._exchanges(turns)]
        openings = filter(None, (self._reply(turns[0]) for turns in self._dialogs if len(turns) > 1))
        return [
            *(
                [{"speaker": "user", "text": said}, {"speaker": SPEAKER, "text": reply}]
                for said, reply in pairs
            ),
            *([{"speaker": SPEAKER, "text": text}] for text in itertools.islice(openings, _OPENINGS)),
        ]

    def write_vectors(self, path: Path) -> Path:
        """Writes the encoder's vector of each word, for `--vectors`."""
        from tfdialog.text.word_vectors import write_vectors  # loads TensorFlow

        path.parent.mkdir(parents=True, exist_ok=True)
        write_vectors(self._vectors, self._vectors.values(), path)
        return path

    def _exchanges(self, turns: Sequence[Sequence[str]]) -> Iterator[tuple[str, str]]:
        """Pairs a reply with the question just before it, or else with a recent sentence on its subject."""
        for before, turn in itertools.pairwise(turns):
            recent = [text for text in before[-_LATEST_SENTENCES:] if len(_words(text)) <= _MOST_WORDS]
            if not (recent and (reply := self._reply(turn))):
                continue
            if not self._vectors:
                yield recent[-1], reply
                continue
            asked, vector = recent[-1] == before[-1] and recent[-1].endswith("?"), self._embed(reply)
            candidates = recent[-1:] if asked else recent
            cosine, said = max((float(np.sum(self._embed(text) * vector)), text) for text in candidates)
            if (_ANSWER_COSINE if asked else _RELATED_COSINE) < cosine < _ECHO_COSINE:
                yield said, reply

    def _reply(self, turn: Sequence[str]) -> str:
        """The turn's first sentence, if short and of common words. A mere "Good!" takes the next too."""
        reply = ""
        for text in itertools.accumulate(turn, "{} {}".format):
            words = _words(text)
            if len(words) >= _REPLY_WORDS.stop or not self._common.issuperset(words):
                break
            reply = text
            if len(words) in _REPLY_WORDS:
                break
        return reply

    def _embed(self, text: str) -> np.ndarray:
        vector = np.sum([self._weighted[word] for word in _words(text) if word in self._weighted], 0)
        return vector / max(float(np.linalg.norm(vector)), 1e-9)


def _sentences(messages: Sequence[Mapping[str, str]]) -> list[str]:
    """The sentences of a turn's messages, each with a capital and, if it had no end mark, a full stop."""
    parts = (part.strip() for message in messages for part in _SENTENCE_END.split(message["text"]))
    texts = (part.replace("’", "'") for part in parts if _WORD.search(part))
    return [text[0].upper() + text[1:] + "." * text[-1].isalnum() for text in texts]


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _word_vectors(name: str, words: Sequence[str]) -> dict[str, np.ndarray]:
    """The encoder's vector of each word alone, minus the mean over all words."""
    start_tensorflow()
    from tfdialog.nn.encoder.layer import PretrainedEncoder
    from tfdialog.text.words import as_tensor

    vectors = PretrainedEncoder.from_name(name).encode(as_tensor(words))[0].numpy()
    return dict(zip(words, vectors - vectors.mean(0), strict=True))
