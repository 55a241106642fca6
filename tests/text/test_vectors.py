import gzip

import numpy as np
import pytest

from tfdialog.errors import InputError
from tfdialog.text.word_vectors import read_vectors

GLOVE = "the 0.5 -1\nçà 1e-2 2\n. . . 3 4\n2 5 6\nthe 9 9\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", GLOVE.encode()),
        ("word2vec.vec", ("5 2\n" + GLOVE.replace("\n", " \n")).encode()),
        ("windows.txt", GLOVE.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("glove.txt.gz", gzip.compress(GLOVE.encode(), mtime=0)),
        ("gzipped.txt", gzip.compress(GLOVE.encode(), mtime=0)),
        ("cut word.vec", "5 2\nяя".encode()[:-1] + b" 7 7\n" + GLOVE.encode()),
    ],
)
def test_every_form_of_the_file_reads_alike(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    words, vectors = read_vectors(tmp_path / name)
    assert words == ["the", "çà", ". . .", "2"]
    np.testing.assert_array_equal(vectors, np.float32([[0.5, -1], [0.01, 2], [3, 4], [5, 6]]))
    assert read_vectors(tmp_path / name, limit=2)[0] == ["the", "çà"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("short.txt", b"a 1 2\nb 1\n", "line 2: expected a word and 2 numbers"),
        ("long.txt", b"a 1 2\nb 0.1 0.2 0.3\n", "line 2"),
        ("nan.txt", b"a 1 nan\n", "line 1"),
        ("table.csv", b"text,label\n", "line 1"),
        ("empty.txt", b"", "holds no word vectors"),
        ("binary.bin", b"1 2\na \xff\xfe\x80\x81", "text format"),
        ("cut.gz", gzip.compress(GLOVE.encode(), mtime=0)[:-9], "cannot be read"),
        ("missing.txt", None, "No such file"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_vectors(tmp_path / name)
