"""Files beyond the stated limits are refused within a memory cap."""

import gzip
import subprocess
import sys
import zipfile

import pytest

SCRIPT = """
import resource, sys
from tfdialog.data.corpus import open_corpus
from tfdialog.errors import InputError
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
for path in sys.argv[1:]:
    try:
        print("read", len(open_corpus(path).splits))
    except InputError as error:
        print(error)
assert "tensorflow" not in sys.modules
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_each_limit_gives_its_message(save, tmp_path, monkeypatch):
    mib = 2**20
    for name in ("bomb.zip", "bomb.xlsx"):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.csv", b"a" * 40 * mib)
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    cases = {
        save("bomb.csv.gz", gzip.compress(b"a,b\n" * (mib // 4)) * 2_000): "unpacks to over 32 MiB",
        tmp_path / "bomb.zip": "unpacks to over 32 MiB",
        tmp_path / "bomb.xlsx": "unpacks to over 32 MiB",
        save("line.txt", "a\n" + "a" * 17 * mib): "line 2: over the limit of 16,777,216 characters",
        save(
            "cell.csv", 'text\n"' + ("a" * 1023 + "\n") * 17 * 1024
        ): "row 2: a quoted cell is over the limit",
        save("wide.csv", "text" + "," * 20_000): "limit of 16,384 columns",
        save("deep.json", "[" * 100_000): "limit of 100 levels",
        save("deep.jsonl", '{"text": ' + "[" * 101 + "]" * 101 + "}"): "limit of 100 levels",
        save("many.json", '["' + "a" * 200 + '",' + "[]," * 6_000_000 + "[]]"): "limit of 10,000,000 values",
        save("deep.yml", "nlu: " + "[" * 100_000): " nest",
        save("deep.xml", "<a>" * 100_000): "limit of 100 levels",
        save(
            "entities.xml", f'<!DOCTYPE s [<!ENTITY e0 "x">{entities}]><s>&e9;</s>'
        ): "cannot be read as XML",
    }
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    done = subprocess.run([sys.executable, "-c", SCRIPT, *cases], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for answer, expected in zip(done.stdout.splitlines(), cases.values(), strict=True):
        assert expected in answer
