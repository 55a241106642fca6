import numpy as np

from tfdialog.chat.suggestions.measures import first_among_candidates


def test_a_tie_is_a_loss_unless_the_rival_has_the_same_text():
    vectors = np.array([[1.0, 0], [1, 0], [0, 1], [0, 1]])
    assert first_among_candidates(vectors, vectors, ["a", "a", "b", "c"]) == 0.5
