"""One experiment's events as Kafka would get them: delayed, shuffled, repeated and damaged."""

import math
import secrets
from collections import Counter

import msgpack
import numpy as np
from numpy.typing import NDArray

from consumer import Decision
from producer_sim.batches import Column, record_batches, uuids
from producer_sim.scenario import Scenario
from producer_sim.world import Floats, Integers, World

Events = NDArray[np.void]

EVENT = np.dtype(
    [
        ("due_ms", "i8"),  # when it is sent
        ("time_ms", "i8"),  # when it happened
        ("serial", "i8"),  # of the impression
        ("reward", "f8"),
        ("arm", "i2"),
        ("holdout", "?"),
        ("click", "?"),
        ("fate", "u1"),
    ],
    align=True,
)
FATES = ("counted", "duplicate", "late", "malformed")
COUNTED, DUPLICATE, LATE, MALFORMED = range(len(FATES))

_ID = "0" * 36
_SOON_MS = 5_000
_STEP_IMPRESSIONS = 50_000


class Traffic:
    """Times count from the start of the run. The counts are of the events encoded so far."""

    def __init__(self, scenario: Scenario, seed: int, window_ms: int) -> None:
        self.scenario = scenario
        self.world = World(scenario, seed)
        self.elapsed_ms = 0
        self.impressions = np.zeros(len(scenario.arms), np.int64)
        self.clicks = np.zeros(len(scenario.arms), np.int64)
        self.reward = np.zeros(len(scenario.arms))
        self.regret = 0.0  # the reward expected of the best arm, less that of the arms shown
        self.fates: Counter[str] = Counter()
        self._window_ms = window_ms
        self._random = np.random.default_rng([seed, 1])
        self._served = 0
        # Not from the seed, or the worker would take a second run for repeats of the first.
        self._run = secrets.randbits(64)
        # Two queues, so that slow clicks are not searched at every step.
        self._soon: Events = np.empty(0, EVENT)
        self._later: list[Events] = []
        self._horizon_ms = 0
        self._openings = _openings(scenario)

    def reach_ms(self) -> int:
        """How far one step should go. It searches the whole queue, so it grows with the queue."""
        impressions = max(_STEP_IMPRESSIONS, len(self._soon) // 4)
        return self.elapsed_ms + int(1000 * impressions / self.scenario.impressions_per_second)

    def advance(self, until_ms: int, decision: Decision | None) -> Events:
        """Serve impressions by `decision` up to that time, and take the events that are due."""
        impressions = self._serve(until_ms, decision)
        events = np.concatenate([impressions, self._clicks_on(impressions)])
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
        arms, click, intact = len(self.clicks), events["click"], events["fate"] != MALFORMED
        opening = np.where(click, 2 * arms, events["arm"] + arms * events["holdout"])
        reward = np.empty((len(events), 16), np.uint8)
        reward[:, :8] = np.frombuffer(msgpack.packb({"reward": 0.0})[1:9], np.uint8)
        reward[:, 8:] = events["reward"].astype(">f8").view(np.uint8).reshape(-1, 8)
        ids = uuids(self._run, events["serial"])
        values = [
            self._openings.take(opening),
            Column(ids.cells, np.where(intact, ids.lengths, 20)),  # the damage: cut short
            Column.full(reward).only(click),
        ]
        return list(record_batches(values, start_ms + events["time_ms"]))

    def _serve(self, until_ms: int, decision: Decision | None) -> Events:
        rate = self.scenario.impressions_per_second
        serials = np.arange(self._served, math.floor(until_ms * rate / 1000))
        self._served += len(serials)
        weights, holdout_weights = self._weights(decision)
        held = self._random.random(len(serials)) < ((decision and decision.holdout) or 0)
        arms = self.world.serve(weights, len(serials))
        arms[held] = self.world.serve(holdout_weights, int(held.sum()))
        means = self.world.means(until_ms)
        self.regret += float((means.max() - means[arms]).sum())
        events = np.zeros(len(serials), EVENT)
        events["serial"], events["time_ms"] = serials, (serials + 1) * 1000 / rate
        events["arm"], events["holdout"] = arms, held
        return events

    def _weights(self, decision: Decision | None) -> tuple[Floats, Floats]:
        """For ordinary units and for the holdout. Even, if the decision has none of our arms."""
        given = {arm.arm: arm.weight for arm in decision.arms} if decision else {}
        in_play = set((decision and decision.holdout_arms) or given)
        weights = np.array([given.get(arm, 0.0) for arm in self.world.arms])
        evenly = np.array([arm in in_play for arm in self.world.arms], float)
        return weights + (not weights.any()), evenly + (not evenly.any())

    def _clicks_on(self, impressions: Events) -> Events:
        response = self.world.respond(impressions["arm"], impressions["time_ms"])
        clicks = impressions.take(response.impression)
        clicks["click"], clicks["reward"] = True, response.reward
        clicks["time_ms"] += response.delay_ms
        clicks["fate"] = np.where(response.delay_ms > self._window_ms, LATE, COUNTED)
        return clicks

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
        self.clicks += np.bincount(events["arm"][clicked], minlength=arms)
        self.reward += np.bincount(events["arm"][clicked], events["reward"][clicked], arms)


def _openings(scenario: Scenario) -> Column:
    """What comes before the id: in each arm's impressions, in the holdout's, and in a click."""
    impression = {"type": "impression", "experiment": scenario.experiment}
    events: list[dict[str, object]] = [
        {**impression, "arm": arm.name, **holdout, "impression_id": _ID}
        for holdout in ({}, {"holdout": True})
        for arm in scenario.arms
    ]
    events.append({**impression, "type": "click", "impression_id": _ID, "reward": 0.0})
    return Column.of([msgpack.packb(event).rpartition(_ID.encode())[0] for event in events])
