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
    ids: bool = True
    season: int = 0  # the length of a ±50% cycle, which starts at a random phase
    bad_start: int = 0  # until then the best arm's rate is halved
    later: tuple[tuple[float, ...], ...] = ()  # rates that follow, each for an equal stretch
    slide_to: tuple[float, ...] | None = None  # the rates at the end, reached in a straight line
    spans: tuple[tuple[int, int], ...] | None = None  # when each arm comes and goes
    order: float | None = None  # a click's mean reward, which is then log-normal
    order_spread: float = 0.5  # the standard deviation of its logarithm
    freak: float | None = None  # the reward of the first click from some point in the first quarter

    def rates_at(self, start, phase):
        stages = (self.rates, *self.later)
        rates = np.array(stages[start * len(stages) // self.length])
        if self.slide_to:
            rates += (self.slide_to - rates) * start / self.length
        if start < self.bad_start:
            rates[rates.argmax()] /= 2
        if self.season:
            rates *= 1 + np.sin(phase + 2 * np.pi * start / self.season) / 2
        return rates


@dataclass(frozen=True)
class Result:
    regret: float
    late_share: float  # the best arm's, of the last tenth


class Ours:
    """The product. It is told nothing of the case but the arms in play.

    Runs that share an `engine` follow one another in time, by their seeds.
    """

    def __init__(self, case, seed, engine=None, **settings):
        self.engine, self.settings, self.case = engine or Engine(), settings, case
        self.name, self.start = f"run-{seed}", seed * case.length if engine else 0
        self.names = np.array([f"{a:03}" for a in range(len(case.rates))], object)
        self.active = None
        self.decisions = []  # each with the true mean rewards at its time

    def weights(self, active, rates):
        if active is not self.active:
            self.active = active
            self.engine.declare(self.name, self.names[active], **self.settings)
        decision = self.engine.decide(self.name)
        self.decisions.append((decision, rates * (self.case.order or 1)))
        weights = np.zeros(len(active))
        for arm in decision.arms:
            weights[int(arm.arm)] = arm.weight
        return weights

    def learn(self, ids, shown, clicks):
        step_ms, with_ids = 1000 / self.case.per_second, self.case.ids
        times_ms = ((self.start + ids) * step_ms).astype(np.int64)
        self.engine.impressions(self.name, self.names[shown], ids if with_ids else None, times_ms)
        times_ms = ((self.start + clicks[:, 0]) * step_ms).astype(np.int64)
        clicked, arms = clicks[:, 1].astype(np.int64), self.names[clicks[:, 2].astype(int)]
        source = {"ids": clicked} if with_ids else {"arms": arms}
        self.engine.clicks(self.name, times_ms=times_ms, rewards=clicks[:, 3], **source)

    @property
    def winners(self):
        return {int(decision.winner) for decision, _ in self.decisions if decision.winner}

    def bounds_held(self):
        """At each decision since the first reward, whether they held every arm's mean just then."""
        return [
            all(a.lower <= means[int(a.arm)] <= a.upper for a in decision.arms if a.impressions)
            for decision, means in self.decisions
            if any(arm.clicks for arm in decision.arms)
        ]

    def gains_held(self):
        return [
            all(_holds(a.gain, means[int(a.arm)] / means[0] - 1) for a in decision.arms if a.gain)
            for decision, means in self.decisions
        ]


def _holds(gain, truth):
    return (gain.lower is None or gain.lower <= truth) and (
        gain.upper is None or truth <= gain.upper
    )


def play(case, policy, seed):
    """On one seed, all policies meet the same people. A click is (time, id, arm, reward)."""
    people, chance, mishap = np.random.default_rng(seed).spawn(3)
    phase, best = people.uniform(0, 2 * np.pi), np.argmax(case.rates)
    freak_at = mishap.integers(case.length // 4) * mishap.integers(2) if case.freak else np.inf
    active, waiting = np.ones(len(case.rates), bool), np.zeros((0, 4))
    regret = late = 0.0
    for start in range(0, case.length, case.batch):
        rates = case.rates_at(start, phase)
        if case.spans:
            now = np.array([first <= start < last for first, last in case.spans])
            active = active if (now == active).all() else now
        weights = policy.weights(active, rates)
        weights /= weights.sum()
        regret += case.batch * (rates[active].max() - weights @ rates)
        late += weights[best] * (start >= 0.9 * case.length)

        ids = np.arange(start, start + case.batch)
        serving, appetite = people.random((2, case.batch))
        shown = weights.cumsum()[:-1].searchsorted(serving, side="right")
        hit = np.flatnonzero(appetite < rates[shown])
        made = np.ones((len(hit), 4))
        made[:, 0] = ids[hit] + chance.exponential(case.delay, len(hit))
        made[:, 1], made[:, 2] = ids[hit], shown[hit]
        if case.order:
            spread = case.order_spread
            made[:, 3] = case.order * chance.lognormal(-(spread**2) / 2, spread, len(hit))
        if start >= freak_at and len(hit):
            made[0, 3], freak_at = case.freak, np.inf
        if case.delay:
            waiting = np.concatenate([waiting, made])
            due = waiting[:, 0] < start + case.batch
            made, waiting = waiting[due], waiting[~due]
            made = made[made[:, 0].argsort()]
        policy.learn(ids, shown, made)
    return Result(regret, late * case.batch / (case.length / 10))


def visits(rates, users, with_units, seed, length=60_000, batch=2_000):
    """An even split of users, who differ and keep their arm. Without `users`, none returns."""
    random, rates = np.random.default_rng(seed), np.array(rates)
    ours = Ours(Case(tuple(rates)), seed)
    arms = random.integers(len(rates), size=users or length)
    appetites = random.gamma(0.5, 2, len(arms))  # times the arm's rate
    visitors = np.arange(length)
    if users:
        habits = random.lognormal(0, 1, users)
        visitors = random.choice(users, length, p=habits / habits.sum())
    active = np.ones(len(rates), bool)
    for ids in np.arange(length).reshape(-1, batch):
        ours.weights(active, rates)
        units = visitors[ids]
        given = {"units": units + seed * length} if with_units else {}
        ours.engine.impressions(ours.name, ours.names[arms[units]], ids, ids * 10, **given)
        hit = ids[random.random(batch) < rates[arms[units]] * appetites[units]]
        ours.engine.clicks(ours.name, hit, hit * 10)
    return ours
