"""The chapters of a chat run's report."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from tfdialog.decoding.replier import Replier
from tfdialog.decoding.scorer import Scorer
from tfdialog.evaluation.control import Judge, control_accuracy, own_judge
from tfdialog.evaluation.embeddings import embedding_metrics
from tfdialog.evaluation.replies import distinct, openings
from tfdialog.models.hred import HRED
from tfdialog.reports.blocks import Chapter, Findings, Plot, Table, Text
from tfdialog.rl.policy_checks import Standing, objection
from tfdialog.settings.chat import AttributeTuning
from tfdialog.text.turns import Exchange
from tfdialog.text.word_vectors import WordVectors
from tfdialog.text.words import word_lists

_ROWS_SHOWN = 12
_MOST_FORCED_VALUES = 50
_GAINS = ("distinct_1", "distinct_2", "length")


def likelihood_chapter(metrics: Mapping[str, float | bool]) -> Chapter:
    note = Text(
        "`perplexity` is given each reply's true attributes, so it sees part of the answer. "
        "`perplexity_summed` sums them out, and compares fairly with a model that has none; unless it "
        "is exact, it is an upper bound. `perplexity_unseen` leaves out exchanges that also stand in the "
        "training data. Perplexities compare only under one vocabulary."
    )
    return Chapter("Predicting real replies", [note, Table(["measure", "value"], list(metrics.items()))])


def reply_findings(model: HRED, sample: Sequence[Exchange], vectors: WordVectors | None) -> Findings:
    """The model's replies beside the true ones and, if it was tuned, those of its supervised policy."""
    contexts, truths = [exchange.context for exchange in sample], [exchange.reply for exchange in sample]
    policies = {"supervised": None, "model": model.tuned} if model.tuned else {"model": None}
    written = {name: Replier(model, tuned).replies(contexts) for name, tuned in policies.items()}
    words = {name: word_lists(replies) for name, (replies, _, _) in written.items()}
    words["corpus"] = word_lists(truths)

    figures: dict[str, dict[str, float]] = {}
    for name, replies in words.items():
        figures[name] = {"distinct_1": distinct(replies, 1), "distinct_2": distinct(replies, 2)}
        figures[name]["length"] = float(np.mean(list(map(len, replies))))
        if name in written:
            figures[name]["fluency"] = float(written[name][2].mean())
            figures[name] |= embedding_metrics(vectors, replies, words["corpus"]) if vectors else {}
    ours = figures["model"]
    before = figures.get("supervised", ours)
    metrics = {**ours, "measured_replies": len(sample)}
    metrics |= {f"corpus_{name}": value for name, value in figures["corpus"].items()}
    if model.attribute_names:
        metrics |= {f"supervised_{name}": value for name, value in before.items()}
        metrics |= {f"{name}_gain": ours[name] / before[name] for name in _GAINS if before[name]}

    shares = {name: openings(replies) for name, replies in words.items()}
    generic = list(next(iter(shares.values())))[:8]
    answers = [
        [f"{r} [{a}]" if a else r for r, a in zip(*found[:2], strict=True)] for found in written.values()
    ]
    blocks = [
        Table(
            ["measure", *figures],
            [[name, *(found.get(name) for found in figures.values())] for name in ours],
            f"Replies to {len(sample):,} contexts. Distinct-n falls as that number grows.",
        ),
        Table(
            ["opening", *shares],
            [[opening, *(share.get(opening, 0.0) for share in shares.values())] for opening in generic],
            "Generic replies: the share that begins with each of the commonest openings.",
        ),
        Table(
            ["context", *words], list(zip(contexts, *answers, truths, strict=True))[:_ROWS_SHOWN], "Samples."
        ),
    ]
    return Findings(metrics, [Chapter("Replies", blocks)])


def control_findings(model: HRED, sample: Sequence[Exchange], judges: Mapping[str, Judge]) -> Findings:
    """Control accuracy of each attribute, by its judge or else by the model's own tags."""
    if not (sample and model.attribute_names):
        return Findings()
    replier, scorer, contexts = Replier(model, model.tuned), Scorer(model), [e.context for e in sample]
    metrics: dict[str, float] = {}
    tables = []
    for name, values in model.attributes.items():
        judge = judges.get(name) or own_judge(model, scorer, name)
        shares = control_accuracy(replier, name, values[:_MOST_FORCED_VALUES], contexts, judge)
        prefix = "control" if name in judges else "own_control"
        metrics[f"{prefix}_{name}"] = float(np.mean(list(shares.values())))
        metrics |= {f"{prefix}_{name}_{value}": share for value, share in shares.items()}
        by = "a separate tagger" if name in judges else "the model's own tags, which may flatter it"
        caption = f"Each value forced in {len(contexts):,} contexts, and judged by {by}."
        tables.append(Table([name, "found in the reply"], list(shares.items()), caption))
    if judges:
        metrics["control_accuracy"] = float(np.mean([metrics[f"control_{name}"] for name in judges]))
    return Findings(metrics, [Chapter("Steering", tables)])


def tuning_chapter(
    history: Sequence[Standing], kept: Standing, dull: Sequence[str], settings: AttributeTuning
) -> Chapter:
    verdict = (
        f"The policy of step {kept.step} had the best validation reward among those that passed the checks."
        if kept.step
        else "No tuned policy beat the supervised one and passed the checks, so the supervised one is served."
    )
    rows = [
        [*msgspec.structs.astuple(found), objection(found, history[0], settings) if found.step else ""]
        for found in history
    ]
    blocks: list[Text | Table | Plot] = [
        Text(verdict, warning=not kept.step),
        Plot({"validation": [(found.step, found.reward) for found in history]}, "step", "reward"),
        Table([*Standing.__struct_fields__, "refused for"], rows, "Step 0 is the supervised policy."),
    ]
    if dull:
        blocks.append(Table(["dull reply"], [[reply] for reply in dull]))
    return Chapter("Policy tuning", blocks)
