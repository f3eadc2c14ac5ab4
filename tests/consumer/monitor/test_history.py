import numpy as np
import pytest

from consumer.monitor.history import MAX_POINT_ARMS, MAX_POINTS, MAX_TRACES, History
from tests.support.watched import arm, decision


def weighted(version, weights, **fields):
    arms = [arm(f"arm-{i}", weight=float(weight)) for i, weight in enumerate(weights)]
    return decision("banner", arms, version=version, time_ms=version, **fields)


@pytest.mark.parametrize("length", [1, MAX_POINTS, MAX_POINTS + 1, 1500])
def test_each_point_is_the_mean_of_its_stretch_of_time(length):
    weights = np.random.default_rng(length).dirichlet(np.ones(4), length)
    history = History()
    for version, row in enumerate(weights):
        history.sample({"banner": weighted(version, row)})
    points = history.open(weighted(length - 1, weights[-1]))

    assert min(length, MAX_POINTS // 2) <= len(points) <= MAX_POINTS
    assert points[-1].time_ms == length - 1
    start = 0
    for point in points:
        means = weights[start : point.time_ms + 1].mean(axis=0)
        assert point.weights == pytest.approx({f"arm-{i}": mean for i, mean in enumerate(means)})
        start = point.time_ms + 1


def test_a_point_keeps_only_the_heaviest_arms():
    [point] = History().open(weighted(0, np.arange(1000) / 499_500))
    assert set(point.weights) == {f"arm-{i}" for i in range(1000 - MAX_POINT_ARMS, 1000)}


def test_an_opened_experiment_takes_the_place_of_one_that_nobody_looks_at():
    def published(version):
        return {f"e{i}": decision(f"e{i}", version=version) for i in range(MAX_TRACES + 1)}

    history, extra = History(), f"e{MAX_TRACES}"
    history.sample(published(1))
    history.open(published(1)["e0"])
    assert len(history.open(published(2)[extra])) == 1
    history.sample(published(3))
    lengths = [len(history.open(published(4)[name])) for name in (extra, "e0", "e1")]
    assert lengths == [3, 3, 1]


def test_a_new_epoch_or_a_deletion_starts_the_trace_again():
    history = History()
    history.open(weighted(1, [1]))
    assert len(history.open(weighted(2, [1], epoch="e2"))) == 1
    history.sample({})
    assert len(history.open(weighted(3, [1], epoch="e2"))) == 1
