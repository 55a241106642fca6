import hashlib
import shutil

import pytest

from tests.pipeline import toy
from tfdialog import train


@pytest.fixture
def moments(monkeypatch):
    """Makes `toy` a kind, and gives the list of what it does."""
    toy.install(monkeypatch.setitem)
    monkeypatch.setattr(toy.ToySteps, "moments", [])
    return toy.ToySteps.moments


@pytest.fixture(scope="session")
def posts(tmp_path_factory):
    return toy.write_posts(tmp_path_factory.mktemp("posts") / "posts.csv")


@pytest.fixture(scope="session")
def _first_run(posts, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        toy.install(patch.setitem)
        return train("toy", posts, tmp_path_factory.mktemp("first") / "run").folder


@pytest.fixture
def toy_run(_first_run, moments, tmp_path):
    """A copy of a run with version 1, so every test that uses it also shows that runs can be moved."""
    return shutil.copytree(_first_run, tmp_path / "run")


@pytest.fixture
def contents():
    def of(folder):
        files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
        return {path.relative_to(folder): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}

    return of
