"""The counts of every experiment in a shard, as a pure function of its outcomes.

Each outcome is added to its arm's totals, which are exact, and to one of the experiment's periods.
"""

import math
import sys

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import CLICK, FURTHER, HOLDOUT, NO_DELAY, WITHDRAWN
from consumer.core.experiment import Config
from consumer.core.native import Table
from consumer.core.native.growth import grown
from consumer.core.native.jit import kernel
from consumer.core.stats.caps import clip, current_cap
from consumer.core.stats.clock import plausible_times, take_sample
from consumer.core.stats.delay import delay_bin
from consumer.core.stats.history import read_history
from consumer.core.stats.periods import arm_slots, is_full, make_room, mend, period_at
from consumer.core.stats.prior import teach
from consumer.core.stats.records import (
    ARM,
    EXPERIMENT,
    FIRST_REWARDS,
    NEVER,
    NOBODY,
    PERIODS,
    SHARED,
    Integers,
    Record,
)

LARGEST_TOTAL = sys.float_info.max
SILENCE_MEMORY = 0.99  # what is left of the longest silence after each shorter one


class Tally:
    """Experiments and arms ("slots") are small numbers, which the caller hands out and reuses."""

    def __init__(self) -> None:
        self.arms: Table = np.zeros(0, ARM)
        self.experiments: Table = np.zeros(0, EXPERIMENT)
        self.shared: Table = np.zeros(1, SHARED)
        self.shared["first_ms"] = NEVER
        self.advance(None, None)

    @property
    def impressions(self) -> NDArray[np.int64]:
        """Whole totals, by slot."""
        return self.arms["impressions"]

    def open_experiment(self, experiment: int, config: Config) -> None:
        self.experiments = grown(self.experiments, experiment + 1)
        record = self.experiments[experiment]
        record["first_arm"] = NOBODY
        record["clicked_ms"] = record["lift_after_ms"] = NEVER
        self.configure(experiment, config)

    def configure(self, experiment: int, config: Config) -> None:
        record = self.experiments[experiment]
        record["window_ms"] = config.window_ms
        record["half_life_ms"] = config.half_life_ms or math.inf
        record["max_reward"] = config.max_reward or 0.0
        if record["holdout"] != config.holdout:
            # Groups whose sizes changed over time would differ by the season too: start again.
            record["holdout"], record["groups"] = config.holdout, 0
            if record["periods"]:
                record["lift_after_ms"] = record["end_ms"][record["periods"] - 1]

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
        add_outcomes(self.arms, self.experiments, self.shared, outcomes)

    def note_evicted(self, slots: Integers, times_ms: Integers) -> None:
        """Count impressions that were forgotten while their clicks could still come."""
        # Those of a deleted experiment must not be blamed on the arm that took over their slot.
        own = (self.impressions[slots] > 0) & (times_ms >= self.arms["first_ms"][slots])
        np.add.at(self.arms["evicted"], slots[own], 1)

    def advance(self, impressions_ms: int | None, clicks_ms: int | None) -> None:
        """Note how far in event time each side has been read on every partition."""
        shared = self.shared[0]
        shared["impressions_ms"] = NEVER if impressions_ms is None else impressions_ms
        shared["clicks_ms"] = NEVER if clicks_ms is None else clicks_ms


@kernel
def _link(arms: Table, experiments: Table, number: int, slot: int) -> None:
    experiment = experiments[number]
    arms[slot]["sibling"], experiment["first_arm"] = experiment["first_arm"], slot
    experiment["arm_count"] += 1
    experiment["impressions_at_last_arm"] = experiment["impressions"]


@kernel
def add_outcomes(arms: Table, experiments: Table, shared_table: Table, outcomes: Table) -> None:
    shared = shared_table[0]
    for outcome in outcomes:
        experiment, time_ms = experiments[outcome["experiment"]], outcome["time_ms"]
        if not experiment["periods"]:
            experiment["periods"] = 1
            experiment["start_ms"][0] = experiment["end_ms"][0] = time_ms
            experiment["horizon_ms"] = time_ms
        if outcome["flags"] & CLICK:
            if not outcome["flags"] & WITHDRAWN:
                _note_delay(arms[outcome["slot"]], experiment, shared, outcome)
            _add_reward(arms, experiment, outcome)
            continue
        if outcome["flags"] & WITHDRAWN:
            _withdraw_impression(arms[outcome["slot"]], experiment, outcome)
            continue

        if experiment["impressions"] >= experiment["next_sample"]:
            take_sample(experiment, time_ms)
            earliest_ms, experiment["horizon_ms"] = plausible_times(experiment)
            mend(arms, experiment, earliest_ms, experiment["horizon_ms"])
        if experiment["end_ms"][experiment["periods"] - 1] < time_ms <= experiment["horizon_ms"]:
            if is_full(experiment, time_ms):
                if experiment["periods"] == PERIODS:
                    slots = arm_slots(arms, experiment)
                    history = read_history(arms, experiment, shared, slots)
                    if not experiment["taught"]:
                        teach(experiment, shared, history)
                    make_room(arms, experiment, slots, history)
                experiment["start_ms"][experiment["periods"]] = time_ms
                experiment["periods"] += 1
            experiment["end_ms"][experiment["periods"] - 1] = time_ms

        arm, period = arms[outcome["slot"]], period_at(experiment, time_ms)
        if not arm["impressions"] or time_ms < arm["first_ms"]:
            arm["first_ms"] = time_ms
        arm["impressions"] += 1
        arm["shown"][period] += 1
        experiment["impressions"] += 1
        experiment["shown"][period] += 1
        experiment["buckets"][outcome["bucket"], 0] += 1
        group = _group(experiment, outcome)
        if group != NOBODY:
            experiment["groups"][group, 0] += 1


@kernel
def _withdraw_impression(arm: Record, experiment: Record, outcome: Record) -> None:
    arm["impressions"] -= 1
    experiment["buckets"][outcome["bucket"], 0] -= 1
    group, period = _group(experiment, outcome), period_at(experiment, outcome["time_ms"])
    if group != NOBODY:
        experiment["groups"][group, 0] = max(experiment["groups"][group, 0] - 1, 0.0)
    if arm["shown"][period] >= 1:  # a time that was not believed may have been booked elsewhere
        arm["shown"][period] -= 1
        experiment["shown"][period] -= 1


@kernel
def _group(experiment: Record, outcome: Record) -> int:
    """0 for the policy's side of the lift, 1 for the holdout's, and NOBODY for neither."""
    if not experiment["holdout"] or outcome["time_ms"] <= experiment["lift_after_ms"]:
        return NOBODY
    return 1 if outcome["flags"] & HOLDOUT else 0


@kernel
def _note_delay(arm: Record, experiment: Record, shared: Record, outcome: Record) -> None:
    time_ms, delay_ms = outcome["time_ms"], outcome["delay_ms"]
    silence = experiment["impressions"] - experiment["impressions_at_last_click"]
    if silence:
        experiment["longest_silence"] = max(SILENCE_MEMORY * experiment["longest_silence"], silence)
        experiment["impressions_at_last_click"] = experiment["impressions"]
    latest_ms = experiment["horizon_ms"]
    if delay_ms == NO_DELAY:
        experiment["unjoined"] += 1
        latest_ms += experiment["window_ms"]
    else:
        place = delay_bin(delay_ms)
        arm["delays"][place] += 1
        experiment["delays"][place] += 1
        shared["delays"][place] += 1
        if shared["first_ms"] == NEVER:
            shared["first_ms"] = time_ms
    clicked_ms = time_ms + max(delay_ms, 0)
    if time_ms > latest_ms:
        # Its clock may be wrong, so it vouches for no more than is known anyway.
        clicked_ms = experiment["start_ms"][0]
    experiment["clicked_ms"] = max(experiment["clicked_ms"], clicked_ms)


@kernel
def _add_reward(arms: Table, experiment: Record, outcome: Record) -> None:
    arm, group = arms[outcome["slot"]], _group(experiment, outcome)
    before, added, clicks = outcome["earlier_reward"], outcome["reward"], 1
    if outcome["flags"] & WITHDRAWN:
        before, added, clicks = added, -added, -1
    elif outcome["flags"] & FURTHER:
        clicks = 0
    arm["reward"] = clip(arm["reward"] + added, LARGEST_TOTAL)
    arm["clicks"] += clicks
    if group != NOBODY:
        experiment["groups"][group, 1] += clicks
    after = clip(before + added, LARGEST_TOTAL)
    if after == before:
        return
    experiment["graded"] |= after != 0 and after != 1

    slot, bucket = outcome["slot"] + 0, outcome["bucket"] + 0  # as int64, like those kept
    newest = experiment["sizes"]
    experiment["sizes"] += 1
    if newest >= FIRST_REWARDS:
        cap = current_cap(experiment)
        _book(arms, experiment, slot, outcome["time_ms"], group, bucket, before, after, cap)
        return
    totals, places = experiment["first_totals"], experiment["first_places"]
    totals[newest, 0], totals[newest, 1] = before, after
    places[newest, 0], places[newest, 1] = slot, outcome["time_ms"]
    places[newest, 2], places[newest, 3] = group, bucket
    cap = current_cap(experiment)
    _forget_rewards(arms, experiment)
    for i in range(newest + 1):
        slot, time_ms, group, bucket = places[i, 0], places[i, 1], places[i, 2], places[i, 3]
        if time_ms <= experiment["lift_after_ms"]:
            group = NOBODY
        _book(arms, experiment, slot, time_ms, group, bucket, totals[i, 0], totals[i, 1], cap)


@kernel
def _book(
    arms: Table,
    experiment: Record,
    slot: int,
    time_ms: int,
    group: int,
    bucket: int,
    before: float,
    after: float,
    cap: float,
) -> None:
    """Add to every capped sum that an impression's total went from `before` to `after`."""
    experiment["capped"] += abs(after) > cap >= abs(before)
    before, after = clip(before, cap), clip(after, cap)
    arm, added, squares = arms[slot], after - before, after**2 - before**2
    experiment["losses"] = max(experiment["losses"] + min(before, 0.0) - min(after, 0.0), 0.0)
    period = period_at(experiment, time_ms)
    arm["earned"][period] += added
    if not experiment["losses"]:  # what is taken back may have been booked under a lower cap
        arm["earned"][period] = max(arm["earned"][period], 0.0)
    arm["squares"] = max(arm["squares"] + squares, 0.0)
    arm["largest"] = max(arm["largest"], abs(after))
    experiment["size_squares"] += (after or before) ** 2
    experiment["buckets"][bucket, 1] += added
    if group != NOBODY:
        experiment["groups"][group, 2] += added
        experiment["groups"][group, 3] += squares


@kernel
def _forget_rewards(arms: Table, experiment: Record) -> None:
    """Undo every `_book`."""
    for i in range(experiment["sizes"]):
        arm = arms[experiment["first_places"][i, 0]]
        arm["squares"] = arm["largest"] = 0.0
        for period in range(PERIODS):
            arm["earned"][period] = 0.0
    experiment["capped"] = experiment["size_squares"] = experiment["losses"] = 0
    for bucket in range(len(experiment["buckets"])):
        experiment["buckets"][bucket, 1] = 0.0
    for group in range(2):
        experiment["groups"][group, 2] = experiment["groups"][group, 3] = 0.0
