"""Each notebook runs from top to bottom, at its small size, in a kernel that holds no names."""

import ast
import os
import re
from pathlib import Path

import nbclient
import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient.util import run_sync

import tfdialog

FOLDER = Path(__file__).parents[1] / "notebooks"
each_notebook = pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("*.ipynb")))


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def plots(notebook):
    return sum("image/png" in out.get("data", {}) for cell in code_cells(notebook) for out in cell.outputs)


@pytest.fixture(scope="module")
def kernel():
    """The notebooks share one kernel, so that TensorFlow is imported once."""
    variables = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    manager = AsyncKernelManager()
    run_sync(manager.start_kernel)(env=variables | {"TFDIALOG_NOTEBOOK_SMALL": "1"})
    yield manager
    run_sync(manager.shutdown_kernel)()


@each_notebook
def test_it_runs_and_draws_its_plots(name, kernel, tmp_path):
    notebook = nbformat.read(FOLDER / name, as_version=4)
    stored = plots(notebook)
    (tmp_path / "pipelines").symlink_to(FOLDER.parent / "pipelines")
    (folder := tmp_path / "notebooks").mkdir()
    start = f"import os\nos.chdir({str(folder)!r})\n%reset -f"  # the last notebook's folder is gone by now
    notebook.cells.insert(0, nbformat.v4.new_code_cell(start))
    client = nbclient.NotebookClient(notebook, kernel, timeout=600)
    client.execute()
    client.kc.stop_channels()
    assert plots(notebook) == stored >= 2
    assert not list(folder.iterdir())


@each_notebook
def test_it_uses_public_names_only(name):
    source = "\n".join(cell.source for cell in code_cells(nbformat.read(FOLDER / name, as_version=4)))
    assert set(re.findall(r"\btfdialog\.(\w+)", source)) <= {*tfdialog.__all__, "server"}
    attributes = [node.attr for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]
    assert not [attribute for attribute in attributes if attribute.startswith("_")]


@each_notebook
def test_its_stored_outputs_hold_no_errors_logs_or_paths(name):
    for cell in code_cells(nbformat.read(FOLDER / name, as_version=4)):
        for output in cell.outputs:
            assert output.output_type != "error"
            assert output.get("name") != "stderr"
            text = output.get("text") or output.data["text/plain"]
            assert not re.search(r"(?<![\w/])/\w+/", text)
