import math

import numpy as np

from consumer.worker.gathering import ENOUGH_ROWS, Gathering


def test_only_the_first_rows_after_a_lull_are_quiet():
    gathering = Gathering(0.1)
    assert gathering.note(np.array([2, 3]), 1.0).tolist() == [2, 3]
    assert gathering.note(np.array([2, 3, 3, 9]), 1.02).tolist() == [9]
    gathering.sent()
    assert gathering.note(np.array([2, 3]), 1.11).tolist() == [2]


def test_rows_wait_half_an_interval_from_the_first_unless_there_are_enough():
    gathering = Gathering(0.04)
    assert gathering.due_s == math.inf
    for now_s in 1.0, 1.01:
        gathering.note(np.array([2]), now_s)
        assert gathering.due_s == 1.02
    gathering.note(np.full(ENOUGH_ROWS, 2), 1.011)
    assert gathering.due_s == 1.011
