"""The counts of a classifier's answers on the metrics page."""

import json
import re
import tarfile
from pathlib import Path

import pytest
import yaml

from tests.server.toys import METRICS, call, eventually, predict, publish, samples, save_intent
from tfdialog.client import Client

ROOT = Path(__file__).parents[2]


def test_answers_are_counted_for_each_version_and_hold_no_text(tmp_path, serve, quick_polls):
    export = save_intent(tmp_path / "export")
    publish(export, tmp_path / "tickets", 1)
    with serve([tmp_path / "tickets"]) as server, Client(f"grpc://{server.grpc_address}") as client:
        assert samples(server, "tfdialog_abstentions_total", "version") == {"1": 0}
        predict(server.url, "tickets", instances=["a", "bill", "secret", "a long secret", ""])
        client.predict("tickets", {"text": ["bill"]})
        assert predict(server.url, "tickets", "explain", instances=["a"]).status == 200

        answers = samples(server, "tfdialog_answers_total", "model_name", "version", "label")
        assert answers == {"tickets/1/a": 1, "tickets/1/bill": 2, "tickets/1/": 1}
        assert samples(server, "tfdialog_abstentions_total", "version") == {"1": 1}
        buckets = samples(server, "tfdialog_vacuity_bucket", "le")
        expected = {"0.05": 0, "0.1": 1, "0.3": 3, "0.8": 4, "0.9": 5, "+Inf": 5}
        assert {bound: buckets[bound] for bound in expected} == expected
        assert samples(server, "tfdialog_vacuity_sum", "version") == {"1": 28 / 16}
        assert "secret" not in call(server.url, METRICS).body
        assert not samples(server, "tfdialog_validation_abstention_rate")

        publish(export, tmp_path / "tickets", 2)
        eventually(lambda: samples(server, "tfdialog_vacuity_count", "version") == {"2": 0})


def test_the_alert_rule_finds_its_series_for_a_run(tmp_path, serve):
    run = tmp_path / "tickets"
    with tarfile.open(ROOT / "tests/compatibility/releases/0.2.0/intent.tar.xz") as archive:
        archive.extractall(run, filter="data")
    report = json.loads((run / "versions/1/report.json").read_text())
    report["validation"]["coverage"] = 0.93
    (run / "versions/1/report.json").write_text(json.dumps(report))
    rules = (ROOT / "serving/alerts.yaml").read_text()
    (rule,) = yaml.safe_load(rules)["groups"][0]["rules"]
    with serve([run]) as server:
        predict(server.url, "tickets", instances=["qwvzx plomtr"])
        found = {
            name: samples(server, name, "model_name", "version")["tickets/1"]
            for name in re.findall(r"tfdialog_\w+", rule["expr"])
        }
    assert found == {
        "tfdialog_abstentions_total": 1,
        "tfdialog_vacuity_count": 1,
        "tfdialog_validation_abstention_rate": pytest.approx(0.07),
    }
