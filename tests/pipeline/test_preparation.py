"""The steps before training, which need no TensorFlow."""

import json

import pytest

from tfdialog.data.records import Dialog, Turn
from tfdialog.errors import InputError
from tfdialog.pipeline.example_gen import example_gen
from tfdialog.pipeline.training import configure
from tfdialog.pipeline.transform import Transform, transform
from tfdialog.pipeline.validator import validator
from tfdialog.runs.artifacts import Store
from tfdialog.runs.recipe import TrainStep


@pytest.fixture
def log(tmp_path):
    def turns(n):
        return [
            {"text": f"Is item {n} in stock?", "speaker": "Ann", "act": "question", "mood": "calm"},
            {
                "text": f"We have {n}.",
                "speaker": "Bo",
                "act": "inform",
                "mood": f"odd{n}" if n % 10 == 0 else "glad",
            },
            {"text": "Come and get them today.", "speaker": "Bo"},
        ]

    path = tmp_path / "log.jsonl"
    path.write_text("".join(json.dumps({"turns": turns(n)}) + "\n" for n in range(50)))
    return path


@pytest.fixture
def prepare(tmp_path):
    def run(kind, data, changes=None, **sources):
        store = Store(tmp_path / "artifacts")
        configured, _ = configure(TrainStep(kind, str(data), settings=changes or {}, **sources))
        return transform(store, configured, example_gen(store, configured), None)

    return run


def test_parts_are_whole_dialogs_and_a_larger_subset_holds_a_smaller(prepare, log):
    parts = prepare("chat", log).splits
    assert {name: len(part) for name, part in parts.items()} == {"train": 40, "validation": 5, "test": 5}
    assert (
        len({dialog.turns[0].text for part in parts.values() for dialog in part if len(dialog.turns) == 3})
        == 50
    )
    small, large = (prepare("chat", log, {"data.max_train": count}).splits for count in (10, 20))
    assert (len(small["train"]), list(small["test"])) == (10, list(parts["test"]))
    assert all(dialog in list(large["train"]) for dialog in small["train"])


def test_a_given_validation_file_replaces_the_share(prepare, log, tmp_path):
    (tmp_path / "mine.jsonl").write_text('{"turns": [{"text": "Hello"}, {"text": "Hi"}]}\n')
    parts = prepare("chat", log, {"data.test_fraction": 0}, validation=str(tmp_path / "mine.jsonl")).splits
    assert {name: len(part) for name, part in parts.items()} == {"train": 50, "validation": 1}


def test_labels_are_chosen_folded_and_computed(prepare, log, capsys):
    changes = {"data.attributes": "Mood,speaker", "data.min_count": 2, "data.computed": "question"}
    features = prepare("chat", log, changes | {"data.merge_speakers": True})
    train = features.splits["train"]
    assert Transform.read(features.path / Transform.FILE).values == {
        "mood": ["calm", "glad", "other"],
        "question": ["no", "yes"],
        "speaker": ["Ann", "Bo"],
    }
    assert [len(dialog.turns) for dialog in train] == [2] * 40
    assert train[0].turns[0].labels == {"mood": "calm", "question": "yes", "speaker": "Ann"}
    assert "Rare or private values of mood were folded into `other`" in capsys.readouterr().err


@pytest.mark.parametrize(("exchanges", "carried"), [(2, ("brand",)), (1, ())])
def test_a_label_of_the_whole_conversation_is_no_choice_of_the_speaker(prepare, tmp_path, exchanges, carried):
    """Only the agent has a `tone`, and the `act` changes. One exchange does not show what stays."""

    def turns(n):
        brand = {"brand": "ab"[n % 2]}
        asked = {"text": f"Where is item {n}?", "speaker": "customer", "act": "question"}
        told = {"text": "On its way.", "speaker": "agent", "act": "inform", "tone": "xy"[n % 2]}
        return [asked | brand, told | brand] * exchanges

    (path := tmp_path / "log.jsonl").write_text("\n".join(json.dumps({"turns": turns(n)}) for n in range(50)))
    fitted = Transform.read(prepare("chat", path, {"data.reply_as": "agent"}).path / Transform.FILE)
    assert (list(fitted.values), fitted.carried) == (["act", "brand", "tone"], carried)


@pytest.mark.parametrize(("kind", "becomes"), [("tagger", "other"), ("chat", "new")])
def test_a_value_that_training_lacks_is_other_only_to_a_classifier_that_folds(prepare, log, kind, becomes):
    features = prepare(kind, log, {"data.attributes": "mood", "data.top_values": 2})
    applied = Transform.read(features.path / Transform.FILE).apply(
        Dialog((Turn("Hi", {"mood": "new", "act": "x"}),))
    )
    assert applied.turns[0].labels == {"mood": becomes}


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("tagger", {}, "learns one label.*act, mood.*data.attributes=act"),
        ("chat", {"data.attributes": "moood"}, "no attribute 'moood'. Did you mean 'mood'"),
        ("chat", {"data.reply_as": "bob"}, "no turn spoken by 'bob'. Did you mean 'Bo'"),
        ("tagger", {"data.attributes": "act", "data.min_count": 99}, "only one class.*data.min_count"),
    ],
)
def test_labels_that_cannot_be_learned_are_refused(prepare, log, kind, changes, message):
    with pytest.raises(InputError, match=message):
        prepare(kind, log, changes)


def statistics_of(kind, source, folder, **sources):
    store = Store(folder / "artifacts")
    return validator(store, example_gen(store, configure(TrainStep(kind, source, **sources))[0])).findings()


def test_the_validator_counts_what_was_planted(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nred car,x\nred car,x\nblue van,x\nblue van,y\nold bus,y\n")
    (tmp_path / "b.csv").write_text("text,label\nold bus,y\nred tram,x\n")
    held_out = dict.fromkeys(("validation", "test"), str(tmp_path / "b.csv"))
    found = statistics_of("intent", str(tmp_path / "a.csv"), tmp_path, **held_out).metrics
    assert (found["train_duplicates"], found["train_conflicting_labels"], found["train_mean_words"]) == (
        2,
        1,
        2,
    )
    assert (found["test_overlap_with_train"], found["test_unknown_word_rate"]) == (0.5, 0.25)


def test_the_validator_finds_dailydialogs_overlap(corpora, tmp_path, capsys):
    found = statistics_of("chat", str(corpora / "dailydialog"), tmp_path).metrics
    assert found["test_overlap_with_train"] == pytest.approx(0.16, abs=0.01)
    assert "16% of the reply pairs in test also stand in train" in capsys.readouterr().err
