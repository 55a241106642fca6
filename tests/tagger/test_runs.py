import numpy as np
import pytest

from tfdialog import InputError, dialog_dataset
from tfdialog.data.records import Dialog, Turn
from tfdialog.pipeline.kind import Data, Training
from tfdialog.runs.recipe import TrainStep
from tfdialog.tagger.kind import TaggerKind
from tfdialog.tagger.steps import TaggerSteps


def steps(**model):
    sizes = {"units": 8, "embedding_dim": 2, "history_units": 4, **model}
    step = TrainStep("tagger", "", settings={"model": sizes, "text.min_count": 1})
    return TaggerSteps(TaggerKind.configure(step, None))


def start(previous=None):
    return Training(None, previous=previous)


def dialog(*turns):
    return Dialog(tuple(Turn(text, {"act": act} if act else {}) for text, act in turns))


def data(*train, test=(), vectors=None):
    labels = sorted({turn.labels["act"] for dialog in train for turn in dialog.turns})
    return Data({"train": train, "test": test}, {"act": labels}, vectors)


TEA = dialog(("tea?", "question"), ("yes", "reply"))
SINGLES = data(dialog(("good", "positive")), dialog(("bad", "negative")))


def test_unlabelled_turns_are_not_scored_and_unknown_labels_are_errors():
    long = dialog(
        *[("tea?", "question"), ("yes", ""), ("yes", "reply"), ("bye", "farewell"), ("no", "reply")] * 8
    )
    corpus = data(TEA, test=[long, dialog(("yes", "reply"))])
    model = steps().build(corpus, start())
    model.to_labels.bias.assign([0.0, 50.0])  # always "reply"
    found = steps().evaluate(model, corpus, "test")
    metrics = found.metrics
    assert found.confusions == [("farewell", "reply", 8), ("question", "reply", 8), ("reply", "reply", 17)]
    assert metrics["turns"] == 33
    assert metrics["accuracy"] == metrics["true_history_accuracy"] == metrics["majority_accuracy"] == 17 / 33
    assert set(metrics) == set(TaggerSteps.metric_names)
    with pytest.raises(InputError, match="No turn has the label 'act'"):
        steps().score(model, [dialog(("yes", ""))])


def test_a_dialog_is_measured_in_pieces_as_it_would_be_tagged_whole():
    turns = [(["tea?", "yes", "no"][index**2 % 7 % 3], "reply") for index in range(24)]
    model = steps().build(data(TEA), start())
    in_pieces = steps()._tag(model, [dialog(*turns)])[2]
    whole = model(next(iter(dialog_dataset([dialog(*turns[8:])]))))[0]
    np.testing.assert_allclose(in_pieces[12:], whole[4:], atol=1e-6)


def test_single_texts_train_the_text_form():
    assert steps().build(SINGLES, start()).context_turns == 1
    with pytest.raises(InputError, match="needs dialogs"):
        steps(form="history").train(SINGLES, start())


def test_pretrained_vectors_bring_their_words_and_keep_their_angles(tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text("good 1 1 0\nbad -1 -1 0\nGood 5 0 5\nfine 2 2 0\ntwo-words 0 1 0\ntea 0 0 1\n")
    model = steps().build(data(*SINGLES.train * 5, vectors=path), start())
    assert model.tokenizer.vocabulary == ("bad", "good", "fine", "tea")
    good, bad, fine, tea = model.vectors.numpy()[model.tokenizer(["good bad fine tea"])[0]]
    np.testing.assert_allclose([bad, fine], [-good, 2 * good], atol=1e-6)
    assert good @ tea == pytest.approx(0, abs=1e-6)


def test_further_training_keeps_what_was_learned_and_adds_words_and_labels():
    before = steps().build(data(*[TEA] * 5), start())
    after = steps().build(data(*[dialog(("bye now", "farewell"), ("yes", "reply"))] * 5), start(before))
    assert list(after.labels) == ["question", "reply", "farewell"]
    assert set(after.tokenizer.vocabulary) == {"tea", "?", "yes", "bye", "now"}
    batch = next(iter(dialog_dataset([TEA])))
    np.testing.assert_allclose(
        after.batch_logits(batch).rounds[0][:, :2], before.batch_logits(batch).rounds[0], atol=1e-6
    )
    with pytest.raises(InputError, match=r"model\.units must stay 8"):
        steps(units=9).build(data(TEA), start(before))
