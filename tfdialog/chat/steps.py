"""The steps of a chat run."""

import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import msgspec
import tensorflow as tf

from tfdialog.chat import report as chat_report
from tfdialog.chat.building import build_model, with_placeholders, without_cut_questions
from tfdialog.chat.decoding.bans import check_block_list
from tfdialog.chat.likelihood import likelihood_metrics, nats_per_character
from tfdialog.chat.measures import METRICS, ReplyTagger
from tfdialog.chat.model import HRED, check_attributes
from tfdialog.chat.report import chat_verdict
from tfdialog.chat.reward_mix import BUILT_IN, import_reward, read_ratings
from tfdialog.chat.samples import SampleReplies
from tfdialog.chat.settings import ChatSettings, ReplySettings
from tfdialog.chat.suggestions.approving import approve
from tfdialog.chat.suggestions.measures import fit_evidence, suggestion_findings
from tfdialog.chat.suggestions.ranker import ReplyRanker
from tfdialog.chat.suggestions.ranker_training import train_ranker
from tfdialog.data import Dialog, pair_key
from tfdialog.errors import InputError
from tfdialog.inference.predictor import Predictor
from tfdialog.nn.tuning import require_agents
from tfdialog.pipeline.frozen_encoder import FrozenEncoderKind
from tfdialog.pipeline.kind import Data
from tfdialog.reports.blocks import Findings, Text
from tfdialog.text.datasets import dialog_dataset
from tfdialog.text.turns import MOST_EXCHANGES, Exchange, exchanges, sample_exchanges
from tfdialog.text.word_vectors import WordVectors

_HELD_OUT_BATCH = 32
_LOGGED_REPLIES, _CALIBRATION_CONTEXTS = 4000, 1000


class ChatKind(FrozenEncoderKind[ChatSettings]):
    metric = "nats_per_character"
    higher_is_better = False
    metric_names = (
        *("perplexity", "perplexity_summed", "perplexity_unseen", "unknown_rate", "attribute_accuracy"),
        *("perplexity_low", "perplexity_high", "perplexity_unigram"),
        *("distinct_1", "distinct_2", "length", *METRICS, "control_accuracy"),
        *("ranking_accuracy", "coverage"),
    )

    def check(self, data: Data) -> None:
        settings = self.settings
        check_attributes(data.labels)
        check_block_list(settings.answers.block)
        for name in settings.answers.taggers:
            self._reply_tagger(name, {own: data.labels[own] for own in data.controls})
        if data.encoder and not (settings.model.context_turns or data.replies):
            raise InputError("--encoder has no effect with model.context_turns=0, which reads no context.")
        if data.vectors:
            _vectors(data.vectors)
        if not (settings.rl.steps and data.controls):
            return
        require_agents()
        for name in settings.rl.rewards.keys() - BUILT_IN:
            import_reward(name)
        if "rating" in settings.rl.rewards:
            read_ratings(settings.rl.ratings)
        if "coherence" in settings.rl.rewards and not settings.model.condition_dropout:
            raise InputError("The reward coherence needs model.condition_dropout above 0.")

    def build(self, data: Data, previous: HRED | None) -> HRED:
        vectors = _vectors(data.vectors) if data.vectors else None
        return build_model(self.settings, data, previous, vectors, self.encoder(previous))

    def dataset(self, model: HRED, dialogs: Sequence[Dialog], training: bool) -> tf.data.Dataset:
        model.turn_vectors.prepare(turn.text for dialog in dialogs for turn in dialog.turns[:-1])
        batches = dialog_dataset(
            dialogs,
            batch_size=self.settings.fit.batch_size if training else _HELD_OUT_BATCH,
            shuffle=training,
            seed=self.settings.seed,
            context_turns=model.settings.context_turns,
            reply_as=self.settings.data.reply_as or None,
        )
        if model.placeholders:
            batches = with_placeholders(batches, model.placeholders)
        if "question" in self.settings.data.computed:
            return batches.map(functools.partial(without_cut_questions, model.tokenizer)).prefetch(2)
        return batches

    def callbacks(self, model: HRED, data: Data, log_dir: Path) -> list[keras.callbacks.Callback]:
        shown = sample_exchanges(self._exchanges(model, data.validation), 8)
        return [SampleReplies([exchange.context for exchange in shown], log_dir / "samples")]

    def complete(
        self, model: HRED, data: Data, previous: Path | None, out_of_fold: Path
    ) -> tuple[HRED, Findings]:
        model.ranker = self._train_ranker(model, data)
        return super().complete(model, data, previous, out_of_fold)

    def tuning_files(self) -> Sequence[Path]:
        rl = self.settings.rl
        own = [import_reward(name) for name in rl.rewards if name not in BUILT_IN] if rl.steps else []
        files = [rl.ratings, *(getattr(inspect.getmodule(reward), "__file__", "") for reward in own)]
        return [Path(file) for file in files if file and Path(file).is_file()]

    def tune(self, model: HRED, data: Data, checkpoint_dir: Path, log_dir: Path) -> Findings | None:
        if not (self.settings.rl.steps and model.controls):
            return None
        from tfdialog.chat.policy import tune_attribute_policy

        tuning = tune_attribute_policy(
            model,
            sample_exchanges(self._exchanges(model, data.train), MOST_EXCHANGES),
            sample_exchanges(self._exchanges(model, data.validation), self.settings.rl.validation_contexts),
            self.settings.rl,
            vectors=_vectors(data.vectors) if data.vectors else None,
            log_dir=log_dir,
            checkpoint_dir=checkpoint_dir,
        )
        chapter = chat_report.tuning_chapter(tuning.history, tuning.kept, tuning.dull, self.settings.rl)
        return Findings(tuning.metrics, [chapter])

    def calibrate(self, model: HRED, data: Data) -> Findings:
        model.answers = msgspec.convert(self.settings.answers, ReplySettings, from_attributes=True)
        if not data.replies:
            return Findings()
        model.ranker = model.ranker or self._train_ranker(model, data)  # a run from before 0.3.0 has none
        approve(model, data.replies, self._for_ranker(model, data.train, _LOGGED_REPLIES))
        held_out = self._for_ranker(model, data.validation, _CALIBRATION_CONTEXTS)
        assert model.approved
        model.approved.evidence = fit_evidence(model, [exchange.context for exchange in held_out])
        limit = model.approved.evidence.max_uncertainty
        return Findings({"approved_replies": len(data.replies), "max_uncertainty": limit})

    def evaluate(self, model: HRED, data: Data, split: str) -> Findings:
        answers, dialogs = self.settings.answers, data.splits[split]
        sample = sample_exchanges(self._exchanges(model, dialogs), answers.measured_replies)
        if not sample:
            raise InputError(f"No turn of this data is spoken by {self.settings.data.reply_as!r}.")
        trained_on = {pair_key(e.previous, e.reply) for e in exchanges(data.splits.get("train", ()), 0)}
        metrics = likelihood_metrics(
            model,
            self._exchanges(model, dialogs),
            answers.summed_combinations,
            (lambda e: pair_key(e.previous, e.reply) not in trained_on) if trained_on else None,
        )
        taggers = {name: self._reply_tagger(name, model.controls) for name in answers.taggers}
        written = chat_report.reply_findings(model, sample, _vectors(data.vectors) if data.vectors else None)
        forced = chat_report.control_findings(model, sample[: answers.forced_replies], taggers)
        parts = [Findings(metrics, [chat_report.likelihood_chapter(metrics)]), written, forced]
        if model.ranker:
            parts.append(
                suggestion_findings(model, self._for_ranker(model, dialogs, answers.measured_replies))
            )
        return Findings(
            {name: value for part in parts for name, value in part.metrics.items()},
            [chapter for part in parts for chapter in part.chapters],
        )

    def score(self, model: HRED, dialogs: Sequence[Dialog]) -> float:
        return nats_per_character(model, self._exchanges(model, dialogs))

    def verdict(self, report: Mapping[str, Any]) -> list[Text]:
        return chat_verdict(report)

    def _exchanges(self, model: HRED, dialogs: Iterable[Dialog]) -> Iterator[Exchange]:
        """With the replies as the decoder learns them."""
        found = exchanges(dialogs, model.settings.context_turns, self.settings.data.reply_as)
        if placeholders := model.placeholders:
            return (exchange._replace(reply=placeholders.apply(exchange.reply)) for exchange in found)
        return found

    def _for_ranker(self, model: HRED, dialogs: Iterable[Dialog], count: int) -> list[Exchange]:
        """A sample with the ranker's longer contexts. It has opening lines only if there is no other."""
        assert model.ranker
        sample = sample_exchanges(exchanges(dialogs, model.ranker.turns, self.settings.data.reply_as), count)
        return [exchange for exchange in sample if exchange.context] or sample

    def _train_ranker(self, model: HRED, data: Data) -> ReplyRanker:
        settings = self.settings
        steps = min(filter(None, (settings.fit.ranker_steps, settings.fit.max_steps)))
        return train_ranker(data.train, settings.data.reply_as, model.turn_vectors, steps, settings.seed)

    def _reply_tagger(self, name: str, attributes: Mapping[str, Sequence[str]]) -> ReplyTagger:
        run = self.settings.answers.taggers[name]
        if name not in attributes:
            raise InputError(
                f"answers.taggers names {name!r}, but the attributes are: {', '.join(attributes)}."
            )
        tagger = Predictor(run)
        if tagger.description["kind"] != "tagger" or not set(attributes[name]) & {
            *tagger.description["labels"]
        }:
            raise InputError(f"{run} is not a tagger of the values of {name}, so it cannot judge them.")
        return lambda contexts, replies: [
            row["label"] for row in tagger.predict(list(map("\n".join, zip(contexts, replies, strict=True))))
        ]


@functools.lru_cache(1)
def _vectors(path: Path) -> WordVectors:
    return WordVectors.read(path)
