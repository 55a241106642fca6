import msgspec
import pytest
import tensorflow as tf

import tfdialog
from tfdialog import HRED, InputError, Tokenizer
from tfdialog.text.words import word_lists

TEA = "Tell me about tea."
CONTEXTS = [TEA, "", "a\nb\nc\nTell me about rain.\nWhy rain?", "👍", "   ", "Tell me about music.\r\n\r\n"]


@pytest.fixture(scope="module")
def started(chat_export):
    """A loaded export, and the first replies that it sampled."""
    return load_and_sample(chat_export)


@pytest.fixture(scope="module")
def served(started):
    return started[0]


def load_and_sample(export):
    loaded = tfdialog.load(export)
    return loaded, loaded.predict([TEA] * 30, "generate", options="temperature=2")


def test_attributes_steer_the_reply_and_those_left_out_are_predicted(served):
    forced = [
        "",
        "act=question;emotion=joy",
        "emotion=none; act = question",
        "act=inform;emotion=joy",
        "act=",
    ]
    rows = served.predict([TEA] * 5, "generate", attributes=forced)
    replies = ["That is tea.", "Shall we enjoy some tea together?", "Why tea?", "I love tea so much!"]
    assert [row["reply"] for row in rows] == [*replies, replies[0]]
    assert rows[0]["attributes"] == {"act": "inform", "emotion": "none"}
    (row,) = served.predict([TEA], "generate", attributes="act=question")
    assert row["attributes"] == {"act": "question", "emotion": "none"}


def test_the_export_equals_the_keras_model(served, chat_model):
    found = chat_model.generate(CONTEXTS)
    replies, log_prob = ([row[key] for row in found] for key in ("reply", "log_prob"))
    rows = served.predict(CONTEXTS)
    assert [row["reply"] for row in rows] == replies and all(replies)
    assert [row["log_prob"] for row in rows] == pytest.approx(log_prob, abs=1e-4)
    dialog = [{"text": TEA}, {"text": replies[0], **rows[0]["attributes"]}]
    (batch,) = tfdialog.dialog_dataset([dialog])
    assert rows[0]["log_prob"] == pytest.approx(float(chat_model(batch)[0, 1]) / 5, abs=1e-4)


def test_generate_in_memory_equals_the_export(served, chat_model):
    found = chat_model.generate([TEA, ["Hi", "Why\nrain?"]], {"act": "question"}, temperature=0.8, seed=1)
    asked = {"attributes": "act=question", "options": "temperature=0.8;seed=1"}
    for ours, theirs in zip(found, served.predict([TEA, "Hi\nWhy rain?"], "generate", **asked), strict=True):
        for key in ("log_prob", "candidate_scores"):
            assert ours.pop(key) == pytest.approx(theirs.pop(key), abs=1e-4)
        assert ours == theirs
    for arguments, message in [(([TEA], {"act": "joke"}), "no value 'joke'"), ((TEA,), "Expected a list")]:
        with pytest.raises(InputError, match=message):
            chat_model.generate(*arguments)


def test_two_servers_of_one_export_sample_different_replies(chat_export, started):
    first, second = started[1], load_and_sample(chat_export)[1]
    assert first != second and len({row["reply"] for row in first}) > 3


def test_a_row_is_answered_alike_alone_and_in_any_batch(served):
    options = [
        "beam=8",
        "temperature=2;seed=1",
        "beam=1",
        "temperature=1;seed=2;samples=8",
        "max_length=2",
        "",
    ]
    together = served.predict(CONTEXTS, "generate", options=options)
    for context, chosen, row in zip(CONTEXTS, options, together, strict=True):
        (alone,) = served.predict([context], "generate", options=chosen)
        assert (alone["candidates"], alone["attributes"]) == (row["candidates"], row["attributes"])
        assert alone["candidate_scores"] == pytest.approx(row["candidate_scores"], abs=1e-4)


def test_seeds_differ_and_one_seed_repeats(served):
    def sampled(options):
        return [row["reply"] for row in served.predict([TEA] * 30, "generate", options=options)]

    seeded = [f"temperature=2;seed={seed}" for seed in range(30)]
    assert sampled(seeded) == sampled(seeded) and len(set(sampled(seeded))) > 3
    assert sampled("temperature=2") != sampled("temperature=2")


def test_candidates_are_distinct_and_ranked(served):
    (row,) = served.predict([TEA], "generate", options="beam=6;mmi=0;steer=0")
    assert len(set(row["candidates"])) == 6 and row["candidates"][0] == row["reply"]
    assert row["candidate_scores"] == sorted(row["candidate_scores"], reverse=True)
    assert row["candidate_scores"][0] == pytest.approx(row["log_prob"])
    (reranked,) = served.predict([TEA], "generate", options="beam=6;mmi=1")
    assert reranked["candidate_scores"][0] > reranked["log_prob"]
    (steered,) = served.predict(
        [TEA], "generate", options="beam=6;mmi=0;steer=5;emphasis=0", attributes="act=inform"
    )
    assert sorted(steered["candidates"]) == sorted(row["candidates"])
    assert steered["candidate_scores"][-1] < row["candidate_scores"][-1] - 1


def test_emphasis_overstates_the_forced_value_alone(served, chat_model):
    plain, stressed = served.predict([TEA] * 2, "generate", options=["emphasis=0", "emphasis=3"])
    assert plain == stressed
    asked = {"attributes": "act=question", "options": ["emphasis=0;beam=1", "emphasis=2;beam=1"]}
    plain, stressed = served.predict([TEA] * 2, "generate", **asked)
    vectors = chat_model.attribute_vectors.vectors
    no_act, question = vectors[0], vectors[3]
    vectors.assign(tf.tensor_scatter_nd_add(vectors, [[3]], [2 * (question - no_act)]))
    (moved,) = chat_model.generate([TEA], {"act": "question"}, emphasis=0, beam=1)
    reply, log_prob = moved["reply"], moved["log_prob"]
    assert (stressed["reply"], stressed["log_prob"]) == (reply, pytest.approx(log_prob, abs=1e-5))
    assert plain["log_prob"] != pytest.approx(log_prob, abs=1e-4)


def test_no_trigram_repeats_over_ten_turns_of_self_chat(served):
    context = TEA
    for _ in range(10):
        reply = served.predict([context], "generate", options="min_length=25")[0]["reply"]
        (words,) = word_lists([reply])
        trigrams = list(zip(words, words[1:], words[2:], strict=False))
        assert len(set(trigrams)) == len(trigrams) >= 20
        context += f"\n{reply}"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("attributes", "act=joke", "no value 'joke'. The values are: directive, inform, question."),
        ("attributes", "mood=joy", "no attribute 'mood'"),
        ("attributes", b"\xff\0", "no attribute"),
        ("options", "beam=9", "beam must be a whole number"),
        ("options", "temperature=nan", "temperature must be a number"),
        ("options", "heat=1", "no option 'heat'"),
        ("options", "min_length=9;max_length=3", "above max_length"),
        ("options", "beam=1;" * 999, "over 4096 bytes"),
    ],
)
def test_a_bad_row_gets_a_message_and_leaves_the_others(served, name, value, message):
    bad, good = served.predict([TEA, TEA], "generate", **{name: [value, ""]})
    assert message in bad["error"] and bad["reply"] == ""
    assert (good["reply"], good["error"]) == ("That is tea.", "")


def test_cut_contexts_say_so(served):
    rows = served.predict(
        [TEA, "tea " * 100, "x" * 200_000, f"{'tea ' * 100}\nb\n{TEA}", b"\xff\0" + TEA.encode()]
    )
    assert [row["truncated"] for row in rows] == [False, True, True, False, False]
    assert all(row["reply"] and not row["error"] for row in rows)


def test_no_reply_is_empty_or_holds_an_unknown_private_or_blocked_word():
    words = ["ok", "darn", "me@a.example", "@ana", "5550123", "https://a.example"]
    model = HRED(Tokenizer(words), units=4, embedding_dim=4, answers={"block": ["DARN"], "no_repeat": 0})
    replies = [row["reply"] for row in model.generate(map(str, range(200)), temperature=9, seed=0)]
    assert {word for reply in word_lists(replies) for word in reply} == {"ok"} and all(replies)
    model.answers = msgspec.structs.replace(model.answers, block=("darn it",))
    with pytest.raises(InputError, match="single words"):
        model.generate([TEA])
