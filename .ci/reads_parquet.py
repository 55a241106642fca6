"""Fails unless the tfdialog of this environment reads a Parquet file."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow
import pyarrow.parquet

with tempfile.TemporaryDirectory() as folder:
    table = pyarrow.table({"text": ["where is my parcel", "refund please"], "label": ["delivery", "refund"]})
    pyarrow.parquet.write_table(table, Path(folder, "tickets.parquet"))
    command = [sys.executable, "-m", "tfdialog", "data", "show", "tickets.parquet", "--json"]
    shown = json.loads(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)
    if (labels := shown["splits"]["train"]["labels"]["label"]) != {"delivery": 1, "refund": 1}:
        sys.exit(f"The Parquet file was read with the labels {labels}.")
