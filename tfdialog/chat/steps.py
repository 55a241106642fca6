"""The steps of a chat run."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import keras
import msgspec
import tensorflow as tf

from tfdialog.chat import report as chat_report
from tfdialog.chat.building import build_model, with_placeholders, without_cut_questions
from tfdialog.chat.decoding.bans import check_block_list
from tfdialog.chat.kind import ChatKind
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
from tfdialog.pipeline.blessing import no_worse, not_compared
from tfdialog.pipeline.kind import Check, Data, Steps, Training
from tfdialog.reports.blocks import Findings, Text
from tfdialog.runs.artifacts import Candidate
from tfdialog.runs.folder import Version
from tfdialog.text.datasets import dialog_dataset
from tfdialog.text.turns import MOST_EXCHANGES, Exchange, exchanges, sample_exchanges
from tfdialog.text.word_vectors import WordVectors

_HELD_OUT_BATCH = 32
_LOGGED_REPLIES, _CALIBRATION_CONTEXTS = 4000, 1000


class ChatSteps(Steps[ChatKind]):
    metric = "nats_per_character"
    metric_names = (
        *("perplexity", "perplexity_summed", "perplexity_unseen", "unknown_rate", "attribute_accuracy"),
        *("perplexity_low", "perplexity_high", "perplexity_unigram"),
        *("distinct_1", "distinct_2", "length", *METRICS, "control_accuracy"),
        *("ranking_accuracy", "coverage"),
    )

    def __init__(self, kind: ChatKind) -> None:
        super().__init__(kind)
        self.settings = kind.settings

    def train(self, data: Data, training: Training) -> tuple[HRED, Findings]:
        """Fits the HRED, and then the ranker of suggestions."""
        settings = self.settings
        check_attributes(data.labels)
        self._check_answers(data)
        self._check_tuning(data)
        if self.kind.step.encoder and not (settings.model.context_turns or self.kind.replies):
            raise InputError("--encoder has no effect with model.context_turns=0, which reads no context.")
        vectors = _vectors(data.vectors) if data.vectors else None

        def sample_replies(model: HRED, log_dir: Path) -> list[keras.callbacks.Callback]:
            shown = sample_exchanges(self._exchanges(model, data.validation), 8)
            return [SampleReplies([exchange.context for exchange in shown], log_dir / "samples")]

        model = training.fit(
            lambda: build_model(settings, data, training, vectors),
            lambda model, shuffled: self.dataset(
                model, data.train if shuffled else data.validation, shuffled
            ),
            sample_replies,
        )
        if training.folder:
            model.ranker = self.train_ranker(model, data)
        return model, Findings()

    def _check_answers(self, data: Data) -> None:
        check_block_list(self.settings.answers.block)
        for name in self.settings.answers.taggers:
            self._reply_tagger(name, {own: data.labels[own] for own in data.controls})

    def _check_tuning(self, data: Data) -> None:
        settings = self.settings
        if not (settings.rl.steps and data.controls):
            return
        require_agents()
        for name in settings.rl.rewards.keys() - BUILT_IN:
            import_reward(name)
        if "rating" in settings.rl.rewards:
            read_ratings(settings.rl.ratings)
        if "coherence" in settings.rl.rewards and not settings.model.condition_dropout:
            raise InputError("The reward coherence needs model.condition_dropout above 0.")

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

    def tune(self, model: HRED, data: Data, checkpoint_dir: Path, log_dir: Path) -> Findings:
        if not (self.settings.rl.steps and model.controls):
            return Findings()
        self._check_tuning(data)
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
        self._check_answers(data)
        model.answers = msgspec.convert(self.settings.answers, ReplySettings, from_attributes=True)
        if not self.kind.replies:
            return Findings()
        approve(model, self.kind.replies, self._for_ranker(model, data.train, _LOGGED_REPLIES))
        held_out = self._for_ranker(model, data.validation, _CALIBRATION_CONTEXTS)
        assert model.approved
        model.approved.evidence = fit_evidence(model, [exchange.context for exchange in held_out])
        limit = model.approved.evidence.max_uncertainty
        return Findings({"approved_replies": len(self.kind.replies), "max_uncertainty": limit})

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

    def compare(self, candidate: Candidate, served: Version) -> Check:
        # A placeholder is much easier to predict than the fact that it stands for.
        if self.settings.data.placeholders != cast(ChatSettings, served.settings).data.placeholders:
            return not_compared(f"only one of this and version {served.number} has placeholders")
        return no_worse(self, candidate, served, self.score, higher_is_better=False)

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

    def train_ranker(self, model: HRED, data: Data) -> ReplyRanker:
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
