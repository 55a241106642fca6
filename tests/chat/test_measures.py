import math

import keras
import numpy as np
import pytest

from tfdialog import dialog_dataset
from tfdialog.chat import measures
from tfdialog.chat.likelihood import Scorer
from tfdialog.chat.measures import distinct, embedding_metrics, openings
from tfdialog.data.records import Dialog
from tfdialog.text.datasets import as_turns
from tfdialog.text.turns import Exchange, exchanges
from tfdialog.text.word_vectors import WordVectors


@pytest.fixture(scope="module")
def scorer(chat_file):
    return Scorer(keras.saving.load_model(chat_file, compile=False))


def test_distinct_n_is_over_the_words_written():
    replies = [["a", "b", "a", "b"], ["a"]]
    assert (distinct(replies, 1), distinct(replies, 2), distinct([[]], 1)) == (2 / 5, 2 / 5, 0)
    assert openings([list("abcde"), list("abcdf"), ["x"], list("abcd")]) == {"a b c d": 0.75, "x": 0.25}


def test_embedding_metrics():
    vectors = WordVectors(["X", "y", "z"], np.array([[1.0, 0], [0, 1], [-3, 0]]))
    found = embedding_metrics(
        vectors, [["x", "y", "z", "unknown"], ["unknown"], ["x"]], [["y"], ["x"], ["unknown"]]
    )
    first = [
        1 / math.sqrt(5),
        (1 / 3 + 1) / 2,
        1 / math.sqrt(10),
    ]  # the second scores 0; the third is left out
    assert list(found.values()) == pytest.approx([value / 2 for value in first])


def test_perplexity_is_that_of_the_training_loss(scorer, chat_model, dialogs):
    held_out = [*dialogs[:3], [{"text": "Tell me about zebras.", "act": "never seen"}]]
    found = list(exchanges((Dialog(tuple(as_turns(dialog))) for dialog in held_out), 2))
    metrics = scorer.metrics(found, 6, is_new=lambda exchange: "zebras" in exchange.reply)
    tally = chat_model.measure(next(iter(dialog_dataset(held_out))), training=False)["perplexity"]
    assert metrics["perplexity"] == pytest.approx(math.exp(tally.total / int(tally.count)), 1e-4)
    assert metrics["perplexity"] < metrics["perplexity_summed"] < metrics["perplexity_unseen"]
    assert metrics["summed_is_exact"] and metrics["unseen_fraction"] == 0.1
    assert metrics["unknown_rate"] == pytest.approx(1 / (int(tally.count) - 10))


def test_a_small_vocabulary_earns_no_better_score(scorer):
    short, long = (scorer.nats_per_character([Exchange("", "q" * n)]) * (n + 2) for n in (3, 13))
    assert long - short == pytest.approx(10 * math.log(28), 1e-4)


def test_relevance_has_a_lead_over_shuffled_replies_only_if_the_replies_follow_their_context():
    def judge(texts):
        return np.eye(3)[["abc".index(text) for text in texts]]

    truths = list("abc" * 100)
    following, constant = (measures.relevance(judge, replies, truths) for replies in (truths, ["a"] * 300))
    assert (following["relevance"], following["relevance_shuffled"]) == pytest.approx((1, 99 / 299))
    assert constant["relevance"] == pytest.approx(constant["relevance_shuffled"]) == pytest.approx(1 / 3)
    random = np.random.default_rng(0)
    draws = [measures.relevance(judge, random.permutation(truths), truths) for _ in range(400)]
    clear = [abs(d["relevance"] - d["relevance_shuffled"]) > d["relevance_margin"] for d in draws]
    assert 0.02 < np.mean(clear) < 0.09


def test_the_dull_share_is_that_of_the_eight_commonest_openings():
    replies = [["i", "do", "not", "know", str(n)] for n in range(3)] + [[str(n)] for n in range(17)]
    assert measures.reply_figures(replies, None, replies, None)["dull_share"] == pytest.approx(10 / 20)
