"""The people behind a scenario: which impressions they click, how late, and for how much.

Each impression uses the same random numbers whatever arm it shows and however impressions are
batched, so two policies on one seed meet the same people.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike, NDArray

from producer_sim.scenario import Arm, ByValue, Scenario

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

MAX_DELAY_MS = 366 * 86_400_000


@dataclass(frozen=True)
class Clicks:
    impression: Integers  # positions among the impressions that were shown
    delay_ms: Integers
    reward: Floats
    sequel: Integers  # 0 for an impression's first click or order, 1 for its refund, 2 for the next


class World:
    """Arms are numbered in the scenario's order. Times count from the start of the run.

    A segment is a combination of the attributes' values. With no attributes there is just one.
    """

    def __init__(self, scenario: Scenario, seed: int = 0) -> None:
        self.scenario = scenario
        self.arms = [arm.name for arm in scenario.arms]
        self._uniform, self._normal, *self._later = np.random.default_rng(seed).spawn(5)
        attributes = scenario.attributes
        self.contexts = [
            dict(zip(attributes, each, strict=True)) for each in product(*attributes.values())
        ]
        self.shares: Floats = np.array([_product(attributes, c) for c in self.contexts])
        self._factors = np.array(
            [[_product(arm.factors, c) for arm in scenario.arms] for c in self.contexts]
        )
        self._rate = np.array([arm.rate for arm in scenario.arms])
        self._mean = np.array([arm.mean for arm in scenario.arms])
        self._sd = np.array([arm.sd for arm in scenario.arms])
        self._worth: Floats = np.array([self._worth_of_response(arm) for arm in scenario.arms])

    def segment_means(self, elapsed_ms: float = 0) -> Floats:
        """The true mean reward of an impression or unit: a row a segment, and a column an arm."""
        arms = np.arange(len(self.arms))
        rates = self._rates(arms, np.full(len(arms), elapsed_ms), self._factors)
        kept_orders = (1 - self.scenario.refunds) / (1 - self.scenario.repeat_orders)
        return rates * self._worth * kept_orders

    def means(self, elapsed_ms: float = 0) -> Floats:
        """Each arm's true mean at that time, over all segments."""
        return self.shares @ self.segment_means(elapsed_ms)

    def respond(
        self, arms: Integers, elapsed_ms: ArrayLike, segments: Integers | int = 0
    ) -> Clicks:
        """The clicks that these impressions will get, given each one's arm, time and segment."""
        scenario = self.scenario
        appetite, taste = self._uniform.random((len(arms), 2)).T
        slowness, noise = self._normal.standard_normal((len(arms), 2)).T
        times_ms = np.broadcast_to(elapsed_ms, len(arms))
        clicked = appetite < self._rates(arms, times_ms, self._factors[segments, arms])
        reward = self._mean[arms] + self._sd[arms] * noise
        for number, arm in enumerate(scenario.arms):
            if arm.ratings:
                shown = arms == number
                reward[shown] = 1 + np.searchsorted(np.cumsum(arm.ratings[:-1]), taste[shown])
        if scenario.click_above is not None:
            clicked &= reward > scenario.click_above
            reward[:] = 1
        return self._with_sequels(np.flatnonzero(clicked), arms, reward, slowness)

    def _with_sequels(
        self, clicked: Integers, arms: Integers, first_reward: Floats, first_slowness: Floats
    ) -> Clicks:
        """Add repeat orders and refunds. Each comes a fresh delay after the order before it."""
        counting, normal, refunding = self._later
        counts = counting.geometric(1 - self.scenario.repeat_orders, len(clicked))
        impression, starts = clicked.repeat(counts), np.cumsum(counts) - counts
        noise, slowness, refund_slowness = normal.standard_normal((len(impression), 3)).T
        reward = self._mean[arms[impression]] + self._sd[arms[impression]] * noise
        reward[starts], slowness[starts] = first_reward[clicked], first_slowness[clicked]
        waits_ms = self._delays_ms(slowness)
        ends_ms = np.cumsum(waits_ms)
        delay_ms = ends_ms - (ends_ms - waits_ms)[starts].repeat(counts)
        sequel = 2 * (np.arange(len(impression)) - starts.repeat(counts))
        refunded = refunding.random(len(impression)) < self.scenario.refunds
        return Clicks(
            np.append(impression, impression[refunded]),
            np.append(delay_ms, (delay_ms + self._delays_ms(refund_slowness))[refunded]),
            np.append(reward, -reward[refunded]),
            np.append(sequel, sequel[refunded] + 1),
        )

    def _delays_ms(self, slowness: Floats) -> Integers:
        delays_ms = self.scenario.delay_median_ms * np.exp(self.scenario.delay_spread * slowness)
        return np.asarray(np.minimum(delays_ms, MAX_DELAY_MS), np.int64)

    def _rates(self, arms: Integers, elapsed_ms: NDArray[np.number], factors: Floats) -> Floats:
        rates: Floats = self._rate[arms]
        for number, arm in enumerate(self.scenario.arms):
            if arm.drift:
                shown = arms == number
                times_ms, levels = zip((0, arm.rate), *arm.drift, strict=True)
                rates[shown] = np.interp(elapsed_ms[shown], times_ms, levels)
        if swing := self.scenario.season_swing:
            rates *= 1 + swing * np.sin(2 * np.pi * elapsed_ms / self.scenario.season_period_ms)
        return np.minimum(rates * factors, 1)

    def _worth_of_response(self, arm: Arm) -> float:
        if self.scenario.click_above is not None:
            return sum(arm.ratings[self.scenario.click_above :])
        if arm.ratings:
            return sum(rating * share for rating, share in enumerate(arm.ratings, 1))
        return arm.mean


def _product(numbers: ByValue, context: dict[str, str]) -> float:
    return math.prod((numbers[key].get(context[key], 1.0) for key in numbers), start=1.0)
