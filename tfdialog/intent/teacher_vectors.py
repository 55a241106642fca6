"""Word vectors from a teacher's encoder, by which its student knows words that the backlog lacks."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tfdialog.progress import say
from tfdialog.runs.folder import Version
from tfdialog.runs.model_files import load_model
from tfdialog.text.word_vectors import along_principal_axes, write_vectors

_MOST_WORDS = 25_000  # from the texts, and as many again from the encoder's vocabulary
_WIDTH = 192
_WORD = re.compile(r"[^\W\d_]+")
_WORD_STARTS = "▁Ġ"  # as SentencePiece and byte-pair vocabularies mark them


def write_teacher_vectors(teacher: Version, texts: Iterable[str], path: Path) -> None:
    """Encodes each word of the texts and of the encoder's vocabulary alone, and writes GloVe's format."""
    encoder = load_model(teacher.model, 0).encoder
    counts = Counter(word for text in texts for word in _WORD.findall(text.lower()))
    pieces = (piece.lstrip(_WORD_STARTS).lower() for piece in encoder.pieces.get_vocabulary())
    listed = itertools.islice(filter(_WORD.fullmatch, pieces), _MOST_WORDS)
    words = list(dict.fromkeys([*(word for word, _ in counts.most_common(_MOST_WORDS)), *listed]))
    say(f"the teacher is encoding {len(words):,} words")
    vectors = encoder.encode(np.array(words, object))[0].numpy()
    write_vectors(words, along_principal_axes(vectors - vectors.mean(0), _WIDTH), path)
