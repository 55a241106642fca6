"""Telling the encoding of text, for files and for standard input.

chardet chooses among the Windows code pages and the usual Chinese, Japanese, Korean and Russian encodings.
With only a row or two of accents it can be wrong, and leans to Windows-1252. Rarer encodings, such as Mac
Roman, need `--encoding`.
"""

import codecs
import re

import chardet

from tfdialog.data.notes import Notes

# Wide Unicode, and the code pages in which Windows and Excel save text. Rarer encodings need --encoding.
_CANDIDATES = (
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{number}" for number in (*range(1250, 1259), 874, 932, 949)),
    *("gb18030", "big5hkscs", "euc_jis_2004", "koi8-r"),
)
_SAMPLE_BYTES = 100_000
_CELL_END = re.compile(rb'[\0-\x1f,;"]')  # no candidate uses these bytes inside a longer character


class EncodingDetector:
    """Judges by the cells that are not ASCII, which English headers and labels would otherwise outweigh."""

    def __init__(self) -> None:
        self._cells: list[bytes] = []
        self._size = 0
        self._wide_text = b""
        self._started = False

    def feed(self, lines: bytes) -> None:
        """Takes the next whole lines of the text."""
        marked = lines.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if not self._started and (marked or lines.count(0) > len(lines) // 20):
            self._wide_text = lines  # UTF-16 cannot be cut at ASCII bytes
        self._started = True
        if self._size < _SAMPLE_BYTES and not lines.isascii():
            cells = [cell for cell in _CELL_END.split(lines) if not cell.isascii()]
            self._cells += cells
            self._size += sum(map(len, cells))

    def encoding(self) -> str:
        """The likeliest encoding of what was fed, by its name in Python."""
        # A few bad bytes in UTF-8 are damage to report. Taking them for a code page would garble the rest.
        invalid = sum(cell.decode(errors="ignore").encode() != cell for cell in self._cells)
        if not self._wide_text and invalid <= len(self._cells) / 3:
            return "utf-8"
        sample = self._wide_text or b"\n".join([*self._cells, b""])
        guesses = chardet.detect_all(
            sample,
            ignore_threshold=True,
            max_bytes=_SAMPLE_BYTES,
            compat_names=False,
            include_encodings=_CANDIDATES,
        )
        # A few accents fit many code pages, so another one must beat the commonest by a margin.
        # The margin was chosen on tables of 1 to 100 rows in 18 languages.
        scores = {guess["encoding"]: guess["confidence"] for guess in guesses}
        if "cp1252" in scores:
            lone_accent = sum(byte > 127 for byte in sample[:_SAMPLE_BYTES]) == 1
            scores["cp1252"] += 1 if lone_accent else 0.025
        return max(scores, key=scores.__getitem__) or "utf-8"


def note_guess(encoding: str, name: str, notes: Notes) -> None:
    """Tells the user of a guess other than Unicode, since it can be wrong without any error."""
    if not encoding.startswith("utf"):
        known_as = encoding.replace("cp125", "windows-125")
        notes.count(f"Text that is not UTF-8, read as {known_as} (--encoding overrides this guess)", name)
