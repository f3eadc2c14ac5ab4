import math

import numpy as np
import pytest

from consumer.core.stats.estimate import estimate
from consumer.core.stats.report import beats_all, bounds, gain, rate_ratio
from tests.support.histories import history, nothing_shared, stages


def known(rates, shown, seed=None):
    counts = history(rates, shown, seed)
    return counts, estimate(counts, nothing_shared())


def test_bounds_speak_of_the_time_since_a_change():
    lower, upper = bounds(*known(stages((0.03, 0.02), (0.01, 0.02)), 10_000), 0, 2)
    assert 0.008 < lower < 0.01 < upper < 0.012


def test_bounds_take_in_a_whole_season():
    lower, upper = bounds(*known(stages(*[(0.04, 0.04), (0.02, 0.02)] * 3, periods=5), 5_000), 0, 2)
    assert 0.01 < lower < 0.02 < 0.04 < upper < 0.07


def test_a_ratio_is_not_fooled_by_simpsons_paradox():
    rates, shown = stages((0.06, 0.072), (0.02, 0.024)), stages((9_000, 1_000), (1_000, 9_000))
    ratio, lower, upper = rate_ratio(*known(rates, shown), 1, 0, 2)
    assert ratio == pytest.approx(1.2)
    assert 1 < lower < ratio < upper < 1.45


def test_arms_that_never_met_have_no_ratio():
    ratio, *ends = rate_ratio(*known(0.03, stages((5_000, 0), (0, 5_000))), 1, 0, 2)
    assert math.isnan(ratio)
    assert ends == [0, math.inf]


def test_a_ratio_holds_at_every_look_under_a_season_and_uneven_traffic():
    missed = 0
    for seed in range(200):
        random = np.random.default_rng(seed)
        rates = np.outer([0.02, 0.025], random.uniform(0.5, 1.5, 30))
        share = random.beta(0.5, 0.5, 30)
        shown = 4_000 * np.array([share, 1 - share])
        counts, estimates = known(rates, shown, seed)
        looks = [
            rate_ratio(counts._replace(complete=periods), estimates, 1, 0, 2)
            for periods in range(1, 31)
        ]
        missed += not all(lower <= 1.25 <= upper for _, lower, upper in looks)
    assert missed <= 10


def test_a_winner_must_beat_every_arm_in_play():
    counts = known(stages((0.04, 0.0399, 0.02)), 5_000)
    assert not beats_all(*counts, 0, np.array([True, True, True]), 3)
    assert beats_all(*counts, 0, np.array([True, False, True]), 2)
    assert not beats_all(*counts, 0, np.array([True, False, False]), 1)


def test_a_gain_leaves_out_the_offset_that_refunds_need():
    # Means of 3 and 2, each with 1 added.
    estimate, lower, upper = gain((4 / 3, 1.2, 1.5), 1.0, (2.0, 1.8, 2.2))
    assert estimate == pytest.approx(0.5)
    assert lower == pytest.approx((1.2 * 3.2 - 1) / 2.2 - 1)
    assert upper == pytest.approx((1.5 * 2.8 - 1) / 1.8 - 1)
    assert math.isnan(gain((4 / 3, 1.2, 1.5), 1.0, (-0.5, -0.7, -0.3))[0])
