"""A shop's traffic: users who come back, orders that name no experiment, retries and refunds."""

import random

from consumer.core.experiment import Declaration
from consumer.core.records import Declare
from tests.support.naming import Audience, Naming
from tests.support.recount import GRACE_MS, SIDES, START_MS, WINDOW_MS, Event, Setup

_AMOUNTS = [0.25, 4.5, 19.75, 120.0, 999_999.0]  # their sums are exact in any order


class Shop:
    """The seed chooses the names, what each experiment counts, and how often users return."""

    def __init__(
        self,
        seed,
        *,
        goals=SIDES[1:],
        users=None,
        window_ms=WINDOW_MS,
        grace_ms=GRACE_MS,
        segmented=False,
    ):
        self._goals, self._window_ms, self._grace_ms = goals, window_ms, grace_ms
        rng = self._rng = random.Random(f"shop {seed}")
        self._naming = Naming(seed, 4)
        self.setups = {
            name: Setup(
                rng.choice(["unit", "unit", "impression"]),
                tuple(rng.sample(goals, rng.randint(1, len(goals)))),
            )
            for name in self._naming.experiments
        }
        self.audience = Audience(seed) if segmented else None
        if segmented:
            for name, setup in self.setups.items():
                self.setups[name] = setup._replace(segment_by=self.audience.segment_by(name))
        self._users = users or rng.choice([3, 20, 200])
        self._switching = rng.choice([0, 0.1, 0.5])
        self._orders = 0

    def declarations(self):
        arms = tuple(self._naming.arms)
        return [
            Declare(name, Declaration(arms, per=per, goal=goals[0], watch=goals[1:], segment_by=by))
            for name, (per, goals, by) in self.setups.items()
        ]

    def traffic(self, count, span_ms=10 * WINDOW_MS):
        """At least `count` events, in an order of arrival that is off by at most the grace."""
        rng, events = self._rng, []
        # No two visits at once: which of two arms a user saw first would then be chance.
        times_ms = iter(rng.sample(range(START_MS, START_MS + span_ms), count))
        while len(events) < count:
            events += self.visit(next(times_ms))
        events += rng.sample(events, len(events) // 15)  # retries
        return sorted(events, key=lambda event: event.time_ms + rng.randrange(self._grace_ms))

    def visit(self, time_ms):
        rng, naming, window_ms = self._rng, self._naming, self._window_ms
        edges_ms = [-self._grace_ms - 1, -self._grace_ms, 0, window_ms, window_ms + 1]
        user = rng.randrange(self._users)
        unit = naming.id(user) if rng.random() < 0.95 else None
        names = rng.sample(naming.experiments, rng.randint(1, 3))
        [page] = naming.new_ids([None])
        context = self.audience.context() if self.audience else ()
        for name in names:
            chooser = rng if rng.random() < self._switching else random.Random(f"{name} {user}")
            yield Event(
                False, name, chooser.choice(naming.arms), page, time_ms, unit=unit, context=context
            )
        for _ in range(rng.choice([0, 0, 1, 1, 2, 4])):
            name = rng.choice(["", "", rng.choice(names)])
            id_, by = rng.choice([(page, None), (None, unit or "nobody"), (page, unit)])
            at_ms = time_ms + rng.choice([rng.choice(edges_ms), rng.randrange(window_ms)])
            reward = Event(True, name, None, id_, at_ms, unit=by, goal=rng.choice(self._goals))
            yield from self._order(reward) if rng.random() < 0.6 else [reward]

    def _order(self, reward):
        rng, self._orders = self._rng, self._orders + 1
        order = reward._replace(
            reward=rng.choice(_AMOUNTS), reward_id=self._naming.id(self._orders)
        )
        yield order
        if rng.random() < 0.2:  # some shops give a refund the id of its order
            refund_id = rng.choice([order.reward_id, f"refund of {order.reward_id}"])
            at_ms = order.time_ms + rng.randrange(self._window_ms // 2)
            yield order._replace(reward=-order.reward, reward_id=refund_id, time_ms=at_ms)
