"""A tally for each goal. All are indexed by the same numbers of experiments and slots of arms.

An impression is added to every goal that its experiment counts, and a reward only to its own.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import CLICK, WITHDRAWN
from consumer.core.experiment import CLICKS, Config
from consumer.core.join.entries import slots_of, times_of
from consumer.core.native import Table
from consumer.core.native.growth import grown
from consumer.core.native.jit import kernel
from consumer.core.native.queue import GONE
from consumer.core.records import Watermark
from consumer.core.segments.cells import Cells
from consumer.core.stats.tally import Tally

# A scope has a bit for each goal. The last stands for any that came too late to be given one.
MAX_GOALS = 62

_COUNTED = np.dtype([("is_counted", "?"), ("since_ms", "i8")], align=True)


class Goals:
    def __init__(self, tallies: Mapping[str, Tally] | None = None) -> None:
        self.tallies = dict(tallies or {CLICKS: Tally()})  # in the order of their numbers
        self.cells = {goal: Cells() for goal in self.tallies}
        self._counted = {goal: np.zeros(0, _COUNTED) for goal in self.tallies}  # by experiment

    def numbers(self, goals: Iterable[str]) -> list[int]:
        """A goal that is new is given the next, while there is one."""
        numbers = []
        for goal in goals:
            if goal not in self.tallies and len(self.tallies) < MAX_GOALS:
                self.tallies[goal], self._counted[goal] = Tally(), np.zeros(0, _COUNTED)
                self.cells[goal] = Cells()
            numbers.append(list(self.tallies).index(goal) if goal in self.tallies else MAX_GOALS)
        return numbers

    def resume(self, goal: str, number: int, since_ms: int) -> None:
        """The goal's tally has this experiment. Rewards count for impressions from `since_ms`."""
        self._counted[goal] = grown(self._counted[goal], number + 1)
        self._counted[goal][number] = True, since_ms

    def start(
        self, goal: str, number: int, slots: Iterable[int], config: Config, since_ms: int
    ) -> None:
        self.tallies[goal].open_experiment(number, config)
        for slot in slots:
            self.tallies[goal].open_arm(number, slot)
        self.resume(goal, number, since_ms)

    def stop(self, goal: str, number: int) -> None:
        self.tallies[goal].close_experiment(number)
        self.cells[goal].close(number)
        self._counted[goal][number] = 0

    def add(self, outcomes: Table) -> None:
        for number, (goal, tally) in enumerate(self.tallies.items()):
            if len(counted := self._counted[goal]):
                own = outcomes if len(self.tallies) == 1 else _of_goal(outcomes, number, counted)
                tally.add(own)
                self.cells[goal].add(own, tally)

    def in_use(self) -> set[str]:
        """The goals that some experiment counts."""
        return {goal for goal, counted in self._counted.items() if counted["is_counted"].any()}

    def note_evicted(self, impressions: Table) -> None:
        """In each goal, those count whose rewards have not been read to the end of the window."""
        impressions = impressions[impressions["packed"] & GONE == 0]
        for tally in self.tallies.values():
            is_early = impressions["due_s"] >= tally.shared["clicks_ms"][0] // 1000
            early = impressions[is_early & (slots_of(impressions) < len(tally.arms))]
            tally.note_evicted(slots_of(early), times_of(early))

    def advance(self, impressions: Watermark, rewards: Mapping[str, Watermark]) -> None:
        if impressions.latest_ms is None and all(r.latest_ms is None for r in rewards.values()):
            return  # the input has no events yet, and imported counts came with their own progress
        for goal, tally in self.tallies.items():
            tally.advance(
                impressions.latest_ms, rewards[goal].latest_ms if goal in rewards else None
            )


@kernel
def _of_goal(outcomes: Table, goal: int, counted: NDArray[np.void]) -> Table:
    picked, count = np.empty_like(outcomes), 0
    for i in range(len(outcomes)):
        outcome = outcomes[i]
        if outcome.experiment >= len(counted) or not counted[outcome.experiment].is_counted:
            continue
        if outcome.flags & CLICK and outcome.goal != goal:
            continue
        # An impression from before the goal was counted is not in its tally.
        is_new_impression = not outcome.flags & (CLICK | WITHDRAWN)
        if is_new_impression or outcome.time_ms >= counted[outcome.experiment].since_ms:
            picked[count] = outcome
            count += 1
    return picked[:count]
