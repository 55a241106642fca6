"""Every public name is documented, and every example in those docstrings runs.

An example sees `tfdialog`, its public names, and the names of its own module. It runs in an empty folder, in
which `runs/intent` is the run that the example of `train` makes, and `served/chat` is a chat model's export.
`runs/support` is a chat run on a support log.
"""

import contextlib
import doctest
import inspect
import shutil

import pytest

import tfdialog
from tests.compatibility.surface import public_objects

FIRST_NAMES = {id(value): name for name, value in reversed(public_objects().items())}
DOCUMENTED = {
    name: value
    for name, value in public_objects().items()
    if name == FIRST_NAMES.get(id(value)) and not isinstance(value, int) and ">>>" in (value.__doc__ or "")
}


def run_examples(name, value, folder):
    names = {name: getattr(tfdialog, name) for name in tfdialog.__all__}
    names |= vars(inspect.getmodule(value)) | {"tfdialog": tfdialog}
    test = doctest.DocTestParser().get_doctest(value.__doc__, names, name, None, 0)
    runner, report = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE), []
    with contextlib.chdir(folder):
        result = runner.run(test, out=report.append)
    assert result.attempted and not result.failed, "".join(report) or "all of it is skipped"


@pytest.fixture(scope="module")
def intent_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    run_examples("tfdialog.train", tfdialog.train, folder)
    return folder / "runs/intent"


@pytest.mark.parametrize("name", sorted(DOCUMENTED))
def test_the_example_runs(name, request, tmp_path):
    text = DOCUMENTED[name].__doc__
    if "runs/intent" in text:
        shutil.copytree(request.getfixturevalue("intent_run"), tmp_path / "runs/intent")
    if "runs/support" in text:
        shutil.copytree(request.getfixturevalue("support_run"), tmp_path / "runs/support")
    if '"served/chat"' in text:
        shutil.copytree(request.getfixturevalue("chat_export"), tmp_path / "served/chat/1")
    run_examples(name, DOCUMENTED[name], tmp_path)


@pytest.mark.parametrize("name", [name for name in tfdialog.__all__ if callable(getattr(tfdialog, name))])
def test_the_docstring_has_an_example_and_names_each_argument(name):
    value = getattr(tfdialog, name)
    assert ">>>" in value.__doc__
    if inspect.isfunction(value):
        assert "Returns:" in value.__doc__ or inspect.signature(value).return_annotation is None
    if not (inspect.isclass(value) and issubclass(value, Exception)):
        arguments = inspect.signature(value.__init__ if inspect.isclass(value) else value).parameters
        assert [
            a for a in arguments if a not in ("self", "kwargs") and a[0] != "_" and a not in value.__doc__
        ] == []
