import math

import pytest

from consumer.core.stats.divergence import (
    highest_count,
    highest_share,
    lowest_count,
    lowest_share,
    split_evidence,
)


def divergence(rate, bound):
    return sum(p * math.log(p / q) for p, q in [(rate, bound), (1 - rate, 1 - bound)] if p)


@pytest.mark.parametrize("rate", [0.0, 1e-6, 0.02, 0.5, 0.97])
@pytest.mark.parametrize("trials", [80.0, 1e4, 1e9])
def test_shares_spend_their_level(rate, trials):
    upper = highest_share(rate * trials, trials, 8.0)
    assert upper > rate
    assert trials * divergence(rate, upper) == pytest.approx(8, rel=1e-3)
    assert lowest_share((1 - rate) * trials, trials, 8.0) == pytest.approx(1 - upper)


@pytest.mark.parametrize("clicks", [1.0, 30.0, 1e6])
def test_counts_spend_their_level(clicks):
    lower, upper = lowest_count(clicks, 5.0), highest_count(clicks, 5.0)
    assert lower < clicks < upper
    for mean in lower, upper:
        assert mean - clicks - clicks * math.log(mean / clicks) == pytest.approx(5, rel=1e-2)


def test_evidence_for_a_split_is_the_likelihood_ratio():
    def likelihood(clicks, mean):
        return clicks * math.log(mean) - mean

    apart = likelihood(30, 30) + likelihood(10, 10)
    together = likelihood(30, 10) + likelihood(10, 30)
    assert split_evidence(30.0, 1_000.0, 10.0, 3_000.0) == pytest.approx(apart - together)
    assert split_evidence(10.0, 1_000.0, 30.0, 3_000.0) == pytest.approx(0)
