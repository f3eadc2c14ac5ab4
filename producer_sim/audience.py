"""A scenario's visitors: who comes, which arm they are served, and what they go on to do.

`simulate` gives these events to an `Engine`, and `produce` and `demo` send them through Kafka.
A user is known by the serial number of their first impression.
"""

import numpy as np
from numpy.typing import NDArray

from consumer import Decision
from consumer.core.experiment import Config
from consumer.serving.choice import Chooser
from producer_sim.scenario import Scenario
from producer_sim.world import Floats, World

Events = NDArray[np.void]

EVENT = np.dtype(
    [
        ("due_ms", "i8"),  # when it is sent
        ("time_ms", "i8"),  # when it happened
        ("serial", "i8"),  # of the impression
        ("unit", "i8"),
        ("reward", "f8"),
        ("sequel", "i2"),  # see `Clicks`
        ("arm", "i2"),
        ("segment", "i2"),
        ("holdout", "?"),
        ("click", "?"),
        ("fate", "u1"),
    ],
    align=True,
)
FATES = ("counted", "duplicate", "late", "malformed")
COUNTED, DUPLICATE, LATE, MALFORMED = range(len(FATES))

MAX_RETURN_GAP = 100_000  # impressions


class Audience:
    """`config` is what the worker has in force. Times count from the start of the run."""

    def __init__(self, scenario: Scenario, seed: int, config: Config) -> None:
        self.world = World(scenario, seed)
        self.served = 0
        self.regret = 0.0  # the reward expected of each visitor's best arm, less that of theirs
        self._scenario, self._config = scenario, config
        self._people = np.random.default_rng([seed, 2])
        self._places = {arm: place for place, arm in enumerate(self.world.arms)}
        self._first_visits: Events = np.empty(0, EVENT)  # of those who may yet return
        # Well within the window, so that the worker never takes a return for a new unit.
        half_window = int(scenario.impressions_per_second * config.window_ms / 2_000)
        self._return_gap = min(half_window, MAX_RETURN_GAP) if scenario.returning else 0

    def visit(self, count: int, decision: Decision | None) -> Events:
        """The next impressions, served by `decision`, or evenly without one."""
        visits = np.zeros(count, EVENT)
        visits["serial"] = visits["unit"] = np.arange(self.served, self.served + count)
        visits["time_ms"] = (visits["serial"] + 1) * 1000 / self._scenario.impressions_per_second
        self.served += count
        kind, luck, habit, whose = self._people.random((count, 4)).T
        visits["segment"] = np.searchsorted(np.cumsum(self.world.shares[:-1]), kind)
        self._serve(visits, decision, luck)
        self._bring_back(visits, habit < self._scenario.returning, whose)
        if count:
            counted = visits["fate"] == COUNTED
            means = self.world.segment_means(float(visits["time_ms"].mean()))
            gaps = means.max(axis=1, keepdims=True) - means
            self.regret += float(gaps[visits["segment"], visits["arm"]] @ counted)
        return visits

    def respond(self, visits: Events) -> Events:
        """Their clicks or orders, and refunds, which may lie far in the future."""
        visits = visits.compress(visits["fate"] == COUNTED)
        response = self.world.respond(visits["arm"], visits["time_ms"], visits["segment"])
        clicks = visits.take(response.impression)
        clicks["click"], clicks["reward"], clicks["sequel"] = True, response.reward, response.sequel
        clicks["time_ms"] += response.delay_ms
        clicks["fate"] = np.where(response.delay_ms > self._config.window_ms, LATE, COUNTED)
        return clicks

    def _serve(self, visits: Events, decision: Decision | None, luck: Floats) -> None:
        """With the chances that `DecisionClient.choose` gives, but for all visits at once."""
        known = {arm.arm for arm in decision.arms if arm.state is None} if decision else set()
        ours = known & self._places.keys()
        chooser = Chooser(self._scenario.experiment, decision if ours else None)
        offer = None if ours and ours == known else tuple(self._places)
        for segment in np.unique(visits["segment"]):
            rows = np.flatnonzero(visits["segment"] == segment)
            odds = chooser.odds(offer, self.world.contexts[segment])
            held_out, arms, chances = np.array(
                sorted((choice.holdout, self._places[choice.arm], p) for choice, p in odds)
            ).T
            edges = np.cumsum(chances)
            chosen = np.searchsorted(edges, luck[rows] * edges[-1], side="right")
            visits["arm"][rows], visits["holdout"][rows] = arms[chosen], held_out[chosen]

    def _bring_back(self, visits: Events, returning: NDArray[np.bool_], whose: Floats) -> None:
        """Make some of the visits those of recent users, who keep their arm."""
        if not self._return_gap:
            return
        firsts = np.concatenate([self._first_visits, visits.compress(~returning)])
        start = np.searchsorted(firsts["serial"], visits["serial"] - self._return_gap)
        choices = np.searchsorted(firsts["serial"], visits["serial"]) - start
        back = returning & (choices > 0)
        earlier = firsts.take((start + whose * choices)[back].astype(np.int64))
        for field in ("unit", "arm", "segment", "holdout"):
            visits[field][back] = earlier[field]
        if self._config.per == "unit":
            visits["fate"][back] = DUPLICATE
        self._first_visits = firsts[-self._return_gap :]
