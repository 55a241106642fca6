"""Triage's order and groups, from a model whose answers each test gives."""

import tracemalloc
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from tfdialog.cli.labelling import triage_command
from tfdialog.data.records import NO_LABEL
from tfdialog.data.rows import Row
from tfdialog.intent import triage
from tfdialog.intent.triage import Case, collapse, forget_foreign_labels, rank

SURE, TORN, VACUOUS = (0.99, 0.01), (0.5, 0.01), (0.7, 0.9)
with_and_without_encoder = pytest.mark.parametrize("encoder", [True, False])


class Model:
    """`opinions` are each text's confidence and vacuity. A vector is its words' sum, plus a shared part."""

    def __init__(self, opinions, encoder=False, by_distance=True, shared=0.0):
        self.opinions, self.shared, self.words = opinions, shared, {}
        self.random = np.random.default_rng(0)
        self.description = {"kind": "intent", "defaults": {"similarity_weight": 20.0} if by_distance else {}}
        self.description |= {"labels": []} | ({"encoder": {}} if encoder else {})

    def predict(self, texts, signature="serving_default"):
        assert signature == "serving_default" or "encoder" in self.description
        return list(map(self.embed if signature == "embed" else self.answer, texts))

    def answer(self, text):
        confidence, vacuity = self.opinions[text]
        return {
            "label": "a",
            "confidence": confidence,
            "probabilities": {"a": confidence, "b": 1 - confidence},
            "vacuity": vacuity,
            "dissonance": 0.0,
            "abstain": vacuity > 0.5,
            "abstain_reason": "too little evidence" if vacuity > 0.5 else "",
            "kept_text": text,
        }

    def embed(self, text):
        words = [self.words.setdefault(word, self.random.normal(size=256)) for word in text.split()]
        vector = np.sum(words, 0) + self.shared
        return {"vector": vector / np.linalg.norm(vector)}


def ranked(opinions, **kind):
    return rank(collapse(Row({}, "", text) for text in opinions)[0], Model(opinions, **kind))


def texts(words, count, opinion):
    return {f"{words} {words.split()[-1]}{number}": opinion for number in range(count)}


def groups(cases):
    return Counter(case.group for case in cases if case.group)


@with_and_without_encoder
def test_a_different_text_comes_before_the_repeats_of_a_more_uncertain_one(encoder):
    repeats = texts("please tell me where on earth my new card has got to", 3, TORN)
    cases = ranked({**repeats, "what rate applies": (0.6, 0.01), "hello": SURE}, encoder=encoder)
    assert [case.row.text in repeats for case in cases] == [True, False, True, True, False]
    assert [case.priority for case in cases[:2]] == pytest.approx([1, 1 - 0.99 * 0.2])


def test_a_repeat_stays_ahead_of_the_rows_that_were_not_compared(monkeypatch):
    monkeypatch.setattr(triage, "_SPREAD_ROWS", 2)
    cases = ranked({"third": (0.55, 0.0), "my card": TORN, "card my": (0.51, 0.0)})
    assert [case.row.text for case in cases] == ["my card", "card my", "third"]


@pytest.mark.parametrize(("by_distance", "first"), [(True, "far"), (False, "close call")])
def test_vacuity_counts_only_where_it_rests_on_distance(by_distance, first):
    cases = ranked({"far": (0.9, 0.95), "close call": (0.6, 0.0)}, by_distance=by_distance)
    assert cases[0].row.text == first


@pytest.mark.parametrize("kind", [{}, {"encoder": True}, {"encoder": True, "shared": 5.0}])
def test_each_new_intent_is_one_group_named_by_its_words(kind):
    known = {f"my topic{number} thing{number}": SURE for number in range(300)}
    new = texts("my parcel came damaged", 30, VACUOUS) | texts("my voucher has expired", 20, VACUOUS)
    cases = ranked(known | new | {"lone stray remark": VACUOUS}, **kind)
    assert groups(cases) == {"came, damaged, parcel": 30, "expired, has, voucher": 20}
    assert {case.row.text for case in cases if case.group} == set(new)


@with_and_without_encoder
def test_a_few_rows_of_one_new_intent_are_a_group(encoder):
    cases = ranked(texts("parcel came damaged", 4, VACUOUS), encoder=encoder)
    assert groups(cases) == {"came, damaged, parcel": 4}


@with_and_without_encoder
@pytest.mark.parametrize("rows", [["one"], ["?", "!!"], ["👍", "?", "谢 谢"]])
def test_a_handful_of_unlike_rows_have_no_group(rows, encoder):
    cases = ranked(dict.fromkeys(rows, VACUOUS), encoder=encoder)
    assert [(case.row.text, case.group) for case in cases] == [(text, "") for text in rows]


def test_labelled_rows_are_neither_lowered_nor_grouped():
    opinions = texts("parcel came damaged", 4, VACUOUS)
    cases = rank(collapse(Row({}, "", text, "b") for text in opinions)[0], Model(opinions))
    assert [(case.priority, case.reason, case.group) for case in cases] == [
        (pytest.approx(0.7), "model disagrees", "")
    ] * 4


def test_groups_with_the_same_words_get_different_names():
    tfidf, words = triage.word_tf_idf(["lost card"] * 6)
    names = triage.name_groups([np.arange(3), np.arange(3, 6)], tfidf, words)
    assert names == ["card, lost", "card, lost (2)"]


@with_and_without_encoder
def test_many_rows_are_grouped_without_memory_for_each_pair(encoder, monkeypatch):
    monkeypatch.setattr(triage, "_SPREAD_ROWS", 100)
    monkeypatch.setattr(triage, "_MOST_CLUSTERED", 100)
    opinions = texts("a b c d e f g h i j k l m", 3000, VACUOUS) | texts("n o p q r s t u v w", 2000, VACUOUS)
    tracemalloc.start()
    cases = ranked(opinions, encoder=encoder)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sorted(groups(cases).values()) == [2000, 3000]
    assert peak < 2 * len(opinions) ** 2  # half of the pairs' cosines in float32


def test_the_command_writes_the_groups_and_says_what_the_limit_cut(tmp_path, monkeypatch):
    opinions = texts("parcel came damaged", 4, VACUOUS) | {"hello": SURE}
    (tmp_path / "new.csv").write_text("\n".join(["text", *opinions]))
    (tmp_path / "saved_model.pb").touch()
    monkeypatch.setattr("tfdialog.inference.predictor.Predictor", lambda _: Model(opinions))
    result = CliRunner().invoke(triage_command, [str(tmp_path), str(tmp_path / "new.csv"), "--limit=1"])
    assert "4  came, damaged, parcel (1 within --limit)" in result.stderr
    assert '"came, damaged, parcel"' in result.stdout and result.stdout.count("\n") == 1


def test_a_tickets_flags_and_empty_tags_are_no_labels_to_a_model_of_single_ones():
    def left(values, has_column):
        cases = [Case(Row({}, "", "text", value)) for value in values]
        forget_foreign_labels(cases, ["card"], has_column)
        return [case.row.label for case in cases]

    assert left(["open", "spam"], False) == ["", ""]
    assert left(["card", "spam"], False) == ["card", "spam"]
    assert left([NO_LABEL, "spam"], True) == ["", "spam"]
