"""One reader for each format, and the choice between them."""

import re
from collections.abc import Iterator

from tfdialog.data.formats import plain
from tfdialog.data.formats.chats.messenger import messenger_files, read_messenger
from tfdialog.data.formats.chats.slack import read_slack
from tfdialog.data.formats.chats.telegram import read_telegram
from tfdialog.data.formats.chats.whatsapp import is_whatsapp, read_whatsapp
from tfdialog.data.formats.chatterbot import read_chatterbot
from tfdialog.data.formats.chitchat import is_chitchat, read_chitchat
from tfdialog.data.formats.clinc import read_clinc
from tfdialog.data.formats.convokit import read_convokit
from tfdialog.data.formats.delimited import find_separator, read_delimited
from tfdialog.data.formats.frames import is_frames, read_frames
from tfdialog.data.formats.json_rows import read_json_document, read_json_lines
from tfdialog.data.formats.json_text import is_json_lines, parse_json, require_text
from tfdialog.data.formats.label_folder import read_label_folder
from tfdialog.data.formats.nlu.dialogflow import read_dialogflow
from tfdialog.data.formats.nlu.label_studio import read_label_studio
from tfdialog.data.formats.nlu.luis import read_luis
from tfdialog.data.formats.nlu.patterns import read_patterns
from tfdialog.data.formats.nlu.rasa import read_rasa_yaml
from tfdialog.data.formats.nlu.rasa_legacy import is_rasa_markdown, read_rasa_json, read_rasa_markdown
from tfdialog.data.formats.nlu.rasa_project import rasa_project_files
from tfdialog.data.formats.nlu.snips import read_snips
from tfdialog.data.formats.parallel import read_dailydialog, read_label_files
from tfdialog.data.formats.parlai import is_parlai, read_parlai
from tfdialog.data.formats.parquet import read_parquet
from tfdialog.data.formats.subtitles import read_subtitles
from tfdialog.data.formats.switchboard import read_switchboard
from tfdialog.data.formats.tab_pairs import read_tab_pairs
from tfdialog.data.formats.transcript import is_transcript, read_transcript
from tfdialog.data.formats.workbook import read_workbook
from tfdialog.data.formats.yaml_text import parse_yaml
from tfdialog.data.notes import format_names
from tfdialog.data.options import ReadOptions
from tfdialog.data.sources.encoding import note_guess
from tfdialog.data.sources.files import File
from tfdialog.data.tables.columns import header_score
from tfdialog.data.tables.table import ReadContext, Table
from tfdialog.errors import InputError

_SELECTORS = (rasa_project_files, messenger_files)
"""Each gives the files that hold the data if it knows the folder, and else none."""
_FOLDER_READERS = (
    read_dailydialog,
    read_switchboard,
    read_label_files,
    read_convokit,
    read_dialogflow,
    read_slack,
)
"""Readers of several files that belong together. Each returns no table unless it knows them."""
_JSON_READERS = (
    read_clinc,
    read_rasa_json,
    read_patterns,
    read_snips,
    read_label_studio,
    read_telegram,
    read_messenger,
)
"""Each is given a parsed document, and returns None unless it knows its form."""
_TEXT_READERS = (
    (is_whatsapp, read_whatsapp),
    (is_parlai, read_parlai),
    (is_rasa_markdown, read_rasa_markdown),
)

_JSON = (".json", ".jsonl", ".ndjson")
_DELIMITED = (".csv", ".tsv", ".tab")
_YAML = (".yml", ".yaml")
_BINARY = {".xlsx": read_workbook, ".xlsm": read_workbook, ".parquet": read_parquet, ".xml": read_subtitles}
_DATA_SUFFIXES = (*_JSON, *_DELIMITED, *_YAML, *_BINARY, ".lu")
_TEXT_SUFFIXES = (".txt", ".train", ".valid", ".dev", ".test")
_UNREADABLE = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "Save it as xlsx or CSV"),
    **dict.fromkeys(
        (".pdf", ".doc", ".docx", ".srt", ".vtt"), "Save its text as a .txt file, a turn on each line"
    ),
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar", ".zip"), "Unpack it, and give the folder"),
    **dict.fromkeys((".html", ".htm"), "Export it again as JSON or CSV"),
    **dict.fromkeys((".arrow", ".feather", ".pkl", ".pickle", ".db", ".sqlite"), "Save it as Parquet or CSV"),
}


def read_tables(files: list[File], context: ReadContext) -> Iterator[Table]:
    """The tables of a source's files. After the last, it notes guessed encodings and unused flags."""
    yield from _tables(files, context)
    for file in files:
        if file.was_decoded and file.given_encoding == context.options.encoding:
            context.used_flags.add("encoding")
        if file.was_decoded and not file.given_encoding:
            note_guess(file.encoding, file.name, context.notes)
    for flag in ("no_header", "no_quoting", "separator", "encoding"):
        if getattr(context.options, flag) and flag not in context.used_flags:
            context.notes.add(f"--{flag.replace('_', '-')} has no effect on the format of {files[0].name}.")


def _tables(files: list[File], context: ReadContext) -> Iterator[Table]:
    def note_others(read: tuple[str, ...]) -> None:
        for file in files:
            if file.suffix in _DATA_SUFFIXES and not file.name.startswith(read):
                context.notes.count("Files beside the corpus's own, skipped", file.name)

    for read_folder in _FOLDER_READERS:
        if tables := read_folder(files, context):
            note_others(tuple(table.name for table in tables))
            return iter(tables)
    if selected := next(filter(None, (select(files) for select in _SELECTORS)), None):
        note_others(tuple(file.name for file in selected))
        files = selected
    elif len(files) > 1:
        files = list(_data_files(files, context))
    labelled = read_label_folder(files, context, _read_file)
    return labelled or (table for file in files for table in _read_file(file, context))


def _data_files(files: list[File], context: ReadContext) -> Iterator[File]:
    """Those of a folder's files that are worth reading."""
    tables = {file.path.parent / file.stem for file in files if file.suffix in (*_JSON, *_DELIMITED)}
    for file in files:
        if file.suffix == ".parquet" and file.path.parent / file.stem in tables:
            context.notes.count("Parquet copies of other files, skipped", file.name)
        elif file.suffix not in (*_DATA_SUFFIXES, *_TEXT_SUFFIXES) and not (
            file.suffix == ".md" and is_rasa_markdown(file)
        ):
            context.notes.count("Files of other types, skipped", file.name)
        elif file.suffix not in _BINARY and not file.head.strip():
            context.notes.count("Empty files, skipped", file.name)
        else:
            yield file


def _read_file(file: File, context: ReadContext) -> list[Table]:
    if file.suffix in _UNREADABLE:
        raise InputError(f"{file.name}: {file.suffix} files cannot be read. {_UNREADABLE[file.suffix]}.")
    if file.suffix in _BINARY:
        return _BINARY[file.suffix](file, context)
    if not file.head.strip():
        raise InputError(f"{file.name} is empty.")
    if file.suffix in _YAML:
        return _read_yaml(file, context)
    if file.suffix == ".lu":
        return read_luis(file, context)
    if file.suffix in _JSON or (
        file.suffix not in _DELIMITED and re.match(r'\s*(\[\s*)?[{\[]\s*"', file.head)
    ):
        return _read_json(file, context)
    return _read_text(file, context)


def _read_json(file: File, context: ReadContext) -> list[Table]:
    require_text(file)
    if is_frames(file):
        return read_frames(file, context)
    if is_chitchat(file):
        return read_chitchat(file, context)
    if is_json_lines(file):
        return read_json_lines(file)
    document = parse_json(file.document(), file.name)
    for read in _JSON_READERS:
        if (tables := read(document, file, context)) is not None:
            return tables
    return read_json_document(document, file, context)


def _read_yaml(file: File, context: ReadContext) -> list[Table]:
    document = parse_yaml(file)
    if tables := read_rasa_yaml(document, file, context) or read_chatterbot(document, file):
        return tables
    if file.alone:
        keys = f"the keys {format_names(list(document))}" if document else "no keys"
        raise InputError(
            f"{file.name} has {keys}. Of YAML, only Rasa's `nlu:` list and ChatterBot's `conversations:` "
            "list can be read. Convert it to a CSV or JSON table."
        )
    context.notes.count("YAML files without an `nlu:` or `conversations:` list, skipped", file.name)
    return []


def _read_text(file: File, context: ReadContext) -> list[Table]:
    options, first = context.options, file.head.strip().splitlines()[0]
    is_table = file.suffix in _DELIMITED or options.separator
    markup = plain.markup_of(first)
    if markup is plain.FASTTEXT and not (options.separator or (is_table and options.no_header)):
        return plain.read_marked_lines(file, plain.fasttext_markup(file))
    if markup and not is_table:
        return plain.read_marked_lines(file, markup)
    if is_table or options.no_header:
        return read_delimited(file, context)
    for is_format, read in _TEXT_READERS:
        if is_format(file):
            return read(file, context)
    # Excel's "Unicode Text" is a table with tabs, which can have titles above its header.
    separator, known_names = find_separator(file, options)
    if not is_plain(first, options) or (separator == "\t" and known_names):
        return read_delimited(file, context)
    if not context.row_by_row and is_transcript(file):
        return read_transcript(file, context)
    return read_tab_pairs(file, context) or plain.read_lines(file, context)


def is_plain(first: str, options: ReadOptions) -> bool:
    """Whether the first line of text of no known type is a text itself, rather than a header or markup."""
    if plain.markup_of(first) or options.no_header or options.separator or "text" in options.roles():
        return False
    cells = [cell.strip('"') for cell in re.split(r"[\t,;|]", first.strip())]
    known = header_score(cells, options)
    spaced = any(cell[:1].isspace() for cell in cells)  # as in "Question, can I pay later?"
    return not (known > 1 or (known and len(cells) > 1 and not spaced) or first.strip().lower() == "text")
