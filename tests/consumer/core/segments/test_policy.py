"""Serving by segment, and reporting on the whole."""

import math

import numpy as np
import pytest

from consumer import Engine, InputError
from consumer.core.decision import served_shares
from tests.support.visitors import Kind, Ours, World, draw, play, serve_unevenly

pytestmark = pytest.mark.filterwarnings("error")

TWO_DEVICES = np.array([[0], [1]])
OPPOSED = np.array([[0.06, 0.03], [0.03, 0.06]])
LOPSIDED = [[0.9, 0.1], [0.1, 0.9]]


def two_devices(rates, shares=(0.5, 0.5)):
    return World(TWO_DEVICES, np.array(shares), np.array(rates))


def trained(world, impressions=40_000, **settings):
    policy = Ours(world, 0, **settings)
    play(world, policy, 0, impressions, batch=2000)
    return policy


@pytest.mark.parametrize("settings", [{}, {"delay_s": 60}, {"half_life": "5m"}], ids=str)
def test_each_device_gets_its_own_arm(settings):
    weights = trained(two_devices(OPPOSED), **settings).weights()
    assert weights.diagonal().min() > 0.85
    assert weights.sum(1) == pytest.approx(1)


def test_ucb1_goes_by_segment_too():
    policy = trained(two_devices([[0.6, 0.3], [0.3, 0.6]]), policy="ucb1")
    assert policy.weights().tolist() == [[1, 0], [0, 1]]


def test_min_weight_holds_in_every_segment_and_a_removed_arm_gets_nothing():
    policy = trained(two_devices([[0.06, 0.03, 0.02], [0.03, 0.06, 0.02]]), min_weight=0.1)
    assert policy.weights().min() == pytest.approx(0.1, abs=0.02)
    policy.engine.declare("e", policy.arms[1:], segment_by=["device"])
    assert (policy.weights()[:, 0] == 0).all()


def test_a_paused_arm_gets_nothing_in_any_segment_until_it_is_resumed():
    policy = trained(two_devices(OPPOSED), 20_000)
    before = policy.weights()
    policy.engine.pause("e", policy.arms[0])
    assert policy.weights().tolist() == [[0, 1], [0, 1]]
    assert {each.best_arm for each in policy.decide().segments} == {policy.arms[1]}
    policy.engine.resume("e", policy.arms[0])
    assert (policy.weights() == before).all()


def test_users_orders_reach_the_segment_of_their_first_visit():
    rng, engine = np.random.default_rng(0), Engine(per="unit", goal="revenue")
    engine.declare("e", ["a", "b"], segment_by=["device"], watch=["clicks"])
    users = np.arange(20_000)
    devices, arms = rng.integers(2, size=(2, len(users)))
    for time_ms, device in enumerate([devices, 1 - devices]):
        names, times_ms = np.array(["a", "b"])[arms], np.full(len(users), time_ms)
        engine.impressions("e", names, times_ms=times_ms, units=users, context={"device": device})
    buyers = users[rng.random(len(users)) < OPPOSED[devices, arms]]
    engine.clicks(None, units=buyers, rewards=np.full(len(buyers), 25.0), goal="revenue")
    segments = {each.context["device"]: each for each in engine.decide("e").segments}
    for device in range(2):
        segment = segments[str(device)]
        assert sum(segment.impressions) == (devices == device).sum()
        assert sum(segment.reward) == 25 * (devices[buyers] == device).sum()
        assert segment.weights[device] > 0.9


def test_segments_that_agree_are_served_alike():
    world = Kind().draw(3)
    policy = trained(world, 60_000)
    whole = [arm.weight for arm in policy.decide().arms]
    assert np.abs(policy.weights() - whole).max() < 0.15


def test_a_new_or_missing_value_is_served_by_the_other_attribute():
    values = np.array([[device, country] for device in range(2) for country in range(4)])
    policy = trained(World(values, np.full(8, 1 / 8), OPPOSED.repeat(4, axis=0)))
    policy.contexts = [{("device", "0"), ("country", "Atlantis")}, {("device", "1")}]
    assert policy.weights().diagonal().min() > 0.8


def test_preferences_that_swap_are_followed():
    world = two_devices(OPPOSED)
    policy = trained(world, 60_000)
    world.rates = OPPOSED[::-1]
    play(world, policy, 1, 80_000, batch=2000)
    assert policy.weights().diagonal().max() < 0.2


@pytest.mark.parametrize("refunds", [0, 0.1])
def test_revenue_is_maximised_in_a_segment_of_small_orders_too(refunds):
    world, rng = two_devices(np.full((2, 2), 0.05)), np.random.default_rng(0)
    policy, orders = Ours(world, 0), np.array([[200, 100], [5, 10]])
    for batch in range(40):
        segments = rng.integers(2, size=2000)
        arms = policy.choose(segments)
        amounts = orders[segments, arms] * rng.lognormal(0, 0.5, 2000) * (rng.random(2000) < 0.05)
        amounts[0] = 0 if batch else 1e7  # a freak
        policy.learn(segments, arms, amounts * np.where(rng.random(2000) < refunds, -1, 1))
    assert policy.weights().diagonal().min() > 0.75


def test_lift_counts_what_segments_add():
    world, rng = two_devices(OPPOSED), np.random.default_rng(0)
    policy = Ours(world, 0, holdout=0.3)
    for _ in range(40):
        segments, held_out = rng.integers(2, size=2000), rng.random(2000) < 0.3
        arms = draw(rng, np.where(held_out[:, None], 0.5, policy.weights()[segments]))
        clicked = rng.random(2000) < world.rates[segments, arms]
        policy.learn(segments, arms, 1.0 * clicked, holdout=held_out)
    decision = policy.decide()
    assert 0 < decision.lift.lower < 1 / 3 < decision.lift.upper
    assert decision.winner is None


@pytest.mark.parametrize("seed", range(3))
def test_equal_arms_served_unevenly_have_no_winner(seed):
    world = two_devices([[0.01, 0.01], [0.1, 0.1]])
    *_, blind = serve_unevenly(world, lambda _: LOPSIDED, seed, 10_000, segmented=False)
    assert blind.winner is not None
    for decision in serve_unevenly(world, lambda _: LOPSIDED, seed, 30_000):
        assert decision.winner is None
        assert all(arm.lower < 0.055 < arm.upper for arm in decision.arms)
    assert decision.arms[1].gain.lower < 0 < decision.arms[1].gain.upper
    assert [arm.mean for arm in decision.arms] == pytest.approx([0.055] * 2, rel=0.2)


@pytest.mark.parametrize("delay_s", [[[1], [300]], [1, 300]], ids=["a slow segment", "a slow arm"])
def test_slow_clicks_make_no_winner_of_an_equal_arm(delay_s):
    world = two_devices([[0.01, 0.01], [0.1, 0.1]])
    for decision in serve_unevenly(world, lambda _: LOPSIDED, 0, 100_000, 5000, delay_s=delay_s):
        assert decision.winner is None


def test_the_arm_that_is_better_everywhere_wins_though_its_total_is_worse():
    world = two_devices([[0.015, 0.01], [0.15, 0.1]])
    *_, decision = serve_unevenly(world, lambda _: LOPSIDED, 0, 60_000)
    first, second = decision.arms
    assert first.reward / first.impressions < second.reward / second.impressions / 2
    assert decision.leader == decision.winner == first.arm
    assert first.weight > 0.9
    assert second.gain.lower < -1 / 3 < second.gain.upper < 0


def test_the_leader_is_the_best_arm_for_all_visitors_together():
    world = two_devices([[0.06, 0.045], [0.02, 0.08]], shares=(0.93, 0.07))
    *_, decision = serve_unevenly(world, lambda _: LOPSIDED, 0, 100_000, batch=10_000)
    true = world.shares @ world.rates
    assert decision.leader == decision.arms[0].arm
    assert decision.arms[1].gain.lower < true[1] / true[0] - 1 < decision.arms[1].gain.upper
    assert served_shares(decision)[1] == pytest.approx(0.07, abs=0.04)


def test_arms_that_never_met_are_not_compared():
    world = two_devices([[0.01, 0.01], [0.1, 0.1]])
    *_, decision = serve_unevenly(world, lambda _: np.eye(2), 0, 20_000)
    assert decision.winner is None
    assert all(arm.lower < 0.055 < arm.upper for arm in decision.arms)


@pytest.mark.parametrize("seed", range(30))
def test_any_counts_give_weights_that_sum_to_one(seed):
    rng, engine = np.random.default_rng(seed), Engine(segment_by=list("wxyz")[: 1 + seed % 4])
    size, scale = rng.choice([1, 5, 300]), rng.choice([1, 1e-300, 1e6, 1e308, -1])
    engine.declare("e", list("abcd"), policy=rng.choice(["kl-ucb", "ucb1"]).item())
    context = {name: rng.choice([None, 1, 2, 3], size) for name in "wxyz"}
    context["w"][0] = 1
    arms = rng.choice(list("abc")[: rng.integers(1, 4)], size)
    engine.impressions("e", arms, range(size), np.arange(size) * (seed % 3), context=context)
    clicked = np.flatnonzero(rng.random(size) < rng.choice([0, 0.1, 1]))
    engine.clicks(
        "e", clicked, rewards=scale * rng.choice([rng.random(len(clicked)), np.ones(len(clicked))])
    )
    decision = engine.decide("e")
    for segment in decision.segments:
        assert sum(segment.weights) == pytest.approx(1)
        assert all(map(math.isfinite, segment.reward))
    for arm in decision.arms:
        assert not arm.impressions or math.isfinite(arm.mean + arm.lower + arm.upper)


def test_engine_spells_values_as_choose_does():
    engine = Engine(segment_by=["size", "member"])
    sizes = np.array([12, 12.5, math.nan])
    engine.impressions("e", list("aaa"), context={"size": sizes, "member": [True, None, "yes"]})
    assert [each.context for each in engine.decide("e").segments if each.impressions[0]] == [
        {"size": "12", "member": "true"},
        {"size": "12.5"},
        {"member": "yes"},
    ]


@pytest.mark.parametrize("column", ["xy", ["x"], [["x"], ["y"]], [b"x", b"y"], ["x" * 600] * 2, 3])
def test_engine_refuses_a_bad_column(column):
    with pytest.raises(InputError, match="context"):
        Engine(segment_by=["device"]).impressions("e", ["a", "b"], context={"device": column})
