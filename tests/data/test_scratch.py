"""A process that is stopped while it writes leaves none of the users' texts behind."""

import os
import signal
import subprocess
import sys

import pytest

from tfdialog.data.sheets import write_sheet

PROGRAM = """
import os, signal, sys
from pathlib import Path
from tfdialog.data.rows import read_rows
from tfdialog.data.sheets import write_sheet
from tfdialog.data.atomic import staged

def rows():
    yield from (row.cells for row in read_rows("-"))
    os.kill(os.getpid(), int(sys.argv[1]))

{setup}
with staged(Path("run/model")) as draft:
    draft.mkdir()
    write_sheet("answers.xlsx", ["text"], rows())
"""


def stopped(folder, number, setup=""):
    """The exit status, and the names of the files that are left, temporary ones included."""
    (folder / "tmp").mkdir()
    status = subprocess.run(
        [sys.executable, "-c", PROGRAM.format(setup=setup), str(number.value)],
        input=b"text\nmy card is lost\n",
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder / "tmp")},
    ).returncode
    return status, {path.name for path in folder.rglob("*")} - {"tmp", "run"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_removes_all_that_is_unfinished_and_shows_in_the_status(tmp_path, number):
    assert stopped(tmp_path, number, f"signal.signal({number.value}, signal.SIG_DFL)") == (-number, set())


def test_a_signal_that_nohup_ignores_stays_ignored(tmp_path):
    ignoring = "signal.signal(signal.SIGHUP, signal.SIG_IGN)"
    assert stopped(tmp_path, signal.SIGHUP, ignoring) == (0, {"answers.xlsx", "model"})


def test_the_next_write_removes_what_a_kill_left(tmp_path, save):
    status, left = stopped(tmp_path, signal.SIGKILL)
    assert status == -signal.SIGKILL and any(name.startswith("openpyxl") for name in left)
    save(".partial-other.csv-0123abcd", "a draft without a lock")
    save(".partial-diary-20240531", "mine")
    for folder in (tmp_path, tmp_path / "tmp"):
        write_sheet(folder / "other.csv", ["text"], [])
    files = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {"other.csv", ".partial-diary-20240531"}


def test_a_draft_that_is_being_written_is_left_alone(tmp_path):
    def rows():
        write_sheet(tmp_path / "a.jsonl", ["text"], [{"text": "inner"}])
        yield {"text": "outer"}

    write_sheet(tmp_path / "a.jsonl", ["text"], rows())
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"text":"outer"}\n']
