"""The examples in the docstrings of `tfdialog.data` run."""

import doctest
import importlib
import pkgutil

import pytest

import tfdialog.data

MODULES = [module.name for module in pkgutil.walk_packages(tfdialog.data.__path__, "tfdialog.data.")]
FOUND = [test for name in MODULES for test in doctest.DocTestFinder().find(importlib.import_module(name))]


@pytest.mark.parametrize("test", [test for test in FOUND if test.examples], ids=lambda test: test.name)
def test_the_example_runs(test):
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed
