"""The people behind a scenario: which impressions they click, how late, and for how much.

Each impression uses the same random numbers whatever arm it shows and however impressions are
batched, so two policies on one seed meet the same people.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from producer_sim.scenario import Arm, Scenario

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

MAX_DELAY_MS = 366 * 86_400_000


@dataclass(frozen=True)
class Clicks:
    impression: Integers  # positions among the impressions that were shown
    delay_ms: Integers
    reward: Floats


class World:
    """Arms are numbered in the scenario's order. Times count from the start of the run."""

    def __init__(self, scenario: Scenario, seed: int = 0) -> None:
        self.scenario = scenario
        self.arms = [arm.name for arm in scenario.arms]
        self._serving, self._uniform, self._normal = np.random.default_rng(seed).spawn(3)
        self._rate = np.array([arm.rate for arm in scenario.arms])
        self._mean = np.array([arm.mean for arm in scenario.arms])
        self._sd = np.array([arm.sd for arm in scenario.arms])
        self._worth: Floats = np.array([self._worth_of_response(arm) for arm in scenario.arms])

    def serve(self, weights: ArrayLike, count: int) -> Integers:
        """Draw the arms of `count` impressions."""
        edges = np.cumsum(weights)
        return np.searchsorted(edges / edges[-1], self._serving.random(count), side="right")

    def means(self, elapsed_ms: float = 0) -> Floats:
        """Each arm's true mean reward per impression at that time."""
        arms = np.arange(len(self.arms))
        return self._rates(arms, np.full(len(arms), elapsed_ms)) * self._worth

    def respond(self, arms: Integers, elapsed_ms: ArrayLike) -> Clicks:
        """The clicks that these impressions will get, given each one's arm and time."""
        scenario = self.scenario
        appetite, taste = self._uniform.random((len(arms), 2)).T
        slowness, noise = self._normal.standard_normal((len(arms), 2)).T
        clicked = appetite < self._rates(arms, np.broadcast_to(elapsed_ms, len(arms)))
        reward = self._mean[arms] + self._sd[arms] * noise
        for number, arm in enumerate(scenario.arms):
            if arm.ratings:
                shown = arms == number
                reward[shown] = 1 + np.searchsorted(np.cumsum(arm.ratings[:-1]), taste[shown])
        if scenario.click_above is not None:
            clicked &= reward > scenario.click_above
            reward[:] = 1
        delay_ms = scenario.delay_median_ms * np.exp(scenario.delay_spread * slowness[clicked])
        return Clicks(
            np.flatnonzero(clicked),
            np.minimum(delay_ms, MAX_DELAY_MS).astype(np.int64),
            reward[clicked],
        )

    def _rates(self, arms: Integers, elapsed_ms: NDArray[np.number]) -> Floats:
        rates: Floats = self._rate[arms]
        for number, arm in enumerate(self.scenario.arms):
            if arm.drift:
                shown = arms == number
                times_ms, levels = zip((0, arm.rate), *arm.drift, strict=True)
                rates[shown] = np.interp(elapsed_ms[shown], times_ms, levels)
        if swing := self.scenario.season_swing:
            rates *= 1 + swing * np.sin(2 * np.pi * elapsed_ms / self.scenario.season_period_ms)
        return np.minimum(rates, 1)

    def _worth_of_response(self, arm: Arm) -> float:
        if self.scenario.click_above is not None:
            return sum(arm.ratings[self.scenario.click_above :])
        if arm.ratings:
            return sum(rating * share for rating, share in enumerate(arm.ratings, 1))
        return arm.mean
