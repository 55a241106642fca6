import functools

import pytest

from tests.server import toys
from tfdialog.server import Server, service


@pytest.fixture(scope="session")
def echoes(build_once):
    """Number -> a SavedModel of the toy model that answers with that number."""
    return lambda number: build_once(f"echo-{number}", lambda folder: toys.save_echo(folder, number))


@pytest.fixture
def base(tmp_path, echoes):
    """The base folder of the model `echo`, with version 1."""
    toys.publish(echoes(1), tmp_path / "echo", 1)
    return tmp_path / "echo"


@pytest.fixture(scope="session")
def serve():
    return functools.partial(Server, rest_api_port=0, port=0)


@pytest.fixture
def quick_polls(monkeypatch):
    monkeypatch.setattr(service, "_POLL_SECONDS", 0.05)


@pytest.fixture(scope="session")
def models(tmp_path_factory, chat_export, intent_export, echoes, serve):
    """A server of real exports, `chat`, `intent` and `tagger`, and of the toy under an awkward name."""
    folder = tmp_path_factory.mktemp("models")
    toys.publish(chat_export, folder / "chat", 1)
    toys.publish(intent_export, folder / "intent", 1)
    toys.save_tagger(folder / "tagger/1")
    toys.publish(echoes(1), folder / toys.AWKWARD_NAME, 1)
    with serve(sorted(folder.iterdir())) as server:
        yield server
