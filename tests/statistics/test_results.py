"""Leaders, bounds, gains and winners through `Engine`, where they are easily got wrong."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from consumer import Engine
from tests.benchmarks.regret_loop import Case, Ours, play, visits

START_MS = 1_800_000_000_000
ORDERS = Case((0.02, 0.04), 100_000, 2_000, order=50, order_spread=1.0)


def played(case, seed=0, make=Ours):
    ours = make(case, seed)
    regret = play(case, ours, seed).regret
    return [decision for decision, _ in ours.decisions], regret


def even_split(engine, rates, size, rewards=None, **settings):
    random = np.random.default_rng(size)
    ids, arms = np.arange(size), random.integers(len(rates), size=size)
    engine.declare("e", list(range(len(rates))), **settings)
    engine.impressions("e", arms, ids, ids)
    hit = ids[random.random(size) < np.array(rates)[arms]]
    engine.clicks("e", hit, hit, rewards(arms[hit]) if rewards else None)
    return engine.decide("e")


@pytest.mark.parametrize("delay", [0, 2_000])
def test_a_broken_winner_loses_its_traffic_and_its_title(delay):
    case = Case((0.06, 0.03), 200_000, 1_000, delay=delay, later=((0.0, 0.03),))
    decisions, regret = played(case, make=partial(Ours, min_weight=0.02))
    assert decisions[100].winner == "000"
    assert all(d.winner != "000" and d.leader == "001" for d in decisions[110:])
    assert all(d.arms[0].weight < 0.1 for d in decisions[110:])
    assert decisions[-1].winner == "001"
    assert decisions[-1].arms[0].upper < 0.01
    assert regret < 400


def test_a_loser_that_improves_is_noticed():
    case = Case((0.1, 0.06), 300_000, 2_000, later=((0.1, 0.16),) * 2)
    assert [played(case, seed)[0][-1].leader for seed in range(3)] == ["001"] * 3


@pytest.mark.parametrize("freak", [999_999, -999_999])
def test_one_mistaken_order_costs_little(freak):
    clean = [played(ORDERS, seed)[1] for seed in range(5)]
    runs = [played(replace(ORDERS, freak=freak), seed) for seed in range(5)]
    assert np.mean([regret for _, regret in runs]) < 1.5 * np.mean(clean)
    for decisions, _ in runs:
        assert decisions[-1].dropped["capped"] >= 1
        assert max(abs(arm.reward) for arm in decisions[-1].arms) > 700_000


@pytest.mark.parametrize("odd", [2, -1])
def test_one_odd_reward_switches_nothing_off(odd):
    decision = even_split(
        Engine(), (0.02, 0.03), 60_000, lambda arms: np.r_[odd, np.ones(len(arms) - 1)]
    )
    assert decision.winner == "1"
    assert 0 < decision.arms[1].gain.lower < 0.5 < decision.arms[1].gain.upper


def test_ratings_get_a_winner_and_a_gain_over_the_control():
    def stars(arms):
        return 1 + np.random.default_rng(0).binomial(4, 0.6 + 0.05 * arms)

    decision = even_split(Engine(), (1, 1), 4_000, stars, control=1)
    assert (decision.winner, decision.control, decision.arms[1].gain) == ("1", "1", None)
    assert -0.12 < decision.arms[0].gain.lower < 3.4 / 3.6 - 1 < decision.arms[0].gain.upper < 0


def test_slow_clicks_without_ids_do_not_make_bounds_run_low():
    case = Case((0.05, 0.05), 40_000, 2_000, delay=20_000, ids=False)
    for seed in range(5):
        decisions, _ = played(case, seed)
        assert all(arm.mean < 0.04 for arm in decisions[-1].arms)
        assert all(arm.upper > 0.05 for decision in decisions[1:] for arm in decision.arms)


def test_more_clicks_than_impressions_leave_doubt():
    engine = Engine()
    engine.impressions("e", ["a"] * 20_000)
    engine.clicks("e", arms=["a"] * 30_240)
    [arm] = engine.decide("e").arms
    assert 1.45 < arm.lower < 1.5 < arm.upper < 1.57


@pytest.mark.parametrize("with_ids", [True, False])
@pytest.mark.parametrize("clicks_last", [True, False])
@pytest.mark.parametrize("pause_ms", [0, 3_000])
@pytest.mark.parametrize("burst_ms", [1, 50, 2_000, 60_000])
def test_after_bursts_in_turn_the_arm_with_most_clicks_leads(
    burst_ms, pause_ms, clicks_last, with_ids
):
    engine, now_ms = Engine(), START_MS
    steps = [(arm, kind) for arm in range(3) for kind in ("shown", "clicked")]
    for arm, kind in sorted(steps, key=lambda step: clicks_last and step[1] == "clicked"):
        ids = 2_000 * arm + np.arange(0, 2_000, 1 if kind == "shown" else (50, 10, 40)[arm])
        times_ms = now_ms + pause_ms + np.arange(len(ids)) * burst_ms // 2_000
        now_ms, given = times_ms[-1], {"arms": ["abc"[arm]] * len(ids), "times_ms": times_ms}
        count = engine.impressions if kind == "shown" else engine.clicks
        count("e", ids=ids if with_ids else None, **given)
    decision = engine.decide("e")
    assert [arm.clicks for arm in decision.arms] == [40, 200, 50]
    assert decision.leader == "b"


def slow_better_arm(engine, delays_ms):
    """An even split, in which only the better arm's clicks are delayed."""
    random, arms = np.random.default_rng(0), np.arange(100_000) % 2
    hit = np.flatnonzero(random.random(len(arms)) < 0.05 + 0.03 * arms)
    clicked_ms = hit + np.resize(delays_ms, len(hit)).astype(int) * arms[hit]
    for ids in np.arange(len(arms)).reshape(-1, 1_000):
        engine.impressions("e", arms[ids], ids, ids)
        due = (ids[0] <= clicked_ms) & (clicked_ms <= ids[-1])
        engine.clicks("e", hit[due], clicked_ms[due])
    return engine.decide("e")


@pytest.mark.parametrize("delays_ms", [500, 5_000, np.geomspace(100, 30_000, 50)])
def test_an_arm_with_slow_clicks_does_not_look_broken(delays_ms):
    decision = slow_better_arm(Engine(), delays_ms)
    assert (decision.winner, decision.dropped) == ("1", None)
    assert decision.arms[1].weight > 0.95
    assert decision.arms[1].lower < 0.08 < decision.arms[1].upper


def test_no_winner_is_named_once_ids_are_evicted():
    decision = slow_better_arm(Engine(max_pending=2_000), 5_000)
    assert (decision.leader, decision.winner) == ("0", None)
    assert decision.dropped["evicted"] > 50_000


def test_returning_users_make_no_false_winners_if_impressions_name_them():
    def false_winners(with_units):
        runs = (visits((0.1, 0.1), 200, with_units, seed, 12_000) for seed in range(25))
        return sum(bool(ours.winners) for ours in runs)

    assert false_winners(with_units=True) <= 2
    assert false_winners(with_units=False) >= 8


def test_units_that_never_return_cost_no_power():
    named, unnamed = (visits((0.05, 0.07), None, units, 0, 20_000) for units in (True, False))
    assert named.winners == {1}
    assert [d.arms for d, _ in named.decisions] == [d.arms for d, _ in unnamed.decisions]


def test_a_new_test_borrows_the_usual_gap_between_arms():
    def weight_of_early_leader(usual_rates):
        engine = Engine()
        for seed in range(20):
            case = Case(usual_rates, 12_000, 6_000)
            play(case, Ours(case, seed, engine), seed)
        engine.impressions("new", np.arange(400) % 2, np.arange(400))
        engine.clicks("new", [0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7])
        return engine.decide("new").arms[0].weight

    alike, apart = map(weight_of_early_leader, [(0.04,) * 3, (0.01, 0.04, 0.1)])
    assert 0.5 < alike < apart - 0.1


def equal_arms_one_slow(seed, slow_delays_ms):
    """Decisions every 20 s, on arms that get 50 impressions a second each."""
    random, engine = np.random.default_rng(seed), Engine(window="10m")
    engine.declare("e", ["quick", "slow"])
    ids = np.arange(100_000)
    clicked = ids[random.random(len(ids)) < 0.05]
    delays_ms = np.where(clicked % 2, slow_delays_ms(random, len(clicked)), 1_000)
    clicked_ms = 10 * clicked + delays_ms.astype(int)
    clicked, clicked_ms = clicked[clicked_ms.argsort()], np.sort(clicked_ms)
    for shown in np.split(ids, 50):
        engine.impressions("e", np.array(["quick", "slow"])[shown % 2], shown, 10 * shown)
        due = (10 * shown[0] <= clicked_ms) & (clicked_ms < 10 * shown[-1] + 10)
        engine.clicks("e", clicked[due], clicked_ms[due])
        yield engine.decide("e")


@pytest.mark.parametrize(
    "slow_delays_ms",
    [lambda _, size: np.full(size, 300_000), lambda random, size: random.exponential(1e5, size)],
    ids=["all alike", "spread out"],
)
def test_an_arm_whose_clicks_are_still_to_come_does_not_lose(slow_delays_ms):
    for seed in range(3):
        decisions = list(equal_arms_one_slow(seed, slow_delays_ms))
        assert not any(decision.winner for decision in decisions)
        gains = [decision.arms[1].gain for decision in decisions]
        assert all(gain.upper is None or gain.upper > 0 for gain in gains if gain)


def test_an_arm_without_clicks_loses_once_its_window_has_passed():
    decisions = list(equal_arms_one_slow(0, lambda _, size: np.full(size, 10**9)))
    assert [decisions[20].winner, decisions[-1].winner] == [None, "quick"]
