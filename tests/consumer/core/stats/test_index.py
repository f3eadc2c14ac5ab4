import math

import numpy as np
import pytest

from consumer.core.stats.divergence import divergence, lower_bound, upper_bound
from consumer.core.stats.index import ample, kl_index
from consumer.core.stats.weights import BOLDNESS, play_forward, serve_side_by_side

CLICKS = (1.0, 0.0)


@pytest.mark.parametrize("rate", [0.0, 1e-6, 0.02, 0.5, 0.97])
@pytest.mark.parametrize("budget", [1e-9, 1e-3, 0.1])
def test_bounds_spend_their_budget(rate, budget):
    def kl(q):
        return sum(p * math.log(p / r) for p, r in [(rate, q), (1 - rate, 1 - q)] if p)

    upper, lower = upper_bound(rate, budget, CLICKS), lower_bound(1 - rate, budget, CLICKS)
    assert upper > rate
    assert kl(upper) == pytest.approx(budget, rel=1e-4)
    assert divergence(rate, upper, CLICKS) == pytest.approx(budget, rel=1e-4)
    assert lower == pytest.approx(1 - upper)


@pytest.mark.parametrize("seed", range(10))
def test_weights_are_the_policy_played_forward(seed):
    random = np.random.default_rng(seed)
    means, shown = random.uniform(0.02, 0.05, 4), random.integers(20, 600, 4).astype(float)
    horizon, played = 2_000, shown.copy()
    enough = ample(shown.sum() + horizon, 4)
    for _ in range(horizon):
        indexes = [kl_index(m, n, enough, 0.5, CLICKS) for m, n in zip(means, played, strict=True)]
        played[np.argmax(indexes)] += 1
    shares = play_forward(means, shown, np.ones(4), float(horizon), 0.5, CLICKS)
    assert shares == pytest.approx((played - shown) / horizon, abs=0.005)


@pytest.mark.parametrize("seed", range(20))
def test_the_closest_rival_gets_its_chance_of_being_best_and_no_cap_is_broken(seed):
    random = np.random.default_rng(seed)
    means, shown = random.normal(0, 0.1, 4), random.integers(50, 500, 4).astype(float)
    leader = means.argmax()
    errors = np.sqrt(1 / shown + 1 / shown[leader])
    draws = random.normal(BOLDNESS * (means - means[leader]), errors, (50_000, 4))
    rival = np.argsort((means[leader] - means) / errors)[1]
    greedy = 1.0 * (np.arange(4) == leader)
    serve_side_by_side(greedy, means, shown, np.ones(4), 0.0, (1.0, 1.0))
    assert greedy[rival] == pytest.approx((draws[:, rival] > 0).mean() * 2 / 4, abs=0.005)
    assert greedy[rival] + greedy[leader] == pytest.approx(1)

    shares = random.dirichlet(np.ones(4))
    caps = shares + random.choice([0, 0.05, 1], 4)
    serve_side_by_side(shares, means, shown, caps, 5.0, (1.0, 1.0))
    assert shares.sum() == pytest.approx(1)
    assert ((shares >= 0) & (shares <= caps + 1e-12)).all()


def test_an_early_streak_does_not_part_two_arms():
    shares, means, shown = np.array([1.0, 0.0]), np.array([0.02, 0.0]), np.full(2, 250.0)
    serve_side_by_side(shares, means, shown, np.ones(2), 100.0, (1.0, 0.0))
    assert 0.08 < shares[1] < 0.15
