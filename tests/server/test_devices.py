"""`tfdialog devices`. Where a test needs a GPU, a second session on the CPU stands in for it."""

import math

import numpy as np
import pytest
from click.testing import CliRunner

from tfdialog.cli.main import cli
from tfdialog.server import devices


@pytest.fixture
def compare(monkeypatch):
    def run(path, gpu):
        monkeypatch.setattr(devices, "gpu_name", lambda: gpu)
        return CliRunner().invoke(cli, ["devices", str(path)])

    return run


def test_with_no_gpu_it_says_so(compare, intent_export):
    result = compare(intent_export, None)
    assert result.exit_code == 1 and not result.stdout
    assert "Nothing was compared. TensorFlow sees no GPU." in result.stderr


def test_each_signature_gets_its_agreement_and_four_times(compare, intent_export):
    gpu, _, *rows = compare(intent_export, "Stand-in").stdout.splitlines()
    assert gpu == "GPU: Stand-in"
    for row, name in zip(map(str.split, rows), ("explain", "serving_default"), strict=True):
        assert row[:4] == [name, "12", "of", "12"] and float(row[4]) < 1e-2 and len(row[5:]) == 4


def test_a_damaged_export_is_named(compare, tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"damaged")
    result = compare(tmp_path, "Stand-in")
    assert result.exit_code == 2 and "cannot be loaded" in result.stderr


def test_agreement_counts_equal_rows_and_measures_their_floats():
    first = {"label": np.array([b"a", b"b", b"c"], object), "scores": np.zeros((3, 2), np.float32)}
    second = {
        "label": np.array([b"a", b"b", b"x"], object),
        "scores": np.float32([[0, 0], [0, -0.25], [9, 9]]),
    }
    assert devices.agreement(first, second) == (3, 2, 0.25)
    second["scores"][0, 0] = np.nan
    assert math.isnan(devices.agreement(first, second).largest_difference)
    assert devices.agreement(first, first | {"scores": np.zeros((3, 1), np.float32)}).same_rows == 0
