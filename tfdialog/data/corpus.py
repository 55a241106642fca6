"""A corpus: the dialogs behind a DATA argument, by split."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import msgspec

from tfdialog.data.formats import read_tables
from tfdialog.data.formats.plain import read_sst_phrases
from tfdialog.data.options import NO_OPTIONS, ReadOptions
from tfdialog.data.records import Dialog, Shape, with_labels
from tfdialog.data.sources.catalog import Source, locate
from tfdialog.data.sources.in_memory import Data
from tfdialog.data.storage.dialog_files import Spool
from tfdialog.data.tables.assembly import Assembler, Rows
from tfdialog.data.tables.table import ReadContext, Table
from tfdialog.errors import InputError
from tfdialog.progress import Progress

SPLITS = ("train", "validation", "test", "out_of_scope_validation", "out_of_scope_test")


def open_corpus(source: Data, options: ReadOptions = NO_OPTIONS, shape: Shape | None = None) -> "Corpus":
    """Finds the files of a file, folder, zip or named set. They are read when `splits` is first used.

    Args:
        source: a path, or a name from the catalog.
        options: the column flags.
        shape: "texts" for labelled texts, each a dialog of one turn; "dialogs" for conversations;
            None for whichever the data holds.
    """
    found = locate(source)
    name = str(source if found.content is None else found.root)
    return Corpus(name, found, options.over(found.entry.reading) if found.entry else options, shape)


def tables_of(source: Source, context: ReadContext) -> Iterator[Table]:
    files = source.files(context.options.encoding)
    if source.entry and source.entry.phrases:
        return iter(read_sst_phrases(files, context))
    return read_tables(files, context)


class Corpus:
    """Made by `open_corpus`. Its dialogs are kept in temporary files, not in memory."""

    def __init__(self, name: str, source: Source, options: ReadOptions, shape: Shape | None) -> None:
        self.name, self.source = name, source
        self._options, self._shape = options, shape

    @property
    def splits(self) -> dict[str, Sequence[Dialog]]:
        """Those of `SPLITS` that have dialogs."""
        return self._content[0]

    @property
    def notes(self) -> list[str]:
        """Sentences that count every row left out, and warn of what looks wrong."""
        return self._content[1]

    @property
    def shape(self) -> Shape:
        return self._content[2]

    def evaluation_split(self) -> Sequence[Dialog]:
        """The dialogs to measure a model on: test, else validation, else all."""
        splits = self.splits
        return splits.get("test") or splits.get("validation") or next(iter(splits.values()))

    def fingerprint(self) -> str:
        """Changes with the files' bytes, their names within the source and the options. Parses nothing."""
        entry, root = self.source.entry, self.source.root
        digest = hashlib.sha256(msgspec.json.encode([self._options, self._shape, entry and entry.phrases]))
        if self.source.content is not None:  # the same as for a file that holds these lines
            digest.update(b".jsonl" + hashlib.sha256(self.source.content).digest())
        for path in self.source.paths:
            name = (
                Path(path.name.lower().removesuffix(".gz")).suffix if path == root else path.relative_to(root)
            )
            digest.update(os.fsencode(name))
            try:
                with path.open("rb") as stream:
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
            except OSError as error:
                raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        return digest.hexdigest()

    @cached_property
    def _content(self) -> tuple[dict[str, Sequence[Dialog]], list[str], Shape]:
        context = ReadContext(self._options, self._shape)
        assembler = Assembler(context)
        spools: defaultdict[str, Spool] = defaultdict(Spool)
        with Progress(f"rows read from {self.name}") as progress:
            for table in tables_of(self.source, context):
                table.rows = _counted(table.rows, progress)
                for split, dialog in assembler.read(table):
                    spools[split].append(dialog)
        rejected = assembler.finish(self.name)
        if not spools:
            raise InputError(" ".join([f"{self.name} has no rows with text.", *context.notes.lines()]))
        splits: dict[str, Sequence[Dialog]] = {
            name: Spool(_without(dialog, rejected) for dialog in spools[name]) if rejected else spools[name]
            for name in SPLITS
            if name in spools
        }
        if "train" not in splits and (first := next(iter(splits))) in ("validation", "test"):
            if len(splits) > 1:
                context.notes.add(f"{self.name} has no train part, so its {first} part is read as train.")
            splits = {"train": splits.pop(first), **splits}
        return splits, context.notes.lines(), assembler.shape


def _counted(rows: Rows, progress: Progress) -> Rows:
    for count, row in enumerate(rows, 1):
        yield row
        if count % 100 == 0:
            progress.advance(100)


def _without(dialog: Dialog, attributes: set[str]) -> Dialog:
    turns = (
        with_labels(turn, {name: value for name, value in turn.labels.items() if name not in attributes})
        for turn in dialog.turns
    )
    return Dialog(tuple(turns), dialog.id)
