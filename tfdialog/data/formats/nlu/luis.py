"""LUIS's `.lu` files: `# Intent` headings above lists of examples.

Patterns and QnA pairs are skipped.
"""

import re
from collections.abc import Iterator

from tfdialog.data.formats.plain import numbered_lines
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, ReadContext, Table

_HEADING = re.compile(r"\s*#+\s*(?!\s|#|\?)(.+)")  # `# ?` begins a question of QnA Maker
_OTHER_SECTION = re.compile(r"\s*[#@$]")
_EXAMPLE = re.compile(r"\s*[-*+]\s*(.*)")
_ENTITY = re.compile(r"\{[^{}=]*=\s*([^{}]*)\}")  # {@city=Paris}
_PATTERN_OR_LINK = re.compile(r"\{|^\[.*\]\(.*\)$")


def read_luis(file: File, context: ReadContext) -> list[Table]:
    return [Table(file.name, ["text", "label"], _examples(file, context), file.split)]


def _examples(file: File, context: ReadContext) -> Iterator[tuple[int, Cells]]:
    intent = None
    for number, line in numbered_lines(file):
        if _OTHER_SECTION.match(line):
            intent = heading[1] if (heading := _HEADING.match(line)) else None
        elif example := _EXAMPLE.match(line):
            text, count = example[1], 1
            while count:  # entities can be nested
                text, count = _ENTITY.subn(r"\1", text)
            if intent and not _PATTERN_OR_LINK.search(text):
                yield number, {"text": text, "label": intent}
            else:
                context.notes.count(
                    "Patterns, entities, links and questions, skipped", f"{file.name}, line {number}"
                )
