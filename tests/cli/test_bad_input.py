"""Bad input gets one message and exit status 2, in a process that cannot load TensorFlow."""

import contextlib
import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from click.testing import CliRunner

from tfdialog.cli.main import COMMANDS, cli

PROGRAM = """
import sys
sys.modules["tensorflow"] = None  # importing it now fails
from tfdialog.cli.main import main
main()
"""

FILES = {
    "good.csv": "text,label\n" + "".join(f"word {n},{'ab'[n % 2]}\n" for n in range(40)),
    "empty.csv": "",
    "columns.csv": "alpha,beta,gamma\nhi,there,x\nho,here,y\n",
    "one.csv": "text,label\n" + "".join(f"word {n},a\n" for n in range(40)),
    "tiny.csv": "text,label\nhi,a\nho,b\n",
    "log.jsonl": "".join(json.dumps({"turns": [f"hi {n}", "ho"]}) + "\n" for n in range(20)),
    "old/run.json": '{"format": 1, "kind": "intent"}',
    "old/serving/1/saved_model.pb": "published",
    "future/run.json": '{"format": 99, "kind": {"name": "intent"}, "more": true}',
    "notes/diary.txt": "mine",
}


def tfdialog(arguments, folder):
    command = [sys.executable, "-c", PROGRAM, *arguments.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def invoke_without_tensorflow(arguments, folder):
    assert sys.modules.setdefault("tensorflow", None) is None  # importing it now fails
    with contextlib.chdir(folder):
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


@pytest.fixture(scope="module")
def new_process():
    """One process for all cases, since starting it takes far longer than a case does."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train intent gone.csv --out new", ["gone.csv"]),
        ("train intent empty.csv --out old", ["empty.csv"]),
        ("train intent columns.csv --out new", ["columns.csv", "alpha", "--column"]),
        ("train intent one.csv --out old", ["one.csv", "only one class, 'a'"]),
        ("train intent tiny.csv --out new", ["tiny.csv", "too few"]),
        ("train intent good.csv --out old --set fit.epocs=3", ["Did you mean fit.epochs"]),
        ("train intent good.csv --out new --vectors gone.txt", ["gone.txt"]),
        ("train intent good.csv --out notes", ["holds other files"]),
        ("train intent good.csv --out future", ["newer tfdialog", "format 99"]),
        ("train chat log.jsonl --out old", ["kind intent"]),
        ("train chat log.jsonl --out new --set data.attributes=act", ["log.jsonl", "no attribute 'act'"]),
        ("train chat log.jsonl --out new --reply-as bot", ["no turn spoken by 'bot'"]),
        ("train tagger log.jsonl --out new", ["log.jsonl", "no labels"]),
        ("run good.csv --out new", ["good.csv is not TOML"]),
        ("evaluate notes good.csv", ["notes is not a run"]),
        ("predict future good.csv", ["newer tfdialog"]),
        ("predict old gone.csv", ["gone.csv"]),
        ("predict old good.csv --out good.csv", ["--out names the input"]),
        ("predict old good.csv --out answers.pdf", [".xlsx"]),
        ("annotate log.jsonl --tagger act=old --out new.jsonl", ["kind tagger is needed"]),
        ("annotate log.jsonl --tagger text=old --out new.jsonl", ["cannot name an attribute"]),
        ("predict old good.csv --out one.csv", ["one.csv", "a person's work", "--force"]),
        ("predict old good.csv --out good.csv --force", ["--out names the input"]),
        ("predict old good.csv --force", ["--force", "--out"]),
        ("triage old good.csv --out one.csv", ["one.csv", "--force"]),
        ("replies old --out one.csv", ["one.csv", "--force"]),
        ("annotate log.jsonl --tagger act=old --out one.csv", ["one.csv", "--force"]),
        ("rollback old", ["none to go back to"]),
    ],
)
def test_one_message_and_nothing_harmed(new_process, tmp_path, arguments, words):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    status, stdout, stderr = new_process.submit(invoke_without_tensorflow, arguments, tmp_path).result()
    assert (status, stdout) == (2, ""), stderr
    *progress, message = stderr.splitlines()
    assert message.startswith("Error: ") and all(word in message for word in words), message
    assert all(line.startswith(("examples: ", "warning: ")) for line in progress)
    assert contents(tmp_path) == before and not (tmp_path / "new").exists()


def test_the_program_exits_with_that_message_and_status(tmp_path):
    result = tfdialog("train chat gone.csv --out new", tmp_path)
    assert (result.returncode, result.stdout) == (2, "") and not list(tmp_path.iterdir())
    (message,) = result.stderr.splitlines()
    assert message.startswith("Error: ") and "gone.csv" in message


def test_help_names_every_command(tmp_path):
    result = tfdialog("--help", tmp_path)
    assert result.returncode == 0 and all(f"  {name} " in result.stdout for name in COMMANDS)
