"""OpenSubtitles in OPUS XML, raw or tokenised.

A sentence is a turn. A dialog ends after 5 seconds of silence, or 20 turns.
"""

import re
from collections.abc import Iterator

from defusedxml import DefusedXmlException, ElementTree

from tfdialog.data.formats.json_text import MAX_DEPTH
from tfdialog.data.records import MAX_TURNS
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

PAUSE = 5.0
"""A silence of more seconds than this ends a dialog."""


def read_subtitles(file: File, context: ReadContext) -> list[Table]:
    return [Table(file.name, ["turns"], _dialogs(file), file.split, "sentence")]


def _dialogs(file: File) -> Iterator[tuple[int, Cells]]:
    turns: list[str] = []
    silent_since = None
    number = 0
    for number, (text, starts, ends) in enumerate(_sentences(file), 1):
        paused = starts and silent_since is not None and starts[0] - silent_since > PAUSE
        if turns and (paused or len(turns) == MAX_TURNS):
            yield number - len(turns), {"turns": turns}
            turns = []
        turns.append(text.strip().lstrip("-"))  # a dash marks a change of speaker
        silent_since = ends[-1] if ends else None
    if not number:
        raise InputError(f"{file.name} has no <s> elements. Of XML, only OPUS subtitles can be read.")
    yield number + 1 - len(turns), {"turns": turns}


def _sentences(file: File) -> Iterator[tuple[str, list[float], list[float]]]:
    """Each sentence with the times at which its subtitles start and end."""
    depth = 0
    for _ in file.blocks():  # which stops a file that unpacks to too much
        pass
    with file.open() as stream:
        try:
            for event, element in ElementTree.iterparse(stream, ("start", "end")):
                depth += 1 if event == "start" else -1
                if depth > MAX_DEPTH:
                    raise InputError(f"{file.name} is nested deeper than the limit of {MAX_DEPTH} levels.")
                if event == "end" and element.tag == "s":
                    times: dict[str, list[float]] = {"S": [], "E": []}
                    for mark in element.iter("time"):
                        if clock := re.match(r"(\d+):(\d+):(\d+)(?:[,.](\d+))?", mark.get("value", "")):
                            seconds = (
                                float(clock[1]) * 3600
                                + float(clock[2]) * 60
                                + float(f"{clock[3]}.{clock[4] or 0}")
                            )
                            times.get(mark.get("id", "")[-1:], []).append(seconds)
                    yield " ".join(element.itertext()), times["S"], times["E"]
                    element.clear()
        except (ElementTree.ParseError, DefusedXmlException, LookupError) as error:
            raise InputError(f"{file.name} cannot be read as XML: {error}.") from None
