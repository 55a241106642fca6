"""Each entry point of `tfdialog.data` has an example in its docstring, and every example runs."""

import doctest
import importlib
import pkgutil

import pytest

import tfdialog.data

ENTRY_POINTS = {
    *("open_corpus", "Corpus", "ReadOptions", "as_json_lines", "read_rows", "read_table", "Rows", "Row"),
    *("Dialog", "Turn", "dialog_json", "fold_rare", "merge_speakers", "pair_key", "split"),
    *("fit_computed", "Computed", "profile", "Profile", "SplitProfile"),
    *("write_dialogs", "DialogFile", "write_sheet", "check_sheet_path", "fresh_names"),
}
MODULES = [module.name for module in pkgutil.walk_packages(tfdialog.data.__path__, "tfdialog.data.")]
DOCSTRINGS = [
    test for name in MODULES for test in doctest.DocTestFinder().find(importlib.import_module(name))
]
EXAMPLES = {test.name.rpartition(".")[2]: test for test in DOCSTRINGS if test.examples}


@pytest.mark.parametrize("name", sorted(ENTRY_POINTS.union(EXAMPLES)))
def test_the_example_runs(name):
    failed, attempted = doctest.DocTestRunner().run(EXAMPLES[name])
    assert attempted and not failed
