"""A program written against a release keeps working. Never change a release's files to make this pass."""

import contextlib
import json
import re
import runpy
import tarfile

import pytest

from tests.compatibility.store_runs import RELEASES
from tests.compatibility.surface import surface

RETIRED = (
    *("plateau_factor", "checkpoint_seconds", "classifier_rate", "svm", "distance", "pair_classes"),
    *("min_length_ratio", "max_fluency_loss", "max_relevance_loss", "max_action_share"),
)
UPGRADE_STEPS = [
    r"tfdialog\.train no longer offers placeholders = False",
    rf"(settings of \w+|[\w.]+IntentClassifier) no longer offers (\w+\.)?({'|'.join(RETIRED)})(: \w+)?",
    r"tfdialog\.KeepMaskCell\.\w+ is gone",
]
"""The breaks that CHANGELOG.md explains."""
NEVER_PROMISED = [
    r"[\w.]+\.(HRED|IntentClassifier|Tagger) no longer offers \w+ = .*",
    r"[\w.]+\.(get_config|compute_output_spec|max_e\w+_rows) is gone",
]
"""What the files of 0.2.0 and 0.3.0 record, but no manual promised: settings' defaults, and plumbing."""


def breaks(released, now):
    found = [f"{name} is gone" for name in released if name not in now]
    for name in released.keys() & now.keys():
        before, after = released[name], now[name]
        found += [
            f"{name} no longer offers {item}" for item in before["offers"] if item not in after["offers"]
        ]
        found += [
            f"{name} now requires {item}" for item in after["requires"] if item not in before["requires"]
        ]
    return sorted(found)


@pytest.mark.parametrize("path", sorted(RELEASES.glob("*/surface.json")), ids=lambda path: path.parent.name)
def test_released_names_arguments_flags_and_settings_are_still_there(path):
    allowed = re.compile("|".join(UPGRADE_STEPS + NEVER_PROMISED))
    found = breaks(json.loads(path.read_text("utf-8")), surface())
    assert [fault for fault in found if not allowed.fullmatch(fault)] == []


def test_the_changelog_names_each_retired_setting():
    changelog = (RELEASES.parents[2] / "CHANGELOG.md").read_text("utf-8")
    assert [name for name in RETIRED if f".{name}`" not in changelog] == []


@pytest.mark.parametrize(
    ("replacement", "expected"),
    [
        (lambda model, path, overwrite=False: None, []),
        (lambda model, path, overwrite: None, ["now requires overwrite"]),
        (lambda model, *, path: None, ["no longer offers path at 1"]),
        (lambda path, model: None, ["no longer offers model at 0", "no longer offers path at 1"]),
    ],
)
def test_an_addition_passes_and_a_change_fails(monkeypatch, replacement, expected):
    released = surface()
    monkeypatch.setattr("tfdialog.nn.export.export", replacement)
    assert breaks(released, surface()) == [f"tfdialog.export {fault}" for fault in expected]


@pytest.mark.parametrize(
    "script", sorted(RELEASES.glob("*/scripts/*.py")), ids=lambda path: f"{path.parents[1].name}-{path.stem}"
)
def test_a_released_script_runs_beside_that_releases_runs(script, tmp_path):
    for archive in script.parents[1].glob("*.tar.xz"):
        with tarfile.open(archive) as files:
            files.extractall(tmp_path / "runs" / archive.name.split(".")[0], filter="data")
    with contextlib.chdir(tmp_path):
        runpy.run_path(str(script))
