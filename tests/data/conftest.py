import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.options import ReadOptions
from tfdialog.data.records import LABEL


@pytest.fixture
def save(tmp_path):
    """Writes text as UTF-8, or bytes, and returns the path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def texts_of():
    """A source's (text, label) pairs."""

    def read(source, split="train", **options):
        dialogs = open_corpus(source, ReadOptions(**options), "texts").splits[split]
        return [(turn.text, turn.labels.get(LABEL)) for dialog in dialogs for turn in dialog.turns]

    return read


@pytest.fixture(scope="session")
def turns_of():
    """A source's dialogs, each as a list of its turns' texts or of another of their fields."""

    def read(source, field="text", split="train", **options):
        dialogs = open_corpus(source, ReadOptions(**options), "dialogs").splits[split]
        return [[getattr(turn, field) for turn in dialog.turns] for dialog in dialogs]

    return read
