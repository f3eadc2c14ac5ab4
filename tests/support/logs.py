"""Logs whose true rates are known, made by fixed and by adaptive policies, for the backtest."""

from dataclasses import dataclass

import numpy as np

from consumer import Engine
from producer_sim.tables.log import Log

BATCH = 250


@dataclass
class Site:
    """Its size, arms, rates, amounts and drift all vary by seed."""

    random: np.random.Generator
    rates: np.ndarray  # a row for each impression, and a column for each arm
    amount_sd: float  # of the logarithm; 0 for clicks
    units: np.ndarray | None

    @classmethod
    def drawn(cls, seed, rows=None, returning=False):
        random = np.random.default_rng(seed)
        rows = rows or int(random.choice([3_000, 10_000, 30_000]))
        arms = int(random.choice([2, 3, 5, 10]))
        level = random.choice([0.005, 0.03, 0.2])
        first = level * random.lognormal(0, random.choice([0, 0.2, 0.5]), arms)
        last = first * random.lognormal(0, random.choice([0, 0, 0.5]), arms)
        rates, units = np.linspace(first, last, rows), None
        if returning:
            units = random.integers(rows // 12, size=rows)
            rates = rates * random.gamma(0.5, 2, rows)[units, None]
        return cls(random, np.minimum(rates, 0.95), random.choice([0, 0, 1]), units)

    @property
    def means(self):
        return self.rates * np.exp(self.amount_sd**2 / 2)

    def log(self, logger):
        rows, arms = self.rates.shape
        shown, rewards, chances = np.zeros(rows, int), np.zeros(rows), np.zeros(rows)
        draws = self.random.random(rows)
        if self.units is not None:  # they keep their arm
            draws = draws[self.units]
        policy = logger(self.random, arms)
        weights = next(policy)
        for start in range(0, rows, BATCH):
            at = np.arange(start, min(rows, start + BATCH))
            shown[at] = np.searchsorted(np.cumsum(weights)[:-1], draws[at])
            chances[at] = weights[shown[at]]
            clicked = self.random.random(len(at)) < self.rates[at, shown[at]]
            rewards[at] = clicked * self.random.lognormal(0, self.amount_sd, len(at))
            weights = policy.send((shown[at], rewards[at]))
        return Log([f"arm {a}" for a in range(arms)], shown, rewards, chances, units=self.units)

    def value(self, played):
        """What the weights that a backtest played would be expected to earn."""
        starts = np.append(0, played.ends[:-1])
        return (np.add.reduceat(self.means, starts) * played.weights).sum() / len(self.rates)


# A logger yields weights, and is sent the arms and rewards of the batch that they served.


def uniform(random, arms):
    while True:
        yield np.full(arms, 1 / arms)


def uneven(random, arms):
    weights = 0.9 * random.dirichlet(np.ones(arms)) + 0.1 / arms
    while True:
        yield weights


def _counting(weigh):
    def logger(random, arms):
        impressions, clicks = np.zeros(arms), np.zeros(arms)
        while True:
            draws = random.beta(1 + clicks, 1 + impressions - clicks, (500, arms))
            shown, rewards = yield weigh(draws)
            impressions += np.bincount(shown, minlength=arms)
            clicks += np.bincount(shown, rewards > 0, arms)

    return logger


@_counting
def epsilon_greedy(draws):
    arms = draws.shape[1]
    return 0.1 / arms + 0.9 * (np.arange(arms) == draws.mean(axis=0).argmax())


@_counting
def thompson(draws):
    """With no floor, so that poor arms all but vanish from the log."""
    return np.bincount(draws.argmax(axis=1), minlength=draws.shape[1]) / len(draws)


def worker(random, arms, policy="kl-ucb", min_weight=0.0):
    engine = Engine(policy=policy)
    engine.declare("live", np.arange(arms), min_weight=min_weight)
    served = 0
    while True:
        by_name = {int(arm.arm): arm.weight for arm in engine.decide("live").arms}
        shown, rewards = yield np.array([by_name[arm] for arm in range(arms)])
        times_ms, paid = served + np.arange(len(shown)), rewards != 0
        engine.impressions("live", shown, times_ms=times_ms)
        engine.clicks("live", arms=shown[paid], rewards=rewards[paid], times_ms=times_ms[paid])
        served += len(shown)
