import numpy as np
import pytest

from consumer.monitor.history import MAX_STEP_ARMS, MAX_STEPS, MAX_TRACES, History
from tests.support.watched import arm, decision


def weighted(version, weights, **fields):
    arms = [arm(f"arm-{i}", weight=float(weight)) for i, weight in enumerate(weights)]
    return decision("banner", arms, version=version, **{"time_ms": version} | fields)


@pytest.mark.parametrize("length", [1, MAX_STEPS + 1, MAX_STEPS + 2, 1500])
def test_each_step_is_the_mean_over_its_time_and_the_last_is_the_newest_decision(length):
    rng = np.random.default_rng(length)
    weights = rng.dirichlet(np.ones(4), length)
    gaps_ms = rng.choice([1, 3, 200], length)
    times_ms = (gaps_ms.cumsum() - gaps_ms).tolist()
    history = History()
    for version, row in enumerate(weights):
        newest = weighted(version, row, time_ms=times_ms[version])
        history.sample({"banner": newest})
    *past, last = history.open(newest)

    assert min(length - 1, MAX_STEPS // 2) <= len(past) <= MAX_STEPS
    assert last.weights == {each.arm: each.weight for each in newest.arms}
    assert [0, *(step.end_ms for step in past)] == [step.start_ms for step in [*past, last]]
    each_ms = weights.repeat(gaps_ms, axis=0)
    for step in past:
        means = each_ms[step.start_ms : step.end_ms].mean(axis=0)
        assert step.weights == pytest.approx({f"arm-{i}": mean for i, mean in enumerate(means)})


def test_a_step_keeps_only_the_heaviest_arms():
    [step] = History().open(weighted(0, np.arange(1000) / 499_500))
    assert set(step.weights) == {f"arm-{i}" for i in range(1000 - MAX_STEP_ARMS, 1000)}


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


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"arms": [arm("a", 5000)]}, {"arms": [arm("a", 3)]}),
        ({"started_ms": 1000}, {"started_ms": 9000}),
        ({"ended": True}, {}),
    ],
)
def test_a_successor_that_comes_between_two_samples_has_a_trace_of_its_own(old, new):
    history = History()
    history.open(decision("banner", version=1, **old))
    assert len(history.open(decision("banner", version=2, **old))) == 2
    assert len(history.open(decision("banner", version=4, **new))) == 1
    assert len(history.open(decision("banner", version=2, **old))) == 1  # a slow request's
