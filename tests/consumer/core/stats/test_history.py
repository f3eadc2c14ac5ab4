"""From outcomes to the counts that estimates rest on: caps, noise and delay."""

import numpy as np
import pytest

from consumer.core.events import CLICK, FURTHER, NO_DELAY, OUTCOME, UNIT_BUCKETS, WITHDRAWN
from consumer.core.experiment import Config
from consumer.core.stats.history import read_history
from consumer.core.stats.tally import Tally

SHOWN = 20_000


def outcomes(**columns):
    rows = np.zeros(np.broadcast(*columns.values()).size, OUTCOME)
    for name, values in columns.items():
        rows[name] = values
    return rows


def rewards(amounts, flags=0, **columns):
    return outcomes(reward=amounts, flags=CLICK | flags, **columns)


def tallied(*batches, bucket=0, **settings):
    """One arm, with an impression every 10 ms."""
    tally = Tally()
    tally.open_experiment(0, Config(**settings))
    tally.open_arm(0, 0)
    for rows in outcomes(time_ms=np.arange(SHOWN) * 10, bucket=bucket), *batches:
        tally.add(rows)
    return tally


def read(tally):
    return read_history(tally.arms, tally.experiments[0], tally.shared[0], np.arange(1))


def orders(count=500):
    return np.random.default_rng(0).lognormal(3.5, 0.8, count)


@pytest.mark.parametrize("freak", [999_999, -999_999])
@pytest.mark.parametrize("place", [0, 1, 15, 16, 400])
def test_a_freak_is_capped_wherever_it_comes_and_the_total_stays_whole(freak, place):
    tally = tallied(rewards(np.insert(orders(), place, freak)))
    assert tally.arms["reward"][0] == pytest.approx(orders().sum() + freak)
    assert tally.arms["earned"][0].sum() == pytest.approx(orders().sum(), rel=0.04)
    assert 1 <= tally.experiments["capped"][0] <= 3


def test_a_declared_cap_is_kept_to():
    tally = tallied(rewards(orders()), max_reward=50.0)
    assert tally.arms["earned"][0].sum() == pytest.approx(orders().clip(max=50).sum())
    assert tally.experiments["capped"][0] == (orders() > 50).sum()


def test_caps_and_variance_go_by_a_units_total():
    first, second = orders(), orders()[::-1] - 30  # some are refunds
    apart = tallied(
        rewards(first), rewards(second, FURTHER, earlier_reward=first), max_reward=150.0
    )
    together = tallied(rewards(first + second), max_reward=150.0)
    assert apart.arms["clicks"][0] == 500
    assert apart.arms["earned"][0] == pytest.approx(together.arms["earned"][0])
    assert read(apart).noise[:2] == pytest.approx(read(together).noise[:2])


def test_withdrawn_rewards_leave_no_weight_behind():
    withdrawn = rewards(orders()[300:], WITHDRAWN)
    undone = tallied(rewards(orders()), withdrawn, max_reward=100.0)
    never = tallied(rewards(orders()[:300]), max_reward=100.0)
    for field in "clicks", "reward", "squares", "earned":
        assert undone.arms[field][0] == pytest.approx(never.arms[field][0])


@pytest.mark.parametrize("amounts", [np.ones(600), orders(), 1.0 + np.arange(SHOWN) % 5])
def test_dispersion_is_the_variance_over_the_mean(amounts):
    each = np.r_[amounts, np.zeros(SHOWN - len(amounts))]
    noise = read(tallied(rewards(amounts))).noise
    assert noise.dispersion == pytest.approx(each.var() / each.mean(), rel=0.05)


@pytest.mark.parametrize("views", [1, 4, 20])
def test_the_design_effect_is_the_views_of_users_who_always_or_never_click(views):
    effects = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        buckets = random.integers(1, UNIT_BUCKETS + 1, SHOWN // views).repeat(views)
        clicked = (random.random(SHOWN // views) < 0.1).repeat(views)
        tally = tallied(rewards(1.0, bucket=buckets[clicked]), bucket=buckets)
        effects.append(read(tally).noise.design_effect)
    assert views <= np.mean(effects) <= (1.4 * views if views > 1 else 1)


@pytest.mark.parametrize("with_ids", [True, False])
def test_exposure_is_the_impressions_whose_clicks_have_had_time_to_come(with_ids):
    shown_ms = np.arange(SHOWN) * 10
    delay_ms = np.random.default_rng(0).exponential(28_000, SHOWN).astype(int)
    come = np.flatnonzero(shown_ms + delay_ms < shown_ms[-1])
    if with_ids:
        clicks = rewards(1.0, time_ms=shown_ms[come], delay_ms=delay_ms[come])
    else:
        clicks = rewards(1.0, time_ms=(shown_ms + delay_ms)[come], delay_ms=NO_DELAY)
    counts = read(tallied(clicks))
    assert len(come) < 0.9 * SHOWN
    assert counts.exposure.sum() == pytest.approx(len(come), rel=0.02)
    assert counts.pending[0] == pytest.approx(SHOWN - counts.exposure.sum())
