"""A program for 0.2.0: it serves the stored runs, and calls each route and each method of the client."""

import urllib3

from tfdialog.client import Client, NotFound
from tfdialog.server import Batching, Limits, Server

server = Server(
    ["runs/intent", "runs/chat", "runs/tagger"],
    rest_api_port=0,
    port=0,
    labels={"intent": {"stable": 1}},
    batching=Batching(max_batch_size=8),
    limits=Limits(timeout_seconds=120),
)


def call(path, body=None, status=200):
    response = urllib3.request("POST" if body else "GET", server.url + path, json=body)
    assert response.status == status, (path, response.data)
    return response


with server:
    for model in ("/v1/models/intent", "/v1/models/intent/versions/1", "/v1/models/intent/labels/stable"):
        (row,) = call(f"{model}:predict", {"instances": ["Do you like tea?"]}).json()["predictions"]
        columns = call(f"{model}:predict", {"inputs": {"text": ["Do you like tea?"]}}).json()["outputs"]
        assert columns["label"] == [row["label"]]
        signatures = call(f"{model}/metadata").json()["metadata"]["signature_def"]["signature_def"]
        assert {"serving_default", "explain", "describe"} <= set(signatures)
    for model in ("/v1/models/intent", "/v1/models/intent/versions/1"):
        assert call(model).json()["model_version_status"][0]["state"] == "AVAILABLE"
    assert "error" in call("/v1/models/none:predict", {"instances": ["hi"]}, status=404).json()
    assert "error" in call("/v1/models/intent:predict", {"rows": ["hi"]}, status=400).json()
    assert b"request_count" in call("/monitoring/prometheus/metrics").data
    assert call("/").headers["Content-Type"].startswith("text/html")

    for address in (server.url, f"grpc://{server.grpc_address}"):
        with Client(address, timeout=120) as client:
            assert client.classify("intent", ["Do you like tea?"])[0].label == row["label"]
            assert client.explain("intent", ["like tea"])[0].words[1].text == "tea"
            assert client.tag("tagger", [["Do you like tea or rice?"]])[0].label == "question"
            assert client.describe("chat")["kind"] == "chat" and client.status("chat")[0].version == 1
            assert client.predict("tagger", {"context": [""]})[0]["error"]
            assert client.reply("chat", ["Tea?"], {"act": "inform"}, beam=2).attributes["act"] == "inform"
            conversation = client.conversation("chat", ["Hello."])
            reply = conversation.say("Tea?", temperature=0.8, seed=1).reply
            assert conversation.history == ["Hello.", "Tea?", reply]
            try:
                client.classify("none", ["hi"])
                raise AssertionError("an unknown model must be refused")
            except NotFound:
                pass
