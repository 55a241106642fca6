"""Texts in one file and their labels in others, line for line: DailyDialog, TweetEval and SNIPS."""

import itertools
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from tfdialog.data.formats.plain import split_turns
from tfdialog.data.sources.files import File
from tfdialog.data.tables.table import Cells, ReadContext, Table
from tfdialog.errors import InputError

_DAILYDIALOG = {
    "act": dict(zip("1234", ("inform", "question", "directive", "commissive"), strict=True)),
    "emotion": dict(
        zip(
            "0123456",
            ("neutral", "anger", "disgust", "fear", "happiness", "sadness", "surprise"),
            strict=True,
        )
    ),
}


def read_dailydialog(files: list[File], context: ReadContext) -> list[Table]:
    by_path = {file.path: file for file in files}
    tables = []
    for file in files:
        if match := re.fullmatch(r"dialogues(?:_text|(_train|_validation|_test))\.txt", file.path.name):
            paths = {
                name: file.path.with_name(f"dialogues_{name}{match[1] or ''}.txt") for name in _DAILYDIALOG
            }
            labels = {name: by_path[path] for name, path in paths.items() if path in by_path}
            tables.append(Table(file.name, ["turns"], _dialogs(file, labels, context), file.split))
    if any(table.split for table in tables):  # the full download holds the whole set beside its parts
        return [table for table in tables if table.split]
    return tables


def _dialogs(file: File, labels: dict[str, File], context: ReadContext) -> Iterator[tuple[int, Cells]]:
    for number, (line, *label_lines) in _side_by_side([file, *labels.values()]):
        turns = [{"text": text, "speaker": "AB"[index % 2]} for index, text in enumerate(split_turns(line))]
        for name, codes in zip(labels, map(str.split, label_lines), strict=True):
            place = f"{labels[name].name}, line {number}"
            if unknown := set(codes) - _DAILYDIALOG[name].keys():
                raise InputError(f"{place}: {min(unknown)!r} is not one of DailyDialog's {name} numbers.")
            if len(codes) != len(turns):
                context.notes.count(f"Dialogs without one {name} for each turn, read with none", place)
                continue
            for turn, code in zip(turns, codes, strict=True):
                turn[name] = _DAILYDIALOG[name][code]
        yield number, {"turns": turns}


def read_label_files(files: list[File], context: ReadContext) -> list[Table]:
    """`X_text.txt` with `X_labels.txt` and perhaps `mapping.txt`, or `seq.in` with `label`."""
    by_path = {file.path: file for file in files}
    tables, mappings = [], set()
    for file in files:
        name = re.sub(r"text\.txt$", "labels.txt", file.path.name).replace("seq.in", "label")
        if name != file.path.name and (labels := by_path.get(file.path.with_name(name))):
            mapping = by_path.get(file.path.with_name("mapping.txt"))
            mappings.add(mapping.path.parent if mapping else PurePosixPath())
            tables.append(Table(file.name, ["text", "label"], _texts(file, labels, mapping), file.split))
    if len(mappings) > 1:
        folders = ", ".join(sorted(map(str, mappings)))
        raise InputError(f"The folders {folders} each have labels of their own. Give one of them.")
    return tables


def _texts(file: File, labels: File, mapping: File | None) -> Iterator[tuple[int, Cells]]:
    pairs = (line.strip().split(maxsplit=1) for line in mapping.lines()) if mapping else ()
    names = {pair[0]: pair[-1] for pair in pairs if pair}
    for number, (text, label) in _side_by_side([file, labels]):
        yield number, {"text": text, "label": names.get(label, label)}


def _side_by_side(files: list[File]) -> Iterator[tuple[int, list[str]]]:
    for number, lines in enumerate(itertools.zip_longest(*(file.lines() for file in files), fillvalue=""), 1):
        stripped = [line.strip() for line in lines]
        if any(stripped):
            if "" in lines:
                short, long = files[lines.index("")], files[stripped.index(max(stripped))]
                raise InputError(f"{short.name} ends at line {number - 1}, but {long.name} goes on.")
            yield number, stripped
