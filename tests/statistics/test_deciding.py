"""Seeded runs through `Engine`. tests/benchmarks/regret.py measures the same things at length."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from consumer import Engine
from tests.benchmarks.regret_loop import Case, Ours, play
from tests.benchmarks.regret_peers import Thompson

SHORT = Case((0.02, 0.04, 0.03), length=40_000, batch=1_000)


def runs(case, count, make=Ours):
    policies = [make(case, seed) for seed in range(count)]
    return policies, np.mean([play(case, p, seed).regret for seed, p in enumerate(policies)])


def serve(engine, start, arms, rates, delay_ms=0, holdout=False):
    """An impression each millisecond, and the clicks that have come by the last."""
    ids = start + np.arange(len(arms))
    engine.impressions("e", arms, ids, ids, holdout)
    random = np.random.default_rng(start)
    hit = ids[random.random(len(ids)) < np.array(rates)[arms]]
    times_ms = hit + random.exponential(delay_ms, len(hit)).astype(int)
    order = np.argsort(times_ms)[: np.count_nonzero(times_ms <= ids[-1])]
    engine.clicks("e", hit[order], times_ms[order])
    return engine.decide("e")


def test_far_fewer_clicks_are_lost_than_by_ucb1():
    assert runs(SHORT, 10)[1] < 0.4 * runs(SHORT, 10, partial(Ours, policy="ucb1"))[1]


def test_delay_costs_less_than_it_costs_thompson():
    case = replace(SHORT, delay=10_000)
    policies, regret = runs(case, 30)
    assert regret < 0.8 * runs(case, 30, Thompson)[1]
    assert sum(all(policy.bounds_held()) for policy in policies) >= 28


def test_revenue_is_decided_alike_in_any_currency():
    cents, euros = (runs(replace(SHORT, order=order), 3)[1] for order in (20_000, 200))
    assert cents == pytest.approx(euros, rel=0.01)


@pytest.mark.parametrize(("season", "delay"), [(0, 0), (15_000, 0), (15_000, 5_000)])
def test_equal_arms_seldom_have_a_winner(season, delay):
    policies, _ = runs(replace(SHORT, rates=(0.05, 0.05), season=season, delay=delay), 40)
    assert sum(bool(policy.winners) for policy in policies) <= 3


def test_a_late_arm_can_win_from_among_many():
    spans = ((0, 10**6),) * 6 + ((20_000, 10**6),)
    case = Case((0.03,) * 6 + (0.09,), batch=1_000, delay=1_000, spans=spans)
    policies, _ = runs(case, 5, partial(Ours, min_weight=0.02))
    assert [policy.winners for policy in policies] == [{6}] * 5


def test_a_half_life_follows_a_change_and_names_no_winner():
    case = Case((0.06, 0.02), batch=1_000, later=((0.02, 0.06),))
    policies, regret = runs(case, 5, partial(Ours, half_life="1m"))
    assert regret < 0.3 * runs(case, 5, Thompson)[1]
    assert not any(policy.winners for policy in policies)


def test_a_new_arm_is_neither_flooded_nor_dropped_while_its_clicks_are_coming():
    engine, arms = Engine(), np.r_[np.arange(200_000) % 2, np.full(500, 2)]
    decision = serve(engine, 0, arms, [0.05, 0.04, 0.05], delay_ms=20_000)
    assert 0.2 < decision.arms[2].weight < 0.75
    assert decision.arms[2].upper > 0.05


def test_an_arm_served_in_good_times_is_not_flattered():
    engine = Engine()
    for step in range(40):
        good = step // 10 % 2
        arms = (np.arange(5_000) % 10 == 0) ^ (not good)
        decision = serve(engine, 5_000 * step, arms * 1, np.array([0.04, 0.05]) * (1 + 2 * good))
    assert decision.arms[0].mean > decision.arms[1].mean
    assert decision.leader == "1"
    assert decision.arms[1].weight > 0.5


def test_bounds_without_delay_are_within_the_classic_level():
    for arm in serve(Engine(), 0, np.arange(1_000) % 2, [0.02, 0.2]).arms:
        for q in (arm.lower, arm.upper):
            kl = sum(p * math.log(p / r) for p, r in [(arm.mean, q), (1 - arm.mean, 1 - q)])
            assert 0.7 < 500 * kl / math.log(2 * 2 * math.sqrt(500) / 0.05) <= 1


def test_lift_is_measured_against_the_holdout():
    engine, held = Engine(), np.arange(100_000) % 10 < 2
    engine.declare("e", [0, 1], holdout=0.2)
    arms = np.where(held, np.arange(100_000) % 2, 1)
    lift = serve(engine, 0, arms, [0.02, 0.06], holdout=held).lift
    assert 0.2 < lift.lower < 0.5 < lift.upper < 0.9
