import itertools
import threading

import pytest

from tfdialog.errors import InputError
from tfdialog.inference.batches import in_process, streaming
from tfdialog.work import CALL_WORK


def doubled(rows):
    return [2 * row for row in rows]


@pytest.mark.parametrize("engine", [in_process, streaming])
@pytest.mark.parametrize("weigh", [None, lambda row: row % 100])
def test_an_endless_stream_is_answered_in_order(engine, weigh):
    assert list(itertools.islice(engine(doubled, itertools.count(), weigh), 3000)) == list(range(0, 6000, 2))


@pytest.mark.parametrize("engine", [in_process, streaming])
def test_heavy_rows_make_small_batches(engine):
    sizes = list(engine(lambda rows: [len(rows)] * len(rows), range(100), lambda _: CALL_WORK / 4))
    assert len(sizes) == 100 and max(sizes) <= 4


def test_a_pipes_row_is_answered_before_the_next_is_written_and_its_error_comes_after():
    answered = threading.Event()

    def rows():
        yield 1
        assert answered.wait(30)
        yield 2
        raise InputError("row 3")

    answers = streaming(doubled, rows())
    assert next(answers) == 2
    answered.set()
    assert next(answers) == 4
    with pytest.raises(InputError, match="row 3"):
        next(answers)
