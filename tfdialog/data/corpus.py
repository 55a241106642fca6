"""A corpus: the dialogs behind a DATA argument, by split."""

import hashlib
import itertools
import os
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec

from tfdialog.data.dialog_files import Spool
from tfdialog.data.files import File
from tfdialog.data.options import NO_OPTIONS, ReadOptions
from tfdialog.data.records import Dialog, Shape
from tfdialog.data.sources import Data, Source, locate
from tfdialog.data.tables.assembly import Assembler
from tfdialog.data.tables.attributes import alike_spellings, loose_spelling
from tfdialog.data.tables.splits import SplitCollector
from tfdialog.data.tables.table import Notes, NumberedRows, ReadContext, format_names
from tfdialog.errors import InputError
from tfdialog.progress import Progress


def open_corpus(source: Data, options: ReadOptions = NO_OPTIONS, shape: Shape | None = None) -> "Corpus":
    """Opens data to train on or to measure with. Files are read when `splits` is first used.

    `shape` is "texts" for labelled texts, each a dialog of one turn, "dialogs" for conversations, and None
    for whichever the data holds.

    >>> corpus = open_corpus([{"question": "Tea?", "answer": "Yes."}])
    >>> [turn.text for turn in corpus.splits["train"][0].turns]
    ['Tea?', 'Yes.']
    """
    found = locate(source)
    return Corpus(str(source if found.content is None else found.root), found, options, shape)


class _Content(NamedTuple):
    splits: dict[str, Sequence[Dialog]]
    notes: list[str]
    shape: Shape


class Corpus:
    """The data that `open_corpus` found. Its dialogs are kept in temporary files, not in memory.

    Attributes:
        name: What messages call it.
        source: Its files, and its entry in the catalog if it is a named set.

    >>> corpus = open_corpus([{"text": "hi", "label": "greet"}, {"text": "", "label": "greet"}])
    >>> corpus.shape, list(corpus.splits), corpus.notes
    ('texts', ['train'], ['Rows without text, skipped: 1 (The list, line 2).'])
    """

    def __init__(self, name: str, source: Source, options: ReadOptions, shape: Shape | None) -> None:
        self.name, self.source = name, source
        self._given, self._shape = options, shape
        self._options = source.reading(options)

    @property
    def splits(self) -> dict[str, Sequence[Dialog]]:
        """Those of `SPLITS` that have dialogs."""
        return self._content.splits

    @property
    def notes(self) -> list[str]:
        """Sentences that count every row left out, and warn of what looks wrong."""
        return self._content.notes

    @property
    def shape(self) -> Shape:
        return self._content.shape

    def evaluation_split(self) -> Sequence[Dialog]:
        """The dialogs to measure a model on: test, else validation, else all."""
        splits = self.splits
        return splits.get("test") or splits.get("validation") or next(iter(splits.values()))

    def fingerprint(self) -> str:
        """A hash of the files' bytes, their names within the source and the options. It parses nothing."""
        entry, root = self.source.entry, self.source.root
        digest = hashlib.sha256(msgspec.json.encode([self._options, self._shape, entry and entry.phrases]))
        if self.source.content is not None:  # the same as for a file that holds these lines
            digest.update(b".jsonl" + hashlib.sha256(self.source.content).digest())
        for path in self.source.paths:
            digest.update(os.fsencode(File.at(path).suffix if path == root else path.relative_to(root)))
            try:
                with path.open("rb") as stream:
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
            except OSError as error:
                raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        return digest.hexdigest()

    @cached_property
    def _content(self) -> _Content:
        context = ReadContext(self._options, self._shape)
        tables = self.source.tables(context)
        first_two = list(itertools.islice(tables, 2))
        assembler, collector = Assembler(context, single_table=len(first_two) == 1), SplitCollector()
        with Progress(f"rows read from {self.name}") as progress:
            for table in itertools.chain(first_two, tables):
                table.rows = _with_progress(table.rows, progress)
                collector.add(table, assembler.read(table))
        assembler.check(self.name, self._given)
        if not (splits := collector.splits(self.name, context.notes)):
            raise InputError(" ".join([f"{self.name} has no rows with text.", *context.notes.lines()]))
        rejected = assembler.attributes.rejected(assembler.records.internal.columns)
        spellings = _speaker_spellings(assembler.speakers, context.notes)
        if rejected or spellings:
            for name, dialogs in splits.items():
                splits[name] = Spool(_corrected(dialog, rejected, spellings) for dialog in dialogs)
        return _Content(dict(splits), context.notes.lines(), assembler.shape)


def _with_progress(rows: NumberedRows, progress: Progress) -> NumberedRows:
    for count, row in enumerate(rows, 1):
        yield row
        if count % 100 == 0:
            progress.advance(100)


def _speaker_spellings(speakers: Counter[str], notes: Notes) -> dict[str, str]:
    """One spelling for speakers that differ only in case: the lower-case one, or else the commonest."""
    spellings: dict[str, str] = {}
    for group in alike_spellings(speaker for speaker, _ in speakers.most_common()):
        lower = loose_spelling(group[0])
        spellings |= dict.fromkeys(group, lower if lower in group else group[0])
    if spellings:
        names = format_names(sorted(set(spellings.values())), 5)
        notes.add(f"Speakers whose names differ only in case, width or a final dot are read as one: {names}.")
    return spellings


def _corrected(dialog: Dialog, rejected: set[str], spellings: dict[str, str]) -> Dialog:
    """`dialog` without the `rejected` attributes, and with its speakers' names in their one spelling."""
    turns = []
    for turn in dialog.turns:
        kept = turn.with_labels({name: value for name, value in turn.labels.items() if name not in rejected})
        turns.append(msgspec.structs.replace(kept, speaker=spellings.get(turn.speaker, turn.speaker)))
    return Dialog(tuple(turns), dialog.id)
