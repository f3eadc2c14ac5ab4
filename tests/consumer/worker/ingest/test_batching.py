import math

import numpy as np

from consumer.worker.ingest.batching import ENOUGH_ROWS, Batching, rest_s


def test_only_the_first_rows_after_a_lull_are_quiet():
    batching = Batching(0.1)
    assert batching.note(np.array([2, 3]), 1.0).tolist() == [2, 3]
    assert batching.note(np.array([2, 3, 3, 9]), 1.02).tolist() == [9]
    batching.sent()
    assert batching.note(np.array([2, 3]), 1.11).tolist() == [2]


def test_rows_wait_half_an_interval_from_the_first_unless_there_are_enough():
    batching = Batching(0.04)
    assert batching.due_s == math.inf
    for now_s in 1.0, 1.01:
        batching.note(np.array([2]), now_s)
        assert batching.due_s == 1.02
    batching.note(np.full(ENOUGH_ROWS, 2), 1.011)
    assert batching.due_s == 1.011


def test_rows_that_are_due_wait_while_fetches_are_large():
    batching = Batching(0.1)
    batching.note(np.full(ENOUGH_ROWS, 2), 1.0)
    assert not batching.should_send(ENOUGH_ROWS, 1.0)
    assert batching.should_send(0, 1.0)
    batching.sent()
    assert not batching.should_send(0, 2.0)


def test_only_a_small_fetch_earns_a_rest_and_never_a_long_one():
    assert rest_s(ENOUGH_ROWS, work_s=0.001) == 0
    assert rest_s(10, work_s=0.001) == 0.002
    assert rest_s(10, work_s=3.0) == 0.025
