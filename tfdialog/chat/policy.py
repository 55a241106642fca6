"""Tuning an HRED's choice of attributes, and keeping the result only if it wins on validation data."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from tfdialog.chat.agent import AttributeAgent, Rollout, SelfChat
from tfdialog.chat.measures import PolicyScore, best_policy, relevance, reply_figures
from tfdialog.chat.model import HRED
from tfdialog.chat.report import tuning_findings
from tfdialog.chat.rewards import Reward, RewardMix
from tfdialog.chat.settings import AttributeTuning
from tfdialog.data.similarity import Encode
from tfdialog.errors import InputError
from tfdialog.nn.summaries import Folder, log_result, log_scalars, log_texts, next_result
from tfdialog.nn.tuning import tune_agent
from tfdialog.reports.page import Findings
from tfdialog.settings.parsing import resolve
from tfdialog.text.tokenizer import RESERVED
from tfdialog.text.turns import MOST_EXCHANGES, Exchange, batch_turns, sample_exchanges
from tfdialog.text.word_vectors import WordVectors
from tfdialog.text.words import word_lists

_MOST_VALUES_LOGGED = 12


def tune_attribute_policy(
    model: HRED,
    train: Sequence[Exchange],
    validation: Sequence[Exchange],
    settings: AttributeTuning,
    *,
    functions: Mapping[Reward, float] | None = None,
    vectors: WordVectors | None = None,
    judge: Encode | None = None,
    log_dir: Folder = None,
    checkpoint_dir: Folder = None,
) -> Findings:
    """Runs REINFORCE, and leaves the model with the best policy that passes the checks.

    Relevance is measured by `judge`. Without one, `vectors` stand in, or else the model's own frozen ones.
    """
    if not model.attribute_names:
        raise InputError("This model has no attributes, so it has no policy to tune.")
    reward = RewardMix(model, [exchange.reply for exchange in train], settings, functions or {})
    model.tuned = None
    chat, agent = SelfChat(model.generator(None), reward, settings.turns), AttributeAgent(model, settings)
    vectors = vectors or WordVectors(model.tokenizer.vocabulary, model.words.vectors.numpy()[RESERVED:])
    judge = judge or model.judge
    held_out = sample_exchanges(validation, settings.validation_contexts)
    contexts, truths = [e.context for e in held_out], [e.reply for e in held_out]

    def update(step: int, random: np.random.Generator, history: list[PolicyScore]) -> dict[str, Any]:
        rows = random.integers(len(train), size=settings.batch_size).repeat(settings.episodes)
        starts = [train[row].context for row in rows]
        rollout = chat.rollout(starts, functools.partial(agent.sample, random=random))
        log_scalars("policy_picks", step, train=_picks(model, rollout))
        return _rewards(rollout) | {"entropy": agent.entropy(starts), "loss": agent.update(rollout)}

    def score(step: int) -> tuple[PolicyScore, Rollout]:
        rollout = chat.rollout(contexts, agent.pick)
        return _score_policy(step, rollout, truths, vectors, judge), rollout

    # Measured before a checkpoint is restored, so that a resumed run compares with the same replies.
    supervised, first_rollout = score(0)

    def validate(step: int) -> PolicyScore:
        found, rollout = supervised, first_rollout
        if step:
            found, rollout = score(step)
            found = found.checked(supervised, settings.checks)
        figures = found.figures | _rewards(rollout) | {"entropy": agent.entropy(contexts)}
        log_scalars("policy", step, validation=figures)
        log_scalars("policy_picks", step, validation=_picks(model, rollout))
        texts = {"context": contexts, "reply": rollout.reply[:, 0].tolist()}
        picked = {"attributes": chat.spell(rollout.values[:, 0])}
        log_texts("replies", step, texts, model.tokenizer.vocabulary, picked)
        return found

    history = tune_agent(agent, settings, update, validate, best_policy, PolicyScore, log_dir, checkpoint_dir)
    model.tuned = agent.part if best_policy(history).step else None
    return tuning_findings(history, reward.dull)


def tune_on_batches(
    model: HRED,
    dataset: tf.data.Dataset,
    *,
    validation: tf.data.Dataset | None,
    log_dir: Folder,
    checkpoint_dir: Folder,
    **changes: Any,
) -> dict[str, Any]:
    """`tune_policy` for an HRED. Without `validation`, a tenth of the exchanges is held out."""
    weights = changes.pop("rewards", {})
    if not isinstance(weights, Mapping):
        raise InputError("rewards takes weights by reward, such as {'specificity': 1.0, my_reward: 0.5}.")
    functions = {reward: weight for reward, weight in weights.items() if callable(reward)}
    named = {reward: weight for reward, weight in weights.items() if not callable(reward)}
    settings = resolve(AttributeTuning(), changes | {"rewards": named})
    look_back = model.settings.context_turns
    train = list(itertools.islice(_exchanges(dataset, look_back), MOST_EXCHANGES))
    if validation is None:
        held_out, train = train[: len(train) // 10 + 1], train[len(train) // 10 + 1 :] or train
    else:
        held_out = list(itertools.islice(_exchanges(validation, look_back), MOST_EXCHANGES))
    findings = tune_attribute_policy(
        model, train, held_out, settings, functions=functions, log_dir=log_dir, checkpoint_dir=checkpoint_dir
    )
    if log_dir:
        weights = named | {getattr(f, "__name__", type(f).__name__): w for f, w in functions.items()}
        logged = model.logged_settings() | {"rl": msgspec.to_builtins(settings) | {"rewards": weights}}
        log_result(next_result(log_dir), logged, {"tuning": findings.metrics}, [])
    return dict(findings.metrics)


def _rewards(rollout: Rollout) -> dict[str, float]:
    terms = {f"{name}_term": term.mean() for name, term in rollout.terms.items()}
    return {"reward": rollout.reward.mean(), **terms}


def _picks(model: HRED, rollout: Rollout) -> dict[str, float]:
    """Each value's share of the turns. Of an attribute with many values, only the commonest one's."""
    shares = {}
    for k, (name, values) in enumerate(model.space.values.items()):
        found = np.bincount(rollout.values[..., k].ravel(), minlength=len(values)) / rollout.reward.size
        if len(own := model.space.controls.get(name, ())) > _MOST_VALUES_LOGGED:
            shares[f"{name}, its commonest value"] = found.max()
        else:
            shares |= {f"{name}={value}": found[values.index(value)] for value in own}
    return shares


def _score_policy(
    step: int, rollout: Rollout, truths: Sequence[str], vectors: WordVectors, judge: Encode | None
) -> PolicyScore:
    """Measures a rollout against the true replies to its contexts."""
    replies = rollout.reply[:, 0].tolist()
    figures = reply_figures(word_lists(replies), rollout.log_prob[:, 0], word_lists(truths), vectors)
    figures |= relevance(judge, replies, truths) if judge else {}
    figures["action_share"] = max(Counter(map(tuple, rollout.values[:, 0])).values()) / len(replies)
    return msgspec.convert(figures | {"step": step, "reward": float(rollout.reward.mean())}, PolicyScore)


def _exchanges(dataset: tf.data.Dataset, look_back: int) -> Iterator[Exchange]:
    def pairs(batch: Mapping[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
        turns, targets = batch_turns(batch, look_back)
        lines = tf.strings.regex_replace(turns.text, r"[\r\n]+", " ")
        contexts = tf.strings.reduce_join(tf.gather(lines, turns.windows), axis=1, separator="\n")
        return contexts, tf.gather(lines, targets)

    for contexts, replies in dataset.map(pairs).as_numpy_iterator():
        for context, reply in zip(contexts, replies, strict=True):
            yield Exchange(context.decode(), reply.decode(), previous=context.decode().rpartition("\n")[2])
