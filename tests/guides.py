"""Follows a page of docs/guides/ in this process, as its reader would in a shell.

Training is slow, so each guide is followed in the test module that needs its model anyway.
"""

import contextlib
import csv
import io
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import urllib3
from click.testing import CliRunner

from tfdialog.cli.main import cli
from tfdialog.server import Server
from tfdialog.server.config import log

ROOT = Path(__file__).parents[1]
ADDRESS = "http://127.0.0.1:8501"


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)


class Guide:
    """The page's commands and programs, which `do` runs in order. Leaving the block fails if any is left.

    Args:
        name: The page's name.
        folder: The reader's working folder.
        done: How many of the first steps a fixture has run.
    """

    def __init__(self, name, folder, done=0):
        page = (ROOT / f"docs/guides/{name}.md").read_text("utf-8")
        blocks = re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL)
        self.steps = []
        for kind, code in blocks:
            self.steps += code.splitlines() if kind == "sh" else [code]
        del self.steps[:done]
        self.folder, self.url = folder, None

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        assert error or not self.steps

    def do(self, expected, *flags, settings=None, typed=None):
        """Runs the next step, which must hold `expected`, with more flags and settings. Gives its output."""
        step = self.steps.pop(0)
        assert expected in step
        with contextlib.chdir(self.folder):
            if "\n" in step:
                with contextlib.redirect_stdout(io.StringIO()) as printed:
                    exec(step.replace(ADDRESS, self.url), {})
                return printed.getvalue()
            match shlex.split(step):
                case ["mkdir", folder]:
                    return Path(folder).mkdir()
                case ["cp", *files, folder]:
                    return [shutil.copy(file, folder) for file in files]
                case ["curl", "-s", url]:
                    return self._request("GET", url)
                case ["curl", "-s", url, "-d", body]:
                    return self._request("POST", url, body)
                case ["echo", line, "|", "tfdialog", *arguments]:
                    typed = f"{line}\n"
                case ["tfdialog", *arguments]:
                    pass
                case _:
                    pytest.fail(f"Cannot run: {step}")
            changes = (f"--set={key}={value}" for key, value in (settings or {}).items())
            result = CliRunner().invoke(
                cli, [*arguments, *map(str, flags), *changes], input=typed, catch_exceptions=False
            )
        assert result.exit_code == 0, result.output
        return result.stdout

    def serve(self, meanwhile):
        """Runs the next step, `tfdialog serve`, on free ports. It ends when `meanwhile()` returns."""

        def wait(server):
            self.url = server.url
            meanwhile()

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Server, "wait", wait)
            patch.setattr(os, "environ", os.environ.copy())  # The command sets up a process of its own.
            for name in ("handlers", "propagate", "level"):
                patch.setattr(log, name, getattr(log, name))
            self.do("tfdialog serve", "--rest-api-port=0", "--port=0")
        assert self.url

    def _request(self, method, url, body=None):
        assert url.startswith(f"{ADDRESS}/")
        response = urllib3.request(method, url.replace(ADDRESS, self.url), body=body)
        assert response.status == 200, response.data
        return response.data.decode()
