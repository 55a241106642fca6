"""The rules for an intent model's `train` and `export` commands."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec

from tfdialog.data.records import LABEL, LABEL_JOINER, Dialog
from tfdialog.errors import InputError
from tfdialog.intent.settings import (
    Calibration,
    ClassifierSettings,
    IntentAnswers,
    IntentSettings,
    idle_certainty,
)
from tfdialog.intent.teacher import new_texts, read_backlog, taught_parts, write_teacher_vectors
from tfdialog.pipeline.kind import AUTO, Data, Kind
from tfdialog.pipeline.splitting import Parts, hold_out, missing_shares, within_limits
from tfdialog.pipeline.transform import Transform
from tfdialog.progress import say
from tfdialog.reports.page import Findings
from tfdialog.runs import migrate
from tfdialog.runs.artifacts import Artifact, Evaluated, Examples
from tfdialog.runs.folder import RunFolder, Version
from tfdialog.runs.model_files import stored_config
from tfdialog.runs.recipe import TrainStep
from tfdialog.settings.parsing import flatten, resolve

_SEVERAL_LABELS = "several labels a text, since some have more than one or none: each is decided by itself"


@dataclasses.dataclass
class IntentKind(Kind[IntentSettings]):
    """An intent run. `kept_calibration` is a stored version's, which `export` is not to fit again."""

    sources = ("unlabelled", "teacher", "validation")
    default_encoder = AUTO
    decisions = (*Kind.decisions, *(f"answers.{name}" for name in IntentAnswers.__struct_fields__))

    kept_calibration: Calibration | None = None
    multi_label: bool = False

    @classmethod
    def configure(cls, step: TrainStep, earlier: Version | None) -> Self:
        """Turns cross-validation off for whoever asks for a held-out share, or trains a model further.

        Joint tuning does so too, since it changes the finished model and not those of the folds.
        """
        kind, given = super().configure(step, earlier), flatten(step.settings)
        shares = missing_shares({}, kind.settings.data)
        asks_for_share = any(f"data.{part}_fraction" in given for part in shares)
        if (asks_for_share or earlier or kind.settings.rl.joint) and "data.cross_validate_below" not in given:
            kind.settings = resolve(kind.settings, {"data.cross_validate_below": 0})
        if warning := idle_certainty(kind.settings.rl, [key.removeprefix("rl.") for key in given]):
            say(warning)
        has_encoder = kind.step.encoder or (earlier and earlier.report["training"].get("encoder"))
        if step.teacher and not step.unlabelled:
            raise InputError(
                "--teacher needs --unlabelled: the texts that the teacher labels for its student."
            )
        if step.unlabelled and not (has_encoder or step.teacher):
            raise InputError("--unlabelled needs a model that can learn from it. Add --encoder or --teacher.")
        if earlier and kind.settings.data.cross_validate_below:
            raise InputError(
                "A model from --init-from cannot be cross-validated. Set data.cross_validate_below=0."
            )
        for name in () if has_encoder else ("encoder_epochs", "encoder_rate"):
            if getattr(kind.settings.model, name) != getattr(ClassifierSettings(), name):
                raise InputError(f"model.{name} has no effect without --encoder.")
        return kind

    @classmethod
    def reopen(cls, version: Version, data: Data, changes: Mapping[str, Any], replies: str = "") -> Self:
        """A new coverage also ends an earlier precision, which would overrule it."""
        ended = {"answers.precision": 0.0} if "answers.coverage" in flatten(changes) else {}
        kind = super().reopen(version, data, ended | flatten(changes), replies)
        kind._take_mode(data, flatten(changes))
        if not kind.out_of_scope and (kept := migrate.kept_calibration(stored_config(version.model))):
            kind.kept_calibration = msgspec.structs.replace(Calibration(**kept), max_uncertainty=1.0)
        return kind

    def keep_decisions(self, served: Version | None, data: Data) -> None:
        super().keep_decisions(served, data)
        self._take_mode(data, flatten(self.step.settings))
        if (
            self._teacher
            and self.multi_label != Transform.read(self._teacher.file(Transform.FILE)).multi_label
        ):
            raise InputError("This data has several labels a text, but the --teacher gives single labels.")
        say(_SEVERAL_LABELS if self.multi_label else "one label a text")

    def _take_mode(self, data: Data, given: Mapping[str, Any]) -> None:
        """Notes whether a text can have several labels, and refuses what is only for single ones."""
        self.multi_label, settings = data.multi_label, self.settings
        unfit = {
            "--out-of-scope": (self.out_of_scope, "Give such rows the labels [], and add --out-of-scope ''."),
            "--unlabelled without --teacher": (
                self.step.unlabelled and not self.step.teacher,
                "Leave it out.",
            ),
            "rl.certainty=dissonance": (settings.rl.certainty == "dissonance", "Use vacuity."),
            "answers.max_false_alarms": (
                "answers.max_false_alarms" in given
                and settings.answers.max_false_alarms != IntentAnswers().max_false_alarms,
                "Leave it out.",
            ),
        }
        for name, (is_given, advice) in unfit.items():
            if is_given and self.multi_label:
                raise InputError(f"{name} is for single labels, and here a text can have several. {advice}")

    @property
    def out_of_scope(self) -> str:
        return self.settings.answers.out_of_scope

    def fingerprint(self, artifact: type[Artifact]) -> Any:
        if artifact is Evaluated:
            return self.kept_calibration and {"calibration": msgspec.to_builtins(self.kept_calibration)}
        if artifact is not Examples:
            return None
        return {
            "cross_validate_below": self.settings.data.cross_validate_below,
            "unlabelled": hashlib.sha256(msgspec.json.encode(self._backlog)).hexdigest(),
            "teacher": self._teacher and self._teacher.digest,
        }

    def split(self, parts: Parts, draft: Examples) -> tuple[Parts, Findings]:
        """Few texts are cross-validated. A student holds none out, since its teacher has learned them."""
        rules, found = self.settings.data, Findings()
        missing = missing_shares(parts, rules)
        if self._teacher:
            parts = within_limits(parts, rules)
        elif missing and _can_cross_validate(parts["train"], rules.cross_validate_below):
            parts, found = within_limits(parts, rules), Findings({"cross_validated": ",".join(missing)})
        else:
            parts = hold_out(parts, rules, self.step.data)
        if self._backlog:
            parts["unlabelled"] = new_texts(self._backlog, parts, self.step.unlabelled)
        if self._teacher:
            parts, found = taught_parts(parts, self._teacher, rules)
            if self._teacher.report["training"].get("encoder"):
                texts = (dialog.turns[-1].text for dialog in parts["train"])
                write_teacher_vectors(self._teacher, texts, draft.vectors)
        return parts, found

    def _still_valid(self, decisions: dict[str, Any], data: Data) -> dict[str, Any]:
        if "answers.coverage" in flatten(self.step.settings):
            decisions.pop("answers.precision", None)  # it would overrule the new coverage
        relabel = decisions.pop("answers.relabel", ())
        if absent := [name for name, _ in relabel if name not in data.labels[LABEL]]:
            say(f"the data no longer has {', '.join(absent):.300}, so that renaming or dropping ends")
        if present := [pair for pair in relabel if pair[0] not in absent]:
            decisions["answers.relabel"] = present
        return decisions

    @functools.cached_property
    def _backlog(self) -> list[str]:
        return read_backlog(self.step) if self.step.unlabelled else []

    @functools.cached_property
    def _teacher(self) -> Version | None:
        return RunFolder.open(self.step.teacher, "intent").published() if self.step.teacher else None


def relabelling(version: Version, renames: Sequence[str], dropped: Sequence[str]) -> list[tuple[str, str]]:
    """The setting `answers.relabel` that `version` has after `--rename` and `--drop-label`."""
    if not isinstance(settings := version.settings, IntentSettings):
        raise InputError(f"--rename and --drop-label are for intent models, not {version.kind} models.")
    label_of = {name: name for name in stored_config(version.model)["labels"]}
    label_of.update(settings.answers.relabel)
    labels = sorted(set(label_of.values()) - {"", settings.answers.out_of_scope})
    changes = [*(_old_and_new(rename, labels) for rename in renames), *((name, "") for name in dropped)]
    new_label: dict[str, str] = {}
    for old, new in changes:
        if old not in labels:
            raise InputError(f"The model has no label {old!r}. Its labels are: {', '.join(labels):.600}.")
        if new_label.setdefault(old, new) != new:
            raise InputError(f"The label {old!r} is given two different changes.")
    label_of = {name: new_label.get(label, label) for name, label in label_of.items()}
    return [(name, label) for name, label in label_of.items() if name != label]


def _old_and_new(rename: str, labels: Sequence[str]) -> tuple[str, str]:
    """The two sides of OLD=NEW. A label may itself hold `=`."""
    known = max((label for label in labels if rename.startswith(f"{label}=")), key=len, default=None)
    old, _, new = (known, "=", rename[len(known) + 1 :]) if known else rename.partition("=")
    if not (old.strip() and new.strip()):
        raise InputError(f"--rename takes OLD=NEW, not {rename!r}. To remove a label, use --drop-label.")
    return old.strip(), new.strip()


def _can_cross_validate(train: Sequence[Dialog], limit: int) -> bool:
    """Whether there are fewer than `limit` labelled texts, and some class has two of them.

    If each class has only one text, no fold's model knows the class of a text that it is to judge.
    """
    turns = list(itertools.islice((d.turns[-1] for d in train if d.turns[-1].labels), limit))
    texts, classes = {turn.text.casefold() for turn in turns}, {turn.labels[LABEL] for turn in turns}
    has_sets = len(texts) > 1 and any(LABEL_JOINER in value for value in classes)
    return len(turns) < limit and (len(texts) > len(classes) or has_sets)
