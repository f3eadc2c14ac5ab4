"""Made-up worlds whose visitors have attributes, and an `Engine` that serves them."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np

from consumer import Engine

ATTRIBUTES = "device", "country", "browser", "plan"
START_MS = 1_700_000_000_000


@dataclass(frozen=True)
class Kind:
    """Of world. `spreads` has the sd of arms' log rates within some attributes, by their places."""

    spreads: dict = field(default_factory=dict)
    sizes: tuple = (2, 8)  # each attribute's values, whose shares go as 1 / rank
    arms: int = 5
    rate: float = 0.03

    def draw(self, seed):
        rng = np.random.default_rng(seed)
        values = np.array(list(product(*map(range, self.sizes))))
        logs = rng.normal(0, 0.25, self.arms) + rng.normal(0, 0.4, (len(values), 1))
        for places, spread in self.spreads.items():
            effects = rng.normal(0, spread, (*(self.sizes[place] for place in places), self.arms))
            logs += effects[tuple(values[:, places].T)]
        shares = np.prod(1 / (values + 1), axis=1)
        return World(values, shares / shares.sum(), np.minimum(self.rate * np.exp(logs), 0.9))


@dataclass
class World:
    values: np.ndarray  # by segment and attribute
    shares: np.ndarray  # by segment
    rates: np.ndarray  # by segment and arm

    @property
    def attributes(self):
        return ATTRIBUTES[: self.values.shape[1]]


class Ours:
    """Serves by the decision's segments. An impression comes every 10 ms.

    `delay_s` is the mean delay of clicks, and may be a table by segment and arm.
    """

    def __init__(self, world, seed, *, delay_s=0, segmented=True, **settings):
        self.world, self.rng, self.delay_s = world, np.random.default_rng(seed), delay_s
        self.arms = np.array([f"arm {a:03}" for a in range(world.rates.shape[1])])
        self.engine, self.shown, self.waiting = Engine(), 0, np.zeros((0, 3))
        segment_by = world.attributes if segmented else []
        self.engine.declare("e", self.arms, segment_by=segment_by, **settings)
        self.contexts = [
            set(zip(world.attributes, map(str, values), strict=True)) for values in world.values
        ]

    def decide(self):
        return self.engine.decide("e")

    def weights(self):
        decision = self.decide()
        listed = [(set(each.context.items()), each.weights) for each in decision.segments or ()]
        listed.append((set(), [arm.weight for arm in decision.arms]))
        return np.array([next(w for given, w in listed if given <= c) for c in self.contexts])

    def choose(self, segments):
        return draw(self.rng, self.weights()[segments])

    def learn(self, segments, arms, rewards, **keywords):
        ids = self.shown + np.arange(len(arms))
        times_ms, self.shown = START_MS + 10 * ids, self.shown + len(arms)
        context = dict(zip(self.world.attributes, self.world.values[segments].T, strict=True))
        self.engine.impressions("e", self.arms[arms], ids, times_ms, context=context, **keywords)
        delays_s = np.broadcast_to(self.delay_s, self.world.rates.shape)[segments, arms]
        delays_ms = self.rng.exponential(1000 * delays_s)
        new = np.column_stack([ids, times_ms + delays_ms, rewards])[rewards != 0]
        waiting = np.concatenate([self.waiting, new])
        is_due = waiting[:, 1] <= times_ms[-1]
        ids, times_ms, rewards = waiting[is_due].T
        self.engine.clicks("e", ids.astype(int), times_ms.astype(int), rewards)
        self.waiting = waiting[~is_due]


def draw(rng, weights):
    """An arm for each row of weights."""
    return (weights.cumsum(1)[:, :-1] < rng.random((len(weights), 1))).sum(1)


def play(world, policy, seed, impressions=300_000, batch=1000):
    """The clicks lost against serving each segment its best arm."""
    rng, lost = np.random.default_rng([seed, 1]), 0.0
    for _ in range(impressions // batch):
        segments = rng.choice(len(world.shares), batch, p=world.shares)
        arms = policy.choose(segments)
        rates = world.rates[segments, arms]
        lost += (world.rates.max(1)[segments] - rates).sum()
        policy.learn(segments, arms, 1.0 * (rng.random(batch) < rates))
    return lost


def serve_unevenly(world, weights, seed, impressions, batch=2000, **settings):
    """Yields a decision for each batch. `weights` gives them by segment, from the share of time."""
    rng, policy = np.random.default_rng([seed, 2]), Ours(world, seed, **settings)
    for start in range(0, impressions, batch):
        segments = rng.choice(len(world.shares), batch, p=world.shares)
        arms = draw(rng, np.asarray(weights(start / impressions))[segments])
        policy.learn(segments, arms, 1.0 * (rng.random(batch) < world.rates[segments, arms]))
        yield policy.decide()
