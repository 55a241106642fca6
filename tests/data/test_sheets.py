"""Sheets run no formula, take every row, and spare a person's work."""

import csv
import io
import json
import os
import re
import signal

import pytest

from tfdialog.data import sheets
from tfdialog.data.rows import read_table
from tfdialog.data.sheets import write_output, write_sheet
from tfdialog.errors import InputError

FORMULAS = [
    f"{before}{padding}{formula}"
    for before in ("", "hi;", "hi,", "hi\t", "hi\n", "hi\r\n", "\n", "'")
    for padding in ("", " ", '"', "\0", "\xa0", "'", "\u2019")
    for formula in ("=1+1;", "+1+1", "-1+1", "@SUM(1)")
]


def column_of(path, name="text"):
    return [row.cells[name] for row in read_table(path)]


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_no_separator_uncovers_a_formula(tmp_path, suffix):
    columns = ["id", "text", "a;=1+1"]
    write_sheet(
        path := tmp_path / f"a.{suffix}", columns, [dict.fromkeys(columns, text) for text in FORMULAS]
    )
    content = path.read_bytes().decode("utf-8-sig")
    for separator in ",;\t":
        cells = [
            cell for row in csv.reader(io.StringIO(content, newline=""), delimiter=separator) for cell in row
        ]
        assert [cell for cell in cells if re.match(r"[\s\0]*[=+\-@]", cell)] == []
    assert column_of(path) == column_of(path, "a;=1+1") == FORMULAS


def test_another_programs_quotes_are_read_as_they_stand(save):
    assert column_of(save("a.csv", "id,text\n1,\"run('ls', '-l')\"\n")) == ["run('ls', '-l')"]


def test_lists_stay_json_for_other_programs(tmp_path):
    write_sheet(path := tmp_path / "a.csv", ["scores"], [{"scores": [-0.5, -1e-9]}])
    assert json.loads(path.read_text("utf-8-sig").splitlines()[1].strip('"')) == [-0.5, -1e-9]


@pytest.mark.parametrize(
    ("text", "kept"),
    [("a" * 40_000, 32_767), ("👍" * 20_000, 16_383), ("\r" * 5_000, 4_681), ("a" + "\r" * 5_000, 4_681)],
    ids=["letters", "emoji", "escapes", "half an escape"],
)
def test_a_long_cell_is_cut_with_a_warning(tmp_path, capsys, text, kept):
    write_sheet(
        path := tmp_path / "a.xlsx", ["id", "text"], [{"id": 1, "text": "hi"}, {"id": 2, "text": text}]
    )
    assert column_of(path) == ["hi", text[:kept]]
    assert re.search(r"Cells cut to the 32,767 .*: 1 \(.*a.xlsx, row 3\)", capsys.readouterr().err)


def test_a_full_sheet_goes_on_in_the_next(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sheets, "MAX_ROWS", 3)
    write_sheet(path := tmp_path / "a.xlsx", ["text"], [{"text": text} for text in "abcde"])
    assert column_of(path) == list("abcde") and "several sheets" in capsys.readouterr().err


def test_an_edit_shows_even_if_the_files_time_is_put_back(tmp_path):
    write_output(path := tmp_path / "a.csv", ["text"], [{"text": "a"}], force=False)
    written = path.stat().st_mtime_ns
    write_sheet(path, ["text"], [{"text": "b"}])
    os.utime(path, ns=(written, written))
    with pytest.raises(InputError, match="--force"):
        write_output(path, ["text"], [], force=False)
    assert column_of(path) == ["b"]


def test_a_sheet_that_is_saved_while_the_rows_are_computed_is_spared(save):
    def rows():
        yield {"text": "a"}
        save("a.csv", "mine")

    with pytest.raises(InputError, match="--force"):
        write_output(path := save("a.csv", ""), ["text"], rows(), force=False)
    assert path.read_text() == "mine"


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl"])
@pytest.mark.parametrize(("moment", "kept"), [("computing", ["0", "1"]), ("writing", ["0", "1", "2"])])
def test_ctrl_c_keeps_the_finished_rows_and_replaces_no_file(tmp_path, capsys, suffix, moment, kept):
    class Interrupted(dict):
        def get(self, name):
            signal.raise_signal(signal.SIGINT)
            return self[name]

    def rows():
        yield from ({"text": "0"}, {"text": "1"})
        if moment == "computing":
            signal.raise_signal(signal.SIGINT)
        yield from (Interrupted(text="2"), {"text": "3"})

    earlier = [tmp_path / f"a{suffix}", tmp_path / f"a.unfinished{suffix}"]
    for path in earlier:
        path.write_text("earlier")
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            write_sheet(earlier[0], ["text"], rows(), keep_unfinished=True)
    finally:
        assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler
    (new,) = set(tmp_path.iterdir()) - set(earlier)
    assert [row.cells["text"] for row in read_table(new)] == kept
    assert {path.read_text() for path in earlier} == {"earlier"}
    assert f"first {len(kept)} rows are in {new}" in capsys.readouterr().err
