"""The soak's shop: visits on one topic, and the rewards of two goals together on another."""

import heapq
import itertools
import random
from collections import defaultdict

from tests.support.recount import Event, Setup
from tests.support.shopping import Shop

PARTITIONS = {"visits": 2, "orders": 2}
GOALS = "revenue", "signups"

_DAY_MS = 86_400_000
_SETUPS = [
    Setup("unit", GOALS),
    Setup("unit", GOALS[1:]),
    Setup("impression", GOALS[::-1]),
    Setup("unit", GOALS[:1]),
]


def goals_variable(topic):
    tables = (f'{goal} = {{topics = ["{topic}"], types = ["{goal}"]}}' for goal in GOALS)
    return "{" + ", ".join(tables) + "}"


class ShopLoad:
    """Its methods give {(topic, partition): events}, each event as the fields that are sent."""

    def __init__(self, seed, start_ms, visits_per_step, window_ms, grace_ms):
        self._rng = random.Random(seed)
        # So many that a user comes back about twice in a window.
        users = 25 * visits_per_step
        self._shop = Shop(
            seed, goals=GOALS, users=users, window_ms=window_ms, grace_ms=grace_ms, segmented=True
        )
        self.setups = {
            _named(name): setup._replace(segment_by=drawn.segment_by)
            for (name, drawn), setup in zip(self._shop.setups.items(), _SETUPS, strict=True)
        }
        self._time_ms, self._visits_per_step = start_ms, visits_per_step
        self._due, self._numbers = [], itertools.count()

    def tables(self):
        arms = self._shop.declarations()[0].declaration.arms
        return {
            name: {"arms": arms, "per": per, "goal": goals[0], "watch": goals[1:], "segment_by": by}
            for name, (per, goals, by) in self.setups.items()
        }

    def until(self, end_ms, step_ms):
        rng = self._rng
        for start_ms in range(self._time_ms, end_ms, step_ms):
            for time_ms in rng.sample(range(start_ms, start_ms + step_ms), self._visits_per_step):
                events = list(self._shop.visit(time_ms))
                # A phone whose clock is a day slow. Its user has no other.
                skew_ms = -_DAY_MS if events[0].unit and events[0].unit.endswith("07") else 0
                for event in events:
                    sent = event._replace(
                        experiment=_named(event.experiment), time_ms=event.time_ms + skew_ms
                    )
                    for _ in range(1 + (rng.random() < 0.05)):
                        heapq.heappush(self._due, (event.time_ms, next(self._numbers), sent))
        self._time_ms = end_ms
        return self._take(end_ms)

    def rest(self):
        return self._take(float("inf"))

    def closing(self, time_ms, count):
        """Enough late events of every side, in every partition, to make all else expire."""
        shown = Event(False, "shop closing", "a", None, time_ms)
        rewards = [shown._replace(click=True, goal=goal) for goal in GOALS]
        return {
            (topic, partition): [_fields(event) for event in events] * count
            for topic, events in {"visits": [shown], "orders": rewards}.items()
            for partition in range(PARTITIONS[topic])
        }

    def _take(self, end_ms):
        partitions = defaultdict(list)
        while self._due and self._due[0][0] < end_ms:
            _, _, event = heapq.heappop(self._due)
            topic = "orders" if event.click else "visits"
            partitions[topic, self._rng.randrange(PARTITIONS[topic])].append(_fields(event))
        return partitions


def _named(experiment):
    return experiment and f"shop {experiment}"


def _fields(event):
    return event.fields() | {
        "type": event.goal if event.click else "impression",
        "time": event.time_ms,
    }
