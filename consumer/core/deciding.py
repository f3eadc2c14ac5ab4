"""One experiment's decision: the policy's word on its goal, and all else that the shard knows."""

from sys import intern
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.activity import NOT_STARTED, Activity
from consumer.core.decision import Decision, WatchedArm
from consumer.core.experiment import Declaration
from consumer.core.goals import Goals
from consumer.core.join.entries import COUNTERS
from consumer.core.roster import Experiment, Roster
from consumer.core.segments import policy as by_segment
from consumer.core.stats import policy
from consumer.core.stats.records import NOBODY
from consumer.core.stats.tally import Tally

_NO_SETTINGS = Declaration()


class _Arms(NamedTuple):
    names: list[str]  # in order
    slots: NDArray[np.int64]
    in_play: NDArray[np.bool_]


def decide(
    roster: Roster, goals: Goals, activity: Activity, experiment: Experiment, kept: str | None
) -> Decision:
    """It has no epoch, version or time yet. `kept` is an arm that it must not leave out."""
    goal, *watched = experiment.goals
    arms = _arms(experiment, goals.tallies[goal], activity, kept)
    config = roster.config(experiment)
    segmented = _segmented(roster, goals, goal, experiment, arms, config.control)
    decision = policy.decide(
        goals.tallies[goal],
        experiment.number,
        config,
        name=experiment.name,
        arms=arms.names,
        slots=arms.slots,
        active=arms.in_play,
        epoch="",
        version=0,
        time_ms=0,
        known=segmented.whole if segmented else None,
    )
    if segmented and config.segment_by:
        segments = by_segment.allocate(segmented, config, arms.names, arms.in_play)
        decision = structs.replace(decision, segments=segments)
    if not arms.in_play.all():
        state = "removed" if experiment.declaration else "retired"
        states = dict.fromkeys(experiment.paused, "paused")
        marked = (
            arm if in_play else structs.replace(arm, state=states.get(arm.arm, state))
            for arm, in_play in zip(decision.arms, arms.in_play.tolist(), strict=True)
        )
        decision = structs.replace(decision, arms=tuple(marked))
    counts = roster.join.experiment_counts["counts"][experiment.number].tolist()
    dropped = {name: count for name, count in zip(COUNTERS, counts, strict=True) if count > 0}
    if segmented:
        dropped |= _coarsened(roster, goals, experiment)
    results = {g: _watch(roster, goals, g, experiment, arms, decision.control) for g in watched}
    started_ms = int(activity.experiments["started_ms"][experiment.number])
    settings = structs.replace(experiment.declaration or _NO_SETTINGS, arms=())
    return structs.replace(
        decision,
        declared=experiment.declaration is not None,
        goal=intern(goal),  # a default is left out of the encoding only if it is the same object
        per=experiment.per,
        started_ms=None if started_ms == NOT_STARTED else started_ms,
        settings=None if settings == _NO_SETTINGS else settings,
        watched=results or None,
        dropped=dropped | (decision.dropped or {}) or None,
    )


def _arms(experiment: Experiment, tally: Tally, activity: Activity, kept: str | None) -> _Arms:
    names = sorted(experiment.slots)
    slots = np.array([experiment.slots[arm] for arm in names], np.int64)
    if experiment.declaration:
        listed = set(experiment.declaration.arms)
        in_play = np.array([arm in listed for arm in names])
    else:
        in_play = activity.arms["in_play"][slots]
    if experiment.paused:
        unpaused = ~np.isin(slots, [experiment.slots[arm] for arm in experiment.paused])
        in_play = in_play & unpaused if (in_play & unpaused).any() else unpaused
    elif not in_play.any():  # no impression has counted yet
        in_play[:] = True
    if len(names) <= limits.MAX_ARMS:
        return _Arms(names, slots, in_play)
    # New arms were declared in an experiment that was full.
    ranked = np.lexsort((tally.impressions[slots], in_play, np.array(names) == kept))
    shown = np.sort(ranked[-limits.MAX_ARMS :])
    return _Arms([names[place] for place in shown], slots[shown], in_play[shown])


def _segmented(
    roster: Roster,
    goals: Goals,
    goal: str,
    experiment: Experiment,
    arms: _Arms,
    control: str | None,
) -> by_segment.Segmented | None:
    tally, cells, number = goals.tallies[goal], goals.cells[goal], experiment.number
    if not cells.has(number):
        return None
    place = arms.names.index(control) if control in arms.names else NOBODY
    segments = roster.segments.experiments[number]
    return by_segment.assess(tally, cells, segments, number, arms.slots, arms.in_play, place)


def _coarsened(roster: Roster, goals: Goals, experiment: Experiment) -> dict[str, int]:
    """The impressions that had no room in their own segment, by reason."""
    number, cells = experiment.number, goals.cells[experiment.goal]
    counts = {
        "too_many_segments": roster.segments.experiments[number].merged,
        "too_many_cells": int(cells.experiments["unplaced"][number]),
    }
    return {reason: count for reason, count in counts.items() if count > 0}


def _watch(
    roster: Roster,
    goals: Goals,
    goal: str,
    experiment: Experiment,
    arms: _Arms,
    control: str | None,
) -> tuple[WatchedArm, ...]:
    place = NOBODY if control is None else arms.names.index(control)
    if segmented := _segmented(roster, goals, goal, experiment, arms, control):
        known = segmented.whole
    else:
        tally = goals.tallies[goal]
        known = policy.assessment(tally, experiment.number, arms.slots, arms.in_play, place)
    return tuple(
        WatchedArm(arm.clicks, arm.reward, arm.mean, arm.lower, arm.upper, arm.gain)
        for arm in policy.arm_decisions(known.table, arms.names, place)
    )
