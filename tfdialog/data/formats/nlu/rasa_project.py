"""Finding the NLU data in the folder of a Rasa project."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from tfdialog.data.formats.nlu.rasa_legacy import is_rasa_markdown
from tfdialog.data.sources.files import File

_PROJECT_ENTRIES = {
    "domain.yml",
    "domain",
    "config.yml",
    "endpoints.yml",
    "credentials.yml",
    "actions",
    "actions.py",
}


def rasa_project_files(files: list[File]) -> list[File]:
    """All NLU data under `data/`, which Rasa trains on, and under `tests/`. None unless this is a project."""
    roots = {
        PurePosixPath(*file.path.parts[:index])
        for file in files
        for index, part in enumerate(file.path.parts)
        if part in _PROJECT_ENTRIES
    }
    found = []
    for folder, split in (("data", "train"), ("tests", "test")):
        for file in files:
            if any(file.path.is_relative_to(root / folder) for root in roots) and _is_nlu(file):
                # Its own name is a topic's, so it is given a place that says its split.
                found.append(
                    replace(file, path=PurePosixPath(file.strict_split or split, f"nlu{file.suffix}"))
                )
        if not found:
            break
    return found


def _is_nlu(file: File) -> bool:
    if file.suffix in (".yml", ".yaml"):
        return any(re.match(r"""["']?nlu["']?\s*:""", line) for line in file.lines())
    if file.suffix == ".json":
        return '"rasa_nlu_data"' in file.head
    return file.suffix == ".md" and is_rasa_markdown(file)
