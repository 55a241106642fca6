"""Seeded property tests of the readers, the writers and the splitter."""

import csv
import gzip
import io
import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfdialog.data.corpus import open_corpus
from tfdialog.data.records import LABEL, Dialog, Turn
from tfdialog.data.rows import read_rows, read_table
from tfdialog.data.sheets import write_sheet
from tfdialog.data.splits import split
from tfdialog.errors import InputError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
cells = st.text(st.sampled_from('ab é€’,;|\t"\n\r01.'), max_size=12).map(lambda text: f"x{text}")
any_text = st.text(max_size=10) | st.lists(
    st.sampled_from([*"='-+@\"\t\r\n ,;1\0\ufeff", "_x000D_", "_x005F_", "text"]), max_size=5
).map("".join)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@seeded
@given(
    rows=st.lists(st.tuples(cells, cells), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t"),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.booleans(),
    packed=st.booleans(),
)
def test_a_table_reads_the_same_however_it_was_saved(
    folder, texts_of, rows, separator, end, encoding, title, packed
):
    lines = []
    for row in [["Export"]] * title + [("Text", "Label"), *rows]:
        csv.writer(line := io.StringIO(), delimiter=separator).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n"))
    content = end.join(lines).encode(encoding)
    (path := folder / "t.csv").write_bytes(gzip.compress(content) if packed else content)
    tidy = [tuple(unicodedata.normalize("NFC", " ".join(cell.split())) for cell in row) for row in rows]
    assert [(" ".join(text.split()), label) for text, label in texts_of(path)] == tidy


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl"])
@seeded
@given(texts=st.lists(any_text, min_size=1, max_size=8))
def test_what_is_written_reads_back_unchanged(folder, suffix, texts):
    rows = [{"text": text, "id": f"{number:03}"} for number, text in enumerate(texts)]
    write_sheet(path := folder / f"w.{suffix}", ["text", "id"], rows)
    assert [row.cells for row in read_table(path)] == rows


keys = st.sampled_from(
    [
        "text",
        "label",
        "turns",
        "messages",
        "role",
        "content",
        "split",
        "dialog_id",
        "order",
        "labels",
        "train",
        "x",
    ]
)
documents = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | st.sampled_from(["", "hi", "test", "system", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=12,
)
pieces = st.sampled_from(
    [
        *',;\t\n\r"{}[]():- \0é',
        "text",
        "label",
        "dialog_id",
        "__label__",
        "__eou__",
        "(2 ",
        "nlu",
        "intent",
        "<s>",
        "</s>",
    ]
)


def read_every_way(path):
    for shape in ("texts", "dialogs"):
        try:
            splits = open_corpus(path, shape=shape).splits
            assert all(
                turn.text.strip() for part in splits.values() for dialog in part for turn in dialog.turns
            )
        except InputError as error:
            assert path.name in str(error)
        try:
            assert all(isinstance(row.text, str) for row in read_rows(path, shape=shape))
        except InputError as error:
            assert path.name in str(error)


@settings(seeded, max_examples=200)
@given(items=st.lists(documents, min_size=1, max_size=3))
def test_any_json_is_read_or_refused_by_name(folder, items):
    (path := folder / "any.json").write_text("\n".join(map(json.dumps, items)))
    read_every_way(path)


@settings(seeded, max_examples=300)
@given(
    content=st.binary(max_size=30) | st.lists(pieces, max_size=20).map(lambda parts: "".join(parts).encode()),
    suffix=st.sampled_from(["csv", "txt", "jsonl", "yml", "xml", "xlsx"]),
)
def test_any_bytes_are_read_or_refused_by_name(folder, content, suffix):
    (path := folder / f"any.{suffix}").write_bytes(content)
    read_every_way(path)


@seeded
@given(rows=st.lists(st.tuples(st.integers(0, 40), st.booleans()), max_size=80), seed=st.integers(0, 9))
def test_a_split_loses_nothing_and_leaks_nothing(rows, seed):
    dialogs = [
        Dialog((Turn(f"TEXT {n}!" if loud else f"text {n}", {LABEL: str(n % 4)}),), str(index))
        for index, (n, loud) in enumerate(rows)
    ]
    fractions = {"validation": 0.1, "test": 0.1}
    parts = [[int(dialog.id) for dialog in part] for part in split(dialogs, fractions, seed).values()]
    assert sorted(index for part in parts for index in part) == list(range(len(rows)))
    assert sum(len({rows[index][0] for index in part}) for part in parts) == len({n for n, _ in rows})
    assert {rows[index][0] % 4 for index in parts[0]} == {n % 4 for n, _ in rows}
