"""Transform: chooses, folds and computes the labels that a model learns."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Self

import msgspec

from tfdialog.data.computed import Computed, fit_computed
from tfdialog.data.details import Recurrence, has_detail, turns_by_origin
from tfdialog.data.dialog_files import write_dialogs
from tfdialog.data.records import (
    MEANING,
    NO_LABEL,
    OTHER,
    RATING,
    Dialog,
    Turn,
    fold_rare,
    join_labels,
    merge_speakers,
    split_labels,
)
from tfdialog.data.tables.attributes import loose_spelling
from tfdialog.errors import InputError
from tfdialog.nn.encoder.files import find_encoder
from tfdialog.pipeline.encoder_choice import choose_encoder, encoder_of
from tfdialog.pipeline.kind import AUTO, Data, Kind
from tfdialog.pipeline.meanings import Meanings
from tfdialog.progress import say
from tfdialog.reports.page import Chapter, Findings, Text
from tfdialog.runs.artifacts import Examples, Features, Store
from tfdialog.runs.folder import Version
from tfdialog.runs.storage import read_json
from tfdialog.settings.base import Labelling, Settings

_SPEAKER = "speaker"
_FEWEST_LONG_DIALOGS = 20  # in fewer, a label could stay the same by chance


class Transform(msgspec.Struct, frozen=True):
    """What was fitted on the training data. Each version keeps its own, to treat later data alike.

    Attributes:
        labels: The values of each label that is taken from the data.
        folded: Those of each label's training values that became `other`.
        closed: Whether a value that training lacks also becomes `other`, for labels that have folded values.
        merge_speakers: Whether a speaker's consecutive turns are joined.
        computed: The attributes computed from the text.
        speaker: The speaker whose replies are learned, as the settings spell it.
        carried: The labels that this speaker does not choose: those that only others have, and those of the
            whole conversation. Each of its turns takes the latest value.
        multi_label: Whether a text can have several labels, or none.
        meanings: The values of `meaning`. They need an encoder, so `apply` leaves them to `Meanings.apply`.
    """

    FILE: ClassVar[str] = "transform.json"

    labels: dict[str, list[str]]
    folded: dict[str, set[str]] = {}
    closed: bool = False
    merge_speakers: bool = False
    computed: Computed | None = None
    speaker: str = ""
    carried: tuple[str, ...] = ()
    multi_label: bool = False
    meanings: Meanings | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_json(path, cls)

    def write(self, path: Path) -> None:
        path.write_bytes(msgspec.json.encode(self, order="deterministic"))

    @property
    def values(self) -> dict[str, list[str]]:
        """The values of every label, the computed ones included."""
        named = self.labels | (self.computed.values if self.computed else {})
        named |= {MEANING: list(self.meanings.names)} if self.meanings else {}
        return {name: sorted(named[name]) for name in sorted(named)}

    def apply(self, dialog: Dialog) -> Dialog:
        if self.merge_speakers:
            dialog = merge_speakers(dialog)
        turns = []
        latest: dict[str, str] = {}
        for turn in dialog.turns:
            labels = self._labels(turn)
            latest |= {name: labels[name] for name in self.carried if name in labels}
            replies = _is_spoken_by(turn, self.speaker)
            turns.append(
                Turn(turn.text, latest | labels, self.speaker)
                if replies
                else Turn(turn.text, labels, turn.speaker)
            )
        dialog = Dialog(tuple(turns), dialog.id)
        return self.computed.apply(dialog) if self.computed else dialog

    def _labels(self, turn: Turn) -> dict[str, str]:
        labels = {name: value for name, value in _labels_and_speaker(turn).items() if name in self.labels}
        for name in self.folded.keys() & labels.keys():
            rare, known = self.folded[name], self.labels[name]
            labels[name] = join_labels(
                OTHER if value in rare or (self.closed and value not in known) else value
                for value in split_labels(labels[name])
            )
        return labels


def transform(store: Store, kind: Kind, examples: Examples, earlier: Version | None) -> Features:
    """`earlier` is a version to start from, whose labels keep their meaning."""
    settings, source = kind.settings, kind.step.data
    before = Transform.read(earlier.file(Transform.FILE)) if earlier else None
    made_from: dict[str, object] = {
        "examples": examples,
        "data": settings.data,
        "classifies": settings.classifies,
        "init_from": earlier and earlier.digest,
    }

    has_meanings = MEANING in settings.data.labelling.computed
    if has_meanings:
        if kind.step.encoder == AUTO:
            choose_encoder(kind, examples.splits["train"])
        made_from["encoder"] = kind.step.encoder and find_encoder(kind.step.encoder)[1]

    def write(draft: Features) -> None:
        splits = examples.splits
        fitted = _fit(splits["train"], settings, before, source)
        if settings.classifies and ((before and before.multi_label) or _has_label_sets(splits)):
            fitted = msgspec.structs.replace(fitted, multi_label=True)
        applied: dict[str, Iterable[Dialog]] = {name: map(fitted.apply, splits[name]) for name in splits}
        chapters = []
        if has_meanings:
            applied["train"] = train = list(applied["train"])
            require_targets(train, settings, f"The train data of {source}")
            encode, seed = encoder_of(kind.step.encoder, earlier), settings.data.split_seed
            if not encode:
                raise InputError(
                    f"The attribute {MEANING} needs a sentence encoder, such as `--encoder minilm`."
                )
            count, known = settings.data.labelling.clusters, before.meanings if before else None
            meanings = known or Meanings.fit(train, fitted.speaker, count, seed, encode)
            meanings = msgspec.structs.replace(meanings, speaker=fitted.speaker)
            fitted = msgspec.structs.replace(fitted, meanings=meanings)
            applied = {name: meanings.apply(dialogs, encode) for name, dialogs in applied.items()}
            chapters.append(meanings.chapter(train, seed, encode))
        fitted.write(draft.path / Transform.FILE)
        for name, dialogs in applied.items():
            write_dialogs(draft.path / f"{name}.jsonl", dialogs)
        for name, dialogs in draft.splits.items():
            if name in ("train", "validation", "test"):
                require_targets(dialogs, settings, f"The {name} data of {source}")
        found = _findings(fitted, splits["train"])
        draft.write_findings(Findings(found.metrics, [*found.chapters, *chapters]))

    return store.make(Features, made_from, write)


def model_data(examples: Examples, features: Features, vectors: Path | None) -> Data:
    fitted = Transform.read(features.path / Transform.FILE)
    folded = [part for part in str(examples.findings().metrics.get("cross_validated", "")).split(",") if part]
    return Data(
        features.splits, fitted.values, vectors, folded, fitted.carried, fitted.multi_label, fitted.meanings
    )


def has_targets(dialogs: Iterable[Dialog], settings: Settings) -> bool:
    """Whether transformed dialogs hold anything to learn or to measure."""
    speaker = settings.data.labelling.speaker
    turns = (turn for dialog in dialogs for turn in dialog.turns)
    return any(turn.labels if settings.classifies else speaker in ("", turn.speaker) for turn in turns)


def require_targets(dialogs: Sequence[Dialog], settings: Settings, what: str) -> None:
    if has_targets(dialogs, settings):
        return
    if settings.classifies:
        raise InputError(f"{what} has no labelled rows of the label that the model learns.")
    wanted = settings.data.labelling.speaker
    speakers = Counter(turn.speaker for dialog in dialogs for turn in dialog.turns)
    names = [name for name, _ in speakers.most_common() if name]
    hint = _hint(wanted, names, "speakers") if names else "It names none: give --column speaker=NAME."
    raise InputError(f"{what} has no turn spoken by {wanted!r}. {hint}")


def has_several_labels(dialogs: Iterable[Dialog]) -> bool:
    return any(
        len(split_labels(value)) > 1 for dialog in dialogs for value in dialog.turns[-1].labels.values()
    )


def _has_label_sets(splits: Mapping[str, Sequence[Dialog]]) -> bool:
    """Whether some text has several labels, or a training text has none. A held-out one is out of scope."""
    values = (value for dialog in splits["train"] for value in dialog.turns[-1].labels.values())
    return NO_LABEL in values or any(map(has_several_labels, splits.values()))


def _is_spoken_by(turn: Turn, speaker: str) -> bool:
    return bool(speaker) and loose_spelling(turn.speaker) == loose_spelling(speaker)


def _labels_and_speaker(turn: Turn) -> Mapping[str, str]:
    return {_SPEAKER: turn.speaker, **turn.labels} if turn.speaker else turn.labels


def _fit(train: Sequence[Dialog], settings: Settings, before: Transform | None, source: str) -> Transform:
    rules = settings.data.labelling
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    own: set[str] = set()
    speaker, of_speaker = rules.speaker, {_SPEAKER}
    values = Recurrence()
    for origin, turn in turns_by_origin(map(merge_speakers, train) if rules.merge_speakers else train):
        own.update(turn.labels)
        of_speaker.update(turn.labels if _is_spoken_by(turn, speaker) else ())
        values.add(origin, _labels_and_speaker(turn).items())
        for name, value in _labels_and_speaker(turn).items():
            counts[name].update(split_labels(value))
    if settings.classifies and not (counts or rules.computed):
        raise InputError(f"{source} has no labels. Name their column with --column label=NAME.")

    labels, folded = {}, {}
    for name in _chosen_labels(rules, own, counts, source):
        known = set(before.labels.get(name, ())) if before else set()
        mapping = fold_rare(
            counts[name], min_count=settings.data.min_count, max_values=settings.data.top_values
        )
        rare = {value for value, becomes in mapping.items() if becomes != value} - known
        if not settings.classifies:  # any column can become an attribute, even one that names the customer
            revealing = {v for v in counts[name] if has_detail(v) or (name, v) not in values.recurring}
            rare |= revealing - known - {OTHER}
        labels[name] = sorted({OTHER if value in rare else value for value in counts[name]})
        if rare:
            folded[name] = rare

    computed = before.computed if before else None
    names = [name for name in dict.fromkeys(rules.computed) if name != MEANING]
    if set(computed.values if computed else ()) != set(names):
        texts = [merge_speakers(dialog) for dialog in train] if rules.merge_speakers else train
        computed = (
            fit_computed(texts, names, settings.data.split_seed, clusters=rules.clusters) if names else None
        )
    chosen = of_speaker - _conversation_labels(train, speaker)
    carried = tuple(name for name in labels if speaker and name not in chosen)
    fitted = Transform(labels, folded, settings.classifies, rules.merge_speakers, computed, speaker, carried)
    if settings.classifies:
        _require_classes(fitted, source)
    return fitted


def _conversation_labels(train: Iterable[Dialog], speaker: str) -> set[str]:
    """The labels, such as a ticket's brand, of which all turns of a dialog have one value on both sides."""
    long_dialogs, changing = Counter[str](), set[str]()
    for dialog in train:
        replies = sum(_is_spoken_by(turn, speaker) for turn in dialog.turns)
        for name in {name for turn in dialog.turns for name in turn.labels}:
            long_dialogs[name] += 2 <= replies < len(dialog.turns)
            if len({turn.labels.get(name) for turn in dialog.turns}) > 1:
                changing.add(name)
    return {name for name, count in long_dialogs.items() if count >= _FEWEST_LONG_DIALOGS} - changing


def _chosen_labels(rules: Labelling, own: set[str], available: Iterable[str], source: str) -> list[str]:
    names = own - {RATING} if rules.attributes == "all" else {name.lower() for name in rules.attributes}
    available = sorted(available)
    if missing := sorted(names.difference(available)):
        hint = _hint(missing[0], available, "attributes") if available else "It has none."
        raise InputError(
            f"{source} has no attribute {missing[0]!r}. {hint} A column becomes one with "
            "--column attribute=NAME, and data.computed makes some from the text."
        )
    if both := sorted(names.intersection(rules.computed)):
        raise InputError(
            f"{source} has its own attribute {both[0]!r}. Leave it out of data.computed or data.attributes."
        )
    return sorted(names)


def _require_classes(fitted: Transform, source: str) -> None:
    if len(fitted.values) != 1:
        names = ", ".join(fitted.values) or "none"
        raise InputError(
            f"This model learns one label, but of {source} these are chosen: {names}. "
            f"Choose with --set data.attributes={next(iter(fitted.values), 'NAME')}."
        )
    ((name, values),) = fitted.values.items()
    if not values:
        raise InputError(
            f"Every text of {source} has an empty list of labels. Training needs two labels or more."
        )
    if len(values) < 2:
        cause = " Lower data.min_count, which folded the others." if name in fitted.folded else ""
        raise InputError(f"{source} has only one class, {values[0]!r}. Training needs two or more.{cause}")


def _hint(wanted: str, names: Sequence[str], what: str) -> str:
    by_case = {name.casefold(): name for name in names}
    if close := difflib.get_close_matches(wanted.casefold(), by_case, n=1, cutoff=0.75):
        return f"Did you mean {by_case[close[0]]!r}?"
    return f"Its {what} are: {_listing(names)}."


def _listing(values: Sequence[str], most: int = 12) -> str:
    return ", ".join(values[:most]) + (f" and {len(values) - most:,} more" if len(values) > most else "")


def _findings(fitted: Transform, train: Iterable[Dialog]) -> Findings:
    model_labelled = Counter(
        name for dialog in train for turn in dialog.turns for name in turn.model_labelled
    )
    blocks, metrics = [], {}
    for name, values in fitted.values.items():
        metrics[f"{name}_values"] = len(values)
        blocks.append(Text(f"{name}: {_listing(values, 60)}."))
        if name in fitted.carried:
            blocks.append(Text(f"{fitted.speaker} does not choose {name}, so it is read from the context."))
        if model_labelled[name]:
            metrics[f"{name}_model_labelled"] = model_labelled[name]
            blocks.append(Text(f"{model_labelled[name]:,} training turns have a model-labelled {name}."))
        if rare := sorted(fitted.folded.get(name, ())):
            metrics[f"{name}_folded"] = len(rare)
            note = (
                f"Rare or private values of {name} were folded into `{OTHER}`, "
                f"{len(rare):,} in all: {_listing(rare)}."
            )
            say(f"warning: {note}")
            blocks.append(Text(note, warning=True))
    return Findings(metrics, [Chapter("Labels", blocks)] if blocks else [])
