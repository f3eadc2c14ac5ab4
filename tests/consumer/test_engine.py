import numpy as np
import pytest

from consumer import Engine, InputError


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
