"""From `--rename` and `--drop-label` to the setting `answers.relabel`."""

from collections.abc import Sequence

from tfdialog.errors import InputError
from tfdialog.intent.settings import IntentSettings
from tfdialog.runs.folder import Version
from tfdialog.runs.model_files import stored_config


def relabelling(version: Version, renames: Sequence[str], dropped: Sequence[str]) -> list[tuple[str, str]]:
    """Each class whose label is not its own name, with its label, once `version`'s labels are changed."""
    if not isinstance(settings := version.settings, IntentSettings):
        raise InputError(f"--rename and --drop-label are for intent models, not {version.kind} models.")
    label_of = {name: name for name in stored_config(version.model)["labels"]} | dict(
        settings.answers.relabel
    )
    labels = sorted(set(label_of.values()) - {""})
    changes = [*(_split(rename, labels) for rename in renames), *((name, "") for name in dropped)]
    new_label: dict[str, str] = {}
    for old, new in changes:
        if old not in labels:
            raise InputError(f"The model has no label {old!r}. Its labels are: {', '.join(labels):.600}.")
        if new_label.setdefault(old, new) != new:
            raise InputError(f"The label {old!r} is given two different changes.")
    label_of = {name: new_label.get(label, label) for name, label in label_of.items()}
    return [(name, label) for name, label in label_of.items() if name != label]


def _split(rename: str, labels: Sequence[str]) -> tuple[str, str]:
    """OLD and NEW. A label may itself hold `=`."""
    known = max((label for label in labels if rename.startswith(f"{label}=")), key=len, default=None)
    old, _, new = (known, "=", rename[len(known) + 1 :]) if known else rename.partition("=")
    if not (old.strip() and new.strip()):
        raise InputError(f"--rename takes OLD=NEW, not {rename!r}. To remove a label, use --drop-label.")
    return old.strip(), new.strip()
