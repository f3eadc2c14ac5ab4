import numpy as np
import pytest

from consumer.core.stats.changes import find_stretches
from consumer.core.stats.estimate import estimate, estimate_recent
from consumer.core.stats.prior import add_prior, teach, usual
from consumer.core.stats.records import EXPERIMENT
from tests.support.histories import history, nothing_shared, stages


def estimated(rates, shown, seed=None):
    return estimate(history(rates, shown, seed), nothing_shared())


def test_steady_counts_add_up():
    estimates = estimated(stages((0.03, 0.02)), 10_000)
    assert estimates.rate == pytest.approx([0.03, 0.02], rel=0.01)
    assert estimates.impressions == pytest.approx([100_000] * 2, rel=0.01)
    assert not estimates.steady_since.any()
    assert not estimates.unrest


def test_chance_is_hardly_ever_taken_for_a_clear_change():
    runs = [estimated(stages((0.03, 0.02), periods=30), 3_000, seed) for seed in range(300)]
    assert sum(estimates.steady_since.any() for estimates in runs) <= len(runs) // 100


def test_cuts_fall_where_rates_changed():
    ends = find_stretches(history(stages((0.03, 0.02), (0.01, 0.02), (0.01, 0.04)), 10_000))
    assert ends[[0, 10, 20]].tolist() == [10, 20, 30]


@pytest.mark.parametrize("later", [0.0, 0.015, 0.06])
def test_an_arm_that_moves_starts_again_and_the_other_does_not(later):
    estimates = estimated(stages((0.03, 0.02), (later, 0.02)), 10_000)
    assert estimates.rate == pytest.approx([later, 0.02], rel=0.02, abs=2e-4)
    assert 60_000 < estimates.impressions[0] < 102_000
    assert estimates.impressions[1] == pytest.approx(200_000, rel=0.02)
    assert estimates.comparable_since.tolist() == [10, 0]
    assert estimates.unrest == 1


def test_an_arm_served_in_good_times_is_not_flattered():
    rates = stages(*[(0.06, 0.072), (0.02, 0.024)] * 2, periods=5)
    shown = stages(*[(9_000, 1_000), (1_000, 9_000)] * 2, periods=5)
    estimates = estimated(rates, shown)
    assert estimates.rate == pytest.approx([0.02, 0.024], rel=0.05)
    assert not estimates.comparable_since.any()
    assert estimates.highest_level == pytest.approx(3, rel=0.1)
    assert not estimates.unrest


def test_when_the_only_arm_served_falls_the_others_become_uncertain():
    shown = stages((10_000, 10_000), (10_000, 0))
    before = estimated(stages((0.03, 0.02), (0.03, 0.02)), shown)
    after = estimated(stages((0.03, 0.02), (0.015, 0.02)), shown)
    assert after.impressions[1] < before.impressions[1] / 10


def test_the_second_opinion_forgets_the_past_and_all_before_a_change():
    counts = history(stages((0.03, 0.02), (0.01, 0.02), periods=3), 20_000)
    faded, impressions = estimate_recent(counts, nothing_shared(), np.array([0, 0]))
    assert 0.0105 < faded[0] < 0.015
    assert impressions[1] < 30_000
    restarted, _ = estimate_recent(counts, nothing_shared(), np.array([3, 0]))
    assert restarted[0] == pytest.approx(0.01, rel=0.03)


def test_an_arm_with_little_to_show_is_drawn_toward_the_others():
    exposure = np.array([1e5, 1e5, 20.0])
    rates = add_prior(np.array([2_000.0, 2_200.0, 4.0]), exposure, 0.0, 0.1)
    assert rates[:2] == pytest.approx([0.02, 0.022], rel=0.01)
    assert 0.021 < rates[2] < 0.04


@pytest.mark.parametrize("spread", [0.15, 0.6])
def test_the_usual_rate_and_spread_are_learnt(spread):
    shared, random = nothing_shared(), np.random.default_rng(0)
    for seed in range(300):
        rates = 0.04 * random.lognormal(0, spread, (5, 1))
        teach(np.zeros(1, EXPERIMENT)[0], shared, history(rates, 5_000, seed))
    rate, variance = usual(shared)
    assert rate == pytest.approx(0.04, rel=0.2)
    assert variance**0.5 == pytest.approx(spread, rel=0.2)


def test_an_experiments_own_clicks_outweigh_what_is_usual():
    rates = add_prior(np.array([300.0, 50.0]), np.full(2, 1_000.0), 0.001, 0.01)
    assert rates == pytest.approx([0.3, 0.05], rel=0.15)
