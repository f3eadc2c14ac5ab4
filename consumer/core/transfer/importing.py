"""Giving a portable experiment's counts to a running one."""

import numpy as np

from consumer.core import limits
from consumer.core.activity import Activity
from consumer.core.goals import MAX_GOALS, Goals
from consumer.core.join.entries import COUNTERS
from consumer.core.native import Table
from consumer.core.portable import GoalRows, Portable, Running
from consumer.core.roster import Experiment, Roster
from consumer.core.segments.directory import Segments
from consumer.core.stats.records import NEVER, Integers
from consumer.core.transfer.totals import add_segment_totals, add_totals
from consumer.errors import InputError


class Importer:
    def __init__(self, roster: Roster, goals: Goals, activity: Activity) -> None:
        self._roster, self._goals, self._activity = roster, goals, activity

    def take_prior(self, goal: str, prior: Table) -> None:
        """What a shard's experiments had in common, unless this one's have taught it their own."""
        if self._goals.numbers([goal]) == [MAX_GOALS]:
            return
        shared = self._goals.tallies[goal].shared
        if shared["first_ms"][0] == NEVER and not shared["lessons"][0]:
            progress = shared[["impressions_ms", "clicks_ms"]].copy()
            shared[:] = prior
            if progress["impressions_ms"][0] != NEVER:
                shared[["impressions_ms", "clicks_ms"]] = progress

    def take(self, portable: Portable, rows: Running | None, time_ms: int) -> str | None:
        """Says what was left out. Raises `InputError`, with no change, if there is no room."""
        experiment = self._roster.admit(portable) if self._has_room(portable, rows) else None
        if experiment is None:
            raise InputError("its shard has no room for it; see docs/limits.md")
        if portable.totals is None:
            return None
        slots = np.array([experiment.slots[arm] for arm in portable.arms], np.int64)
        experiment.origins = tuple(sorted({*experiment.origins, *portable.origins}))
        if rows and self._activity.is_blank(experiment.number):
            self._adopt(experiment, slots, portable, rows)
            is_whole = self._attributes(experiment) == portable.segment_by
        else:
            self._add(experiment, slots, portable, time_ms)
            is_whole = set(self._attributes(experiment)).issuperset(portable.segment_by)
        if portable.segments and not is_whole:
            attributes = list(portable.segment_by)
            return f"its segments, since it does not have segment_by = {attributes} here"
        return None

    def _has_room(self, portable: Portable, rows: Running | None) -> bool:
        if not rows or not rows.contexts:
            return True  # totals that find no room for their segment are merged, as events are
        cells = self._goals.cells
        return self._roster.segments.size + len(rows.contexts) <= limits.MAX_SHARD_SEGMENTS and all(
            len(each.cells) + (len(cells[goal].table) if goal in cells else 0)
            <= limits.MAX_SHARD_CELLS
            for goal, each in rows.goals.items()
        )

    def _attributes(self, experiment: Experiment) -> tuple[str, ...]:
        segments = self._roster.segments.experiments.get(experiment.number)
        return segments.attributes if segments else ()

    def _adopt(
        self, experiment: Experiment, slots: Integers, portable: Portable, rows: Running
    ) -> None:
        number, roster, activity = experiment.number, self._roster, self._activity
        for field in "impressions", "last_ms", "started_ms":
            activity.experiments[field][number] = rows.activity[field][0]
        activity.arms[slots] = rows.arm_activity
        activity.arms["experiment"][slots] = number
        roster.join.experiment_counts["counts"][number] += [
            rows.dropped.get(name, 0) for name in COUNTERS
        ]
        roster.segments.close(number)
        if rows.contexts:
            segments = Segments(portable.segment_by, 0, list(rows.contexts), rows.merged)
            roster.segments.restore(number, segments)
        for goal in experiment.goals:
            if goal in rows.goals:
                self._adopt_goal(experiment, slots, goal, rows.goals[goal])
        roster.configure(experiment)

    def _adopt_goal(
        self, experiment: Experiment, slots: Integers, goal: str, rows: GoalRows
    ) -> None:
        number, tally, cells = experiment.number, self._goals.tallies[goal], self._goals.cells[goal]
        experiments, siblings = tally.experiments, tally.arms["sibling"][slots]
        links = experiments["first_arm"][number], experiments["arm_count"][number]
        experiments[number], tally.arms[slots] = rows.experiment[0], rows.arms
        experiments["first_arm"][number], experiments["arm_count"][number] = links
        tally.arms["sibling"][slots] = siblings
        firsts = experiments["first_places"][number, : experiments["sizes"][number], 0]
        firsts[:] = slots[firsts]
        if len(rows.cell_periods):
            own = cells.adopt(number, rows.cells, rows.cell_periods)
            own["slot"] = slots[own["slot"]]
        experiment.goals[goal] = rows.since_ms
        self._goals.resume(goal, number, rows.since_ms)

    def _add(
        self, experiment: Experiment, slots: Integers, portable: Portable, time_ms: int
    ) -> None:
        assert portable.totals is not None
        number, goals = experiment.number, self._goals
        self._activity.add_totals(number, slots, portable.totals.impressions, time_ms)
        if portable.started_ms is not None:
            starts_ms = self._activity.experiments["started_ms"]
            starts_ms[number] = min(starts_ms[number], portable.started_ms)
        own_goal = portable.goal or experiment.goal
        for goal, totals in (portable.watched | {own_goal: portable.totals}).items():
            if goal not in experiment.goals:
                continue
            added = add_totals(goals.tallies[goal], number, slots, totals, time_ms)
            if goal == own_goal:
                directory = self._roster.segments
                segments = [(directory.segment(number, s.context), s) for s in portable.segments]
                add_segment_totals(goals.cells[goal], number, slots, segments, added)
