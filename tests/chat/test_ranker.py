import numpy as np

from tfdialog.chat.measures import first_among_candidates
from tfdialog.chat.suggestions.ranker import ReplyRanker
from tfdialog.nn.encoder.turn_vectors import TurnVectors


def test_a_words_first_weight_is_its_idf_however_often_a_turn_repeats_it():
    ranker = ReplyRanker(1024, 2, 0, TurnVectors(None))
    ranker.adapt(ranker.text_features(["the the the the tea", "the rain", "the rain"]), seed=0)
    buckets = ranker.text_features(["the rain tea jazz"]).words.values % 1024
    np.testing.assert_allclose(ranker.word_weights.numpy()[buckets], np.log([1, 4 / 3, 2, 4]) / 4, atol=1e-6)


def test_a_tie_is_a_loss_unless_the_rival_has_the_same_text():
    vectors = np.array([[1.0, 0], [1, 0], [0, 1], [0, 1]])
    assert first_among_candidates(vectors @ vectors.T, ["a", "a", "b", "c"]) == 0.5
