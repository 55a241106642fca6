"""Splitting, profiling, folding and computed attributes."""

from collections import Counter

import msgspec
import pytest

from tfdialog.data.computed import COMPUTED, Computed, fit_computed
from tfdialog.data.keys import pair_key
from tfdialog.data.profiling import profile
from tfdialog.data.records import LABEL, Dialog, Turn, fold_rare, merge_speakers
from tfdialog.data.splits import split
from tfdialog.errors import InputError
from tfdialog.pipeline.transform import Transform

TENTHS = {"validation": 0.1, "test": 0.1}


def text(words, label=""):
    return Dialog((Turn(words, {LABEL: label} if label else {}),))


def talk(*texts, name=""):
    return Dialog(tuple(map(Turn, texts)), name)


def test_each_class_is_split_in_proportion_and_unlabelled_texts_stay():
    rows = [
        text(f"{label} {n}", label) for label, size in (("a", 200), ("b", 20), ("", 30)) for n in range(size)
    ]
    parts = split(rows, TENTHS)
    counts = {
        name: Counter(dialog.turns[0].labels.get(LABEL) for dialog in part) for name, part in parts.items()
    }
    assert counts["validation"] == counts["test"] == {"a": 20, "b": 2}
    assert list(parts["test"]) == list(split(rows[::-1], TENTHS)["test"])[::-1]
    assert list(parts["test"]) != list(split(rows, TENTHS, seed=1)["test"])


def test_small_classes_and_tiny_corpora_still_give_held_out_rows():
    many = [text(f"{label} {n}", str(label)) for label in range(50) for n in range(3)]
    assert [len(part) for part in split(many, TENTHS).values()] == [120, 15, 15]
    assert [len(part) for part in split([talk("a", str(n)) for n in range(4)], TENTHS).values()] == [2, 1, 1]


def test_the_branches_of_a_reply_tree_stay_together():
    branches = [talk(f"root {tree}", f"reply {n}", name=str(tree)) for tree in range(20) for n in range(3)]
    assert [len({dialog.id for dialog in part}) for part in split(branches, TENTHS).values()] == [16, 2, 2]


def test_a_pinned_dialog_stays_in_train_with_its_whole_tree():
    branches = [talk(f"root {tree}", f"reply {n}", name=str(tree)) for tree in range(20) for n in range(3)]
    usual = split(branches, TENTHS)
    pinned = usual["test"][0]
    parts = split(branches, TENTHS, pinned={branches.index(pinned)})
    assert list(parts["test"]) == [dialog for dialog in usual["test"] if dialog.id != pinned.id]
    assert [len(part) for part in parts.values()] == [51, 6, 3]


def test_profile_of_texts():
    train = [text("pay my bill", "pay"), text("Pay my bill!", "bill"), text("hi", "pay"), text("hm")]
    found = profile(
        {"train": train, "test": [text("hi", "pay"), text("HI", "pay"), text("new words", "odd")]}
    )
    first, second = found.splits.values()
    assert (first.labels, first.unlabelled) == ({LABEL: {"pay": 2, "bill": 1}}, {LABEL: 1})
    assert (first.duplicates, first.conflicts, first.words["max"]) == (1, 1, 3)
    assert (second.overlap, second.near_overlap, second.unknown_words) == (1 / 3, 2 / 3, 1 / 2)
    assert "test has values of label that train lacks: 'odd'." in found.warnings


def test_dialogs_overlap_by_their_pairs():
    found = profile({"train": [talk("a", "b", "c")], "test": [talk("b", "c", "a")]})
    assert found.splits["test"].overlap == 0.5


def test_pair_key():
    assert pair_key("I ’ m here .", "OK") == pair_key("I'm here", "ok!")
    assert (
        len(
            {
                pair_key("a", "b"),
                pair_key("b", "a"),
                pair_key("", "ab"),
                pair_key("", ":)"),
                pair_key("", ":("),
            }
        )
        == 5
    )


def test_rare_values_fold_and_labels_that_were_not_chosen_are_left_out():
    counts = {"b": 5, "other": 9, "a": 5, "c": 1}
    assert fold_rare(counts, max_values=1) == {"a": "a", "b": "other", "c": "other", "other": "other"}
    assert fold_rare(counts, min_count=2) == {"a": "a", "b": "b", "c": "other", "other": "other"}
    transform = Transform({"act": ["a", "b", "other"]}, {"act": {"c"}}, False, False)
    dialog = Dialog((Turn("1", {"act": "c", "mood": "x"}), Turn("2"), Turn("3", {"act": "b"})))
    assert [turn.labels for turn in transform.apply(dialog).turns] == [{"act": "other"}, {}, {"act": "b"}]


def test_only_known_speakers_are_merged():
    turns = Turn("a", {"act": "1", "mood": "1"}, "x"), Turn("b", {"act": "2"}, "x"), Turn("c"), Turn("d")
    assert merge_speakers(Dialog(turns)).turns == (Turn("a b", {"act": "2", "mood": "1"}, "x"), *turns[2:])


def test_a_merged_label_keeps_the_mark_of_the_part_that_gave_it():
    parts = Turn("a", {"act": "1", "mood": "1"}, "x", {"act": 0.5, "mood": 0.7}), Turn("b", {"act": "2"}, "x")
    assert merge_speakers(Dialog(parts)).turns[0].model_labelled == {"mood": 0.7}


def test_computed_attributes_survive_json():
    train = [talk("yes", f"where is it w{n}?", f"i like x{n} y{n} z{n} very much") for n in range(20)]
    fitted = fit_computed(train, COMPUTED, clusters=3)
    computed = msgspec.json.decode(msgspec.json.encode(fitted), type=Computed)
    assert computed == fitted == fit_computed(train, COMPUTED, clusters=3)
    labels = [turn.labels for turn in computed.apply(train[0]).turns]
    assert [(row["question"], row["length"], row["specificity"]) for row in labels] == [
        ("no", "short", "low"),
        ("yes", "medium", "medium"),
        ("no", "long", "high"),
    ]
    assert {row["cluster"] for row in labels} == set(computed.values["cluster"])
    assert computed.labels("你今天过得怎么样？").items() >= {"question": "yes", "length": "long"}.items()
    with pytest.raises(InputError, match="question, length"):
        fit_computed(train, ["mood"])
