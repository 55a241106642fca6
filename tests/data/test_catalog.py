"""Named data sets: lookup, download from a loopback server, and the counts of the real ones."""

import functools
import hashlib
import http.server
import threading
from collections import Counter

import pytest

from tfdialog.data import sources
from tfdialog.data.corpus import open_corpus
from tfdialog.data.profiling import profile
from tfdialog.errors import InputError

CONTENT = b"text,label\nhi,a\n"


@pytest.fixture
def offer(save, tmp_path, monkeypatch):
    """Makes `toy` the only named set, with its file on a loopback server."""
    save("served/train.csv", CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    monkeypatch.setenv("TFDIALOG_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def register(files):
            entry = sources.Entry(
                "us", "none", "A toy.", files, url=f"http://127.0.0.1:{server.server_port}", obtain="Ask."
            )
            monkeypatch.setattr(sources, "catalog", lambda: {"toy": entry})

        yield register
        server.shutdown()


def test_a_set_is_downloaded_once(offer, tmp_path, texts_of):
    offer({"train.csv": hashlib.sha256(CONTENT).hexdigest()})
    assert texts_of("toy") == [("hi", "a")]
    (tmp_path / "served/train.csv").unlink()
    assert texts_of("toy") == [("hi", "a")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.csv": "0" * 64}, "checksum is wrong"),
        ({"gone.csv": "0" * 64}, "could not be downloaded.*Save it as .*data/toy/gone.csv"),
        ({"train.csv": ""}, "has no download. Ask."),
    ],
)
def test_a_failed_download_leaves_nothing(offer, tmp_path, files, message):
    offer(files)
    with pytest.raises(InputError, match=message):
        open_corpus("toy")
    assert not list(tmp_path.glob("data/toy/*"))


def test_a_mistyped_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean dailydialog"):
        open_corpus("dailydialogue")


@pytest.fixture
def real(corpora):
    """Opens a named set only if its files are here, so that no test downloads."""

    def opened(name):
        entry = sources.catalog()[name]
        if not all((corpora / (entry.folder or name) / file).is_file() for file in entry.files):
            pytest.skip(f"TFDIALOG_DATA lacks {name}")
        return open_corpus(name)

    return opened


@pytest.mark.parametrize(
    ("name", "sizes", "values"),
    [
        ("clinc150", [15_000, 3_000, 4_500, 100, 1_000], {"label": 150}),
        ("banking77", [10_003, 3_080], {"label": 77}),
        ("trec", [5_452, 500], {"label": 6}),
        ("snips", [13_084, 700, 700], {"label": 7}),
        ("snips-mails", [13_084, 700, 700], {"label": 7}),
        ("rumours", [4_238, 281, 1_049], {"label": 4}),
        ("complaint-tweets", [3_449], {"label": 2}),
        ("liar", [10_269, 1_284, 1_283], {"label": 6}),
        ("sst", [8_544, 1_101, 2_210], {"label": 3}),
        ("tweeteval-emotion", [3_257, 374, 1_421], {"label": 4}),
        ("tweeteval-offensive", [11_916, 1_324, 860], {"label": 2}),
        ("tweeteval-sentiment", [2_000, 12_284], {"label": 3}),
        ("meld", [1_038, 114, 280], {"emotion": 7, "sentiment": 3, "speaker": 260}),
        ("opensubtitles", [2_000, 2_000], {}),
        ("swda", [1_115, 21, 19], {"act": 42}),
    ],
)
def test_published_counts(real, name, sizes, values):
    splits = real(name).splits
    assert list(map(len, splits.values())) == sizes
    found = {pair for dialog in splits["train"] for turn in dialog.turns for pair in turn.labels.items()}
    assert Counter(name for name, _ in found) == values


def test_dailydialogs_overlap_is_found(real):
    found = profile(real("dailydialog").splits)
    assert [part.dialogs for part in found.splits.values()] == [11_118, 1_000, 1_000]
    assert found.splits["test"].overlap == pytest.approx(0.16, abs=0.005)


def test_sst_phrases_are_for_training_only(save, tmp_path, monkeypatch, texts_of):
    for name in ("train", "dev", "test"):
        save(f"sst/{name}.txt", "(3 (2 a) (4 joy))\n(1 (2 a) (0 bore))\n")
    monkeypatch.setenv("TFDIALOG_DATA", str(tmp_path))
    assert [text for text, _ in texts_of("sst-phrases")] == ["a", "joy", "a joy", "bore", "a bore"]
    assert texts_of("sst-phrases", "test") == [("a joy", "positive"), ("a bore", "negative")]
