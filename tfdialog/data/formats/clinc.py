"""CLINC150 (Larson et al. 2019): lists of [text, intent] pairs, by split."""

from typing import Any

from tfdialog.data.formats.json_rows import tables_by_split
from tfdialog.data.formats.json_text import convert
from tfdialog.data.sources.files import File
from tfdialog.data.sources.split_names import SPLIT_NAMES
from tfdialog.data.tables.table import ReadContext, Table

_OUT_OF_SCOPE = {"oos_val": "out_of_scope_validation", "oos_test": "out_of_scope_test"}


def read_clinc(document: Any, file: File, context: ReadContext) -> list[Table] | None:
    """Its out-of-scope rows have no class."""
    if not isinstance(document, dict) or "oos_test" not in document:
        return None
    parts = {}
    for name, pairs in convert(document, dict[str, list[tuple[str, str]]], file, "CLINC150").items():
        if name in SPLIT_NAMES:
            parts[SPLIT_NAMES[name]] = [{"text": text, "label": label} for text, label in pairs]
        elif name in _OUT_OF_SCOPE:
            parts[_OUT_OF_SCOPE[name]] = [{"text": text, "label": ""} for text, _ in pairs]
        else:
            context.notes.count("Out-of-scope training rows, not used", f"{file.name}, {name}", len(pairs))
    return tables_by_split(parts, file)
