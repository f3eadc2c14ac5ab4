"""The counts of every experiment in a shard, as a pure function of its outcomes."""

import math
import sys

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import CLICK, HOLDOUT, NO_DELAY
from consumer.core.experiment import HOUR_MS, Config
from consumer.core.native import Table
from consumer.core.native.growth import grown
from consumer.core.native.jit import kernel
from consumer.core.stats.delay import delay_bin
from consumer.core.stats.noise import tamed
from consumer.core.stats.periods import LEAST_ROWS, open_period
from consumer.core.stats.records import ARM, EXPERIMENT, NEVER, NOBODY, PAST, SHARD, Record

LARGEST_TOTAL = sys.float_info.max


class Tally:
    """Experiments and arms ("slots") are small numbers, which the caller hands out and reuses."""

    def __init__(self) -> None:
        self.arms: Table = np.zeros(0, ARM)
        self.experiments: Table = np.zeros(0, EXPERIMENT)
        self.shard: Table = np.zeros(1, SHARD)
        self.shard["first_ms"] = NEVER
        self.advance(None, None)

    @property
    def impressions(self) -> NDArray[np.int64]:
        """Whole totals, by slot."""
        return self.arms["impressions"]

    def open_experiment(self, experiment: int, config: Config) -> None:
        self.experiments = grown(self.experiments, experiment + 1)
        record = self.experiments[experiment]
        record["first_arm"] = record["seats"] = NOBODY
        record["clicked_ms"] = record["end_ms"] = NEVER
        self.configure(experiment, config)

    def configure(self, experiment: int, config: Config) -> None:
        record = self.experiments[experiment]
        record["window_ms"] = config.window_ms
        record["half_life_ms"] = half_life_ms = config.half_life_ms or math.inf
        record["longest_ms"] = min(HOUR_MS, half_life_ms / 4)
        if record["holdout"] != config.holdout:
            # Groups whose sizes changed over time would differ by the season too: start again.
            record["holdout"], record["groups"] = config.holdout, 0
            record["lift_after_ms"] = record["end_ms"][record["newest"]]

    def open_arm(self, experiment: int, slot: int) -> None:
        self.arms = grown(self.arms, slot + 1)
        _link(self.arms, self.experiments, experiment, slot)

    def close_experiment(self, experiment: int) -> None:
        slot = self.experiments[experiment]["first_arm"]
        while slot != NOBODY:
            sibling = self.arms[slot]["sibling"]
            self.arms[slot], slot = 0, sibling
        self.experiments[experiment] = 0

    def add(self, outcomes: Table) -> None:
        _add(self.arms, self.experiments, self.shard, outcomes)

    def advance(self, impressions_ms: int | None, clicks_ms: int | None) -> None:
        """Note how far in event time each side has been read on every partition."""
        shard = self.shard[0]
        shard["impressions_ms"] = NEVER if impressions_ms is None else impressions_ms
        shard["clicks_ms"] = NEVER if clicks_ms is None else clicks_ms


@kernel
def _link(arms: Table, experiments: Table, number: int, slot: int) -> None:
    experiment = experiments[number]
    arms[slot]["sibling"], experiment["first_arm"] = experiment["first_arm"], slot
    experiment["arm_count"] += 1
    # Short periods again, to tell how ripe the newcomer's few impressions are.
    experiment["quota"] = experiment["calm_rows"] = 0


@kernel
def _add(arms: Table, experiments: Table, shards: Table, outcomes: Table) -> None:
    shard = shards[0]
    for outcome in outcomes:
        experiment, arm = experiments[outcome["experiment"]], arms[outcome["slot"]]
        time_ms, is_click = outcome["time_ms"], outcome["flags"] & CLICK
        if _is_full(experiment, time_ms):
            open_period(arms, experiment, shard, time_ms)
        period = _book(experiment, time_ms)
        reward = tamed(outcome["reward"])
        if is_click:
            arm["clicks"] += 1
            total = arm["reward"] + outcome["reward"]
            arm["reward"] = min(max(total, -LARGEST_TOTAL), LARGEST_TOTAL)
            arm["squares"] += reward * reward
            arm["earned"][period] += reward
            experiment["graded"] |= reward != 0 and reward != 1
            experiment["signed"] |= reward < 0
            _note_delay(experiment, shard, time_ms, outcome["delay_ms"])
        else:
            arm["impressions"] += 1
            arm["shown"][period] += 1
            experiment["shown"][period] += 1
        if experiment["holdout"] and time_ms > experiment["lift_after_ms"]:
            group = experiment["groups"][1 if outcome["flags"] & HOLDOUT else 0]
            group[1 if is_click else 0] += 1
            group[2] += reward
            group[3] += reward * reward


@kernel
def _is_full(experiment: Record, time_ms: int) -> bool:
    """Whether a row of this time starts a new period."""
    newest, filled = experiment["newest"], experiment["filled"]
    if newest == PAST:
        return True
    if filled < LEAST_ROWS or time_ms <= experiment["end_ms"][newest]:
        return False
    span_ms = time_ms - experiment["start_ms"][newest]
    return bool(filled >= experiment["quota"] or span_ms > experiment["longest_ms"])


@kernel
def _book(experiment: Record, time_ms: int) -> int:
    """The period that a time belongs to, stretched to take it in."""
    period: int = experiment["newest"]
    if time_ms >= experiment["start_ms"][period]:
        experiment["filled"] += 1
    while period > 1 and time_ms < experiment["start_ms"][period]:
        period -= 1
    if time_ms < experiment["start_ms"][period]:
        if experiment["shown"][PAST]:
            return PAST
        experiment["start_ms"][period] = time_ms
    experiment["end_ms"][period] = max(experiment["end_ms"][period], time_ms)
    return period


@kernel
def _note_delay(experiment: Record, shard: Record, time_ms: int, delay_ms: int) -> None:
    experiment["delays"][delay_bin(delay_ms)] += 1
    experiment["clicked_ms"] = max(experiment["clicked_ms"], time_ms + max(delay_ms, 0))
    if delay_ms == NO_DELAY:
        experiment["unjoined"] = 1
    else:
        shard["delays"][delay_bin(delay_ms)] += 1
        if shard["first_ms"] == NEVER:
            shard["first_ms"] = time_ms
