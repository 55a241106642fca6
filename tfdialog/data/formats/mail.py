"""Mail: `.eml` files, mboxes, and folders of either. Each mail is a row with its subject and its body."""

import codecs
import email
import email.policy
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message
from typing import Any

from tfdialog.data.files import File, guess_encoding
from tfdialog.data.tables.splits import split_named
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

_SUFFIXES = (".eml", ".mbox", ".mbx")
_HEADERS = ("from", "date", "subject")
_HEAD_BYTES = 2**15
# `mailbox` would cut a mail at any line that begins with "From ", and cannot read from a zip or a gzip.
_SEPARATOR = re.compile(rb"From (.*\d:\d\d.*|\S* ?)[\r\n]+[\w-]+:")  # with the start of the next line
_HEADER_BLOCK = re.compile(rb"(?:From .*\n)?(?:[\w-]+:.*\n(?:[ \t].*\n)*)+")
_OPENING = re.compile(r"From:? .*@|(Received|Return-Path|Delivered-To|MIME-Version|Message-ID): ", re.I)
_STORAGE = ("cur", "new", "mbox")  # the parts of a Maildir and of Apple's mailboxes


def opens_mail(line: str) -> bool:
    """Whether a first line is likelier a mail's than a text of its own."""
    return bool(_OPENING.match(line))


def is_mail(file: File) -> bool:
    """Whether its name says so, or it opens with headers of which one names the sender."""
    if file.suffix in _SUFFIXES:
        return True
    block = None
    with suppress(InputError), file.open() as stream:  # a folder's other files need not be readable
        block = _HEADER_BLOCK.match(stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8))
    names = set(re.findall(rb"(?m)^[\w-]+(?=:)", block[0].lower() if block else b""))
    return b"from" in names and not names.isdisjoint((b"subject", b"date", b"message-id"))


def read_mail(files: list[File], context: ReadContext) -> list[Table]:
    """A table for each split. Any other header is a column too if a flag names it."""
    if context.shape == "dialogs":
        raise InputError(f"{files[0].name} is mail, which is read as single texts and not as dialogs.")
    labels = {} if "label" in context.options.roles() else _labels(files)
    if labels and not context.row_by_row:
        context.notes.add("The name of each mail's folder or mbox is taken as its label.")
    context.used_flags.add("encoding")
    by_split = defaultdict(list)
    for file in files:
        by_split[next(filter(None, map(split_named, _places(file)[::-1])), "")].append(file)
    tables, named = [], sorted(context.options.named_columns() - {"body", "file", "label", *_HEADERS})
    for split, group in by_split.items():
        first = group[0]
        name = first.name if len(group) == 1 else first.name.removesuffix(str(first.path)) + split
        sample = itertools.islice((mail for file in group for mail in _mails(file)), 100 if named else 0)
        found = {header for mail in sample for header in named if header in mail}
        headers = [*_HEADERS, *sorted(found)]
        rows = _rows(group, headers, labels)
        columns = ["file", *headers, "body", *(["label"] if labels else [])]
        tables.append(Table(name.rstrip("/"), columns, enumerate(rows, 1), split, "mail"))
    return tables


def _places(file: File) -> list[str]:
    """The folders that a file lies in, and its own name if it is an mbox among others."""
    parts = [*file.path.parent.parts, *([file.stem] if file.suffix in _SUFFIXES[1:] else [])]
    return [part.removesuffix(".mbox") for part in parts if part not in _STORAGE and not file.alone]


def _labels(files: list[File]) -> dict[str, str]:
    """Each file's label, which is the first of its places in which the files differ."""
    places = [[part for part in _places(file) if not split_named(part)] for file in files]
    for names in itertools.zip_longest(*places, fillvalue=""):
        if len({re.sub(r"[\d\W_]+", "", name) for name in names}) > 1:  # `part1` and `part2` are one whole
            return {file.name: name for file, name in zip(files, names, strict=True)}
    return {}


def _mails(file: File) -> Iterator[Message]:
    lines = (line for block in file.blocks() for line in block.splitlines(keepends=True))
    first = next(filter(bytes.strip, lines), b"").removeprefix(codecs.BOM_UTF8)
    is_mbox, content = first.startswith(b"From "), []
    for line, following in itertools.pairwise(itertools.chain([first], lines, [b""])):
        content.append(line[1:] if is_mbox and re.match(rb">+From ", line) else line)
        if is_mbox and line.startswith(b"From ") and content[1:] and _SEPARATOR.match(line + following):
            yield _parsed(content[:-1], file)
            content = [line]
    if first:
        yield _parsed(content, file)


def _parsed(lines: list[bytes], file: File) -> Message:
    """The older policy is lenient: it accepts the unquoted boundaries that some programs write."""
    if not (mail := email.message_from_bytes(b"".join(lines), policy=email.policy.compat32)).keys():
        raise InputError(f"{file.name} holds a mail without headers. Export it again as .eml or mbox.")
    return mail


def _rows(files: list[File], headers: list[str], labels: dict[str, str]) -> Iterator[Cells]:
    for file in files:
        try:
            for mail in _mails(file):
                cells = {"file": str(file.path), **{name: _header(mail, name, file) for name in headers}}
                cells["body"] = _body(mail, file)
                yield cells | ({"label": labels[file.name]} if labels else {})
        except RecursionError:
            raise InputError(f"{file.name} holds a mail whose parts are nested too deeply.") from None


def _header(mail: Message, name: str, file: File) -> str:
    """A header as plain text. It is not parsed as an address or a date, since real ones are often broken."""
    raw = next((value for key, value in mail.raw_items() if key.lower() == name), "")
    text = _decoded(raw.encode(errors="surrogateescape"), mail.get_content_charset(), file)
    return str(email.policy.default.header_factory("subject", re.sub(r"[\r\n]", "", text)))


def _body(part: Any, file: File) -> str:
    """The text of a part and of those in it, less attached files. Of alternatives, plain text wins."""
    if part.is_multipart():
        inner = part.get_payload()
        if is_choice := part.get_content_subtype() == "alternative":
            inner = sorted(inner, key=lambda choice: choice.get_content_subtype() != "plain")
        bodies = filter(None, (_body(child, file) for child in inner))
        return next(bodies, "") if is_choice else "\n".join(bodies)
    is_file = part.get_content_disposition() == "attachment" or part.get_filename()
    if is_file or part.get_content_type() not in ("text/plain", "text/html"):
        return ""
    content = _decoded(part.get_payload(decode=True) or b"", part.get_content_charset(), file)
    return re.sub(r"\r\n?", "\n", content).strip()


def _decoded(content: bytes, charset: str | None, file: File) -> str:
    """Text in the encoding that the user or the mail names or, if that cannot be right, in the likeliest."""
    with suppress(LookupError, ValueError):
        return content.decode(file.given_encoding or charset or "utf-8")
    return content.decode(guess_encoding([content]), "replace")
