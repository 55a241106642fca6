import msgspec
import pytest

from tfdialog import work
from tfdialog.chat.settings import DecodingOptions
from tfdialog.server import Limits
from tfdialog.work import Workload, assumed_work, slices

HEAVY = "samples=8;top_k=500;min_length=128;max_length=128;temperature=10"
MAIL = "letter " * 250
INTENT = {"kind": "intent", "encoder": {}, "limits": {"max_tokens": 4096}}
CHAT = {"kind": "chat", "limits": {"context_turns": 2, "max_tokens": 48}}


def test_slices_keep_both_limits_and_a_heavy_row_stands_alone():
    works = [1, 1, 1, 1, 9, 2, 3, 1]
    assert [works[part] for part in slices(works, 5, 3)] == [[1, 1, 1], [1], [9], [2, 3], [1]]
    assert list(slices([], 5, 3)) == []


def test_the_limit_admits_a_full_request_of_mail_but_not_of_the_heaviest_samples():
    for signature in ("serving_default", "explain", "embed"):
        assert 128 * Workload.of(INTENT, signature).row(MAIL) <= Limits.max_work
    generate = Workload.of(CHAT, "generate")
    assert 128 * generate.row("Hi", "beam=8;min_length=128;max_length=128") <= Limits.max_work
    assert 128 * generate.row("Hi", HEAVY) > Limits.max_work


def test_the_options_are_those_of_the_chat_model():
    fields = {field.name: field for field in msgspec.inspect.type_info(DecodingOptions).fields}
    assert {name: fields[name].default for name in work._USUAL} == work._USUAL
    assert {name: fields[name].type.type.le for name in work._USUAL} == work._HIGHEST


def test_options_are_read_as_the_graph_reads_them():
    row = Workload.of(CHAT, "generate").row
    assert row("", f"samples=1; {HEAVY.replace('=', ' = ')};samples=") == row("", HEAVY)
    for refused in ("beam=nan", "beam=1e9", "beam=-1", "beam=many", "=", b"\xff=1"):
        assert row("", refused) == row("")
    assert Workload.of(CHAT | {"defaults": {"beam": 1}}, "generate").row("") == row("", "beam=1") < row("")


@pytest.mark.parametrize(
    ("changes", "signature", "writes"),
    [
        ({}, "serving_default", True),
        ({}, "suggest", False),
        ({"default_reply": "approved"}, "serving_default", False),
        ({"default_reply": "approved"}, "generate", True),
        ({"default_reply": "approved", "decoder": False}, "generate", False),
        ({"kind": "tagger"}, "serving_default", False),
    ],
)
def test_only_a_written_reply_costs_decoding(changes, signature, writes):
    assert bool(Workload.of(CHAT | changes, signature).row("", HEAVY)) == writes


def test_what_a_model_does_not_read_costs_nothing():
    chat, intent = Workload.of(CHAT, "suggest").row, Workload.of(INTENT, "embed").row
    assert chat(f"{MAIL}\n{MAIL}\r\n \nHi\n") == chat(f"{MAIL}\nHi") > chat("Hi")
    assert intent(MAIL * 20) == intent(MAIL * 30)


def test_a_client_assumes_no_less_than_a_server_counts():
    columns = {"context": [MAIL, "é"], "attributes": ["", ""], "options": ["", HEAVY]}
    counted = Workload.of(CHAT | {"encoder": {}}, "generate").rows(columns)
    assert all(ours >= theirs for ours, theirs in zip(assumed_work(columns), counted, strict=True))
