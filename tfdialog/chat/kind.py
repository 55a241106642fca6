"""The rules for a chat model's `train` and `export` commands."""

import dataclasses
import hashlib
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, cast

import msgspec

from tfdialog.chat.settings import SUGGESTION_DEFAULTS, ChatSettings, DecodingOptions, ReplySettings
from tfdialog.chat.suggestions.reply_lists import (
    NO_REPLIES,
    check_replies,
    fitting_replies,
    published_replies,
    read_replies,
)
from tfdialog.data.mining import CommonReply
from tfdialog.data.records import MEANING
from tfdialog.errors import InputError
from tfdialog.nn.encoder.files import find_encoder
from tfdialog.pipeline.kind import AUTO, Data, Kind
from tfdialog.progress import say
from tfdialog.runs import migrate
from tfdialog.runs.artifacts import Artifact, Evaluated, Trained, Tuned
from tfdialog.runs.folder import RunFolder, Version
from tfdialog.runs.recipe import TrainStep
from tfdialog.runs.storage import digest
from tfdialog.settings.parsing import fields, flatten, resolve

_ONE_SIDED_CONTEXT_TURNS = 6  # an agent must remember what the customer has said
_MEANING_CLUSTERS = 64
_NEW_RUN_REWARDS = {"variety": 1.0}
_WITHOUT_DECODER = re.compile(
    r"seed|deterministic|bless\..*|data\.(?!placeholders).*|fit\.(decoder|ranker_steps|max_steps)"
    r"|answers\.(block|spread|coverage|measured_replies|judge)"
)
"""The settings that count for a model that only suggests."""


@dataclasses.dataclass
class ChatKind(Kind[ChatSettings]):
    """A chat run, with the `replies` that its model is to suggest."""

    sources = ("replies",)
    inherited = ("attributes", "computed", "clusters", "merge_speakers", "reply_as", "placeholders")
    decisions = (*Kind.decisions, *(f"answers.{name}" for name in ReplySettings.__struct_fields__))
    default_encoder = AUTO  # but only with `--reply-as`
    headline_metric = "perplexity"

    replies: Sequence[CommonReply] = ()

    @classmethod
    def configure(cls, step: TrainStep, earlier: Version | None) -> Self:
        """Adds the defaults that depend on the command, each only if the command is silent on it."""
        kind, given = super().configure(step, earlier), flatten(step.settings)
        earlier_hred = earlier if earlier and cast(ChatSettings, earlier.settings).fit.decoder else None
        defaults: dict[str, Any] = {"fit.decoder": False}
        if _has_decoder(kind, given, earlier_hred):
            defaults = _decoder_defaults(kind.settings, given, earlier_hred)
        if kind.step.encoder == AUTO and not (kind.settings.model.context_turns or step.replies):
            kind.step = msgspec.structs.replace(kind.step, encoder="")
        computed = kind.settings.data.computed
        if MEANING in computed and not earlier:
            if "cluster" not in computed:
                defaults["data.clusters"] = _MEANING_CLUSTERS
            if step.encoder in ("", AUTO):
                kind.step = msgspec.structs.replace(kind.step, encoder=AUTO)
        if judge := kind.settings.answers.judge:
            find_encoder(judge)
        kind.settings = resolve(kind.settings, {key: defaults[key] for key in defaults.keys() - given})
        for tagger in kind.settings.answers.taggers.values():
            if not tagger.startswith("@"):  # `@name` is a recipe's step that has yet to run
                RunFolder.open(tagger, "tagger").published()
        return kind

    @classmethod
    def reopen(cls, version: Version, data: Data, changes: Mapping[str, Any], replies: str = "") -> Self:
        """The model keeps its approved replies, unless `replies` names others or is `none`."""
        kind = super().reopen(version, data, {})
        allowed_private = kind.settings.answers.allow_private
        kind._drop_lost_taggers()
        ended = SUGGESTION_DEFAULTS if replies == NO_REPLIES else {}
        kind.settings = resolve(resolve(kind.settings, ended), changes)
        has_every_word = migrate.stores_every_word(version.report)
        if kind.settings.answers.allow_private != allowed_private and not has_every_word:
            raise InputError(
                "answers.allow_private decides which words the model has, so it needs `tfdialog train`."
            )
        if replies:
            kind._set_replies(replies, read_replies(replies, data, kind.settings, "", version))
        else:
            kind._set_replies(kind.step.replies, published_replies(version) if kind.step.replies else [])
        return kind

    def fingerprint(self, artifact: type[Artifact]) -> Any:
        answers = self.settings.answers
        if artifact is Trained:
            return {"allow_private": answers.allow_private}  # it decides the vocabulary
        if artifact is Tuned:
            if not self.settings.rl.steps:
                return None
            # Tuning writes and judges its replies as the evaluation does.
            used = {name: getattr(answers, name) for name in (*DecodingOptions.__struct_fields__, "judge")}
            return [used, *map(digest, self._reward_files())]
        if artifact is Evaluated:
            taggers = {name: RunFolder.open(run, "tagger") for name, run in answers.taggers.items()}
            return {
                "taggers": {name: run.published().digest for name, run in taggers.items()},
                "replies": hashlib.sha256(msgspec.json.encode(self.replies, order="sorted")).hexdigest(),
            }
        return None

    def keep_decisions(self, served: Version | None, data: Data) -> None:
        """Without `--replies`, it also keeps the approved replies."""
        source, replies = self.step.replies, []
        if served and not source:
            try:
                if source := served.step.replies:
                    replies = fitting_replies(published_replies(served), data, self.settings)
                    say(f"keeping from {served}: {len(replies):,} approved replies; `--replies` changes that")
            except InputError as error:
                if source:  # otherwise the recipe itself is damaged, of which the base class warns
                    say(f"warning: {error} The replies are read from {source} again.")
        self.step = msgspec.structs.replace(self.step, replies=source)
        super().keep_decisions(served, data)
        earlier = RunFolder.open(self.step.init_from, "chat").published() if self.step.init_from else None
        self._set_replies(
            source, replies or read_replies(source, data, self.settings, self.step.encoder, earlier)
        )

    def _still_valid(self, decisions: dict[str, Any], data: Data) -> dict[str, Any]:
        if not self.settings.fit.decoder:
            return {key: value for key, value in decisions.items() if _WITHOUT_DECODER.fullmatch(key)}
        if self.step.replies not in ("", NO_REPLIES):
            return decisions
        return {key: value for key, value in decisions.items() if key not in SUGGESTION_DEFAULTS}

    def _set_replies(self, source: str, replies: Sequence[CommonReply]) -> None:
        check_replies(replies, self.settings)
        if not self.settings.fit.decoder:
            _check_without_decoder(self.settings, self.step, bool(replies))
        self.step = msgspec.structs.replace(self.step, replies=source if replies else "")
        self.replies = replies

    def _drop_lost_taggers(self) -> None:
        """Drops the taggers that are no longer at their paths, as when the run has moved."""
        taggers = self.settings.answers.taggers
        if lost := [name for name, run in taggers.items() if not Path(run).exists()]:
            say(f"warning: the taggers for {', '.join(lost)} are gone, so their control accuracy is left out")
            left = {name: run for name, run in taggers.items() if name not in lost}
            answers = msgspec.structs.replace(self.settings.answers, taggers=left)
            self.settings = msgspec.structs.replace(self.settings, answers=answers)

    def _reward_files(self) -> list[Path]:
        """The ratings and the source files of the user's own rewards. TensorFlow is loaded by now."""
        from tfdialog.chat.rewards import BUILT_IN, import_reward

        rl = self.settings.rl
        own = [import_reward(name) for name in rl.rewards if name not in BUILT_IN]
        files = [rl.ratings, *(getattr(inspect.getmodule(reward), "__file__", "") for reward in own)]
        return [Path(file) for file in files if file and Path(file).is_file()]


def _has_decoder(kind: ChatKind, given: Mapping[str, Any], earlier_hred: Version | None) -> bool:
    """`--replies` leaves the decoder out, unless the command asks for something that only a decoder has."""
    step = kind.step
    if "fit.decoder" in given or step.replies in ("", NO_REPLIES):
        return kind.settings.fit.decoder
    wanted = _only_for_decoder(given, step)
    if earlier_hred:
        wanted.append("--init-from")
    if wanted:
        say(f"{wanted[0]} is for the decoder, so that is trained too")
    return bool(wanted)


def _only_for_decoder(keys: Iterable[str], step: TrainStep) -> list[str]:
    """Those of these settings, and of the step's flags, that nothing but a decoder uses."""
    found = [key for key in keys if not _WITHOUT_DECODER.fullmatch(key)]
    return [*found, "--vectors"] if step.vectors else found


def _decoder_defaults(
    settings: ChatSettings, given: Mapping[str, Any], earlier: Version | None
) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    # A stored recipe always names its rewards, if only as the empty table that means the paper's.
    if not any(key.startswith(("rl.rewards", "rl.dull", "preset")) for key in given):
        defaults["rl.rewards"] = _NEW_RUN_REWARDS
    if settings.data.reply_as:
        if not earlier and "preset" not in given:
            defaults["model.context_turns"] = _ONE_SIDED_CONTEXT_TURNS
        if not (earlier and _chose_placeholders(earlier)):
            defaults["data.placeholders"] = True
    return defaults


def _check_without_decoder(settings: ChatSettings, step: TrainStep, has_replies: bool) -> None:
    if not has_replies:
        raise InputError("This model has no decoder, so it needs --replies. Or train it without that flag.")
    pairs = zip(fields(settings), fields(ChatSettings()), strict=True)
    changed = [own.key for own, usual in pairs if own.default != usual.default]
    if idle := _only_for_decoder(changed, step):
        raise InputError(f"{idle[0]} has no effect on a model with no decoder. Train with fit.decoder=true.")


def _chose_placeholders(earlier: Version) -> bool:
    """Whether an earlier run's `data.placeholders` is a choice, because it could have had them by default."""
    return bool(earlier.settings.data.labelling.speaker) and not migrate.stores_every_word(earlier.report)
