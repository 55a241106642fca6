"""Labelled traffic: the sample that `export --validation` gives, by which later versions are judged too."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tfdialog.data.dialog_files import write_dialogs
from tfdialog.data.options import ReadOptions
from tfdialog.data.records import Dialog
from tfdialog.errors import InputError
from tfdialog.pipeline.evaluator import read_labelled
from tfdialog.pipeline.kind import Kind
from tfdialog.progress import say
from tfdialog.reports.page import Findings
from tfdialog.runs.artifacts import Store, Traffic
from tfdialog.runs.folder import Version

NO_TRAFFIC = "none"


def new_traffic(store: Store, version: Version, kind: Kind, source: object, reading: ReadOptions) -> Traffic:
    """Reads and stores a sample."""
    kind.refuse_foreign(["validation"])
    corpus = read_labelled(version, source, reading)
    rows = corpus.splits.get("validation") or corpus.evaluation_split()
    if 0 < (blank := sum(not dialog.turns[-1].labels for dialog in rows)) < len(rows):
        say(f"warning: {blank:,} rows have no label and are left out. The others may not be a random sample.")
    return _stored(store, list(rows), Path(corpus.name).name)


def kept_traffic(store: Store, served: Version | None) -> Traffic | None:
    """The sample that judged the `served` version, which may be another run's."""
    try:
        if served is None or Traffic.step not in served.report["artifacts"]:
            return None
        traffic = served.artifact(Traffic)
    except InputError:
        say(f"warning: the traffic that may have judged {served} is gone or damaged, so it is not used")
        return None
    say(
        f"keeping from {served}: the {len(traffic.rows):,} rows of {traffic.source}, to fit the threshold "
        "and judge by; `tfdialog export --validation` with a file or `none` changes that"
    )
    return _stored(store, list(traffic.rows), traffic.source)


def _stored(store: Store, rows: Sequence[Dialog], source: str) -> Traffic:
    def write(draft: Traffic) -> None:
        write_dialogs(draft.path / "validation.jsonl", rows)
        draft.write_findings(Findings({"source": source}))

    digest = hashlib.sha256(msgspec.json.encode(rows)).hexdigest()
    return store.make(Traffic, {"rows": digest, "source": source}, write)
