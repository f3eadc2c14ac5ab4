"""One experiment's events as Kafka would get them: delayed, shuffled, repeated and damaged."""

import math
from collections import Counter

import numpy as np

from consumer import Decision
from consumer.core.experiment import Config
from producer_sim.audience import COUNTED, DUPLICATE, EVENT, FATES, MALFORMED, Audience, Events
from producer_sim.encoder import Encoder
from producer_sim.scenario import Scenario
from producer_sim.world import Integers

_SOON_MS = 5_000
_STEP_IMPRESSIONS = 50_000


class Traffic:
    """Times count from the start of the run. The counts are of the events encoded so far."""

    def __init__(
        self, scenario: Scenario, seed: int, config: Config, reward_type: str = "click"
    ) -> None:
        self.scenario = scenario
        self.audience = Audience(scenario, seed, config)
        self.world = self.audience.world
        self.goal = config.goal
        self.counting = f"{config.per}s"  # what `impressions` holds
        self.elapsed_ms = 0
        self.impressions = np.zeros(len(scenario.arms), np.int64)
        self.clicks = np.zeros(len(scenario.arms), np.int64)
        self.reward = np.zeros(len(scenario.arms))
        self.fates: Counter[str] = Counter()
        self._encoder = Encoder(self.world, config, reward_type)
        self._random = np.random.default_rng([seed, 1])
        # Two queues, so that slow clicks are not searched at every step.
        self._soon: Events = np.empty(0, EVENT)
        self._later: list[Events] = []
        self._horizon_ms = 0

    def reach_ms(self) -> int:
        """How far one step should go. It searches the whole queue, so it grows with the queue."""
        impressions = max(_STEP_IMPRESSIONS, len(self._soon) // 4)
        return self.elapsed_ms + int(1000 * impressions / self.scenario.impressions_per_second)

    def advance(self, until_ms: int, decision: Decision | None) -> Events:
        """Serve impressions by `decision` up to that time, and take the events that are due."""
        total = math.floor(until_ms * self.scenario.impressions_per_second / 1000)
        impressions = self.audience.visit(total - self.audience.served, decision)
        events = np.concatenate([impressions, self.audience.respond(impressions)])
        repeats = self._copies(events, self.scenario.duplicates, DUPLICATE)
        damaged = self._copies(impressions, self.scenario.malformed, MALFORMED)
        events = np.concatenate([events, repeats, damaged])
        lag_ms = self._random.integers(self.scenario.disorder_ms + 1, size=len(events))
        events["due_ms"] = events["time_ms"] + lag_ms
        if until_ms > self._horizon_ms:
            events, self._later = np.concatenate([*self._later, events]), []
            self._horizon_ms = until_ms + _SOON_MS
        soon = events["due_ms"] <= self._horizon_ms
        self._later.append(events.compress(~soon))
        waiting = np.concatenate([self._soon, events.compress(soon)])
        due = waiting["due_ms"] <= until_ms
        self._soon, self.elapsed_ms = waiting.compress(~due), until_ms
        return waiting.compress(due)

    def finish(self) -> Events:
        """What has happened but was held back. Clicks that lie in the future never come."""
        waiting = np.concatenate([self._soon, *self._later])
        self._soon, self._later = waiting[:0], []
        return waiting.compress(waiting["time_ms"] <= self.elapsed_ms)

    def encode(self, events: Events, start_ms: int) -> list[bytes]:
        """Count the events, and pack them as record batches of msgpack maps."""
        self._count(events)
        return self._encoder.batches(events, start_ms)

    def _copies(self, events: Events, share: float, fate: int) -> Events:
        copies = events.compress(self._random.random(len(events)) < share)
        copies["fate"] = fate
        return copies

    def _count(self, events: Events) -> None:
        fates: Integers = np.bincount(events["fate"], minlength=len(FATES))
        self.fates.update(dict(zip(FATES, fates.tolist(), strict=True)))
        counted, arms = events["fate"] == COUNTED, len(self.clicks)
        clicked = counted & events["click"]
        self.impressions += np.bincount(events["arm"][counted & ~clicked], minlength=arms)
        self.clicks += np.bincount(events["arm"][clicked & (events["sequel"] == 0)], minlength=arms)
        self.reward += np.bincount(events["arm"][clicked], events["reward"][clicked], arms)
