"""Traffic for the regret benchmark, and the loop that plays one policy on it."""

from dataclasses import dataclass

import numpy as np

from consumer import Engine


@dataclass(frozen=True)
class Case:
    """Lengths and times are in impressions."""

    rates: tuple[float, ...]
    length: int = 100_000
    batch: int = 500
    per_second: float = 100
    delay: float = 0  # the mean of an exponential
    season: int = 0  # the length of a ±50% cycle, which starts at a random phase
    bad_start: int = 0  # until then the best arm's rate is halved
    reversed_at: int | None = None  # from then on the rates are in reverse order
    spans: tuple[tuple[int, int], ...] | None = None  # when each arm comes and goes
    order: float | None = None  # a click's mean reward, which is then log-normal


@dataclass(frozen=True)
class Result:
    regret: float
    late_share: float  # the best arm's, of the last tenth


class Ours:
    """The product. It is told nothing of the case but the arms in play."""

    def __init__(self, case, seed, **settings):
        self.engine, self.settings, self.case = Engine(), settings, case
        self.name = f"run-{seed}"
        self.names = np.array([f"{a:03}" for a in range(len(case.rates))], object)
        self.active = None
        self.winners, self.held = set(), True

    def weights(self, active):
        if active is not self.active:
            self.active = active
            self.engine.declare(self.name, self.names[active], **self.settings)
        decision = self.engine.decide(self.name)
        if decision.winner:
            self.winners.add(int(decision.winner))
        weights = np.zeros(len(active))
        for arm in decision.arms:
            a = int(arm.arm)
            weights[a] = arm.weight
            self.held &= not arm.impressions or arm.lower <= self.case.rates[a] <= arm.upper
        return weights

    def learn(self, ids, shown, clicks):
        step_ms = 1000 / self.case.per_second
        times_ms = (ids * step_ms).astype(np.int64)
        self.engine.impressions(self.name, self.names[shown], ids, times_ms)
        times_ms = (clicks[:, 0] * step_ms).astype(np.int64)
        self.engine.clicks(self.name, clicks[:, 1].astype(np.int64), times_ms, clicks[:, 3])


def play(case, policy, seed):
    """On one seed, all policies meet the same people. A click is (time, id, arm, reward)."""
    people, chance = np.random.default_rng(seed).spawn(2)
    phase, usual = people.uniform(0, 2 * np.pi), np.array(case.rates)
    active, waiting = np.ones(len(usual), bool), np.zeros((0, 4))
    regret = late = 0.0
    for start in range(0, case.length, case.batch):
        rates = usual[::-1] if case.reversed_at and start >= case.reversed_at else usual
        if start < case.bad_start:
            rates = np.where(np.arange(len(usual)) == usual.argmax(), usual / 2, usual)
        if case.season:
            rates = rates * (1 + np.sin(phase + 2 * np.pi * start / case.season) / 2)
        if case.spans:
            now = np.array([come <= start < go for come, go in case.spans])
            active = active if (now == active).all() else now
        weights = policy.weights(active)
        weights /= weights.sum()
        regret += case.batch * (rates[active].max() - weights @ rates)
        late += weights[usual.argmax()] * (start >= 0.9 * case.length)

        ids = np.arange(start, start + case.batch)
        serving, appetite = people.random((2, case.batch))
        shown = weights.cumsum()[:-1].searchsorted(serving, side="right")
        hit = np.flatnonzero(appetite < rates[shown])
        made = np.ones((len(hit), 4))
        made[:, 0] = ids[hit] + chance.exponential(case.delay, len(hit))
        made[:, 1], made[:, 2] = ids[hit], shown[hit]
        if case.order:
            made[:, 3] = case.order * chance.lognormal(-0.125, 0.5, len(hit))
        if case.delay:
            waiting = np.concatenate([waiting, made])
            due = waiting[:, 0] < start + case.batch
            made, waiting = waiting[due], waiting[~due]
            made = made[made[:, 0].argsort()]
        policy.learn(ids, shown, made)
    return Result(regret, late * case.batch / (case.length / 10))
