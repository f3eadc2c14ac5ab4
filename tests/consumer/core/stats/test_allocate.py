import numpy as np
import pytest

from consumer.core.stats import tuning
from consumer.core.stats.allocate import allocate, chances_of_highest_bound
from consumer.core.stats.indexes import kl_indexes

SURE = np.full(2, 1e6)
FIRST_LEADS, SECOND_LEADS = np.array([0.03, 0.02]), np.array([0.02, 0.03])


def drawn_chances(rates, impressions, sharpness, random):
    """Draw each arm's z many times, and look its bound up in a table of divergences."""
    bounds = []
    for rate, count in zip(rates, impressions, strict=True):
        ratios = np.exp(np.linspace(-12, 12, 4_001) / np.sqrt(rate * count))
        errors = np.sign(ratios - 1) * np.sqrt(2 * rate * count * (ratios - 1 - np.log(ratios)))
        drawn = random.normal(tuning.OPTIMISM, 1, 20_000) / np.sqrt(sharpness)
        bounds.append(rate * np.interp(drawn, errors, ratios))
    return np.bincount(np.argmax(bounds, axis=0), minlength=len(rates)) / 20_000


@pytest.mark.parametrize("seed", range(25))
def test_a_share_is_the_chance_of_having_the_highest_bound(seed):
    random = np.random.default_rng(seed)
    count, sharpness = random.integers(2, 12), random.uniform(1, 3)
    rates = 10 ** random.uniform(-4, 0) * random.lognormal(0, 10 ** random.uniform(-2, 0), count)
    impressions = 10 ** random.uniform(0.5, random.uniform(1, 7), count) / rates
    chances = chances_of_highest_bound(rates, impressions, sharpness)
    assert chances.sum() == pytest.approx(1)
    assert chances == pytest.approx(drawn_chances(rates, impressions, sharpness, random), abs=0.03)


def test_equal_arms_are_served_side_by_side_however_unequal_their_pasts():
    rates, impressions = np.full(2, 0.02), np.array([1e6, 1e3])
    shares = allocate(rates, impressions, rates, impressions, 0.0, False)
    assert 0.5 < shares[1] < 0.65


def test_a_clear_loser_gets_nothing():
    assert allocate(FIRST_LEADS, SURE, FIRST_LEADS, SURE, 1.0, False) == pytest.approx([1, 0])


@pytest.mark.parametrize("unrest", [0.0, 1.0])
def test_the_second_opinion_has_its_part_of_the_traffic(unrest):
    shares = allocate(FIRST_LEADS, SURE, SECOND_LEADS, SURE, unrest, False)
    assert shares[1] == pytest.approx(tuning.RECENT_SHARE + unrest * tuning.UNREST_SHARE)


def test_when_clicks_stop_every_arm_is_tried():
    shares = allocate(FIRST_LEADS, SURE, FIRST_LEADS, SURE, 0.0, True)
    assert shares[1] == pytest.approx(tuning.SILENCE_SHARE / 2)


def test_an_index_rises_above_the_rate_as_its_arm_is_neglected():
    impressions = np.array([1e5, 1e4, 1e3])
    indexes = kl_indexes(np.full(3, 0.02), impressions, impressions.sum())
    assert indexes[0] == pytest.approx(0.02)
    assert indexes[0] < indexes[1] < indexes[2]
