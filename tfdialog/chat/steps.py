"""The steps of a chat run: building and training the model, tuning it, and measuring it."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import keras
import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.chat import report
from tfdialog.chat.attributes import MeaningPrior, check_attributes
from tfdialog.chat.decoding.generator import check_block_list
from tfdialog.chat.kind import ChatKind
from tfdialog.chat.likelihood import Scorer
from tfdialog.chat.measures import EMBEDDING_METRICS
from tfdialog.chat.model import HRED
from tfdialog.chat.rewards import BUILT_IN, import_reward, read_ratings
from tfdialog.chat.settings import ChatSettings, DecodingOptions, ReplySettings
from tfdialog.chat.suggestions import findings
from tfdialog.chat.suggestions.fitting import ListFitter
from tfdialog.chat.suggestions.model import Speaker, SuggestionModel
from tfdialog.chat.suggestions.ranker import ReplyRanker, train_ranker
from tfdialog.chat.suggestions.reply_lists import choices
from tfdialog.data.computed import QUESTION_MARKS
from tfdialog.data.keys import pair_key
from tfdialog.data.placeholders import Placeholders, as_words
from tfdialog.data.records import MEANING, Dialog, Turn
from tfdialog.data.similarity import Encode
from tfdialog.errors import InputError
from tfdialog.inference.predictor import Predictor
from tfdialog.nn.encoder.layer import PretrainedEncoder
from tfdialog.nn.encoder.turn_vectors import TurnVectors
from tfdialog.nn.summaries import TEXTS_LOGGED, log_texts
from tfdialog.nn.tuning import require_agents
from tfdialog.nn.warm_start import warm_start
from tfdialog.pipeline.blessing import no_worse, not_compared
from tfdialog.pipeline.kind import Check, Data, Steps, Training
from tfdialog.pipeline.vocabulary import dialog_vocabulary
from tfdialog.progress import say
from tfdialog.reports.page import Findings, Text
from tfdialog.runs.artifacts import Candidate
from tfdialog.runs.folder import Version
from tfdialog.runs.model_files import stored_config
from tfdialog.text.datasets import dialog_dataset
from tfdialog.text.tokenizer import Tokenizer
from tfdialog.text.turns import MOST_EXCHANGES, Exchange, exchanges, sample_exchanges
from tfdialog.text.word_vectors import WordVectors

_HELD_OUT_BATCH = 32
_FEW_EPOCHS = 6  # writing so many batches of sample replies eagerly takes as long as tracing their graph
_CALIBRATION_CONTEXTS = 1000
_RANKING_METRIC = "ranking_auc"
_USUAL_SHARE = 1 / 3  # of the turns that have a meaning's commonest combination


class ChatSteps(Steps[ChatKind]):
    metric = "nats_per_character"
    metric_names = (
        *("perplexity", "perplexity_summed", "perplexity_unseen", "unknown_rate", "attribute_accuracy"),
        *("perplexity_low", "perplexity_high", "perplexity_unigram"),
        *("distinct_1", "distinct_2", "length", *EMBEDDING_METRICS, "control_accuracy"),
        *("relevance", "dull_share", *findings.METRICS),
    )

    def __init__(self, kind: ChatKind) -> None:
        super().__init__(kind)
        self.settings = kind.settings
        self.metric = self.metric if self.settings.fit.decoder else _RANKING_METRIC
        # A model is evaluated on several splits, and these graphs take seconds to trace.
        self._graphs = functools.cache(lambda model: (Scorer(model), model.generator(model.tuned)))

    def train(self, data: Data, training: Training) -> tuple[SuggestionModel, Findings]:
        """Fits the HRED, if there is to be one, and then the ranker of suggestions."""
        check_attributes(data.labels, ())
        if self.settings.fit.decoder:
            is_hred = isinstance(training.previous, HRED)
            model = self._train_hred(
                data, training if is_hred else training._replace(previous=None, earlier=None)
            )
        else:
            keras.utils.set_random_seed(self.settings.seed)
            model = SuggestionModel(Tokenizer([]), data.labels, encoder=training.encoder)
            own = choices(data, self.settings.data.reply_as)
            model.speaker = Speaker(choices=own, context_attributes=tuple(data.context_attributes))
        if training.folder:
            model.ranker = self.train_ranker(model, data)
        return model, Findings()

    def _train_hred(self, data: Data, training: Training) -> SuggestionModel:
        self._check_answers(data)
        self._check_tuning(data)
        if self.kind.step.encoder and not (self.settings.model.context_turns or self.kind.replies):
            raise InputError("--encoder has no effect with model.context_turns=0, which reads no context.")
        vectors = _vectors(data.vectors)

        def batches(model: HRED, training: bool) -> tf.data.Dataset:
            return self.dataset(model, data.train if training else data.validation, training)

        def sample_replies(model: HRED, log_dir: Path) -> list[keras.callbacks.Callback]:
            shown = sample_exchanges(self._exchanges(model, data.validation), TEXTS_LOGGED)
            contexts, generator = [exchange.context for exchange in shown], model.generator(None)
            eager = self.settings.fit.epochs <= _FEW_EPOCHS

            def log(epoch: int, _: Any) -> None:
                replies, attributes, _ = generator.replies(contexts, eager=eager)
                texts = {"context": contexts, "reply": replies}
                log_texts("replies", epoch, texts, model.tokenizer.vocabulary, {"attributes": attributes})

            return [keras.callbacks.LambdaCallback(on_epoch_end=log)]

        return training.fit(lambda: self._build(data, training, vectors), batches, sample_replies)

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

    def train_ranker(self, model: SuggestionModel, data: Data) -> ReplyRanker:
        settings = self.settings
        steps = min(filter(None, (settings.fit.ranker_steps, settings.fit.max_steps)))
        return train_ranker(
            data.train, data.validation, settings.data.reply_as, model.turn_vectors, steps, settings.seed
        )

    def tune(self, model: SuggestionModel, data: Data, checkpoint_dir: Path, log_dir: Path) -> Findings:
        rl = self.settings.rl
        if not (isinstance(model, HRED) and rl.steps):
            return Findings()
        if not model.space.controls:
            say("the replies have no attribute to pick, so there is no policy to tune")
            return Findings()
        self._check_tuning(data)
        from tfdialog.chat.policy import tune_attribute_policy  # loads TF-Agents

        train = sample_exchanges(self._exchanges(model, data.train), MOST_EXCHANGES)
        held_out = self._to_answer(model, data.validation, rl.validation_contexts)
        options = msgspec.convert(self.settings.answers, DecodingOptions, from_attributes=True)
        model.answers = ReplySettings(**msgspec.structs.asdict(options))
        return tune_attribute_policy(
            model,
            train,
            held_out,
            rl,
            vectors=_vectors(data.vectors),
            judge=self._judge,
            log_dir=log_dir,
            checkpoint_dir=checkpoint_dir,
        )

    def calibrate(self, model: SuggestionModel, data: Data) -> Findings:
        """Sets the `answers`, and the approved replies with their threshold of abstention."""
        self._check_answers(data)
        model.answers = msgspec.convert(self.settings.answers, ReplySettings, from_attributes=True)
        if not self.kind.replies:
            return Findings()
        assert model.ranker
        held_out = self._for_ranker(model.ranker, data.validation, _CALIBRATION_CONTEXTS)
        say(f"fitting {len(self.kind.replies):,} approved replies to the log")
        fitter = ListFitter(model.ranker, model.space, data.train, held_out, self.settings.data.reply_as)
        model.approved = approved = fitter.fit(self.kind.replies)
        suggester = model.suggester()
        assert suggester
        approved.evidence = suggester.fit_evidence([exchange.context for exchange in held_out])
        limit = approved.evidence.max_uncertainty
        return Findings({"approved_replies": len(self.kind.replies), "max_uncertainty": limit})

    def evaluate(self, model: SuggestionModel, data: Data, split: str) -> Findings:
        dialogs, speaker = data.splits[split], self.settings.data.reply_as
        if not any(exchanges(dialogs, 0, speaker)):
            raise InputError(f"No turn of this data is spoken by {speaker!r}.")
        parts = self._reply_findings(model, data, split) if isinstance(model, HRED) else []
        if model.ranker:
            sample = self._for_ranker(model.ranker, dialogs, self.settings.answers.measured_replies)
            parts.append(findings.ranker_findings(model.ranker, sample, bool(model.approved)))
            if suggester := model.suggester():
                placeholders = Placeholders.from_dialogs(data.splits.get("train", dialogs), speaker)
                parts.insert(
                    0, findings.list_findings(suggester, sample, placeholders, self._judge or model.judge)
                )
        return Findings(
            {name: value for part in parts for name, value in part.metrics.items()},
            [chapter for part in parts for chapter in part.chapters],
        )

    def _reply_findings(self, model: HRED, data: Data, split: str) -> list[Findings]:
        answers, dialogs = self.settings.answers, data.splits[split]
        sample = self._to_answer(model, dialogs, answers.measured_replies)
        trained_on = {
            pair_key(e.previous, e.reply) for e in self._exchanges(model, data.splits.get("train", ()))
        }

        def is_new(exchange: Exchange) -> bool:
            return bool(trained_on) and pair_key(exchange.previous, exchange.reply) not in trained_on

        scorer, served = self._graphs(model)
        supervised = model.generator(None) if model.tuned else None
        metrics = scorer.metrics(self._exchanges(model, dialogs), answers.summed_combinations, is_new)
        taggers = {name: self._reply_tagger(name, model.space.controls) for name in answers.taggers}
        forced = [exchange.context for exchange in sample[: answers.forced_replies]]
        return [
            report.likelihood_findings(metrics),
            report.reply_findings(
                served, supervised, sample, _vectors(data.vectors), self._judge or model.judge
            ),
            report.control_findings(served, scorer, forced, taggers),
        ]

    def compare(self, candidate: Candidate, served: Version) -> Check:
        before = cast(ChatSettings, served.settings)
        if not (self.settings.fit.decoder and before.fit.decoder):
            if not stored_config(served.model).get("ranker"):
                return not_compared(f"version {served.number} has no ranker, and this one no decoder")
            self.metric = _RANKING_METRIC
            return no_worse(self, candidate, served, self._ranking_auc)
        # A placeholder is much easier to predict than the fact that it stands for.
        if self.settings.data.placeholders != before.data.placeholders:
            return not_compared(f"only one of this and version {served.number} has placeholders")
        return no_worse(self, candidate, served, self.score, higher_is_better=False)

    def score(self, model: HRED, dialogs: Sequence[Dialog]) -> float:
        return Scorer(model).nats_per_character(self._exchanges(model, dialogs))

    def _ranking_auc(self, model: SuggestionModel, dialogs: Sequence[Dialog]) -> float:
        """The share of other replies that the ranker does not put above the true one."""
        assert model.ranker
        sample = self._for_ranker(model.ranker, dialogs, _CALIBRATION_CONTEXTS)
        scores = findings.ranker_scores(model.ranker, sample)
        return float(np.mean(scores <= scores.diagonal()[:, None]))

    def verdict(self, sections: Mapping[str, Any]) -> list[Text]:
        return report.chat_verdict(sections)

    @functools.cached_property
    def _judge(self) -> Encode | None:
        name = self.settings.answers.judge
        return TurnVectors(PretrainedEncoder.from_name(name)).array if name else None

    def _check_answers(self, data: Data) -> None:
        check_block_list(self.settings.answers.block)
        for name in self.settings.answers.taggers:
            self._reply_tagger(name, {own: data.labels[own] for own in data.controls})

    def _check_tuning(self, data: Data) -> None:
        settings = self.settings
        if not (settings.rl.steps and data.controls):
            return
        require_agents()
        for name in settings.rl.rewards.keys() - BUILT_IN.keys():
            import_reward(name)
        if "rating" in settings.rl.rewards:
            read_ratings(settings.rl.ratings)
        if "coherence" in settings.rl.rewards and not settings.model.condition_dropout:
            raise InputError("The reward coherence needs model.condition_dropout above 0.")

    def _build(self, data: Data, training: Training, vectors: WordVectors | None) -> HRED:
        """A model for `data`, which starts from the previous model's weights or else from `vectors`."""
        settings, previous = self.settings, training.previous
        speaker = self._speaker(data, previous)
        placeholders = speaker.fact_finder

        def texts_of(turn: Turn) -> list[str]:
            rewritten = speaker.placeholders and settings.data.reply_as in ("", turn.speaker)
            return [turn.text, as_words(placeholders.apply(turn.text))] if rewritten else [turn.text]

        words = dialog_vocabulary(data, settings.text, training, texts_of, settings.answers.allow_private)
        known = previous.attributes if previous else {}
        if lost := [name for name in known if name not in data.labels]:
            raise InputError(
                f"The model that training starts from has the attribute {lost[0]!r}, which this data lacks. "
                "`tfdialog annotate` can add it."
            )
        attributes = {name: [*known.get(name, ()), *data.labels[name]] for name in {**known, **data.labels}}
        seen = _combinations(data, list(attributes), settings.data.reply_as)
        if previous and len(attributes) == len(known):
            seen.update(previous.combinations)
        model = HRED(
            Tokenizer(words, settings.text.max_tokens),
            attributes,
            encoder=training.encoder,
            vectors=None if previous else vectors,
            combinations=sorted(filter(all, seen)) if len(attributes) > 1 else [],
            **msgspec.structs.asdict(settings.model),
        )
        # The names are stored as text too, so those that the vocabulary leaves out are left out here.
        stored = {word.lower() for word in words}
        names, terms = (tuple(sorted(stored.intersection(own))) for own in (speaker.names, speaker.terms))
        model.speaker = msgspec.structs.replace(speaker, names=names, terms=terms)
        if meanings := data.meanings:
            order = list(map(meanings.names.index, model.attributes[MEANING]))
            model.meaning_prior = MeaningPrior(*meanings.matrix.shape)
            model.meaning_prior.adapt(meanings.matrix[order], np.array(meanings.shares)[order])
        if previous:
            warm_start(model, previous)
        return model

    def _speaker(self, data: Data, previous: HRED | None) -> Speaker:
        rules = self.settings.data
        found = (
            Placeholders.from_dialogs(data.train, rules.reply_as) if rules.placeholders else Placeholders()
        )
        names = tuple(sorted(found.names.union(previous.speaker.names if previous else ())))
        own = choices(data, rules.reply_as) if rules.reply_as else {}
        known = previous.space.controls if previous else {}
        own = {name: sorted({*values, *known.get(name, ())}) for name, values in own.items()}
        return Speaker(
            rules.placeholders, names, own, tuple(data.context_attributes), found.german, tuple(found.terms)
        )

    def _exchanges(self, model: HRED, dialogs: Iterable[Dialog]) -> Iterator[Exchange]:
        """The dialogs' exchanges, with each reply as the decoder learns it."""
        found = exchanges(dialogs, model.settings.context_turns, self.settings.data.reply_as)
        if placeholders := model.placeholders:
            return (exchange._replace(reply=placeholders.apply(exchange.reply)) for exchange in found)
        return found

    def _to_answer(self, model: HRED, dialogs: Sequence[Dialog], count: int) -> list[Exchange]:
        """A sample on which replies are measured. It has opening lines only if there is no other."""
        with_context = (exchange for exchange in self._exchanges(model, dialogs) if exchange.context)
        sample = sample_exchanges(with_context, count)
        return sample or sample_exchanges(self._exchanges(model, dialogs), count)

    def _for_ranker(self, ranker: ReplyRanker, dialogs: Iterable[Dialog], count: int) -> list[Exchange]:
        """A sample with the ranker's longer contexts. It has opening lines only if there is no other."""
        sample = sample_exchanges(exchanges(dialogs, ranker.turns, self.settings.data.reply_as), count)
        return [exchange for exchange in sample if exchange.context] or sample

    def _reply_tagger(self, name: str, attributes: Mapping[str, Sequence[str]]) -> report.ReplyTagger:
        run = self.settings.answers.taggers[name]
        if name not in attributes:
            raise InputError(
                f"answers.taggers names {name!r}, but the attributes are: {', '.join(attributes)}."
            )
        tagger = Predictor(run)
        description = tagger.description
        if description["kind"] != "tagger" or set(attributes[name]).isdisjoint(description["labels"]):
            raise InputError(f"{run} is not a tagger of the values of {name}, so it cannot judge them.")
        return lambda contexts, replies: [
            row["label"] for row in tagger.predict(list(map("\n".join, zip(contexts, replies, strict=True))))
        ]


def _combinations(data: Data, names: Sequence[str], speaker: str) -> set[tuple[str, ...]]:
    """The combinations of values that the speaker's turns have.

    A meaning nearly decides the other attributes. So it goes only with the values that it often has, and
    forcing a question then picks a meaning that asks.
    """
    turns = (turn for dialog in data.train for turn in dialog.turns if speaker in ("", turn.speaker))
    counts = Counter(tuple(turn.labels.get(name, "") for name in names) for turn in turns)
    if not data.meanings:
        return set(counts)
    k, most = names.index(MEANING), Counter[str]()
    for values, count in counts.items():
        most[values[k]] = max(most[values[k]], count)
    return {values for values, count in counts.items() if count >= _USUAL_SHARE * most[values[k]]}


@functools.lru_cache(1)
def _vectors(path: Path | None) -> WordVectors | None:
    return WordVectors.read(path) if path else None


def with_placeholders(batches: tf.data.Dataset, placeholders: Placeholders) -> tf.data.Dataset:
    """Adds `reply` to each batch: the target turns with placeholders for their facts."""
    rewritten = np.frompyfunc(lambda text: placeholders.apply(text.decode()).encode(), 1, 1)

    def add(batch: dict[str, Any]) -> dict[str, Any]:
        targets = tf.where(batch["target"], batch["text"], "")
        reply = tf.numpy_function(rewritten, [targets], tf.string, stateful=False)
        return {**batch, "reply": tf.ensure_shape(reply, [None, None])}

    return batches.map(add).prefetch(2)


def without_cut_questions(tokenizer: Tokenizer, batch: dict[str, Any]) -> dict[str, Any]:
    """Sets the computed attribute `question` to `no` where the mark lies beyond the tokenizer's `max_tokens`.

    Long turns tend to ask last. Left as it is, `question=yes` would be learned from text that asks nothing.
    """
    labels = batch["labels"]["question"]
    asking = tf.where(labels == "yes")
    words = tokenizer.split(tf.gather_nd(batch["text"], asking)).written
    visible = tf.strings.regex_full_match(tf.strings.reduce_join(words, 1), f"(?s).*[{QUESTION_MARKS}].*")
    labels = tf.tensor_scatter_nd_update(labels, asking, tf.where(visible, "yes", "no"))
    return {**batch, "labels": {**batch["labels"], "question": labels}}
