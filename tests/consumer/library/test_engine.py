import copy
import pickle

import numpy as np
import pytest

from consumer import Engine, InputError
from tests.support.shards import holding_no_spares


def test_ucb1_gives_the_documented_decision():
    engine = Engine(policy="ucb1")
    engine.impressions("banner", ["a"] * 900 + ["b"] * 100, np.arange(1000))
    engine.clicks("banner", [*range(90), *range(900, 905)])
    decision = engine.decide("banner")
    assert (decision.best_arm, decision.leader, decision.winner) == ("b", "a", None)
    figures = [(round(a.lower, 4), round(a.upper, 4), a.weight) for a in decision.arms]
    assert figures == [(-0.0073, 0.2073, 0), (-0.2719, 0.3719, 1)]


@pytest.mark.parametrize(("policy", "share"), [("ucb1", 1 / 2), ("kl-ucb", 1 / 3)])
def test_untried_arms_come_first(policy, share):
    engine = Engine(policy=policy)
    engine.declare("e", ["a", "b", "c"])
    engine.impressions("e", ["a"])
    decision = engine.decide("e")
    assert decision.best_arm != "a"
    assert [(a.mean, a.index, a.weight) for a in decision.arms[1:]] == [(None, None, share)] * 2


def test_an_unlisted_arm_keeps_its_counts_and_leaves_the_holdout():
    engine = Engine()
    engine.declare("e", ["a", "b"], holdout=0.1)
    engine.impressions("e", ["a", "b", "c"])
    engine.clicks("e", arms=["c"])
    decision = engine.decide("e")
    assert (decision.arms[2].clicks, decision.arms[2].weight) == (1, 0)
    assert decision.holdout_arms == ("a", "b")


@pytest.mark.parametrize(
    "call",
    [
        lambda engine: engine.decide("e"),
        lambda engine: engine.clicks("e"),
        lambda engine: engine.clicks("e", [1], rewards=[np.nan]),
        lambda engine: engine.impressions("e", ["a"], ids=[1, 2]),
        lambda engine: engine.impressions("e", ["a"], times_ms=[-1]),
        lambda engine: engine.impressions("e", [None]),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(InputError):
        call(Engine())


def test_experiments_whose_arms_and_ids_are_small_numbers_share_nothing():
    engine = Engine()
    for number in range(20):
        engine.impressions(f"e{number}", [0] + [1] * number + [2] * 30, range(31 + number))
        engine.clicks(f"e{number}", range(1, 4 + number))
    for number in range(20):
        found = {a.arm: (a.impressions, a.clicks) for a in engine.decide(f"e{number}").arms}
        assert found == {"0": (1, 0), "2": (30, 3)} | ({"1": (number, number)} if number else {})
    assert not any(engine.dropped.values())


def test_a_phone_that_is_a_day_fast_expires_nothing():
    engine, day_ms = Engine(), 86_400_000
    with holding_no_spares():
        for hour in range(5):
            ids, times_ms = np.arange(5000) + 5000 * hour, np.full(5000, hour * 3_600_000)
            engine.impressions("e", ["a"] * 5000, ids, times_ms)
            engine.impressions("e", ["phone"] * 3, times_ms=day_ms)
            engine.clicks("e", arms=["phone"] * 3, times_ms=day_ms)
            engine.clicks("e", ids, times_ms + 10)
    assert engine.decide("e").arms[0].clicks == 25_000


def test_an_arm_that_is_no_longer_shown_is_retired():
    engine = Engine(policy="ucb1")
    engine.impressions("e", ["a", "b"], times_ms=0)
    for minute in range(0, 90, 5):
        engine.impressions("e", ["a"] * 200, times_ms=minute * 60_000)
    assert [(a.state, a.weight) for a in engine.decide("e").arms] == [(None, 1), ("retired", 0)]


def test_an_experiment_is_paused_ended_by_its_duration_corrected_and_deleted():
    engine = Engine()
    engine.declare("top", arms=[1, 2, 3], duration="1m")
    times_ms = range(0, 90_000, 100)
    engine.impressions("top", arms=[1, 2, 3] * 300, ids=range(900), times_ms=times_ms)
    engine.clicks("top", ids=[*range(1, 99, 3), *range(2, 600, 3)], times_ms=59_999)
    engine.pause("top", 3)
    decision = engine.decide("top")
    assert (decision.ended, decision.best_arm, decision.started_ms) == (True, "2", 0)
    assert [(arm.impressions, arm.clicks) for arm in decision.arms[:2]] == [(200, 0), (200, 33)]
    with pytest.raises(InputError, match="experiment 'top': '3' is paused"):
        engine.end("top", 3)
    engine.resume("top", 3)
    engine.end("top", 3)
    assert engine.decide("top").best_arm == "3"
    engine.delete("top")
    engine.impressions("top", arms=[1], times_ms=[80_000])
    with pytest.raises(InputError, match="unknown experiment 'top'"):
        engine.end("top")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_an_engine_refuses_to_be_copied(duplicate):
    with pytest.raises(TypeError, match="cannot be copied"):
        duplicate(Engine())
