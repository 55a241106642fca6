"""Each public function and class of `tfdialog.data` has an example, and it runs."""

import doctest
import inspect
import sys

import pytest

import tfdialog.data

PUBLIC = [
    item
    for item in map(vars(tfdialog.data).get, tfdialog.data.__all__)
    if inspect.isfunction(item) or inspect.isclass(item)
]


@pytest.mark.parametrize("item", PUBLIC, ids=lambda item: item.__name__)
def test_the_example_runs(item):
    names = dict(vars(sys.modules[item.__module__]))
    example = doctest.DocTestParser().get_doctest(item.__doc__, names, item.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
