from dataclasses import replace

import numpy as np
import pytest

from producer_sim.scenario import SHIPPED, Arm, Scenario, load_scenario
from producer_sim.world import World

SCENARIOS = [*map(load_scenario, SHIPPED), replace(load_scenario("film-genres"), click_above=None)]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.experiment)
@pytest.mark.parametrize("elapsed_ms", [0, 100_000])
def test_rewards_average_to_the_stated_means(scenario, elapsed_ms):
    world = World(scenario, seed=1)
    random = np.random.default_rng(1)
    arms = random.integers(len(world.arms), size=200_000)
    clicks = world.respond(
        arms, elapsed_ms, random.choice(len(world.shares), len(arms), p=world.shares)
    )
    rewards = np.bincount(clicks.impression, clicks.reward, len(arms))
    for arm, mean in enumerate(world.means(elapsed_ms)):
        own = rewards[arms == arm]
        assert abs(own.mean() - mean) < 4 * own.std() / np.sqrt(len(own))


def test_a_click_on_a_film_is_a_rating_above_three():
    world = World(load_scenario("film-genres"))
    assert world.means()[world.arms.index("Drama")] == pytest.approx(0.350 + 0.204, abs=0.001)


def test_drift_is_joined_by_straight_lines_and_seasons_multiply_it():
    drifting = Scenario("x", (Arm("a", 0.1, drift=((1_000, 0.1), (2_000, 0.3))),))
    means = [World(drifting).means(time_ms)[0] for time_ms in (0, 1_000, 1_500, 9_000)]
    assert means == pytest.approx([0.1, 0.1, 0.2, 0.3])
    seasonal = replace(drifting, season_period_ms=4_000, season_swing=0.5)
    assert [World(seasonal).means(t)[0] for t in (1_000, 3_000)] == pytest.approx([0.15, 0.15])


def test_delays_have_their_median_and_a_heavy_tail():
    world = World(Scenario("x", (Arm("a"),), delay_median_ms=1_000))
    median, tail = np.quantile(world.respond(np.zeros(100_000, int), 0).delay_ms, [0.5, 0.99])
    assert median == pytest.approx(1_000, rel=0.03) and tail > 30_000


def test_the_people_do_not_depend_on_batch_sizes():
    scenario, arms = load_scenario("offers"), np.arange(9_000) % 3
    whole, world = World(scenario, 7).respond(arms, 0), World(scenario, 7)
    parts = [world.respond(part, 0) for part in np.split(arms, [1, 4_000])]
    assert np.array_equal(np.concatenate([part.reward for part in parts]), whole.reward)
    assert np.array_equal(np.concatenate([part.delay_ms for part in parts]), whole.delay_ms)


def test_factors_multiply_and_shares_weigh():
    world = World(load_scenario("devices"))
    segment = world.contexts.index({"device": "mobile", "country": "JP"})
    assert world.shares[segment] == pytest.approx(0.6 * 0.2)
    assert world.segment_means()[segment] == pytest.approx([0.05 * 0.6, 0.03 * 0.6 * 2.5, 0.018])
