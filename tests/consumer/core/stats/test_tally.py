import math

import numpy as np
import pytest

from consumer.core.events import CLICK, NO_DELAY, OUTCOME
from consumer.core.experiment import Config
from consumer.core.stats.policy import decide
from consumer.core.stats.tally import Tally
from consumer.stored import statistics

CONFIGS = [Config(), Config(half_life_ms=500, holdout=0.1), Config("ucb1", min_weight=0.1)]
ARMS = 6


def opened():
    tally = Tally()
    for experiment, config in enumerate(CONFIGS):
        tally.open_experiment(experiment, config)
        for slot in range(experiment, ARMS * len(CONFIGS), len(CONFIGS)):
            tally.open_arm(experiment, slot)
    return tally


def outcomes(seed, size, rewards=(1.0,)):
    random = np.random.default_rng(seed)
    rows = np.zeros(size, OUTCOME)
    rows["slot"] = random.integers(0, ARMS * len(CONFIGS), size)
    rows["experiment"] = rows["slot"] % len(CONFIGS)
    rows["time_ms"] = np.arange(size) + random.integers(0, 30, size)
    clicked = random.random(size) < 0.1
    rows["flags"] = clicked * CLICK + 2 * (random.random(size) < 0.1)
    rows["delay_ms"] = np.where(clicked, random.integers(-5, 300, size), NO_DELAY)
    rows["reward"] = clicked * random.choice(rewards, size)
    return rows


def feed(tally, rows):
    for part in np.array_split(rows, 20):
        tally.add(part)
        tally.advance(int(part["time_ms"][-1]), int(part["time_ms"][-1]))
    return tally


def decisions(tally, active=(True,) * ARMS):
    slots = np.arange(ARMS) * len(CONFIGS)
    common = {"arms": "abcdef", "active": np.array(active), "epoch": "", "version": 0, "time_ms": 0}
    return [
        decide(tally, number, config, name="e", slots=slots + number, **common)
        for number, config in enumerate(CONFIGS)
    ]


def contents(tally):
    return statistics.store(tally)


def test_totals_equal_a_recount_and_periods_lose_nothing():
    rows = outcomes(0, 100_000)
    tally = feed(opened(), rows)
    shown = rows[rows["flags"] & CLICK == 0]
    assert tally.impressions[:18].tolist() == np.bincount(shown["slot"]).tolist()
    assert tally.arms["reward"][:18].tolist() == np.bincount(rows["slot"], rows["reward"]).tolist()
    unfaded = tally.arms[:18:3]
    assert unfaded["shown"][:, 0].all()
    assert (unfaded["shown"].sum(axis=1) == unfaded["impressions"]).all()
    assert (unfaded["earned"].sum(axis=1) == unfaded["reward"]).all()


def test_batch_sizes_do_not_matter():
    rows, whole, pieces = outcomes(1, 60_000), opened(), opened()
    whole.add(rows)
    for part in np.array_split(rows, 777):
        pieces.add(part)
    assert contents(whole) == contents(pieces)


def test_a_restored_tally_carries_on_alike_and_deciding_changes_nothing():
    rows = outcomes(2, 120_000)
    first = feed(opened(), rows[:60_000])
    restored = statistics.restore(statistics.store(first))
    decisions(first)
    assert contents(feed(first, rows[60_000:])) == contents(feed(restored, rows[60_000:]))
    assert decisions(first) == decisions(restored)


def test_closed_experiments_leave_nothing_behind():
    tally = feed(opened(), outcomes(3, 5_000))
    for experiment in range(len(CONFIGS)):
        tally.close_experiment(experiment)
    assert not any(tally.arms.tobytes() + tally.experiments.tobytes())


@pytest.mark.parametrize("size", [20, 60, 1_000, 60_000])
@pytest.mark.parametrize(
    "rewards",
    [(1,), (0,), (1e308,), (1e308, -1e308, 1), (1e308, 1), (5e-324,), (1e-160,), (-1,), (1, 200)],
)
def test_any_finite_rewards_give_a_sound_decision(rewards, size):
    tally = feed(opened(), outcomes(size, size, rewards))
    for decision in decisions(tally, active=(False, *[True] * 5)):
        assert decision.best_arm != "a"
        assert decision.arms[0].weight == 0
        assert sum(arm.weight for arm in decision.arms) == pytest.approx(1)
        for arm in decision.arms:
            assert arm.weight >= 0
            if arm.impressions:
                assert all(map(math.isfinite, (arm.mean, arm.lower, arm.upper, arm.index)))
                assert arm.lower <= arm.upper
