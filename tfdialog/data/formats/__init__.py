"""One reader for each format, and the choice between them."""

import re
from collections.abc import Iterator

from tfdialog.data.formats.chitchat import is_chitchat, read_chitchat
from tfdialog.data.formats.convokit import read_convokit
from tfdialog.data.formats.delimited import find_separator, read_delimited
from tfdialog.data.formats.frames import is_frames, read_frames
from tfdialog.data.formats.json_text import read_json
from tfdialog.data.formats.parallel import read_dailydialog, read_label_files
from tfdialog.data.formats.plain import markup_of, read_lines, read_marked_lines
from tfdialog.data.formats.rasa import read_rasa
from tfdialog.data.formats.subtitles import read_subtitles
from tfdialog.data.formats.switchboard import read_switchboard
from tfdialog.data.formats.workbook import read_workbook
from tfdialog.data.options import ReadOptions
from tfdialog.data.sources.encoding import note_guess
from tfdialog.data.sources.files import File
from tfdialog.data.tables.columns import header_score
from tfdialog.data.tables.table import ReadContext, Table
from tfdialog.errors import InputError

_LAYOUTS = (read_dailydialog, read_switchboard, read_label_files, read_convokit)
"""Readers of several files that belong together. Each returns no table unless it knows their names."""

_JSON = (".json", ".jsonl", ".ndjson")
_DELIMITED = (".csv", ".tsv", ".tab")
_BY_SUFFIX = {
    ".xlsx": read_workbook,
    ".xlsm": read_workbook,
    ".xml": read_subtitles,
    ".yml": read_rasa,
    ".yaml": read_rasa,
}
_IN_FOLDERS = (*_JSON, *_DELIMITED, *_BY_SUFFIX, ".txt", ".train", ".valid", ".dev", ".test")
_FOREIGN = (
    ".xls",
    ".xlsb",
    ".ods",
    ".numbers",
    ".parquet",
    ".pdf",
    ".doc",
    ".docx",
    ".tar",
    ".tgz",
    ".7z",
    ".zip",
)


def read_tables(files: list[File], context: ReadContext) -> Iterator[Table]:
    for layout in _LAYOUTS:
        if tables := layout(files, context):
            read = {table.name for table in tables}
            for file in files:
                if file.name not in read and file.suffix in (*_JSON, *_DELIMITED, *_BY_SUFFIX):
                    context.notes.count("Files beside the corpus's own, skipped", file.name)
            yield from tables
            return
    for file in files:
        if len(files) > 1 and file.suffix not in _IN_FOLDERS:
            context.notes.count("Files of other types, skipped", file.name)
        elif len(files) > 1 and file.suffix not in _BY_SUFFIX and not file.head.strip():
            context.notes.count("Empty files, skipped", file.name)
        else:
            yield from _read(file, context)


def _read(file: File, context: ReadContext) -> list[Table]:
    if file.suffix in _FOREIGN:
        raise InputError(f"{file.name}: {file.suffix} files cannot be read. Save it as CSV, xlsx or JSON.")
    if file.suffix in _BY_SUFFIX:
        return _BY_SUFFIX[file.suffix](file, context)
    if not file.head.strip():
        raise InputError(f"{file.name} is empty.")
    if not file.given_encoding:
        note_guess(file.encoding, file.name, context.notes)
    if file.suffix in _DELIMITED or (context.options.separator and file.suffix not in _JSON):
        return read_delimited(file, context)
    if file.suffix in _JSON or re.match(r'\s*(\[\s*)?[{\[]\s*"', file.head):
        if is_frames(file):
            return read_frames(file, context)
        return read_chitchat(file, context) if is_chitchat(file) else read_json(file, context)
    first = file.head.strip().splitlines()[0]
    if markup := markup_of(first):
        return read_marked_lines(file, markup)
    # Excel's "Unicode Text" is a table with tabs, which can have titles above its header.
    separator, known = find_separator(file, context.options)
    if not is_plain(first, context.options) or (separator == "\t" and known):
        return read_delimited(file, context)
    if all("\t" in line for line in file.head.splitlines()[:20]):
        context.notes.count(
            "Files with tabs but no known header, read as one text a line (see --column and --no-header)",
            file.name,
        )
    return read_lines(file, context)


def is_plain(first: str, options: ReadOptions) -> bool:
    """Whether the first line of text of no known type is a text itself, rather than a header or markup."""
    if markup_of(first) or options.no_header or options.separator or "text" in options.roles():
        return False
    cells = [cell.strip('"') for cell in re.split(r"[\t,;|]", first.strip())]
    known = header_score(cells, options)
    spaced = any(cell[:1].isspace() for cell in cells)  # as in "Question, can I pay later?"
    return not (known > 1 or (known and len(cells) > 1 and not spaced) or first.strip().lower() == "text")
