"""Choosing the reader for each of a source's files.

The readers of one stage take the same arguments, and are tried in turn. Each gives no table unless it knows
the format.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from tfdialog.data.files import File, note_guess
from tfdialog.data.formats.chats import messenger_files, read_chat_export, read_slack, read_whatsapp
from tfdialog.data.formats.corpora import (
    read_chitchat,
    read_clinc,
    read_convokit,
    read_dailydialog,
    read_frames,
    read_label_files,
    read_subtitles,
    read_switchboard,
)
from tfdialog.data.formats.delimited import DELIMITED_SUFFIXES, find_separator, read_delimited
from tfdialog.data.formats.intents import (
    read_dialogflow,
    read_intents,
    read_label_studio,
    read_luis,
    wit_files,
)
from tfdialog.data.formats.json_rows import read_json_document, read_json_lines, require_text
from tfdialog.data.formats.mail import is_mail, read_mail
from tfdialog.data.formats.marked_lines import has_markup, read_marked_lines, read_parlai
from tfdialog.data.formats.parquet import read_parquet
from tfdialog.data.formats.plain import read_lines, read_marked_pairs, read_tab_pairs, read_transcript
from tfdialog.data.formats.rasa import is_rasa_markdown, rasa_project_files, read_rasa_markdown, read_yaml
from tfdialog.data.formats.workbook import read_workbook
from tfdialog.data.options import ReadOptions
from tfdialog.data.tables.columns import Columns, header_score
from tfdialog.data.tables.splits import split_named
from tfdialog.data.tables.table import ReadContext, Table, parse_json
from tfdialog.errors import InputError

_FOLDER_READERS = (
    read_dailydialog,
    read_switchboard,
    read_label_files,
    read_convokit,
    read_dialogflow,
    read_slack,
)
"""Readers of several files that belong together."""
_JSON_FILE_READERS = (read_frames, read_chitchat, read_json_lines)
_JSON_DOCUMENT_READERS = (read_clinc, read_intents, read_label_studio, read_chat_export, read_json_document)
_TEXT_READERS = (read_whatsapp, read_parlai, read_rasa_markdown)

_JSON = (".json", ".jsonl", ".ndjson")
_YAML = (".yml", ".yaml")
_BINARY = {".xlsx": read_workbook, ".xlsm": read_workbook, ".parquet": read_parquet, ".xml": read_subtitles}
_DATA_SUFFIXES = (*_JSON, *DELIMITED_SUFFIXES, *_YAML, *_BINARY, ".lu")
_JSON_START = re.compile(r'\s*(\[\s*)?[{\[]\s*"')
_TEXT_SUFFIXES = (".txt", ".train", ".valid", ".dev", ".test")
_UNREADABLE = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "Save it as xlsx or CSV"),
    **dict.fromkeys(
        (".pdf", ".doc", ".docx", ".srt", ".vtt"), "Save its text as a .txt file, a turn on each line"
    ),
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar", ".zip"), "Unpack it, and give the folder"),
    **dict.fromkeys((".msg", ".pst", ".ost", ".olm", ".emlx"), "Export the mail as .eml files or as an mbox"),
    **dict.fromkeys((".html", ".htm"), "Export it again as JSON or CSV"),
    **dict.fromkeys((".arrow", ".feather", ".pkl", ".pickle", ".db", ".sqlite"), "Save it as Parquet or CSV"),
}


def read_tables(files: list[File], context: ReadContext) -> Iterator[Table]:
    """The tables of a source's files. After the last, it notes guessed encodings and unused flags."""
    yield from _tables(files, context)
    for file in (file for file in files if file.was_decoded):
        if file.given_encoding == context.options.encoding:
            context.used_flags.add("encoding")
        if not file.given_encoding:
            note_guess(file.encoding, file.name, context.notes)
    for flag in ("no_header", "no_quoting", "separator", "encoding"):
        if getattr(context.options, flag) and flag not in context.used_flags:
            context.notes.add(f"--{flag.replace('_', '-')} has no effect on the format of {files[0].name}.")


def _first_tables(readers: Iterable[Callable[..., list[Table]]], *arguments: Any) -> list[Table]:
    """The tables of the first reader that gives any."""
    return next(filter(None, (read(*arguments) for read in readers)), [])


def _tables(files: list[File], context: ReadContext) -> Iterable[Table]:
    def note_others(read: tuple[str, ...]) -> None:
        for file in files:
            if file.suffix in _DATA_SUFFIXES and not file.name.startswith(read):
                context.notes.count("Files beside the corpus's own, skipped", file.name)

    if tables := _first_tables(_FOLDER_READERS, files, context):
        note_others(tuple(table.name for table in tables))
        return tables
    if mails := [file for file in files if file.suffix not in _DATA_SUFFIXES and is_mail(file)]:
        names = {file.name for file in mails}
        others = list(_data_files([file for file in files if file.name not in names], context))
        if context.shape != "dialogs" or not others:
            return itertools.chain(read_mail(mails, context), *(_read_file(file, context) for file in others))
        context.notes.count("Files of mail, skipped", mails[0].name, len(mails))
        files = others
    elif selected := rasa_project_files(files) or messenger_files(files) or wit_files(files):
        note_others(tuple(file.name for file in selected))
        files = selected
    elif len(files) > 1:
        files = list(_data_files(files, context))
    if _is_label_folder(files, context):
        context.notes.add("Each file's name is taken as the label of its texts.")
        as_texts = replace(context, shape="texts")
        return (
            _with_cells(replace(table, split=file.strict_split), {"label": file.stem})
            for file in files
            for table in _read_file(file, as_texts)
        )
    return (_with_cells(table, file.partitions) for file in files for table in _read_file(file, context))


def _data_files(files: list[File], context: ReadContext) -> Iterator[File]:
    """Those of a folder's files that are worth reading."""
    tables = {file.path.parent / file.stem for file in files if file.suffix in (*_JSON, *DELIMITED_SUFFIXES)}
    for file in files:
        if file.suffix == ".parquet" and file.path.parent / file.stem in tables:
            context.notes.count("Parquet copies of other files, skipped", file.name)
        elif file.suffix not in (*_DATA_SUFFIXES, *_TEXT_SUFFIXES) and not is_rasa_markdown(file):
            context.notes.count("Files of other types, skipped", file.name)
        elif file.suffix not in _BINARY and not file.head.strip():
            context.notes.count("Empty files, skipped", file.name)
        else:
            yield file


def _is_label_folder(files: list[File], context: ReadContext) -> bool:
    """Whether there is a file of texts for each label, such as `refund.txt` and `hours.txt`."""
    if context.row_by_row or context.shape == "dialogs" or "label" in context.options.roles():
        return False
    folders = {tuple(part for part in file.path.parent.parts if not split_named(part)) for file in files}
    # `part1.txt` and `part2.txt` are pieces of one whole, as are `en_train.txt` and `en_test.txt`.
    names = {re.sub(r"[\d\W_]+|train|test|dev|valid", "", file.stem.lower()) for file in files}
    if len(folders) != 1 or len(names) < 2 or any(split_named(file.stem) for file in files):
        return False
    trial = ReadContext(context.options, "texts")
    return all(
        len(table.columns) == 1 and Columns(table.columns, context.options, table.name).find("text")
        for file in files
        for table in _read_file(file, trial)
    )


def _with_cells(table: Table, shared: dict[str, str]) -> Table:
    """The table with more columns, each of which has one value. Its own columns win."""
    if not (shared := {name: value for name, value in shared.items() if name not in table.columns}):
        return table
    rows = ((number, cells | shared) for number, cells in table.rows)
    return replace(table, columns=[*table.columns, *shared], rows=rows)


def _read_file(file: File, context: ReadContext) -> list[Table]:
    if file.suffix in _UNREADABLE:
        raise InputError(f"{file.name}: {file.suffix} files cannot be read. {_UNREADABLE[file.suffix]}.")
    if file.suffix in _BINARY:
        return _BINARY[file.suffix](file, context)
    if not file.head.strip():
        raise InputError(f"{file.name} is empty.")
    if file.suffix in _YAML:
        return read_yaml(file, context)
    if file.suffix == ".lu":
        return read_luis(file, context)
    if file.suffix in _JSON or (file.suffix not in DELIMITED_SUFFIXES and _JSON_START.match(file.head)):
        require_text(file)
        return _first_tables(_JSON_FILE_READERS, file, context) or _first_tables(
            _JSON_DOCUMENT_READERS, parse_json(file.document(), file.name), file, context
        )
    return _read_text(file, context)


def _read_text(file: File, context: ReadContext) -> list[Table]:
    options, first = context.options, file.head.strip().splitlines()[0]
    is_table = file.suffix in DELIMITED_SUFFIXES or bool(options.separator)
    if tables := read_marked_lines(file, first, is_table, options):
        return tables
    if is_table or options.no_header:
        return read_delimited(file, context)
    if tables := _first_tables(_TEXT_READERS, file, context):
        return tables
    # Excel's "Unicode Text" is a table with tabs, which can have titles above its header.
    separator, known_names = find_separator(file, options)
    if not is_plain_line(first, options) or (separator == "\t" and known_names):
        return read_delimited(file, context)
    return _first_tables((read_transcript, read_tab_pairs, read_marked_pairs, read_lines), file, context)


def is_plain_line(first: str, options: ReadOptions) -> bool:
    """Whether the first line of text of no known type is a text itself, rather than a header or markup."""
    if has_markup(first) or options.no_header or options.separator or "text" in options.roles():
        return False
    cells = [cell.strip('"') for cell in re.split(r"[\t,;|]", first.strip())]
    known = header_score(cells, options)
    spaced = any(cell[:1].isspace() for cell in cells)  # as in "Question, can I pay later?"
    return not (known > 1 or (known and len(cells) > 1 and not spaced) or first.strip().lower() == "text")
