"""Real exports through the server and the client."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.toys import TAGS, call, predict, samples
from tfdialog.client import Client, InvalidRequest

TEXTS = ["hello", "how are you today ?", "one\ntwo\nthree\nfour\nwhat is five ?", "👍", "ça va ?", "", "   "]


@pytest.fixture(scope="module", params=["rest", "grpc"])
def client(request, models):
    with Client(models.url if request.param == "rest" else f"grpc://{models.grpc_address}") as client:
        yield client


def close_to(row):
    """On some CPUs, a number's last digits depend on its row's place in the batch."""

    def near(value):
        return list(map(near, value)) if isinstance(value, list) else pytest.approx(value, abs=1e-4)

    return {name: near(value) for name, value in row.items()}


@pytest.mark.parametrize(
    ("model", "signature"),
    [("intent", "serving_default"), ("intent", "explain"), ("chat", "serving_default"), ("chat", "generate")],
)
def test_an_answer_is_the_same_alone_in_a_request_and_among_other_clients(client, model, signature):
    def ask(*texts):
        inputs = {"context" if model == "chat" else "text": texts}
        if signature == "generate":
            inputs |= {"attributes": [""] * len(texts), "options": ["temperature=1;seed=3"] * len(texts)}
        return client.predict(model, inputs, signature)

    alone = [close_to(*ask(text)) for text in TEXTS]
    assert ask(*TEXTS) == alone
    with ThreadPoolExecutor(len(TEXTS)) as pool:
        assert [row for (row,) in pool.map(ask, TEXTS * 3)] == alone * 3


@pytest.mark.parametrize("model", ["intent", "chat"])
def test_bad_rows_leave_their_neighbours_intact(models, model):
    (alone,) = predict(models.url, model, instances=["how are you"]).body["predictions"]
    bad = b'"caf\xe9 \xff", {"b64": "/wD+"}, "a\\u0000b", "\\ud83d", "", " \\t", "%s"' % (b"word " * 9000)
    body = b'{"instances": ["how are you", %s, "how are you"]}' % bad
    status, answer = call(models.url, f"/v1/models/{model}:predict", body)
    first, *others, last = answer["predictions"]
    assert status == 200 and [first, last] == [close_to(alone)] * 2
    assert [row["truncated"] for row in others] == [False] * 6 + [True]
    json.dumps(answer, allow_nan=False)  # a browser could not read NaN


def test_blank_texts_abstain_and_an_emoji_gets_an_answer(client):
    empty, spaces, emoji = client.classify("intent", ["", "   ", "👍"])
    assert empty.abstain and spaces.abstain and spaces.abstain_reason
    assert emoji.label in client.describe("intent")["labels"] and not emoji.error


def test_an_unknown_attribute_value_fails_only_its_row(client):
    name, values = next(iter(client.describe("chat")["attributes"].items()))
    inputs = {
        "context": ["hi"] * 2,
        "attributes": [f"{name}=absent", f"{name}={values[0]}"],
        "options": [""] * 2,
    }
    bad, good = client.predict("chat", inputs, "generate")
    assert "absent" in bad["error"] and not bad["reply"] and not good["error"]
    assert good["reply"] == client.reply("chat", ["hi"], {name: values[0]}).reply


def test_an_explanation_points_into_the_text(client):
    text = "👍 Où est ma card?"
    (explanation,), (intent,) = client.explain("intent", [text]), client.classify("intent", [text])
    assert [text[word.begin : word.end] for word in explanation.words] == [
        "👍",
        "Où",
        "est",
        "ma",
        "card",
        "?",
    ]
    assert explanation.label == intent.label


def test_a_conversation_keeps_its_turns_and_forgets_a_failed_one(client):
    attributes = client.describe("chat")["attributes"]
    name, values = next(iter(attributes.items()))
    conversation = client.conversation("chat")
    opening = conversation.say()
    with pytest.raises(InvalidRequest, match="absent"):
        conversation.say("lost", {name: "absent"})
    reply = conversation.say("how are\nyou ?", {name: values[-1]}, beam=3)
    assert conversation.history == [opening.reply, "how are\nyou ?", reply.reply]
    assert reply.attributes.keys() == attributes.keys() and reply.attributes[name] == values[-1]
    assert reply.candidates[0][0] == reply.reply

    inputs = {"context": [f"{opening.reply}\nhow are you ?"], "attributes": [f"{name}={values[-1]}"]}
    (row,) = client.predict("chat", inputs | {"options": ["beam=3"]}, "generate")
    assert reply.log_prob == pytest.approx(row["log_prob"], abs=1e-6)


def test_a_long_conversation_never_outgrows_the_limits(client):
    assert client.conversation("chat", ["👍" * 1000] * 100).say("still there ?").reply


def test_a_tagger_is_counted_and_other_models_are_not(models):
    before = samples(models, "tfdialog_answers_total", "model_name", "label").get(f"tagger/{TAGS[1]}", 0)
    predict(models.url, "tagger", instances=["a long context"])
    assert samples(models, "tfdialog_answers_total", "model_name", "label")[f"tagger/{TAGS[1]}"] == before + 1
    assert samples(models, "tfdialog_abstentions_total", "model_name").keys() == {"intent", "tagger"}


def test_tags(client):
    assert [tag.label for tag in client.tag("tagger", [["hi"], ["hello", "there"]])] == TAGS
