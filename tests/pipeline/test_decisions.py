"""`train` keeps what a person decided about a run, and is safe where nobody has decided."""

import shutil

import pytest

import tfdialog
from tests.conftest import INTENTS
from tests.support_log import support_log
from tfdialog import InputError, Run
from tfdialog.data.records import LABEL
from tfdialog.intent.kind import IntentKind
from tfdialog.pipeline import training
from tfdialog.pipeline.kind import Data
from tfdialog.runs.folder import RunFolder
from tfdialog.runs.recipe import TrainStep

SMALL = {"model.units": 8, "model.embedding_dim": 8, "model.critic_units": 8, "fit.epochs": 1, "rl.steps": 0}
SMALL |= {"data.validation_fraction": 0.3, "data.test_fraction": 0, "bless.compare": False}
RELABEL = (("greet", "hello"), ("music", ""))


def rows(count):
    return [
        {"text": f"{text} {number}", "label": label}
        for label, texts in INTENTS.items()
        for text in texts
        for number in range(count)
    ]


@pytest.fixture(scope="module")
def decided(tmp_path_factory):
    """An intent run whose version 1 has a renamed label, a dropped one, a precision and a floor."""
    decisions = {"answers.relabel": RELABEL, "answers.precision": 0.5, "bless.at_least.accuracy": 0.1}
    run = tfdialog.train("intent", rows(3), tmp_path_factory.mktemp("decided") / "run", set=SMALL | decisions)
    return RunFolder.open(run.folder).published()


def test_training_on_more_rows_keeps_the_labels_and_says_so(decided, tmp_path, capsys):
    run = tfdialog.train("intent", rows(4), shutil.copytree(decided.run, tmp_path / "run"), set=SMALL)
    assert (run.version, run.description["labels"]) == (2, ["hello", "weather"])
    assert 'answers.relabel=[["greet","hello"],["music",""]]' in capsys.readouterr().err
    settings = RunFolder.open(run.folder).published().settings
    assert (settings.answers, settings.bless) == (decided.settings.answers, decided.settings.bless)


def kept(version, changes, labels=tuple(INTENTS)):
    kind = IntentKind.configure(TrainStep("intent", "", settings=changes), None)
    kind.keep_decisions(version, Data({}, {LABEL: labels}))
    return kind.settings


def test_what_the_command_names_takes_the_place_of_a_decision(decided):
    settings = kept(
        decided, {"answers.relabel": "none", "answers.coverage": 0.8, "bless.at_least.accuracy": 0.2}
    )
    assert (settings.answers.relabel, settings.answers.coverage, settings.answers.precision) == ((), 0.8, 0)
    assert settings.bless.at_least == {"accuracy": 0.2}
    assert kept(decided, {}).bless.compare, "a comparison is waived for one version only"


def test_a_coverage_ends_the_precision_that_would_overrule_it(decided):
    assert IntentKind.reopen(decided, Data({}, {}), {"answers.coverage": 0.8}).settings.answers.precision == 0


def test_a_label_that_was_renamed_in_the_data_needs_no_renaming(decided, capsys):
    assert kept(decided, {}, ("hello", "music", "weather")).answers.relabel == RELABEL[1:]
    assert "no longer has greet" in capsys.readouterr().err


def test_data_that_the_decisions_leave_one_label_is_refused_before_training(decided, tmp_path):
    few = [row for row in rows(3) if row["label"] != "weather"]
    with pytest.raises(InputError, match=r"fewer than two.*answers\.relabel=none"):
        tfdialog.train("intent", few, shutil.copytree(decided.run, tmp_path / "run"), set=SMALL)


class Stop(Exception):
    pass


@pytest.fixture
def planned(monkeypatch):
    """Runs `train` up to the point at which a model would be built, and gives its `Kind`."""
    plans = []

    def stop(kind):
        plans.append(kind)
        raise Stop

    def plan(*arguments, **flags):
        with monkeypatch.context() as patch, pytest.raises(Stop):
            patch.setattr(training, "load_steps", stop)
            tfdialog.train("chat", *arguments, **flags)
        return plans.pop()

    return plan


def test_a_chat_run_keeps_its_approved_replies_until_it_is_told_otherwise(
    support_run, tmp_path, planned, capsys
):
    folder, approved = shutil.copytree(support_run, tmp_path / "run"), Run(support_run).replies()
    # This log has neither the replies nor their attribute.
    log = [
        [{"text": f"Hi {n}", "speaker": "customer"}, {"text": "Yes?", "speaker": "agent"}] for n in range(30)
    ]
    kind = planned(log, folder, reply_as="agent")
    assert [(reply.text, reply.attributes) for reply in kind.replies] == [
        (row["text"], {}) for row in approved
    ]
    assert kind.step.replies and "6 approved replies" in capsys.readouterr().err
    assert [reply.text for reply in planned(log, folder, reply_as="agent", replies="mined").replies] == [
        "Yes?"
    ]
    kind = planned(log, folder, reply_as="agent", replies="none")
    assert (kind.step.replies, kind.replies) == ("", [])
    assert len(planned(support_log(30), tmp_path / "further", init_from=folder).replies) == len(approved)


def test_export_refuses_a_setting_that_decides_the_vocabulary(support_run):
    with pytest.raises(InputError, match=r"allow_private .* needs `tfdialog train`"):
        Run(support_run).export(set={"answers.allow_private": True})


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, False),
        ({"reply_as": "agent"}, True),
        ({"set": {"data": {"reply_as": "agent"}, "preset": "paper"}}, True),
        ({"reply_as": "agent", "no_placeholders": True}, False),
        ({"reply_as": "agent", "placeholders": False}, False),
        ({"reply_as": "agent", "set": {"data.placeholders": "false"}}, False),
    ],
)
def test_placeholders_are_the_default_for_one_speakers_replies(flags, expected, planned, tmp_path):
    assert planned(support_log(30), tmp_path / "run", **flags).settings.data.placeholders is expected
