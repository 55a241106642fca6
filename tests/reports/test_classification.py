import numpy as np
import pytest
from scipy import special

from tfdialog.reports import classification
from tfdialog.reports.page import Text, shown

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(0, 2, (5000, 4))
TRUTH = (LOGITS + RANDOM.gumbel(size=LOGITS.shape)).argmax(1)  # drawn from softmax(LOGITS)


def test_an_unknown_label_is_an_error_and_a_class_of_its_own():
    truth, guess = np.array([0, 0, 1, -1]), np.array([0, 1, 1, 1])
    found = classification.summary(truth, np.eye(3)[guess])
    assert (found["accuracy"], found["macro_f1"]) == (0.5, pytest.approx((2 / 3 + 1 / 2 + 0) / 3))
    assert (found["accuracy_low"], found["accuracy_high"]) == pytest.approx((0.15, 0.85), abs=1e-3)
    expected = [[1, 1 / 3, 0], [1 / 2, 1, 0], [2 / 3, 1 / 2, 0], [2, 1, 0]]
    np.testing.assert_allclose(classification.class_figures(truth, guess, 3), expected)


@pytest.mark.parametrize("classes", [2, 19, 20, 21, 77])
def test_each_row_of_the_matrix_adds_up_also_for_labels_that_the_model_lacks(classes):
    random, labels = np.random.default_rng(classes), [str(number) for number in range(classes)]
    truth, guess = random.integers(-1, classes, 900), random.integers(0, classes, 900)
    truth[:50] = -1
    matrix = classification.classes_chapter(truth, guess, labels).blocks[1]
    sums = {name: sum(int(shown(cell) or 0) for cell in cells) for name, *cells in matrix.rows}
    assert sums.pop("(not in training)") == (truth == -1).sum()
    assert sums == {name: (truth == int(name)).sum() for name in sums}
    assert len(sums) == min(classes, 19) and ("(all others)" in matrix.columns) == (classes >= 20)


def test_many_classes_without_an_error_need_no_matrix():
    chapter = classification.classes_chapter(np.arange(30), np.arange(30), list(map(str, range(30))))
    assert chapter.blocks[1:] == [Text("No class was taken for another.")]


def test_calibration_error_weighs_each_bins_gap():
    confidence, right = np.array([1.0, 1.0, 1.0, 0.5]), np.array([True, True, False, True])
    assert classification.calibration_error(confidence, right) == pytest.approx(0.75 / 3 + 0.25 * 0.5)


def test_the_temperature_undoes_overconfidence_and_a_few_right_rows_prove_little():
    assert classification.fit_temperature(TRUTH, 3 * LOGITS) == pytest.approx(3, rel=0.05)
    logits = np.tile([2.0, 0.0], (5, 1))
    assert special.softmax(logits[0] / classification.fit_temperature(np.zeros(5, int), logits))[0] < 0.95
